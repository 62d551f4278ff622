// The encoder's products and attention, which are both made of tiles of results that stay in registers.
#pragma once

#include "moraine/cpu/patch_kernels.hpp"
#include "moraine/cpu/vector_math.hpp"
#include "moraine/format/floats.hpp"
#include "moraine/format/q8_0.hpp"

namespace moraine::detail::cpu {

/// A tile is `Rows` rows of three vectors.
template <class Isa, int Rows>
class patch_tiles {
 public:
  static consteval patch_kernels kernels() { return {panel, widen, multiply, attend}; }

 private:
  using floats = Isa::floats;
  static constexpr int lanes = Isa::lanes, vectors = 3, panel = vectors * lanes;
  static constexpr int depth_step = 6144 / panel;  // So much of a panel takes 24 KiB, and stays in the first cache.
  static constexpr int key_step = 64;
  using tile = floats[Rows][vectors];

  static_assert(op::patch_linear::widest_panel % panel == 0 && op::features::step % lanes == 0 && 8 % Rows == 0);

  /// sums[r] += the sum over k below `depth` of left[r][k * stride] * right[k], where `right` is a panel.
  MORAINE_INLINE static void accumulate(tile& sums, const float* const (&left)[Rows], std::int64_t stride,
                                        const float* right, int depth) {
    for (std::int64_t k = 0; k < depth; ++k) {
      floats line[vectors];
      MORAINE_UNROLL
      for (int v = 0; v < vectors; ++v) line[v] = load<Isa>(right + k * panel + v * lanes);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const floats factor = Isa::all(left[r][k * stride]);
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = Isa::fma(factor, line[v], sums[r][v]);
      }
    }
  }

  template <float_format Format>
  static void widen_as(const std::byte* from, int count, float* to) {
    for (int i = 0; i < count; i += lanes) store(to + i, Isa::template widen<Format>(from + i * Format::block_bytes));
  }

  static void widen_q8_0(const std::byte* from, int count, float* to) {
    for (; count > 0; count -= group_size, from += format::q8_0::block_bytes, to += group_size) {
      const code_group group = format::q8_0::unpack(adjacent_bytes<1>{from}, 0, nullptr);
      const auto* codes = reinterpret_cast<const std::int8_t*>(group.codes);
      for (int i = 0; i < group_size; ++i) to[i] = group.scale[0] * codes[i];
    }
  }

  static void widen(format_id id, const std::byte* from, int count, float* to) {
    if (id == format_id::q8_0) return widen_q8_0(from, count, to);
    if (id == format_id::f32) return widen_as<format::f32>(from, count, to);
    id == format_id::f16 ? widen_as<format::f16>(from, count, to) : widen_as<format::bf16>(from, count, to);
  }

  static void multiply(const op::patch_linear& op, patch_piece piece) {
    const bool adds = op.result == op::patch_result::added;
    const auto* in = reinterpret_cast<const float*>(op.in.data);
    const auto* panels = reinterpret_cast<const float*>(op.workspace);
    float* out = adds ? op.sums : reinterpret_cast<float*>(op.out.data);
    const int columns = op.in.columns, width = op.weights.rows, end_row = piece.first_row + piece.rows;
    for (int done = 0; done < columns; done += depth_step) {
      for (int p = piece.first_panel; p < piece.first_panel + piece.panels; ++p) {
        for (int row = piece.first_row; row < end_row; row += Rows) {
          const float* left[Rows];
          MORAINE_UNROLL
          for (int r = 0; r < Rows; ++r) left[r] = in + at(least(row + r, end_row - 1), columns) + done;
          tile sums = {};
          accumulate(sums, left, 1, panels + (at(p, columns) + done) * panel, least(depth_step, columns - done));
          MORAINE_UNROLL
          for (int v = 0; v < vectors; ++v) {
            const int column = p * panel + v * lanes;
            if (column >= width) continue;
            const floats bias = op.bias && done == 0 ? load<Isa>(op.bias + column) : floats{};
            MORAINE_UNROLL
            for (int r = 0; r < Rows; ++r) {
              if (row + r >= end_row) continue;
              float* to = out + at(row + r, width) + column;
              store(to, sums[r][v] + bias + (adds || done > 0 ? load<Isa>(to) : floats{}));
            }
          }
        }
      }
    }
  }

  /// A panel of queries on its way through the keys. Each query has a lane, so the softmax needs no step across lanes.
  struct query_panel {
    alignas(64) float queries[op::patch_heads::largest][panel], sums[op::patch_heads::largest][panel];
    floats top[vectors], total[vectors];
  };

  static void meet_keys(query_panel& own, const float* keys, const float* values, int count, int size) {
    alignas(64) float scores[key_step][panel];
    const float* left[Rows];
    for (int key = 0; key < count; key += Rows) {
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = keys + least(key + r, count - 1) * size;
      tile sums = {};
      accumulate(sums, left, 1, own.queries[0], size);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) store(&scores[key + r][v * lanes], sums[r][v]);
      }
    }
    floats kept[vectors];
    for (int v = 0; v < vectors; ++v) {
      floats top = own.top[v], total{};
      for (int key = 0; key < count; ++key) top = greatest(top, load<Isa>(&scores[key][v * lanes]));
      for (int key = 0; key < count; ++key) {
        const floats weight = exp_of_negative<Isa>(load<Isa>(&scores[key][v * lanes]) - top);
        store(&scores[key][v * lanes], weight);
        total += weight;
      }
      kept[v] = exp_of_negative<Isa>(own.top[v] - top);
      own.total[v] = own.total[v] * kept[v] + total;
      own.top[v] = top;
    }
    for (int d = 0; d < size; d += Rows) {
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = values + d + r;
      tile sums = {};
      accumulate(sums, left, size, scores[0], count);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) {
          float* to = &own.sums[d + r][v * lanes];
          store(to, Isa::fma(load<Isa>(to), kept[v], sums[r][v]));
        }
      }
    }
  }

  static void attend(const op::attend_patches& op, int head, int first_row, int rows) {
    const int size = op.in.size, patches = op.in.patches, used = ceil_div(rows, panel);
    const auto* all = reinterpret_cast<const float*>(op.in.data);
    const float scale = 1 / __builtin_sqrtf(static_cast<float>(size));
    query_panel panels[patch_kernels::query_panels] = {};
    for (int row = 0; row < rows; ++row) {
      const float* query = all + op.in.start(0, head, op.first + first_row + row);
      for (int d = 0; d < size; ++d) panels[row / panel].queries[d][row % panel] = scale * query[d];
    }
    for (query_panel& each : panels) {
      for (floats& top : each.top) top = Isa::all(-__FLT_MAX__);
    }
    for (int key = 0; key < patches; key += key_step) {
      for (int p = 0; p < used; ++p) {
        meet_keys(panels[p], all + op.in.start(1, head, key), all + op.in.start(2, head, key),
                  least(key_step, patches - key), size);
      }
    }
    for (int row = 0; row < rows; ++row) {
      const query_panel& own = panels[row / panel];
      const float inverse = 1 / own.total[row % panel / lanes][row % lanes];
      float* out = reinterpret_cast<float*>(op.out.data) + at(first_row + row, op.out.columns) + head * size;
      for (int d = 0; d < size; ++d) out[d] = inverse * own.sums[d][row % panel];
    }
  }
};

}  // namespace moraine::detail::cpu
