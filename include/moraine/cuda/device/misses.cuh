// The GPU's side of core/mailbox.hpp.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Later loads of the block see what the host wrote before this word.
__device__ __forceinline__ std::uint32_t acquire_from_host(const std::uint32_t& word) {
  std::uint32_t value = 0;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(&word) : "memory");
  return value;
}

/// Waits for the host. Once the GPU has given up on it, no wait is long.
__device__ __forceinline__ bool await_flag(const std::uint32_t& flag, const miss_channel& channel) {
  constexpr std::uint64_t look_again = 1'000'000;  // ns
  volatile std::uint32_t& gave_up = *channel.gave_up;
  const std::uint64_t began = ptx::nanoseconds();
  while (acquire_from_host(flag) == 0) {
    const std::uint64_t waited = ptx::nanoseconds() - began;
    if (waited > channel.patience || (waited > look_again && gave_up != 0)) {
      gave_up = 1;
      return false;
    }
  }
  return true;
}

/// `bytes` is a multiple of the size of `Unit`.
template <class Unit>
__device__ __forceinline__ void block_copy(void* to, const void* from, std::int64_t bytes) {
  for (int i = threadIdx.x; i < bytes / static_cast<int>(sizeof(Unit)); i += blockDim.x) {
    static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
  }
}

/// Room for orders in shared memory, which takes no type with a constructor.
template <int Count>
struct order_list {
  static constexpr int units = sizeof(expert_order) / sizeof(uint4);

  uint4 words[Count * units];

  __device__ const expert_order& operator[](int index) const {
    return reinterpret_cast<const expert_order*>(words)[index];
  }

  /// For the whole block. Loads of one line of RAM take turns on the link, so each line is read by a single one.
  __device__ void take(const expert_order* from, int count) {
    for (int i = threadIdx.x; i < count * units; i += blockDim.x)
      words[i] = __ldcv(reinterpret_cast<const uint4*>(from) + i);
    __syncthreads();
  }
};

MORAINE_KERNEL void post_misses_kernel(op::post_misses op) {
  ptx::await_earlier();
  miss_mailbox& box = op.channel.mailboxes[op.layer];
  const int pair = threadIdx.x;
  const bool live = pair < op.pairs;
  const std::uint32_t claimed = pair == 0 && op.ahead ? atomicOr(&op.ahead->claimed, ahead_list::stopped) : 0;
  const int expert = live ? op.chosen[pair] : 0;
  const bool absent = live && op.hits[pair].expert == nullptr;
  float *logits = op.channel.logits_of(op.layer, op.experts, false),
        *early = op.channel.logits_of(op.layer, op.experts, true);
  const float* early_source = op.early ? op.early : op.logits;
  for (int first = threadIdx.x; first < op.in.rows * op.experts; first += 2 * blockDim.x) {
    // All four loads are under way before the first store.
    const int second = min(first + static_cast<int>(blockDim.x), op.in.rows * op.experts - 1);
    const float values[]{op.logits[first], op.logits[second], early_source[first], early_source[second]};
    logits[first] = values[0], logits[second] = values[1], early[first] = values[2], early[second] = values[3];
  }
  if (live) {
    box.chosen[pair] = expert;
    box.absent[pair] = absent ? 1 : 0;
  }
  if (pair == 0) {
    box.foresees = op.early ? 1 : 0;
    box.claimed = claimed;
  }
  const bool misses = __syncthreads_or(absent);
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
  __shared__ order_list<max_step_pairs> given;
  if (ordered) given.take(box.orders, op.pairs);
  if (!live) return;

  const expert_order order = ordered ? given[pair] : expert_order{};
  op.orders[pair] = order;
  op.fetched[pair] = {order.slot, pair, 1};
  if (order.kind < order_kind::stay) return;
  if (order.evicted >= 0) op.addresses[order.evicted] = nullptr;
  op.addresses[at(op.layer, op.experts) + expert] = order.slot;
}

/// The whole grid moves part of one expert. `first` and `end` count units of 16 bytes.
__device__ __forceinline__ void move_expert(const expert_order& order, int first, int end) {
  constexpr int depth = 4;
  auto *slot = reinterpret_cast<uint4*>(order.slot), *source = reinterpret_cast<uint4*>(order.source);
  const bool exchanges = order.kind == order_kind::exchange;
  const int threads = gridDim.x * blockDim.x;
  for (first = max(first, order.done / 16) + thread_in_grid(); source && first < end; first += depth * threads) {
    uint4 arriving[depth], leaving[depth];
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      const int index = first + i * threads;
      if (index >= end) break;
      arriving[i] = source[index];
      if (exchanges) leaving[i] = slot[index];
    }
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      const int index = first + i * threads;
      if (index >= end) break;
      slot[index] = arriving[i];
      if (exchanges) source[index] = leaving[i];
    }
  }
}

MORAINE_KERNEL void fetch_experts_kernel(op::fetch_experts op) {
  ptx::await_earlier<false>();
  __shared__ order_list<max_step_pairs> orders;
  orders.take(op.orders, op.pairs);
  for (int pair = 0; pair < op.pairs; ++pair)
    move_expert(orders[pair], static_cast<int>(op.first / 16), static_cast<int>(op.end / 16));
  __threadfence();  // The next kernel starts once all threads have ended, and asks for these weights before it waits.
}

MORAINE_KERNEL void order_ahead_kernel(op::order_ahead op) {
  ptx::await_earlier<false>();
  __shared__ order_list<max_ahead> given;
  const miss_mailbox& box = op.channel.mailboxes[op.layer];
  const bool ordered = __syncthreads_or(threadIdx.x == 0 && await_flag(box.ordered_ahead, op.channel));
  if (ordered) given.take(box.ahead, max_ahead);
  if (threadIdx.x >= max_ahead) return;
  const expert_order order = ordered ? given[threadIdx.x] : expert_order{};
  if (threadIdx.x == 0) op.list->claimed = 0;
  op.list->finished[threadIdx.x] = 0;
  op.list->orders[threadIdx.x] = order;
  if (order.evicted >= 0) op.addresses[order.evicted] = nullptr;
}

MORAINE_KERNEL void fetch_ahead_kernel(op::fetch_ahead op) {
  ptx::await_earlier<false>();
  constexpr int units = ahead_list::piece_bytes / sizeof(uint4), depth = units / warp_size;
  const int pieces = ceil_div(op.bytes, ahead_list::piece_bytes), end = op.bytes / static_cast<int>(sizeof(uint4));
  __shared__ order_list<max_ahead> orders;
  orders.take(op.list->orders, max_ahead);
  while (true) {
    const std::uint32_t claim = __shfl_sync(all_lanes, lane_id() == 0 ? atomicAdd(&op.list->claimed, 1) : 0, 0);
    const std::uint32_t index = claim / pieces;  // Beyond the list, once that is stopped.
    if (index >= max_ahead || !orders[index].slot) return;
    const expert_order& order = orders[index];
    const int first = claim % pieces * units + lane_id();
    uint4 arriving[depth];
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      if (first + i * warp_size < end)
        arriving[i] = reinterpret_cast<const uint4*>(order.source)[first + i * warp_size];
    }
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      if (first + i * warp_size < end) reinterpret_cast<uint4*>(order.slot)[first + i * warp_size] = arriving[i];
    }
    __threadfence();
    __syncwarp();
    if (lane_id() == 0 && atomicAdd(op.list->finished + index, 1) == pieces - 1) {
      __threadfence();
      op.addresses[order.number] = order.slot;
    }
  }
}

MORAINE_KERNEL void warm_cache_kernel(op::warm_cache op) {
  ptx::await_earlier();
  constexpr int line = 128;
  int misses = 0;
  for (int first = 0; first < op.pairs; first += blockDim.x) {
    const int pair = first + threadIdx.x;
    misses += __syncthreads_count(pair < op.pairs && op.orders[pair].kind != order_kind::none);
  }
  std::int64_t left = min(misses * op.bytes_a_miss, op.most_bytes);
  MORAINE_UNROLL
  for (const auto& range : op.ranges) {
    const std::int64_t bytes = min(range.bytes, left);
    for (std::int64_t offset = at(thread_in_grid(), line); offset < bytes; offset += at(gridDim.x * blockDim.x, line))
      ptx::prefetch_to_l2(range.start + offset);
    left -= bytes;
  }
}

MORAINE_KERNEL void collect_results_kernel(op::collect_results op) {
  ptx::await_earlier();
  constexpr int together = 5;  // Loads in flight: each is a trip over the link.
  const expert_order order = op.orders[blockIdx.x];
  if (order.kind != order_kind::on_cpu) return;
  const auto& box = op.channel.mailboxes[op.layer];
  if (!__syncthreads_or(threadIdx.x == 0 && await_flag(box.computed, op.channel))) return;
  const auto* from = reinterpret_cast<const float4*>(op.channel.results + at(order.number, op.width));
  auto* to = reinterpret_cast<float4*>(op.results + at(blockIdx.x, op.width));
  const int end = op.width / 4, threads = blockDim.x;
  for (int first = threadIdx.x; first < end; first += together * threads) {
    float4 values[together];
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      if (first + i * threads < end) values[i] = __ldcv(from + first + i * threads);
    }
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      if (first + i * threads < end) to[first + i * threads] = values[i];
    }
  }
}

}  // namespace moraine::detail::cuda
