// Turned weights times turned tokens: a pipelined int8 product, and what becomes of its sums.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/tuning/plain.hpp"
#include "moraine/cuda/warp/lines.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

__device__ __forceinline__ quad every_other(const quad (&x)[2], int first) {
  return {x[0].v[first], x[0].v[first + 2], x[1].v[first], x[1].v[first + 2]};
}

// An epilogue gets the results of one pair for 8 rows, of which at least the first exists.

struct plain_to_values {
  __device__ __forceinline__ static void store(const op::plain_linear& op, int pair, int row, const quad (&x)[2]) {
    float* out = op.values + at(pair, op.weights.rows) + row;
    if (op.weights.rows % 8 == 0) return x[0].store(out), x[1].store(out + 4);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (row + i < op.weights.rows) out[i] = x[i / 4].v[i % 4];
    }
  }
};

struct plain_to_fine {
  __device__ __forceinline__ static void store(const op::plain_linear& op, int pair, int row, const quad (&x)[2]) {
    const quad sums = every_other(x, 0) + every_other(x, 1);
    const std::int64_t index = (at(pair, op.weights.rows) + row) / 2;
    op.values ? sums.store(op.values + index) : store_bf16(op.bf16 + index, sums);
  }
};

struct plain_to_bf16 {
  __device__ __forceinline__ static void store(const op::plain_linear& op, int pair, int row, const quad (&x)[2]) {
    const auto two = [&](int i) { return ptx::two_bf16(x[i / 4].v[i % 4], x[i / 4].v[i % 4 + 1]); };
    *reinterpret_cast<uint4*>(op.bf16 + at(pair, op.weights.rows) + row) = {two(0), two(2), two(4), two(6)};
  }
};

struct plain_to_hidden {
  __device__ __forceinline__ static void store(const op::plain_linear& op, int pair, int row, const quad (&x)[2]) {
    store_bf16(op.hidden.bf16 + at(pair, op.hidden.columns) + row / 2,
               activate(op.form, every_other(x, 0), every_other(x, 1)));
  }
};

/// One block's share of a product. A stage has lines of `step` bytes: the weights' rows, then the tokens.
template <plain_policy Policy>
class plain_block {
  static constexpr int step = Policy.step, units = step / 16, pass_lines = Policy.threads() / units;
  static constexpr int row_warps = Policy.rows / Policy.warp_rows, token_warps = Policy.tokens / Policy.warp_tokens;
  static constexpr int row_tiles = Policy.warp_rows / 8, token_passes = Policy.tokens / pass_lines;

 public:
  static constexpr int token_tiles = Policy.warp_tokens / 16;

  struct scales {
    alignas(16) float of_rows[Policy.rows];
    float of_tokens[Policy.tokens];
  };

  __device__ __forceinline__ plain_block(const op::plain_linear& op, op::expert_tile tile, int first_row,
                                         scales& shared)
      : op_(op), tile_(tile), first_row_(first_row), scales_(shared) {
    const int width = turned_width(op.in.columns), line = threadIdx.x / units, unit = threadIdx.x % units;
    const auto input_row = [&](int index) {
      const int pair = tile.first + min(index, tile.count - 1);
      return op.work.row_of ? op.work.row_of[pair] : pair;
    };
    steps_ = width / step;
    weights_ = tile.expert + op.weights.codes_offset() + at(first_row, width) + 16 * threadIdx.x;
    own_unit_ = place(line, unit);
    MORAINE_UNROLL
    for (int i = 0; i < token_passes; ++i)
      tokens_[i] = op.in.turned + at(input_row(line + i * pass_lines), width) + 16 * unit;
    MORAINE_UNROLL
    for (int i = 0; i < Policy.stages; ++i) fetch<token_tiles>(i, i * Policy.stage_bytes());
    const auto* row_scales = reinterpret_cast<const float*>(tile.expert + op.weights.offset) + first_row;
    for (int i = threadIdx.x; i < Policy.rows; i += Policy.threads()) shared.of_rows[i] = row_scales[i];
    for (int i = threadIdx.x; i < Policy.tokens; i += Policy.threads())
      shared.of_tokens[i] = op.in.row_scales[input_row(i)] * op.scale;
  }

  /// With the first `Tiles` of each warp's tiles of 16 tokens. Fragments are loaded one round before their use, so a
  /// stage is free for the next copy while its last products are still to come.
  template <int Tiles, class Epilogue>
  __device__ __forceinline__ void run() const {
    constexpr int rounds = step / 32;
    int sums[Tiles][row_tiles][4] = {};
    std::uint32_t a[2][Tiles][4], b[2][row_tiles / 2][4];
    const int lane = lane_id();
    const int own_a = place(Policy.rows + first_token(0) + lane % 16, lane / 16);
    const int own_b = place(warp_row() + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    const auto load = [&](int stage, int round) {
      const std::byte* start = ptx::dynamic_shared<std::byte>() + stage;
      MORAINE_UNROLL
      for (int m = 0; m < Tiles; ++m)
        ptx::load_fragments(a[round % 2][m], start + (own_a ^ 32 * round) + m * 16 * token_warps * step);
      MORAINE_UNROLL
      for (int n = 0; n < row_tiles / 2; ++n)
        ptx::load_fragments(b[round % 2][n], start + (own_b ^ 32 * round) + n * 16 * step);
    };
    ptx::await_copies<Policy.stages - 1>();
    __syncthreads();
    load(0, 0);
    MORAINE_NO_UNROLL
    for (int done = 0, stage = 0; done < steps_; ++done) {
      MORAINE_UNROLL
      for (int round = 0; round < rounds; ++round) {
        const int freed = stage;
        if (round == rounds - 1) {
          ptx::await_copies<Policy.stages - 2>();
          __syncthreads();
          stage = stage == (Policy.stages - 1) * Policy.stage_bytes() ? 0 : stage + Policy.stage_bytes();
        }
        load(stage, (round + 1) % rounds);
        if (round == rounds - 1) fetch<Tiles>(done + Policy.stages, freed);
        MORAINE_UNROLL
        for (int i = 0; i < Tiles * row_tiles; ++i) {
          const int m = i / row_tiles, n = m % 2 == 0 ? i % row_tiles : row_tiles - 1 - i % row_tiles;
          const auto& rows = b[round % 2][n / 2];
          ptx::mma_int8(sums[m][n], a[round % 2][m], rows[n % 2 * 2], rows[n % 2 * 2 + 1]);
        }
      }
    }
    finish<Epilogue>(sums);
  }

 private:
  __device__ __forceinline__ static int place(int line, int unit) { return shuffled_lines<step>::place(line, unit); }

  __device__ __forceinline__ static int warp_row() { return warp_id() % row_warps * Policy.warp_rows; }
  /// Warps take tiles in turn, so that a short block leaves each the same work.
  __device__ __forceinline__ static int first_token(int m) { return 16 * (m * token_warps + warp_id() / row_warps); }

  template <int Tiles>
  __device__ __forceinline__ void fetch(int number, int stage) const {
    std::byte* to = ptx::dynamic_shared<std::byte>() + stage + own_unit_;
    if (number < steps_) {
      MORAINE_UNROLL
      for (int i = 0; i < Policy.rows; i += pass_lines)
        ptx::start_copy(to + i * step, weights_ + (number * Policy.rows + i) * step);
      MORAINE_UNROLL
      for (int i = 0; i < ceil_div(token_passes * Tiles, token_tiles); ++i)
        ptx::start_copy(to + (Policy.rows + i * pass_lines) * step, tokens_[i] + number * step);
    }
    ptx::close_copy_group();
  }

  template <class Epilogue, int Tiles>
  __device__ __forceinline__ void finish(const int (&sums)[Tiles][row_tiles][4]) const {
    const float* biases =
        op_.weights.biased ? reinterpret_cast<const float*>(tile_.expert + op_.weights.bias_offset()) : op_.bias;
    MORAINE_UNROLL
    for (int run = 0; run < row_tiles / 4; ++run) {
      const int own = warp_row() + 32 * run + lane_id() % 4 * 8, row = first_row_ + own;
      if (row >= op_.weights.rows) break;
      const quad of_rows[2] = {quad::load(scales_.of_rows + own), quad::load(scales_.of_rows + own + 4)};
      quad bias[2] = {};
      MORAINE_UNROLL
      for (int i = 0; i < 8 && biases; ++i)
        bias[i / 4].v[i % 4] =
            (op_.fine ? op_.scale / 2 : op_.scale) * biases[min(row + i, op_.weights.rows - 1) >> op_.fine];
      MORAINE_UNROLL
      for (int i = 0; i < 2 * Tiles; ++i) {
        const int index = first_token(i / 2) + i % 2 * 8 + lane_id() / 4;
        if (index >= tile_.count) break;
        quad x[2];
        MORAINE_UNROLL
        for (int j = 0; j < 8; ++j) {
          const int sum = sums[i / 2][4 * run + j / 2][i % 2 * 2 + j % 2];
          x[j / 4].v[j % 4] = static_cast<float>(sum);
        }
        MORAINE_UNROLL
        for (int j = 0; j < 2; ++j) x[j] = x[j] * of_rows[j] * scales_.of_tokens[index] + bias[j];
        Epilogue::store(op_, tile_.first + index, row, x);
      }
    }
  }

  const op::plain_linear& op_;
  op::expert_tile tile_;
  int first_row_, steps_, own_unit_;
  scales& scales_;
  const std::byte* weights_;
  const std::int8_t* tokens_[token_passes];
};

template <plain_policy Policy, class Epilogue>
__device__ __forceinline__ void multiply_plainly(const op::plain_linear& op) {
  using block = plain_block<Policy>;
  __shared__ typename block::scales scales;
  const int index = blockIdx.y * plain_raster + blockIdx.x % plain_raster, first = index * Policy.tokens;
  if (index >= op.work.count) return;
  const op::expert_tile tile =
      op.work.tiles ? op.work.tiles[index] : op::expert_tile{op.dense, first, min(Policy.tokens, op.in.rows - first)};
  const block own(op, tile, blockIdx.x / plain_raster * Policy.rows, scales);
  if (2 * tile.count <= Policy.tokens) return own.template run<block::token_tiles / 2, Epilogue>();
  own.template run<block::token_tiles, Epilogue>();
}

template <class Epilogue>
__global__ void __launch_bounds__(plain_tiling.threads(), plain_tiling.blocks) plain_kernel(op::plain_linear op) {
  multiply_plainly<plain_tiling, Epilogue>(op);
}

}  // namespace moraine::detail::cuda
