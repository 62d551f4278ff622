// The GPU's products and fused kernels, against the rate at which VRAM can be read.
#pragma once

#include "kernel_case.hpp"
#include "kernel_operands.hpp"
#include "moraine/cuda/backend.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail::bench {

class gpu_rig {
 public:
  static constexpr int prompt = 4096, grouped_experts = 48, most_pairs = 640;

  /// Made by the first case that runs.
  static gpu_rig& get() {
    static gpu_rig rig;
    return rig;
  }

  void dense(benchmark::State& state, const matrix& weights, int tokens) {
    hold({weights});
    const auto in = input(tokens, weights, tokens);
    const turn_cost cost{1.0 * weights.bytes(), tokens > max_window ? weights.operations(tokens) : 0};
    time(state, cost, turns_for(cost.bytes + at(tokens, weights.rows) * sizeof(float)),
         [&](int /*turn*/) { gpu_.run(op::linear{weights.at(cold_.next()), in, out_}); });
  }

  /// The routed experts of a window of up to 4 rows: their gate and up, their down, or both in that order.
  void window(benchmark::State& state, const std::vector<matrix>& parts, int rows) {
    const arena::frame frame(buffers_);
    hold(parts);
    const int pairs = rows * experts_used, turns = round_up(turns_for(0.7 * pairs * cold_.bytes()), 2);
    std::vector<op::expert_tile> tiles;
    int distinct = 0;
    for (int turn = 0; turn < turns; ++turn) distinct += route(tiles, rows, turn);
    std::vector<std::int32_t> row_of(pairs);
    for (int pair = 0; pair < pairs; ++pair) row_of[pair] = pair / experts_used;
    const auto* all_tiles = upload(tiles);
    const auto* rows_of_pairs = upload(row_of);
    auto* both = buffers_.take<float>(at(pairs, 2 * expert_width));

    time(state, {1.0 * distinct / turns * cold_.bytes()}, turns, [&](int turn) {
      const op::tile_list work{all_tiles + at(turn, pairs), pairs, 1, nullptr};
      const matrix &first = parts.front(), &last = parts.back();
      const bool gated = first.columns == width;
      if (gated) {
        gpu_.run(op::expert_linear{
            {work.tiles, pairs, 1, rows_of_pairs}, first.in_expert(0), input(rows, first, 1), both, first.rows});
      }
      if (last.columns != expert_width) return;
      const op::expert_down down{work, last.in_expert(gated ? first.bytes() : 0), gated ? both : inputs_.values, pairs,
                                 out_};
      if (down.suits(gpu_.processor())) return gpu_.run(down);
      gpu_.run(op::expert_linear{work, down.weights, input(pairs, last, 1), out_, width});
    });
  }

  /// One matrix of some of a prompt's experts, which have `each` pairs apiece.
  void grouped(benchmark::State& state, const matrix& weights, int each, int chunk) {
    const arena::frame frame(buffers_);
    hold({weights});
    const int pairs = grouped_experts * each, count = grouped_experts * ceil_div(each, chunk);
    const turn_cost cost{1.0 * grouped_experts * weights.bytes(), weights.operations(pairs)};
    const int turns = turns_for(cost.bytes + at(pairs, weights.rows) * sizeof(float));
    std::vector<op::expert_tile> tiles;
    for (int number = 0; number < turns * grouped_experts; ++number) {
      const std::byte* expert = cold_.next();
      for (int done = 0; done < each; done += chunk) {
        tiles.push_back({expert, number % grouped_experts * each + done, std::min(chunk, each - done)});
      }
    }
    std::vector<std::int32_t> row_of(pairs);
    std::ranges::generate(row_of, [&] { return random_() % prompt; });
    const bool gathers = weights.columns == width;  // Down reads the pairs in their own order.
    const auto* all_tiles = upload(tiles);
    const auto* rows_of_pairs = gathers ? upload(row_of) : nullptr;
    const auto in = input(gathers ? prompt : pairs, weights, chunk);
    time(state, cost, turns, [&](int turn) {
      gpu_.run(op::expert_linear{
          {all_tiles + at(turn, count), count, chunk, rows_of_pairs}, weights.in_expert(0), in, out_, weights.rows});
    });
  }

  void read_streams(benchmark::State& state, int rows) {
    constexpr int streams = op::read_streams::streams, rank = op::read_streams::most_rank;
    const auto bf16 = [](int height, int columns) { return matrix{format_id::bf16, layout_id::rows, height, columns}; };
    const matrix down = bf16(rank, streams * width), inject = bf16(streams, streams * width);
    const matrix up = bf16(streams * width, rank);
    const arena::frame frame(buffers_);
    hold({down, inject, up});
    float* residual = upload(std::vector<float>(at(rows, streams * width), 1));
    float* gates = upload(std::vector<float>(at(rows, streams)));
    op::read_streams read{{residual, rows, streams, width, inputs_.values, gates, 1, false, inputs_.values, epsilon},
                          down.at(nullptr),
                          inject.at(nullptr),
                          up.at(nullptr),
                          gates,
                          output(rows, width)};
    if (!read.suits(gpu_.processor())) return state.SkipWithMessage("this card takes the unfused path");
    read.workspace = buffers_.take<std::byte>(gpu_.workspace_bytes(read));
    time(state, {1.0 * cold_.bytes()}, turns_for(cold_.bytes()), [&](int /*turn*/) {
      read.down.data = cold_.next();
      read.inject.data = read.down.data + down.bytes();
      read.up.data = read.inject.data + inject.bytes();
      gpu_.run(read);
    });
  }

  /// The state is read and written, and counts twice.
  void delta_window(benchmark::State& state, int rows) {
    constexpr op::delta_shape shape{16, 48, 128};
    constexpr int taps = 4, channels = shape.channels(), values = shape.value_heads * shape.size;
    const arena::frame frame(buffers_);
    hold({{format_id::f32, layout_id::rows, values, shape.size}});
    std::vector<row_info> info(rows);
    for (int row = 0; row < rows; ++row) info[row] = {prompt + row, 0, row, rows};
    float* any = inputs_.values;
    const op::delta_prepare prepare{.batch = {upload(info), rows, prompt + rows, true},
                                    .shape = shape,
                                    .in = any,
                                    .history = {any + at(rows, channels), at(taps - 1, channels)},
                                    .weights = any + at(rows + taps, channels),
                                    .taps = taps,
                                    .alpha = any,
                                    .beta = any,
                                    .decay_rate = upload(std::vector<float>(shape.value_heads, -0.1F)),
                                    .alpha_bias = any,
                                    .epsilon = epsilon,
                                    .out = nullptr,
                                    .gates = nullptr};
    const op::gated_norm norm{nullptr, any, any, shape.size, false, epsilon, output(rows, values)};
    time(state, {2.0 * cold_.bytes()}, turns_for(cold_.bytes()), [&](int /*turn*/) {
      gpu_.run(op::delta_window{prepare, {reinterpret_cast<float*>(cold_.next()), at(values, shape.size)}, norm});
    });
  }

 private:
  static constexpr std::uint64_t buffer_bytes = 512 * mib;
  static constexpr float epsilon = 1e-6F;

  gpu_rig() = default;

  /// A replay meets the same weights again, so between two replays it must touch several times the largest L2 cache.
  static int turns_for(double bytes) { return std::max(2, static_cast<int>(384 * mib / bytes)); }

  void hold(const std::vector<matrix>& matrices) {
    cold_.hold(gpu_, matrices,
               [&](std::byte* first, std::int64_t bytes, int copies) { repeat(gpu_, first, bytes, copies * bytes); });
  }

  /// Appends a window's tiles, and returns the number of distinct experts. In the real model that averages 16.9 for two
  /// rows and 27.7 for four; here it is 17, and by turns 28 and 27.
  int route(std::vector<op::expert_tile>& tiles, int rows, int turn) {
    const std::array repeats{0, 3, 4 + turn % 2, 5};
    std::vector<const std::byte*> seen;
    for (int row = 0; row < rows; ++row) {
      std::ranges::shuffle(seen, random_);
      for (int slot = 0; slot < experts_used; ++slot) {
        const std::byte* expert = slot < repeats.at(row) ? seen[slot] : seen.emplace_back(cold_.next());
        tiles.push_back({expert, row * experts_used + slot, 1});
      }
    }
    return static_cast<int>(seen.size());
  }

  activations input(int rows, const matrix& weights, int pass_rows) const {
    return reshaped(inputs_, rows, weights.columns, gpu_.processor().form(weights.format, pass_rows));
  }

  activations output(int rows, int columns) {
    activations out = take_activations(buffers_, rows, columns);
    out.bf16 = nullptr;  // Only prompts have it.
    return out;
  }

  template <class T>
  T* upload(const std::vector<T>& items) {
    T* on_gpu = buffers_.take<T>(items.size());
    gpu_.copy(on_gpu, items.data(), items.size() * sizeof(T));
    gpu_.wait();
    return on_gpu;
  }

  /// Most kernels take less time than launching one does, so the turns are replayed as a graph, as in a decode step.
  void time(benchmark::State& state, turn_cost cost, int turns, const std::function<void(int turn)>& queue) {
    const auto graph = gpu_.capture([&] {
      for (int turn = 0; turn < turns; ++turn) queue(turn);
    });
    gpu_.wait();
    measure(state, cost, ceiling_, turns, [&](int count) {
      while (count-- > 0) gpu_.launch(graph);
      gpu_.wait();
    });
  }

  double measure_ceiling() {
    fill(gpu_, pool_.get(), random_weights(info_of(format_id::q8_0), layout_id::rows), pool_bytes);
    return vram_read_rate({pool_.get(), pool_bytes});
  }

  cuda::backend gpu_{0};
  std::shared_ptr<std::byte> pool_ = cuda::backend::allocate(pool_bytes);
  std::shared_ptr<std::byte> memory_ = cuda::backend::allocate(buffer_bytes);
  double ceiling_ = measure_ceiling();
  cold_weights cold_{pool_.get()};
  arena buffers_{memory_.get(), buffer_bytes};
  activations inputs_ = random_activations(gpu_, buffers_, prompt, dense_shapes[1].columns);
  float* out_ = buffers_.take<float>(at(grouped_experts * most_pairs, width));
  std::minstd_rand random_{1};
};

inline void add_gpu_dense(const matrix& weights, std::initializer_list<int> passes) {
  for (const int tokens : passes) {
    add_case(
        message("gpu/dense/", info_of(weights.format).name, weights.layout == layout_id::rows ? "/rows/" : "/tiles/",
                weights.rows, 'x', weights.columns, '/', pass_name(tokens)),
        [=](auto& state) { gpu_rig::get().dense(state, weights, tokens); });
  }
}

inline void add_gpu_window(const std::string& name, const std::vector<matrix>& parts) {
  for (const int rows : {1, 4}) {
    add_case(message("gpu/window/", name, '/', pass_name(rows)),
             [=](auto& state) { gpu_rig::get().window(state, parts, rows); });
  }
}

/// The pairs of an expert are those of prompts of 1K and 32K tokens.
inline void add_gpu_experts(const char* part, const matrix& weights) {
  const std::string name = message(info_of(weights.format).name, '/', part);
  add_gpu_window(name, {weights});
  for (const int pairs : {20, gpu_rig::most_pairs}) {
    for (const int chunk : {32, 128}) {
      add_case(message("gpu/grouped/", name, "/pairs:", pairs, "/chunk:", chunk),
               [=](auto& state) { gpu_rig::get().grouped(state, weights, pairs, chunk); });
    }
  }
}

inline void add_gpu_cases() {
  for (const auto& format : format_table) {
    for (const auto layout : {layout_id::rows, layout_id::tiles}) {
      for (const auto [rows, columns] : dense_shapes) {
        const matrix weights{format.id, layout, rows, columns};
        if (layout == layout_id::tiles && !layout::tiles::suits(weights.at(nullptr))) continue;
        add_gpu_dense(weights, {1, 4, max_window, 32, gpu_rig::prompt});
      }
    }
    add_gpu_experts("gate_up", gate_up_of(format.id));
    if (expert_width % format.weights_per_block == 0) add_gpu_experts("down", down_of(format.id));
    for (const auto down : down_formats) {
      add_gpu_window(message(format.name, '-', info_of(down).name, "/both"), {gate_up_of(format.id), down_of(down)});
    }
  }
  add_gpu_dense({format_id::bf16, layout_id::rows, 512, width}, {1, 4, max_window});      // The router.
  add_gpu_dense({format_id::q5_k, layout_id::tiles, 248320, width}, {1, 4, max_window});  // The head.
  for (const int rows : {1, 4, max_window}) {
    add_case("gpu/read_streams/" + pass_name(rows), [=](auto& state) { gpu_rig::get().read_streams(state, rows); });
  }
  for (const int rows : {1, 4, max_window}) {
    add_case("gpu/delta_window/" + pass_name(rows), [=](auto& state) { gpu_rig::get().delta_window(state, rows); });
  }
}

}  // namespace moraine::detail::bench
