// Plain F32 products with a file's tensors, fast enough for whole prompts at full size.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::test {

using detail::at;

/// One row for each token.
struct table {
  int rows = 0, width = 0;
  std::vector<float> values = std::vector<float>(at(rows, width));

  float* operator[](int row) { return &values[at(row, width)]; }
  const float* operator[](int row) const { return &values[at(row, width)]; }
};

template <class Body>
void for_each_row(detail::cpu::worker_pool& pool, int rows, Body body) {
  constexpr int share = 64;
  pool.for_each(detail::ceil_div(rows, share), [&](int piece) {
    for (int row = piece * share; row < std::min(rows, (piece + 1) * share); ++row) body(row);
  });
}

class tensor_reader {
 public:
  tensor_reader(const gguf::model& file, std::string prefix, detail::cpu::worker_pool& pool)
      : file_(file), prefix_(std::move(prefix)), pool_(pool) {}

  bool has(const std::string& name) const { return file_.find(prefix_ + name) != nullptr; }

  std::vector<float> floats(const std::string& name) const {
    std::vector<float> values(find(name).shape[0] * find(name).shape[1]);
    read(find(name), 0, values);
    return values;
  }

  /// y[t][r] = row (first + r) of the tensor . x[t]. The rows of a stack of matrices count on from one to the next.
  table times(const std::string& name, const table& x, std::int64_t first, int count) const {
    const gguf::tensor& weights = find(name);
    if (weights.shape[0] != x.width) throw error(weights.name + " does not have the width of its input");
    const int panels = detail::ceil_div(x.rows, panel_tokens);
    std::vector<float> turned(at(panels * panel_tokens, x.width));  // (panels, width, panel_tokens)
    for_each_row(pool_, x.rows, [&](int t) {
      float* column = &turned[at(t / panel_tokens * panel_tokens, x.width) + t % panel_tokens];
      for (int c = 0; c < x.width; ++c) column[c * panel_tokens] = x[t][c];
    });

    table y{x.rows, count};
    const auto multiply = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? patch_avx2 : patch_plain;
    pool_.for_each(detail::ceil_div(count, band_rows), [&](int band) {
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

  table times(const std::string& name, const table& x) const { return times(name, x, 0, find(name).shape[1]); }

 private:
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

  const gguf::tensor& find(const std::string& name) const {
    if (!has(name)) throw error("the reference needs the tensor " + prefix_ + name);
    return *file_.find(prefix_ + name);
  }

  void read(const gguf::tensor& from, std::int64_t first_row, std::span<float> values) const {
    const std::int64_t row_bytes = info_of(from.format).row_bytes(from.shape[0]);
    std::vector<std::byte> bytes(values.size() / from.shape[0] * row_bytes);
    file_.read(from, first_row * row_bytes, bytes);
    decode(from.format, bytes.data(), values);
  }

  const gguf::model& file_;
  std::string prefix_;
  detail::cpu::worker_pool& pool_;
};

}  // namespace moraine::test
