// The GPU's products with weights, against the rate at which VRAM can be read.
#pragma once

#include "gpu_rig.hpp"
#include "moraine/core/forms.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail::bench {

/// Appends a step's tiles, and returns the number of distinct experts. In the real model that averages 16.9 for two
/// rows and 27.7 for four; here it is 17, and by turns 28 and 27. A full step is of unrelated streams, and has 73.
inline int route(gpu_rig& rig, std::vector<op::expert_tile>& tiles, int rows, int turn) {
  const std::array repeats{0, 3, 4 + turn % 2, 5};
  std::vector<const std::byte*> seen;
  for (int row = 0; row < rows; ++row) {
    std::ranges::shuffle(seen, rig.random);
    for (int slot = 0; slot < experts_used; ++slot) {
      const std::byte* expert = slot < (rows == max_step_rows ? std::min(row, 1) : repeats.at(row))
                                    ? seen[slot]
                                    : seen.emplace_back(rig.cold.next());
      tiles.push_back({expert, row * experts_used + slot, 1});
    }
  }
  return static_cast<int>(seen.size());
}

inline void time_dense(benchmark::State& state, const matrix& weights, int tokens) {
  gpu_rig& rig = gpu_rig::get();
  rig.hold({weights});
  const auto in = rig.input(tokens, weights, tokens);
  const turn_cost cost{1.0 * weights.bytes(), tokens > max_step_rows ? weights.operations(tokens) : 0};
  rig.time(state, cost, turns_for(cost.bytes + at(tokens, weights.rows) * sizeof(float)),
           [&](int /*turn*/) { rig.gpu.run(op::linear{weights.at(rig.cold.next()), in, rig.out}); });
}

/// The routed experts of a step: their gate and up, their down, or both in that order.
inline void time_step(benchmark::State& state, const std::vector<matrix>& parts, int rows) {
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  rig.hold(parts);
  const int pairs = rows * experts_used, turns = round_up(turns_for(0.7 * pairs * rig.cold.bytes()), 2);
  std::vector<op::expert_tile> tiles;
  int distinct = 0;
  for (int turn = 0; turn < turns; ++turn) distinct += route(rig, tiles, rows, turn);
  std::vector<std::int32_t> row_of(pairs);
  for (int pair = 0; pair < pairs; ++pair) row_of[pair] = pair / experts_used;
  const auto* all_tiles = rig.upload(tiles);
  const auto* rows_of_pairs = rig.upload(row_of);
  auto* both = rig.buffers.take<float>(at(pairs, 2 * expert_width));

  rig.time(state, {1.0 * distinct / turns * rig.cold.bytes()}, turns, [&](int turn) {
    const op::tile_list work{all_tiles + at(turn, pairs), pairs, 1, nullptr};
    const matrix &first = parts.front(), &last = parts.back();
    const bool gated = first.columns == width;
    if (gated) {
      rig.gpu.run(op::expert_linear{
          {work.tiles, pairs, 1, rows_of_pairs}, first.in_expert(0), rig.input(rows, first, 1), both, first.rows});
    }
    if (last.columns != expert_width) return;
    const float* gate = gated ? both : rig.inputs.values;
    const op::expert_down down{work,
                               last.in_expert(gated ? first.bytes() : 0),
                               {gate, gate + expert_width, 2 * expert_width, {pairs, expert_width}},
                               rig.out,
                               {rig.inputs.values, is_trellis(last.format) ? rotation_block : 0}};
    if (down.suits(rig.gpu.processor())) return rig.gpu.run(down);
    rig.gpu.run(op::expert_linear{work, down.weights, rig.input(pairs, last, 1), rig.out, width});
  });
}

/// One matrix of some of a prompt's experts, which have `each` pairs apiece.
inline void time_grouped(benchmark::State& state, const matrix& weights, int each, int chunk) {
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  rig.hold({weights});
  const int pairs = grouped_experts * each, count = grouped_experts * ceil_div(each, chunk);
  const turn_cost cost{1.0 * grouped_experts * weights.bytes(), weights.operations(pairs)};
  const int turns = turns_for(cost.bytes + at(pairs, weights.rows) * sizeof(float));
  std::vector<op::expert_tile> tiles;
  for (int number = 0; number < turns * grouped_experts; ++number) {
    const std::byte* expert = rig.cold.next();
    for (int done = 0; done < each; done += chunk) {
      tiles.push_back({expert, number % grouped_experts * each + done, std::min(chunk, each - done)});
    }
  }
  std::vector<std::int32_t> row_of(pairs);
  std::ranges::generate(row_of, [&] { return rig.random() % prompt_rows; });
  const bool gathers = weights.columns == width;  // Down reads the pairs in their own order.
  const auto* all_tiles = rig.upload(tiles);
  const auto* rows_of_pairs = gathers ? rig.upload(row_of) : nullptr;
  const auto in = rig.input(gathers ? prompt_rows : pairs, weights, chunk);
  rig.time(state, cost, turns, [&](int turn) {
    rig.gpu.run(op::expert_linear{
        {all_tiles + at(turn, count), count, chunk, rows_of_pairs}, weights.in_expert(0), in, rig.out, weights.rows});
  });
}

/// `count` matrices with `each` tokens apiece, as plain products: their rewriting, or the product that follows.
inline void time_plain(benchmark::State& state, const matrix& weights, int count, int each, bool multiplies) {
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  rig.hold({weights});
  const op::plain_matrix as{weights.rows, weights.columns};
  auto* copies = rig.buffers.take<std::byte>(count * as.end());
  std::vector<op::expert_tile> originals, tiles;
  std::vector<std::int32_t> row_of(at(count, each));
  for (int i = 0; i < count; ++i) {
    originals.push_back({rig.cold.next(), 0, 0});
    for (int done = 0; done < each; done += op::plain_linear::chunk)
      tiles.push_back({copies + i * as.end(), i * each + done, std::min(op::plain_linear::chunk, each - done)});
  }
  std::ranges::generate(row_of, [&] { return rig.random() % prompt_rows; });
  const op::rewrite rewrite{weights.at(nullptr), rig.upload(originals), 0, count, copies, as.end(), as};
  const activations in =
      with_form(rig.buffers, reshaped(rig.inputs, prompt_rows, weights.columns, input_form::bf16), input_form::turned);
  const op::tile_list work{rig.upload(tiles), static_cast<int>(tiles.size()), op::plain_linear::chunk,
                           rig.upload(row_of)};
  const op::plain_linear product{work, nullptr, as, in, nullptr, reinterpret_cast<std::uint16_t*>(rig.out)};
  rig.gpu.run(op::turn{in});
  rig.gpu.run(rewrite);
  const turn_cost cost{1.0 * count * (as.end() + (multiplies ? 0 : weights.bytes())),
                       multiplies ? weights.operations(count * each) : 0};
  rig.time(state, cost, 4, [&](int /*turn*/) { multiplies ? rig.gpu.run(product) : rig.gpu.run(rewrite); });
}

inline void add_gpu_plain(const std::string& name, const matrix& weights, int count, int each) {
  if (is_float(weights.format)) return;
  add_case("gpu/rewrite/" + name, [=](auto& state) { time_plain(state, weights, count, each, false); });
  if (weights.format != format_id::iq4_nl) return;  // The product is the same for all formats.
  add_case("gpu/plain/" + name.substr(name.find('/') + 1),
           [=](auto& state) { time_plain(state, weights, count, each, true); });
}

inline void add_gpu_dense(const matrix& weights, std::initializer_list<int> passes) {
  for (const int tokens : passes) {
    add_case(
        message("gpu/dense/", info_of(weights.format).name, weights.layout == layout_id::rows ? "/rows/" : "/tiles/",
                weights.rows, 'x', weights.columns, '/', pass_name(tokens)),
        [=](auto& state) { time_dense(state, weights, tokens); });
  }
}

inline void add_gpu_step(const std::string& name, const std::vector<matrix>& parts) {
  for (const int rows : {1, 2, 4, max_step_rows}) {
    add_case(message("gpu/window/", name, '/', pass_name(rows)), [=](auto& state) { time_step(state, parts, rows); });
  }
}

/// The pairs of an expert are those of prompts of 1K and 32K tokens.
inline void add_gpu_experts(const char* part, const matrix& weights) {
  const std::string name = message(info_of(weights.format).name, '/', part);
  add_gpu_step(name, {weights});
  add_gpu_plain(name, weights, grouped_experts, most_pairs);
  for (const int pairs : {20, most_pairs}) {
    for (const int chunk : {32, 128}) {
      add_case(message("gpu/grouped/", name, "/pairs:", pairs, "/chunk:", chunk),
               [=](auto& state) { time_grouped(state, weights, pairs, chunk); });
    }
  }
}

inline void add_gpu_products() {
  for (const auto& format : format_table) {
    for (const auto layout : {layout_id::rows, layout_id::tiles}) {
      for (const auto [rows, columns] : dense_shapes) {
        const matrix weights{format.id, layout, rows, columns};
        if (layout == layout_id::tiles && !layout::tiles::suits(weights.at(nullptr))) continue;
        add_gpu_dense(weights, {1, 4, max_step_rows, 32, prompt_rows});
        if (layout == layout_id::tiles)
          add_gpu_plain(message(format.name, '/', rows, 'x', columns), weights, 1, prompt_rows);
      }
    }
    add_gpu_experts("gate_up", gate_up_of(format.id));
    if (expert_width % format.weights_per_block == 0) add_gpu_experts("down", down_of(format.id));
    for (const auto down : down_formats(format.id)) {
      add_gpu_step(message(format.name, '-', info_of(down).name, "/both"), {gate_up_of(format.id), down_of(down)});
    }
  }
  add_gpu_dense({format_id::bf16, layout_id::rows, 512, width}, {1, 4, max_step_rows});      // The router.
  add_gpu_dense({format_id::q5_k, layout_id::tiles, 248320, width}, {1, 4, max_step_rows});  // The head.
}

}  // namespace moraine::detail::bench
