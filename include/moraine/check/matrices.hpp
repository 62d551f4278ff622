// Plain F32 products with a file's tensors, fast enough for whole prompts at full size.
#pragma once

#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {

/// One row for each token.
struct table {
  int rows = 0, width = 0;
  std::vector<float> values = std::vector<float>(at(rows, width));

  float* operator[](int row) { return &values[at(row, width)]; }
  const float* operator[](int row) const { return &values[at(row, width)]; }
};

template <class Body>
void for_each_row(cpu::worker_pool& pool, int rows, Body body) {
  constexpr int share = 64;
  pool.for_each(ceil_div(rows, share), [&](int piece) {
    for (int row = piece * share; row < std::min(rows, (piece + 1) * share); ++row) body(row);
  });
}

/// Where a converter may have put a matrix: among the rows of another.
struct stacked_rows {
  std::string name;
  int first = 0, count = 0;
};

class tensor_reader {
 public:
  tensor_reader(const gguf::model& file, std::string prefix, std::span<const tensor_alias> aliases,
                cpu::worker_pool& pool)
      : file_(file), prefix_(std::move(prefix)), aliases_(aliases), pool_(pool) {}

  bool has(const std::string& name) const { return look_up(name) != nullptr; }

  std::vector<float> floats(const std::string& name) const {
    std::vector<float> values(find(name).shape[0] * find(name).shape[1]);
    read(find(name), 0, values);
    return values;
  }

  /// The product with NAME.weight, or that of one expert, with any rotation, scale and bias that the file has for it.
  table times(const std::string& name, const table& x, const stacked_rows& within = {}, int expert = 0) const {
    const bool joined = !within.name.empty() && has(within.name + ".weight");
    const std::string& stored = joined ? within.name : name;
    const gguf::tensor& weights = find(stored + ".weight");
    if (weights.shape[0] != x.width) throw error(weights.name + " does not have the width of its input");
    const std::int64_t first = expert * weights.shape[1] + (joined ? within.first : 0);
    const int count = joined ? within.count : static_cast<int>(weights.shape[1]);
    table y = is_rotated(weights) ? product(weights, rotated(x), first, count) : product(weights, x, first, count);

    const auto owner = [&](const char* ending) { return (has(stored + ending) ? stored : name) + ending; };
    // One with an entry for each column is a gain of the input, which the engine has applied to what it shows.
    if (const auto* scale = look_up(owner(".scale")); scale && (scale->shape[0] == 1 || weights.shape[2] > 1)) {
      const float factor = floats(owner(".scale"))[scale->shape[0] == 1 ? 0 : expert];
      for (float& each : y.values) each *= factor;
    }
    if (has(owner(".bias"))) {
      const auto bias = floats(owner(".bias"));
      const float* own = &bias[has(stored + ".bias") ? first : at(expert, count)];
      for (int t = 0; t < y.rows; ++t) std::transform(own, own + count, y[t], y[t], std::plus{});
    }
    return y;
  }

 private:
  bool is_rotated(const gguf::tensor& weights) const {
    const std::string key = "prism.hadamard.weight_names";
    return file_.meta().contains(key) &&
           std::ranges::count(file_.meta().get<std::vector<std::string>>(key), weights.name) > 0;
  }

  /// Each value's sign, and then Sylvester's matrix on each block.
  table rotated(table x) const {
    const gguf::metadata& meta = file_.meta();
    const int block = meta.get<int>("prism.hadamard.block_size");
    std::vector<double> signs(x.width, 1);
    if (meta.get<std::string>("prism.hadamard.sign_mode") == "explicit") {
      const auto widths = meta.numbers("prism.hadamard.sign_widths"), all = meta.numbers("prism.hadamard.sign_values");
      const int before = static_cast<int>(std::reduce(widths.begin(), std::ranges::find(widths, x.width)));
      for (int c = 0; c < x.width; ++c) signs[c] = all.at(before + c);
    }
    for_each_row(pool_, x.rows, [&](int t) {
      float* row = x[t];
      for (int c = 0; c < x.width; ++c) row[c] *= signs[c] / std::sqrt(block);
      for (int step = 1; step < block; step *= 2) {
        for (int c = 0; c < x.width; ++c) {
          if ((c & step) == 0)
            std::tie(row[c], row[c + step]) = std::pair(row[c] + row[c + step], row[c] - row[c + step]);
        }
      }
    });
    return x;
  }

  /// y[t][r] = row (first + r) of the tensor . x[t]. The rows of a stack of matrices count on from one to the next.
  table product(const gguf::tensor& weights, const table& x, std::int64_t first, int count) const {
    const int panels = ceil_div(x.rows, panel_tokens);
    std::vector<float> turned(at(panels * panel_tokens, x.width));  // (panels, width, panel_tokens)
    for_each_row(pool_, x.rows, [&](int t) {
      float* column = &turned[at(t / panel_tokens * panel_tokens, x.width) + t % panel_tokens];
      for (int c = 0; c < x.width; ++c) column[c * panel_tokens] = x[t][c];
    });

    table y{x.rows, count};
    const auto multiply = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? patch_avx2 : patch_plain;
    pool_.for_each(ceil_div(count, band_rows), [&](int band) {
      std::vector<float> w(at(band_rows, x.width));
      const int start = band * band_rows, rows = std::min(band_rows, count - start);
      read(weights, first + start, std::span(w).first(at(rows, x.width)));
      for (int token = 0; token < x.rows; token += panel_tokens) {
        for (int row = 0; row < rows; row += patch_rows) {
          const patch sums = multiply(&w[at(row, x.width)], &turned[at(token, x.width)], x.width);
          for (int t = 0; t < std::min(panel_tokens, x.rows - token); ++t) {
            for (int r = 0; r < std::min(patch_rows, rows - row); ++r) y[token + t][start + row + r] = sums[r][t];
          }
        }
      }
    });
    return y;
  }

  // A patch of the result fills twelve AVX registers, and a band of decoded rows stays in the L2 cache.
  static constexpr int panel_tokens = 16, patch_rows = 6, band_rows = 8 * patch_rows;
  using patch = std::array<std::array<float, panel_tokens>, patch_rows>;

  [[gnu::always_inline]] static patch patch_of(const float* w, const float* panel, int width) {
    using lanes [[gnu::vector_size(32)]] = float;
    lanes sums[patch_rows][2]{};
    for (int c = 0; c < width; ++c, panel += panel_tokens) {
      lanes low, high;
      std::memcpy(&low, panel, sizeof low);
      std::memcpy(&high, panel + panel_tokens / 2, sizeof high);
      MORAINE_UNROLL
      for (int r = 0; r < patch_rows; ++r) {
        sums[r][0] += w[at(r, width) + c] * low;
        sums[r][1] += w[at(r, width) + c] * high;
      }
    }
    patch result;
    for (int r = 0; r < patch_rows; ++r) {
      for (int t = 0; t < panel_tokens; ++t) result[r][t] = sums[r][t / 8][t % 8];
    }
    return result;
  }
  static patch patch_plain(const float* w, const float* panel, int width) { return patch_of(w, panel, width); }
  [[gnu::target("avx2,fma")]] static patch patch_avx2(const float* w, const float* panel, int width) {
    return patch_of(w, panel, width);
  }

  const gguf::tensor* look_up(const std::string& name) const { return find_tensor(file_, aliases_, prefix_, name); }

  const gguf::tensor& find(const std::string& name) const {
    if (!has(name)) throw error("the reference needs the tensor " + prefix_ + name);
    return *look_up(name);
  }

  void read(const gguf::tensor& from, std::int64_t first_row, std::span<float> values) const {
    const std::int64_t row_bytes = info_of(from.format).row_bytes(from.shape[0]);
    std::vector<std::byte> bytes(values.size() / from.shape[0] * row_bytes);
    file_.read(from, first_row * row_bytes, bytes);
    decode(from.format, bytes.data(), values);
    if (is_trellis(from.format)) round_codebook(info_of(from.format), bytes.data(), values);
  }

  /// Products take Gyro's codebook in multiples of `trellis_unit`, with ties towards zero. That is no kernel's error.
  static void round_codebook(const format_info& format, const std::byte* block, std::span<float> values) {
    for (; !values.empty(); values = values.subspan(format.weights_per_block), block += format.block_bytes) {
      const float step = std::abs(from_f16(load_bytes<2>(block)[0])) * trellis_unit;
      for (float& each : values.first(format.weights_per_block))
        each = step == 0 ? 0 : std::copysign(step * std::ceil(std::abs(each) / step - 0.5F), each);
    }
  }

  const gguf::model& file_;
  std::string prefix_;
  std::span<const tensor_alias> aliases_;
  cpu::worker_pool& pool_;
};

}  // namespace moraine::detail
