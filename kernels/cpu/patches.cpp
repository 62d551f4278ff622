// A picture's encoder: how its operations are shared among threads.
#include <numbers>

#include "moraine/cpu/patch_kernels.hpp"
#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

const patch_kernels& beside(const kernel_table& others) {
  if (&others == &portable_kernels) return portable_patch_kernels;
  return &others == &avx512_vnni_kernels ? avx512_patch_kernels : avx2_patch_kernels;
}

float* row_of(const op::features& all, std::int64_t row) {
  return reinterpret_cast<float*>(all.data) + row * all.columns;
}

/// Rows beyond the matrix become zeros.
void fill_panel(const patch_kernels& kernels, const matrix_view& matrix, int index, float* panel) {
  constexpr int step = 64;
  const format_info& format = info_of(matrix.format);
  const std::int64_t row_bytes = format.row_bytes(matrix.columns);
  const int width = kernels.panel, rows = std::min(width, matrix.rows - index * width);
  float lines[op::patch_linear::widest_panel][step] = {};
  for (int first = 0; first < matrix.columns; first += step) {
    const int count = std::min(step, matrix.columns - first);
    const std::byte* from = matrix.data + at(index, width) * row_bytes + format.row_bytes(first);
    for (int r = 0; r < rows; ++r) kernels.widen(matrix.format, from + r * row_bytes, count, lines[r]);
    for (int k = 0; k < count; ++k) {
      for (int r = 0; r < width; r += 4) {
        float* to = panel + at(first + k, width) + r;
        for (int i = 0; i < 4; ++i) to[i] = lines[r + i][k];
      }
    }
  }
}

void exact_gelu(float* values, int count) {
  for (float& y : std::span(values, count)) y *= 0.5F + 0.5F * std::erf(y * (std::numbers::sqrt2_v<float> / 2));
}

}  // namespace

void backend::run(const op::cut_patches& op) {
  for_each_item(pool_, op.out.rows, at(op.out.columns, 8), [&](std::int64_t row) {
    const auto place = op.grid.cell_of(op.first + static_cast<int>(row));
    for (int i = 0; i < op.out.columns; ++i) row_of(op.out, row)[i] = op.value(place, i);
  });
}

void backend::run(const op::sample_positions& op) {
  for_each_item(pool_, op.grid.count(), op.width, [&](std::int64_t patch) {
    const auto [row, column] = op.grid.cell_of(static_cast<int>(patch));
    const auto y = op.along(row, op.grid.rows), x = op.along(column, op.grid.columns);
    const auto across = [&](int line, int i) {
      return (1 - x.share) * op.entry(line, x.low)[i] + x.share * op.entry(line, x.high)[i];
    };
    for (int i = 0; i < op.width; ++i)
      op.out[patch * op.width + i] = (1 - y.share) * across(y.low, i) + y.share * across(y.high, i);
  });
}

void backend::run(const op::layer_norm& op) {
  const int width = op.out.columns;
  for_each_item(pool_, op.out.rows, width, [&](std::int64_t row) {
    const float* in = op.in + row * width;
    float* out = row_of(op.out, row);
    const float mean = sum_of(width, [in](int i) { return in[i]; }) / width;
    for (int i = 0; i < width; ++i) out[i] = in[i] - mean;
    const float inverse = inverse_rms(out, width, op.epsilon);
    for (int i = 0; i < width; ++i) out[i] = out[i] * inverse * op.gain[i] + op.bias[i];
  });
}

void backend::run(const op::patch_linear& op) {
  const patch_kernels& kernels = beside(kernels_);
  const int width = op.weights.rows, panels = ceil_div(width, kernels.panel);
  pool_.for_each(panels, [&](int index) {
    fill_panel(kernels, op.weights, index,
               reinterpret_cast<float*>(op.workspace) + at(index * kernels.panel, op.weights.columns));
  });

  // A piece's results stay in the core's second cache. Smaller ones read more, but let the threads finish together.
  constexpr int pieces_per_thread = 6, least_side = op::patch_linear::widest_panel;
  int side = 4 * least_side;
  while (side > least_side && ceil_div(op.in.rows, side) * ceil_div(width, side) < pieces_per_thread * pool_.threads())
    side /= 2;
  const int across = ceil_div(width, side), step = side / kernels.panel;
  pool_.for_each(ceil_div(op.in.rows, side) * across, [&](int index) {
    const int row = index / across * side, rows = std::min(side, op.in.rows - row), column = index % across * side;
    kernels.multiply(op, {row, rows, index % across * step, std::min(step, panels - index % across * step)});
    for (int r = row, count = std::min(side, width - column); r < row + rows && op.out.data; ++r) {
      float* own = row_of(op.out, r) + column;
      if (op.result == op::patch_result::tanh_gelu)
        kernels_.activate({1, activation::curve::gelu}, own, nullptr, count, own);
      if (op.result == op::patch_result::exact_gelu) exact_gelu(own, count);
    }
  });
}

void backend::run(const op::split_heads& op) {
  const int size = op.out.size, half = size / 2, quarter = size / 4;
  float frequencies[op::patch_heads::largest / 4];
  for (int i = 0; i < quarter; ++i) frequencies[i] = op.rope_base == 0 ? 0 : std::pow(op.rope_base, -4.0 * i / size);
  for_each_item(pool_, op.in.rows, op.in.columns, [&](std::int64_t row) {
    const int patch = op.first + static_cast<int>(row);
    const auto place = op.grid.cell_of(patch);
    float cosines[op::patch_heads::largest / 2], sines[op::patch_heads::largest / 2];
    for (int i = 0; i < half && op.rope_base != 0; ++i) {
      const float angle = static_cast<float>(i < quarter ? place.row : place.column) * frequencies[i % quarter];
      cosines[i] = std::cos(angle);
      sines[i] = std::sin(angle);
    }
    for (int index = 0; index < 3 * op.out.heads; ++index) {
      const int kind = index / op.out.heads;
      const float* in = row_of(op.in, row) + index * size;
      float* out = reinterpret_cast<float*>(op.out.data) + op.out.start(kind, index % op.out.heads, patch);
      if (kind == 2 || op.rope_base == 0) {
        std::copy_n(in, size, out);
        continue;
      }
      for (int i = 0; i < half; ++i) {
        out[i] = in[i] * cosines[i] - in[half + i] * sines[i];
        out[half + i] = in[i] * sines[i] + in[half + i] * cosines[i];
      }
    }
  });
}

void backend::run(const op::attend_patches& op) {
  const patch_kernels& kernels = beside(kernels_);
  const int step = patch_kernels::query_panels * kernels.panel, pieces = ceil_div(op.out.rows, step);
  // Neighbouring pieces read the same keys and values.
  pool_.for_each(op.in.heads * pieces, [&](int index) {
    const int row = index % pieces * step;
    kernels.attend(op, index / pieces, row, std::min(step, op.out.rows - row));
  });
}

}  // namespace moraine::detail::cpu
