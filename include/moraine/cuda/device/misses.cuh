// The GPU's side of core/mailbox.hpp.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Waits for the host. Once the GPU has given up on it, no wait is long.
__device__ __forceinline__ bool await_flag(const volatile std::uint32_t& flag, const miss_channel& channel) {
  constexpr std::uint64_t look_again = 1'000'000;  // ns
  volatile std::uint32_t& gave_up = *channel.gave_up;
  const std::uint64_t began = ptx::nanoseconds();
  while (flag == 0) {
    const std::uint64_t waited = ptx::nanoseconds() - began;
    if (waited > channel.patience || (waited > look_again && gave_up != 0)) {
      gave_up = 1;
      return false;
    }
  }
  __threadfence_system();
  return true;
}

/// `bytes` is a multiple of the size of `Unit`.
template <class Unit>
__device__ __forceinline__ void block_copy(void* to, const void* from, std::int64_t bytes) {
  for (int i = threadIdx.x; i < bytes / static_cast<int>(sizeof(Unit)); i += blockDim.x) {
    static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
  }
}

MORAINE_KERNEL void post_misses_kernel(op::post_misses op) {
  ptx::await_earlier();
  miss_mailbox& box = op.channel.mailboxes[op.layer];
  const int pair = threadIdx.x;
  const bool live = pair < op.pairs;
  const int expert = live ? op.chosen[pair] : 0;
  if (live) box.chosen[pair] = expert;
  const bool misses = __syncthreads_or(live && op.hits[pair].expert == nullptr);
  if (misses) {
    const std::int64_t count = at(op.in.rows, op.in.columns);
    if (op.in.values) block_copy<uint4>(op.channel.rows.values, op.in.values, count * 4);
    if (op.in.codes) {
      block_copy<uint4>(op.channel.rows.codes, op.in.codes, count);
      block_copy<uint2>(op.channel.rows.scales, op.in.scales, count / 4);
    }
    __syncthreads();
  }
  if (pair == 0) {
    __threadfence_system();  // After the barrier, this covers the whole block's writes.
    static_cast<volatile std::uint32_t&>(box.posted) = 1;
  }
  const bool ordered = __syncthreads_or(pair == 0 && misses && await_flag(box.ordered, op.channel));
  if (!live) return;

  expert_order order;
  if (ordered) {
    const volatile expert_order& given = box.orders[pair];
    order = {given.slot, given.source, given.evicted, given.kind};
  }
  op.orders[pair] = order;
  op.fetched[pair] = {order.slot, pair, 1};
  if (order.kind < order_kind::stay) return;
  if (order.evicted >= 0) op.addresses[order.evicted] = nullptr;
  op.addresses[at(op.layer, op.experts) + expert] = order.slot;
}

MORAINE_KERNEL void fetch_experts_kernel(op::fetch_experts op) {
  ptx::await_earlier<false>();
  constexpr int depth = 4;
  __shared__ uint4 *slots[max_step_pairs], *sources[max_step_pairs];
  __shared__ bool exchanges[max_step_pairs];
  for (int pair = threadIdx.x; pair < op.pairs; pair += blockDim.x) {
    slots[pair] = reinterpret_cast<uint4*>(op.orders[pair].slot);
    sources[pair] = reinterpret_cast<uint4*>(op.orders[pair].source);
    exchanges[pair] = op.orders[pair].kind == order_kind::exchange;
  }
  __syncthreads();
  const std::int64_t end = op.end / 16, threads = at(gridDim.x, blockDim.x);
  for (int pair = 0; pair < op.pairs; ++pair) {
    for (std::int64_t first = op.first / 16 + thread_in_grid(); sources[pair] && first < end;
         first += depth * threads) {
      uint4 arriving[depth], leaving[depth];
      MORAINE_UNROLL
      for (int i = 0; i < depth; ++i) {
        const std::int64_t index = first + i * threads;
        if (index >= end) break;
        arriving[i] = sources[pair][index];
        if (exchanges[pair]) leaving[i] = slots[pair][index];
      }
      MORAINE_UNROLL
      for (int i = 0; i < depth; ++i) {
        const std::int64_t index = first + i * threads;
        if (index >= end) break;
        slots[pair][index] = arriving[i];
        if (exchanges[pair]) sources[pair][index] = leaving[i];
      }
    }
  }
  __threadfence();  // The next kernel starts once all threads have ended, and asks for these weights before it waits.
}

MORAINE_KERNEL void collect_results_kernel(op::collect_results op) {
  ptx::await_earlier();
  if (op.orders[blockIdx.x].kind != order_kind::on_cpu) return;
  const auto& box = op.channel.mailboxes[op.layer];
  if (!__syncthreads_or(threadIdx.x == 0 && await_flag(box.computed, op.channel))) return;
  const auto* from = reinterpret_cast<const float4*>(op.channel.results + at(blockIdx.x, op.width));
  auto* to = reinterpret_cast<float4*>(op.results + at(blockIdx.x, op.width));
  for (int i = threadIdx.x; i < op.width / 4; i += blockDim.x) to[i] = from[i];
}

}  // namespace moraine::detail::cuda
