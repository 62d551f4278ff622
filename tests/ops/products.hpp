// Random matrices in every format, their inputs in every form, and the reference for a product of the two.
#pragma once

#include "ops/operands.hpp"
#include "support/trellis.hpp"

namespace moraine::test {

/// Random blocks of like size, so that none hides the others' errors. 32 plain floats count as a block.
struct block_pool {
  static constexpr int blocks = 509;

  int weights, bytes;  ///< Of a block.
  std::vector<std::byte> stored;
  std::vector<float> values;
  std::vector<float> reach;  ///< |scale * code| + |offset|, which is what a kernel's roundings are relative to.

  explicit block_pool(const format_info& format)
      : weights(std::max(format.weights_per_block, group_size)), bytes(format.row_bytes(weights)) {
    dice random;
    std::vector<std::byte> block(bytes);
    std::vector<float> decoded(weights), offsets(weights);
    while (std::ssize(values) < blocks * weights) {
      draw(random, format.id, block);
      decode_for_products(format.id, block.data(), decoded);
      if (!std::ranges::all_of(decoded, [](float value) { return std::abs(value) < 0.25F; })) continue;
      if (std::ranges::all_of(decoded, [](float value) { return std::abs(value) < 0.05F; })) continue;
      read_offsets(format.id, block.data(), offsets);
      stored.insert(stored.end(), block.begin(), block.end());
      values.insert(values.end(), decoded.begin(), decoded.end());
      for (int i = 0; i < weights; ++i) reach.push_back(std::abs(decoded[i] - offsets[i]) + std::abs(offsets[i]));
    }
  }

  static const block_pool& of(const format_info& format) {
    static std::map<format_id, block_pool> pools;
    return pools.try_emplace(format.id, format).first->second;
  }

 private:
  static void draw(dice& random, format_id id, std::span<std::byte> block) {
    for (std::byte& each : block) each = static_cast<std::byte>(random.below(256));
    // Otherwise few blocks would be kept.
    for (int i = 0; id == format_id::nvfp4 && i < 4; ++i) block[i] &= std::byte{0x9f};
    if (is_trellis(id)) block[1] = (block[1] & std::byte{0x8f}) | std::byte{0x20};
    for (int i = 0; is_float(id) && i < group_size; ++i) {
      const float value = 0.06F * random.normal();
      const std::uint16_t bits = id == format_id::f16 ? to_f16(value) : to_bf16(value);
      id == format_id::f32 ? memcpy(&block[4 * i], &value, 4) : memcpy(&block[2 * i], &bits, 2);
    }
  }

  static void read_offsets(format_id id, const std::byte* block, std::span<float> offsets) {
    for_each_format([&]<class Format>(Format) {
      if constexpr (requires { requires Format::has_offset; }) {
        for (int i = 0; id == Format::id && i < Format::weights_per_block; ++i) {
          offsets[i] = Format::unpack(adjacent_bytes<1>{block}, i / 32, host_codebook<Format>()).offset[i / 16 % 2];
        }
      }
    });
  }
};

/// The input of a product. The tests make the 8-bit form themselves, so its rounding is no part of any bound.
struct product_input {
  int rows, columns;
  std::vector<float> values;
  std::vector<std::uint16_t> bf16;
  std::vector<std::int8_t> codes;
  std::vector<group_scale> scales;

  product_input(int row_count, std::vector<float> all)
      : rows(row_count), columns(all.size() / row_count), values(std::move(all)), scales(values.size() / group_size) {
    for (std::size_t g = 0; g < scales.size(); ++g) {
      const auto group = std::span(values).subspan(g * group_size, group_size);
      const float largest = std::abs(std::ranges::max(group, {}, [](float value) { return std::abs(value); }));
      scales[g] = {largest / 127, {0, 0}};
      for (int i = 0; i < group_size; ++i) {
        bf16.push_back(to_bf16(group[i]));
        codes.push_back(largest < group_scale::least_magnitude ? 0 : std::nearbyint(group[i] * (127 / largest)));
        scales[g].sums[i / 16] += codes.back();
      }
    }
  }

  /// Adds one form to `in`.
  activations on(trial& test, input_form form, activations in = {}) const {
    in.rows = rows, in.columns = columns;
    if (form == input_form::values) in.values = test.put(values);
    if (form == input_form::bf16) in.bf16 = test.put(bf16);
    if (form == input_form::codes) in.codes = test.put(codes), in.scales = test.put(scales);
    return in;
  }

  /// The numbers that a row stands for in that form.
  std::vector<double> seen(input_form form, int row) const {
    std::vector<double> x(columns);
    for (int i = 0; i < columns; ++i) {
      const std::int64_t index = at(row, columns) + i;
      x[i] = form == input_form::values ? values[index]
             : form == input_form::bf16 ? from_bf16(bf16[index])
                                        : double{scales[index / group_size].scale} * codes[index];
    }
    return x;
  }
};

/// A scale and a bias for a matrix, as an expert has them.
struct random_terms {
  float scale = 1;
  std::vector<float> bias{};
  expert_terms where{};

  /// Appends some of them to an expert. `kind` decides which, and how the bias is stored.
  random_terms(dice& random, int kind, int rows, std::vector<std::byte>& expert) {
    const auto append = [&](const auto& values) {
      const std::int64_t place = round_up<std::int64_t>(std::ssize(expert), 4);
      expert.resize(place + std::span(values).size_bytes());
      memcpy(&expert[place], values.data(), std::span(values).size_bytes());
      return place;
    };
    if (kind % 2 == 1) where.scale = append(std::array{scale = 0.5F + 0.1F * random.normal()});
    if (kind < 2) return;
    bias = random.normal(rows);
    where.bias_format = std::array{format_id::f32, format_id::bf16, format_id::f16}[kind / 2 - 1];
    std::vector<std::uint16_t> halves;
    for (float& each : bias) {
      if (where.bias_format == format_id::f16) each = from_f16(halves.emplace_back(to_f16(each)));
      if (where.bias_format == format_id::bf16) each = from_bf16(halves.emplace_back(to_bf16(each)));
    }
    where.bias = halves.empty() ? append(bias) : append(halves);
  }
  static constexpr int kinds = 8;

  approx applied(approx sum, int row) const {
    return !where || sum.error == unchecked.error ? sum : sum * scale + (bias.empty() ? 0 : bias[row]);
  }
};

/// Random signs over the root of `block`.
inline std::vector<float> random_factors(dice& random, int columns, int block) {
  std::vector<float> factors(columns);
  for (float& each : factors) each = (random.below(2) == 0 ? 1 : -1) / std::sqrt(static_cast<float>(block));
  return factors;
}

class random_matrix {
 public:
  const format_info& format;
  int rows, columns;

  /// The width is rounded up to whole blocks.
  random_matrix(dice& random, format_id id, int row_count, int width)
      : format(info_of(id)),
        rows(row_count),
        columns(round_up(width, format.weights_per_block)),
        pool_(block_pool::of(format)),
        picks_(at(rows, columns / pool_.weights)) {
    for (auto& pick : picks_) pick = random.below(block_pool::blocks);
  }

  /// In the file's layout.
  std::vector<std::byte> bytes() const {
    std::vector<std::byte> all(picks_.size() * pool_.bytes);
    for (std::size_t i = 0; i < picks_.size(); ++i) {
      memcpy(&all[i * pool_.bytes], &pool_.stored[picks_[i] * pool_.bytes], pool_.bytes);
    }
    return all;
  }

  /// The product with row `in_row`, as one of `pass_rows` that a kernel takes together. Above a budget for `total`
  /// such products only some outputs are worked out, which move along with `number`.
  expectation times(const product_input& in, int in_row, target processor, int pass_rows, int number, int total) const {
    const std::int64_t budget = processor.gpu() ? 8'000'000 : 2'000'000;
    const std::int64_t stride = at(rows, columns) * total / budget | 1;
    const auto x = in.seen(processor.form(format.id, pass_rows), in_row);
    const double loss = relative_loss(processor, pass_rows);
    expectation y(rows, unchecked);
    for (std::int64_t row = number % stride; row < rows; row += stride) y[row] = dot(row, x, loss);
    y.back() = dot(rows - 1, x, loss);
    return y;
  }

 private:
  double relative_loss(target processor, int pass_rows) const {
    // Integer sums are exact. At worst a vector lane turns one into a float for every four weights.
    if (!is_float(format.id)) return summing(columns / 4.0) + 3 * ulp;
    if (processor.form(format.id, pass_rows) == input_form::bf16) return summing_on_tensor_cores(columns);
    return summing(columns) + ulp;
  }

  approx dot(std::int64_t row, std::span<const double> x, double loss) const {
    double value = 0, magnitude = 0;
    for (int start = 0; start < columns; start += pool_.weights) {
      const int first = picks_[(at(row, columns) + start) / pool_.weights] * pool_.weights;
      for (int i = 0; i < pool_.weights; ++i) {
        value += pool_.values[first + i] * x[start + i];
        magnitude += pool_.reach[first + i] * std::abs(x[start + i]);
      }
    }
    return {value, loss * magnitude};
  }

  const block_pool& pool_;
  std::vector<std::uint16_t> picks_;
};

}  // namespace moraine::test
