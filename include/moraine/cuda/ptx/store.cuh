// A store that does not crowd the cache.
#pragma once

namespace moraine::detail::cuda::ptx {

/// For values that will not be read again in this step.
__device__ __forceinline__ void store_passing(float* to, const float (&four)[4]) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to), "f"(four[0]), "f"(four[1]), "f"(four[2]),
               "f"(four[3])
               : "memory");
}

}  // namespace moraine::detail::cuda::ptx
