// Shared memory, asynchronous copies into it, and the GPU's clock.
#pragma once

#include "moraine/format/bytes.hpp"

namespace moraine::detail::cuda::ptx {

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Lanes [8i, 8i + 8) each give a row of 16 bytes. Thread (g, t) gets word t of row g of each i in out[i].
__device__ __forceinline__ void load_fragments(std::uint32_t (&out)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

/// As `load_fragments`, but thread (g, t) gets element g of rows 2t and 2t + 1.
__device__ __forceinline__ void load_transposed_fragments(std::uint32_t (&out)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Starts to copy 16 bytes from global to shared memory. Turing copies at once.
__device__ __forceinline__ void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

/// The same for 8 bytes.
__device__ __forceinline__ void start_short_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *static_cast<uint2*>(to) = *static_cast<const uint2*>(from);
#endif
}

// Weights pass once in a step. Marked as the first to go, they leave activations and code in the L2 cache.

/// Where a whole warp will `start_weight_copy` to. CUDA 13.0 emits an illegal instruction if it sees that a part of
/// that address is the same for all lanes.
__device__ __forceinline__ std::byte* weight_target(int offset) {
  const std::uint32_t address = shared_address(dynamic_shared<std::byte>() + offset);
  return static_cast<std::byte*>(__cvta_shared_to_generic(__shfl_sync(0xffffffff, address, threadIdx.x % 32)));
}

__device__ __forceinline__ void start_weight_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "l"(policy)
               : "memory");
#else
  *static_cast<uint4*>(to) = __ldcs(static_cast<const uint4*>(from));
#endif
}

template <int Bytes>
__device__ __forceinline__ packed_bytes<Bytes> load_weights(const std::byte* from) {
  if constexpr (Bytes == 2) {
    return {__ldcs(reinterpret_cast<const std::uint16_t*>(from))};
  } else {
    using unit = std::conditional_t<Bytes == 4, std::uint32_t, std::conditional_t<Bytes == 8, uint2, uint4>>;
    return same_bits<packed_bytes<Bytes>>(__ldcs(reinterpret_cast<const unit*>(from)));
  }
}

__device__ __forceinline__ void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's closed groups but the last `Pending`.
template <int Pending>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// Then a barrier: all of the block's copies have arrived.
__device__ __forceinline__ void await_all_copies() {
  close_copy_group();
  await_copies<0>();
  __syncthreads();
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace moraine::detail::cuda::ptx
