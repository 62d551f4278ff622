// The encoder's products and attention, which are both made of tiles of results that stay in registers.
#pragma once

#include "moraine/cpu/patch_kernels.hpp"
#include "moraine/cpu/query_panel.hpp"
#include "moraine/format/floats.hpp"
#include "moraine/format/q8_0.hpp"

namespace moraine::detail::cpu {

template <class Isa, int Rows>
class patch_tiles {
 public:
  static consteval patch_kernels kernels() { return {panel, widen, multiply, attend}; }

 private:
  using floats = Isa::floats;
  using tiles = float_tiles<Isa, Rows>;
  static constexpr int lanes = tiles::lanes, vectors = tiles::vectors, panel = tiles::panel;
  static constexpr int depth_step = 6144 / panel;  // So much of a panel takes 24 KiB, and stays in the first cache.

  static_assert(op::patch_linear::widest_panel % panel == 0 && op::features::step % lanes == 0 && 8 % Rows == 0);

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
          typename tiles::tile sums = {};
          tiles::accumulate(sums, left, 1, panels + (at(p, columns) + done) * panel, least(depth_step, columns - done));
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

  static void attend(const op::attend_patches& op, int head, int first_row, int rows) {
    const int size = op.in.size, patches = op.in.patches, used = ceil_div(rows, panel);
    const auto* all = reinterpret_cast<const float*>(op.in.data);
    const float scale = 1 / __builtin_sqrtf(static_cast<float>(size));
    using own_panel = query_panel<Isa, Rows, op::patch_heads::largest>;
    constexpr int step = own_panel::most_keys;
    own_panel panels[patch_kernels::query_panels];
    for (int p = 0; p < used; ++p) panels[p].start(size);
    for (int row = 0; row < rows; ++row)
      panels[row / panel].set(row % panel, all + op.in.start(0, head, op.first + first_row + row), scale);
    for (int key = 0; key < patches; key += step) {
      const float *keys = all + op.in.start(1, head, key), *values = all + op.in.start(2, head, key);
      for (int p = 0; p < used; ++p) panels[p].meet(keys, values, key, least(step, patches - key));
    }
    for (int row = 0; row < rows; ++row) {
      float* out = reinterpret_cast<float*>(op.out.data) + at(first_row + row, op.out.columns) + head * size;
      panels[row / panel].write(row % panel, panels[row / panel].total(row % panel), out);
    }
  }
};

}  // namespace moraine::detail::cpu
