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

/// In place of `await_earlier`. A kernel starts only once the one just before has waited for all others. So if it is
/// `independent` of that one it need not wait, but must call `keep_order` before it ends.
__device__ __forceinline__ void await_inputs([[maybe_unused]] bool independent) {
#if __CUDA_ARCH__ >= 900
  if (!independent) await_earlier<false>();
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void keep_order(bool independent) {
  if (independent && blockIdx.x == gridDim.x - 1) await_earlier<false>();
}

}  // namespace moraine::detail::cuda::ptx
