// The GPU's other kernels. For a prompt's batch, the bytes are those of the activations that go in and out.
#pragma once

#include "gpu_rig.hpp"

namespace moraine::detail::bench {

inline constexpr float epsilon = 1e-6F;
inline constexpr int context = 32768;
inline constexpr op::delta_shape delta_heads{16, 48, 128};
inline constexpr int delta_values = delta_heads.value_heads * delta_heads.size;

/// The last rows of the context.
inline batch_view last_rows(gpu_rig& rig, int rows) {
  std::vector<row_info> info(rows);
  for (int row = 0; row < rows; ++row) info[row] = {context - rows + row, 0, row, rows};
  return {rig.upload(info), rows, context, true};
}

inline void time_read_streams(benchmark::State& state, int rows, bool shortened = false) {
  gpu_rig& rig = gpu_rig::get();
  constexpr int streams = op::read_streams::streams, rank = op::read_streams::most_rank;
  const auto bf16 = [](int height, int columns) { return matrix{format_id::bf16, layout_id::rows, height, columns}; };
  const matrix down = bf16(rank, streams * width), inject = bf16(streams, streams * width);
  const matrix up = bf16(streams * width, rank);
  const arena::frame frame(rig.buffers);
  rig.hold({down, inject, up});
  float* residual = rig.upload(std::vector<float>(at(rows, streams * width), 1));
  float* gates = rig.upload(std::vector<float>(at(rows, streams)));
  op::read_streams read{
      {residual, rows, streams, width, rig.inputs.values, gates, 1, false, rig.inputs.values, epsilon},
      down.at(nullptr),
      inject.at(nullptr),
      up.at(nullptr),
      gates,
      rig.output(rows, width),
      rows > max_step_rows ? rig.upload(std::vector(at(rows, streams * width / 4), packed_quad::of({1, 1, 1, 1})))
                           : nullptr};
  if (!read.suits(rig.gpu.processor())) return state.SkipWithMessage("this card takes the unfused path");
  read.workspace = rig.buffers.take<std::byte>(rig.gpu.workspace_bytes(read));
  const float* small = rig.upload(std::vector{0x1p-8F});
  const double bytes = rig.cold.bytes() * (shortened ? 0.75 : 1) +
                       (rows > max_step_rows ? 2.0 * sizeof(packed_quad) * rows * streams * width / 4 : 0);
  rig.time(state, {bytes}, turns_for(bytes), [&](int /*turn*/) {
    read.down.data = rig.cold.next();
    read.inject.data = read.down.data + down.bytes();
    read.up.data = read.inject.data + inject.bytes();
    for (matrix_view* each : {&read.down, &read.up}) {
      if (!shortened) continue;
      *each = twelve_bits::view(each->data, each->rows, each->columns);
      each->scale = small;
    }
    rig.gpu.run(read);
  });
}

inline op::delta_prepare delta_inputs(gpu_rig& rig, int rows) {
  constexpr int taps = 4, channels = delta_heads.channels();
  float* any = rig.inputs.values;
  return {.batch = last_rows(rig, rows),
          .shape = delta_heads,
          .in = rig.upload(std::vector<float>(at(rows, channels), 0.5F)),
          .history = {any, at(taps - 1, channels)},
          .weights = any + at(taps, channels),
          .taps = taps,
          .alpha = any,
          .beta = any,
          .decay_rate = rig.upload(std::vector<float>(delta_heads.value_heads, -0.1F)),
          .alpha_bias = any,
          .epsilon = epsilon,
          .out = nullptr,
          .gates = nullptr};
}

/// The state is read and written, and counts twice.
inline void time_delta_step(benchmark::State& state, int rows) {
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  rig.hold({{format_id::f32, layout_id::rows, delta_values, delta_heads.size}});
  const auto prepare = delta_inputs(rig, rows);
  const float* any = rig.inputs.values;
  const op::gated_norm norm{nullptr, any, any, delta_heads.size, false, epsilon, rig.output(rows, delta_values)};
  rig.time(state, {2.0 * rig.cold.bytes()}, turns_for(rig.cold.bytes()), [&](int /*turn*/) {
    const state_view own{reinterpret_cast<float*>(rig.cold.next()), at(delta_values, delta_heads.size)};
    rig.gpu.run(op::delta_step{prepare, own, norm});
  });
}

/// The convolution and the recurrence that follows it.
inline void time_delta_span(benchmark::State& state) {
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  constexpr int channels = delta_heads.channels(), state_size = delta_values * delta_heads.size;
  op::delta_span span{delta_inputs(rig, prompt_rows),
                      rig.upload(std::vector(at(prompt_rows, channels), to_bf16(0.5F))),
                      {rig.upload(std::vector<float>(state_size)), state_size},
                      reinterpret_cast<std::uint16_t*>(rig.out)};
  span.workspace = rig.buffers.take<std::byte>(rig.gpu.workspace_bytes(span));
  rig.time(state, {2.0 * prompt_rows * (channels + delta_values)}, 2, [&](int /*turn*/) { rig.gpu.run(span); });
}

/// Choosing each row's blocks, or attending to them.
inline void time_sparse_attention(benchmark::State& state, bool attends) {
  constexpr int heads = 24, size = 256, index_heads = 4, index_size = 128, shift = 2, budget = 512;
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  const auto halves = [&](std::int64_t count) {
    std::vector<std::uint16_t> values(count);
    std::ranges::generate(values, [&] { return to_f16(std::uniform_real_distribution(-0.5F, 0.5F)(rig.random)); });
    return rig.upload(values);
  };
  std::vector<std::int32_t> numbers(context / page_tokens);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto* table = rig.upload(numbers);
  const auto pages = [&](int kv_heads, int head_size, int token_shift) {
    auto* data = reinterpret_cast<std::byte*>(halves(at(context >> token_shift, kv_heads * head_size)));
    return paged_view{data, table, 0, kv_heads, head_size, token_shift};
  };
  const auto* queries = halves(at(prompt_rows, heads * size));
  const batch_view batch = last_rows(rig, prompt_rows);
  op::select_blocks select{batch,
                           queries,
                           index_heads,
                           pages(1, index_size, shift),
                           budget,
                           rig.out,
                           rig.buffers.take<std::int32_t>(at(prompt_rows, budget))};
  op::attend attend{batch,
                    queries,
                    heads,
                    pages(2, size, 0),
                    pages(2, size, 0),
                    select.blocks,
                    budget,
                    shift,
                    nullptr,
                    0,
                    rig.output(prompt_rows, heads * size)};
  attend.workspace = rig.buffers.take<std::byte>(rig.gpu.workspace_bytes(attend));
  rig.gpu.run(select);
  const turn_cost choosing{2.0 * prompt_rows * index_heads * index_size,
                           2.0 * prompt_rows * index_heads * index_size * (context >> shift)};
  const turn_cost attending{3.0 * prompt_rows * heads * size, 4.0 * prompt_rows * heads * size * (budget << shift)};
  rig.time(state, attends ? attending : choosing, 2,
           [&](int /*turn*/) { attends ? rig.gpu.run(attend) : rig.gpu.run(select); });
}

/// The weighted sum of a wave that has all of its rows' pairs.
inline void time_combine(benchmark::State& state) {
  constexpr int pairs = grouped_experts * most_pairs, rows = pairs / experts_used;
  gpu_rig& rig = gpu_rig::get();
  const arena::frame frame(rig.buffers);
  std::vector<std::int32_t> places(pairs);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, rig.random);
  const op::combine combine{rig.buffers.take<float>(at(rows, width)),
                            rows,
                            width,
                            experts_used,
                            op::combine::from::zero,
                            nullptr,
                            rig.out,
                            rig.inputs.values,
                            rig.upload(places),
                            0,
                            pairs};
  rig.time(state, {1.0 * sizeof(float) * (pairs + rows) * width}, 2, [&](int /*turn*/) { rig.gpu.run(combine); });
}

inline void add_gpu_layers() {
  for (const int rows : {1, 4, max_step_rows, prompt_rows})
    add_case("gpu/read_streams/" + pass_name(rows), [=](auto& state) { time_read_streams(state, rows); });
  for (const int rows : {1, 4, max_step_rows})
    add_case("gpu/read_streams/twelve_bits/" + pass_name(rows),
             [=](auto& state) { time_read_streams(state, rows, true); });
  for (const int rows : {1, 4, max_step_rows})
    add_case("gpu/delta_step/" + pass_name(rows), [=](auto& state) { time_delta_step(state, rows); });
  const std::string batch = pass_name(prompt_rows);
  add_case("gpu/delta_span/" + batch, time_delta_span);
  add_case("gpu/select_blocks/" + batch, [](auto& state) { time_sparse_attention(state, false); });
  add_case("gpu/attend/" + batch, [](auto& state) { time_sparse_attention(state, true); });
  add_case("gpu/combine/wave", time_combine);
}

}  // namespace moraine::detail::bench
