// Lets a kernel start while the one before it still runs, on sm_90 and on RTX 50 cards. Elsewhere this does nothing.
// Until it has called `await_earlier`, a kernel may read only what its graph does not write, and may write nothing.
// Every block must call it, or the kernel could end before its predecessor and let the next one through.
#pragma once

namespace moraine::detail::cuda::ptx {

/// Returns once the kernels before this one have ended. The next may then start, unless this one is so slow that the
/// next one's waiting blocks would keep other work from the GPU.
template <bool AdmitsNext = true>
__device__ __forceinline__ void await_earlier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if constexpr (AdmitsNext) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace moraine::detail::cuda::ptx
