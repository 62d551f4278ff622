// The GPU, its buffers and its clock, for all cases that run there.
#pragma once

#include "kernel_case.hpp"
#include "kernel_operands.hpp"
#include "moraine/cuda/backend.hpp"

namespace moraine::detail::bench {

inline constexpr int prompt_rows = 4096, grouped_experts = 48, most_pairs = 640;

/// A replay meets the same weights again, so between two replays it must touch several times the largest L2 cache.
inline int turns_for(double bytes) { return std::max(2, static_cast<int>(384 * mib / bytes)); }

struct gpu_rig {
  static constexpr std::uint64_t buffer_bytes = gib;

  /// Made by the first case that runs.
  static gpu_rig& get() {
    static gpu_rig rig;
    return rig;
  }

  void hold(const std::vector<matrix>& matrices) {
    cold.hold(gpu, matrices,
              [&](std::byte* first, std::int64_t bytes, int copies) { repeat(gpu, first, bytes, copies * bytes); });
  }

  activations input(int rows, const matrix& weights, int pass_rows) const {
    return reshaped(inputs, rows, weights.columns, gpu.processor().form(weights.format, pass_rows));
  }

  activations output(int rows, int columns) {
    activations forms = take_activations(buffers, rows, columns);
    if (rows > max_step_rows) forms.values = nullptr;
    if (rows <= max_step_rows) forms.bf16 = nullptr;
    return forms;
  }

  template <class T>
  T* upload(const std::vector<T>& items) {
    T* on_gpu = buffers.take<T>(items.size());
    gpu.copy(on_gpu, items.data(), items.size() * sizeof(T));
    gpu.wait();
    return on_gpu;
  }

  /// Most kernels take less time than launching one does, so the turns are replayed as a graph, as in a decode step.
  void time(benchmark::State& state, turn_cost cost, int turns, const std::function<void(int turn)>& queue) {
    const auto graph = gpu.capture([&] {
      for (int turn = 0; turn < turns; ++turn) queue(turn);
    });
    gpu.wait();
    measure(state, cost, ceiling, turns, [&](int count) {
      while (count-- > 0) gpu.launch(graph);
      gpu.wait();
    });
  }

  double measure_ceiling() {
    fill(gpu, pool.get(), random_weights(info_of(format_id::q8_0), layout_id::rows), pool_bytes);
    return vram_read_rate({pool.get(), pool_bytes});
  }

  static inline int multiprocessors = 0;  ///< Unless 0, the most to use.

  cuda::backend gpu{0, multiprocessors};
  std::shared_ptr<std::byte> pool = cuda::backend::allocate(pool_bytes);
  std::shared_ptr<std::byte> memory = cuda::backend::allocate(buffer_bytes);
  double ceiling = measure_ceiling();
  cold_weights cold{pool.get()};
  arena buffers{memory.get(), buffer_bytes};
  activations inputs = random_activations(gpu, buffers, prompt_rows, dense_shapes[1].columns);
  float* out = buffers.take<float>(at(grouped_experts * most_pairs, width));
  std::minstd_rand random{1};
};

}  // namespace moraine::detail::bench
