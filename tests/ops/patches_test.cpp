// The operations of a picture's encoder.
#include "moraine/format/decode.hpp"
#include "ops/operands.hpp"

namespace moraine::test {
namespace {

/// `op::features` as the device stores them.
class feature_store {
 public:
  feature_store(device& on, trial& test) : gpu_(on.gpu()), test_(test) {}

  /// Leaves in `values` what the device holds.
  op::features put(std::vector<float>& values, int rows) const {
    const int columns = static_cast<int>(values.size() / rows);
    if (!gpu_) return {reinterpret_cast<std::byte*>(test_.put(values)), rows, columns};
    std::vector<std::uint16_t> bits;
    for (float& each : values) each = unit * from_f16(bits.emplace_back(to_f16(each / unit)));
    return {reinterpret_cast<std::byte*>(test_.put(bits)), rows, columns};
  }

  op::features output(int rows, int columns) const {
    return {test_.poisoned<std::byte>(at(rows, columns) * (gpu_ ? 2 : 4)), rows, columns};
  }

  void expect(const std::byte* got, expectation expected, int width) const {
    if (!gpu_) return test_.expect("out", reinterpret_cast<const float*>(got), expected, width);
    for (approx& each : expected) each = {each.value / unit, each.error / unit};
    test_.expect_f16("out", reinterpret_cast<const std::uint16_t*>(got), std::move(expected), width);
  }

 private:
  static constexpr float unit = op::features::gpu_unit;

  bool gpu_;
  trial& test_;
};

/// In the order of their numbers.
std::vector<op::patch_grid::cell> cells_of(op::patch_grid grid) {
  std::vector<op::patch_grid::cell> cells;
  for (int top = 0; top < grid.rows; top += grid.window) {
    for (int left = 0; left < grid.columns; left += grid.window) {
      for (int i = 0; i < grid.window * grid.window; ++i)
        cells.push_back({top + i / grid.window, left + i % grid.window});
    }
  }
  return cells;
}

constexpr op::patch_grid patch_grids[] = {{2, 2, 2}, {6, 10, 2}, {2, 46, 2}, {8, 8, 4}};

std::vector<std::byte> random_weights(dice& random, format_id format, std::int64_t count) {
  std::vector<std::byte> bytes;
  const auto add = [&](auto value) { std::ranges::copy(std::as_bytes(std::span(&value, 1)), back_inserter(bytes)); };
  for (std::int64_t i = 0; i < count; ++i) {
    const float value = random.normal() / 16;
    if (format == format_id::f32) add(value);
    if (format == format_id::f16) add(to_f16(value));
    if (format == format_id::bf16) add(to_bf16(value));
    if (format == format_id::q8_0 && i % group_size == 0) add(to_f16(value / 64));
    if (format == format_id::q8_0) add(static_cast<std::int8_t>(random.below(255) - 127));
  }
  return bytes;
}

struct patch_product {
  format_id format;
  op::patch_result result;
  int rows, outputs, inputs;
  bool bias = true;
  float spike = 0;  ///< Unless 0, each row of the input has one value of this size.
};

/// GELU's slope is at most 1.13. Either form is y times a share, which is good to a few units in the last place of 1.
approx gelu(approx y, op::patch_result form) {
  const double x = y.value;
  const double turn = form == op::patch_result::exact_gelu
                          ? std::erf(x / std::sqrt(2))
                          : std::tanh(std::sqrt(2 / std::acos(-1)) * (x + 0.044715 * x * x * x));
  return {x * (1 + turn) / 2, 1.13 * y.error + 8 * ulp * std::abs(x) + underflow};
}

void check_patch_product(device& on, const patch_product& c) {
  trial test(on, message("patch_linear ", info_of(c.format).name, " result ", static_cast<int>(c.result), ", ", c.rows,
                         " x ", c.inputs, " to ", c.outputs));
  const feature_store store(on, test);
  dice random;
  const auto stored = random_weights(random, c.format, at(c.outputs, c.inputs));
  std::vector<float> weights(at(c.outputs, c.inputs));
  decode(c.format, stored.data(), weights);
  if (on.gpu()) std::ranges::for_each(weights, [](float& each) { each = from_f16(to_f16(each)); });
  auto in = random.normal(at(c.rows, c.inputs));
  for (int row = 0; row < c.rows && c.spike != 0; ++row) in[at(row, c.inputs) + random.below(c.inputs)] = c.spike;
  const auto bias = random.normal(c.bias ? c.outputs : 0), before = random.normal(at(c.rows, c.outputs));

  const bool adds = c.result == op::patch_result::added;
  op::patch_linear product{{test.put(stored), c.format, layout_id::rows, c.outputs, c.inputs},
                           test.put(bias),
                           store.put(in, c.rows),
                           c.result,
                           adds ? test.put(before) : nullptr,
                           adds ? op::features{} : store.output(c.rows, c.outputs)};
  product.workspace = test.poisoned<std::byte>(product.workspace_bytes(on.processor()));
  test.run(product);

  expectation expected;
  for (int i = 0; i < c.rows * c.outputs; ++i) {
    double total = c.bias ? bias[i % c.outputs] : 0, magnitude = std::abs(total) + (adds ? std::abs(before[i]) : 0);
    for (int k = 0; k < c.inputs; ++k) {
      const double term = 1.0 * in[at(i / c.outputs, c.inputs) + k] * weights[at(i % c.outputs, c.inputs) + k];
      total += term, magnitude += std::abs(term);
    }
    // Tensor cores line terms up by their exponents, and a subnormal F16 has that of the least normal one.
    if (on.gpu()) magnitude += c.inputs * 0x1p-14 * op::features::gpu_unit;
    const approx y{total + (adds ? before[i] : 0), summing_on_tensor_cores(c.inputs + 2) * magnitude};
    expected.push_back(adds || c.result == op::patch_result::plain ? y : gelu(y, c.result));
  }
  adds ? test.expect("sums", product.sums, expected, c.outputs) : store.expect(product.out.data, expected, c.outputs);
}

struct patch_attention {
  int patches, heads, size, first, rows;
  float deviation = 1;  ///< Of queries and keys.
};

void check_patch_attention(device& on, const patch_attention& c) {
  trial test(on, message("attend_patches, ", c.rows, " from ", c.first, " of ", c.patches, ", ", c.heads, " heads of ",
                         c.size, ", deviation ", c.deviation));
  const feature_store store(on, test);
  auto all = dice().normal(at(3 * c.heads * c.patches, c.size));
  for (float& each : std::span(all).first(all.size() / 3 * 2)) each *= c.deviation;
  const op::attend_patches attend{
      {store.put(all, 1).data, c.patches, c.heads, c.size}, c.first, store.output(c.rows, c.heads * c.size)};
  test.run(attend);

  const auto head_of = [&](int kind, int head, int patch) {
    return &all[at((kind * c.heads + head) * c.patches + patch, c.size)];
  };
  expectation expected;
  for (int i = 0; i < c.rows * c.heads; ++i) {
    const int head = i % c.heads;
    std::vector<double> weights(c.patches);
    double doubt = 0;  // Of any score.
    for (int key = 0; key < c.patches; ++key) {
      double magnitude = 0;
      for (int d = 0; d < c.size; ++d) {
        const double term = head_of(0, head, c.first + i / c.heads)[d] / std::sqrt(c.size) * head_of(1, head, key)[d];
        weights[key] += term, magnitude += std::abs(term);
      }
      doubt = std::max(doubt, magnitude * (summing_on_tensor_cores(c.size) + 4 * ulp));
    }
    const double top = std::ranges::max(weights);
    double total = 0;
    for (double& each : weights) total += each = std::exp(each - top);
    const double share = 2 * doubt + 2 * summing_on_tensor_cores(c.patches) + 16 * ulp + (on.gpu() ? f16_rounding : 0);
    for (int d = 0; d < c.size; ++d) {
      approx mixed;
      for (int key = 0; key < c.patches; ++key) {
        const double value = head_of(2, head, key)[d];
        mixed.value += weights[key] * value / total;
        mixed.error += std::abs(value) * (weights[key] * share + (on.gpu() ? 0x1p-24 : underflow)) / total;
      }
      expected.push_back(mixed);
    }
  }
  store.expect(attend.out.data, expected, c.heads * c.size);
}

}  // namespace

MORAINE_OP_TEST(cut_patches) {
  constexpr int side = 16, skipped = 1;
  for (const op::patch_grid grid : patch_grids) {
    trial test(on, message("cut_patches ", grid.rows, " x ", grid.columns));
    const feature_store store(on, test);
    dice random;
    std::vector<std::uint8_t> pixels(at(grid.count(), 3 * side * side));
    for (std::uint8_t& each : pixels) each = random.below(256);
    const op::cut_patches cut{test.put(pixels),
                              grid,
                              side,
                              {0.01F, 0.02F, 0.03F},
                              {-1, -2, -3},
                              skipped,
                              store.output(grid.count() - skipped, 3 * side * side)};
    test.run(cut);
    expectation expected;
    const auto cells = cells_of(grid);
    for (const auto [row, column] : std::span(cells).subspan(skipped)) {
      for (int colour = 0; colour < 3; ++colour) {
        for (int y = row * side; y < (row + 1) * side; ++y) {
          for (int x = column * side; x < (column + 1) * side; ++x) {
            const approx byte = pixels[(y * grid.columns * side + x) * 3 + colour];
            expected.push_back(byte * cut.scale[colour] + cut.offset[colour]);
          }
        }
      }
    }
    store.expect(cut.out.data, expected, cut.out.columns);
  }
}

MORAINE_OP_TEST(sample_positions) {
  constexpr int side = 8, width = 144;
  for (const op::patch_grid grid : patch_grids) {
    trial test(on, message("sample_positions ", grid.rows, " x ", grid.columns));
    const auto table = dice().normal(side * side * width);
    const op::sample_positions sample{test.put(table), side, width, grid, test.poisoned<float>(grid.count() * width)};
    test.run(sample);
    expectation expected;
    for (const auto [row, column] : cells_of(grid)) {
      const double y = row * (side - 1.0) / (grid.rows - 1), x = column * (side - 1.0) / (grid.columns - 1);
      const auto tent = [](double distance) { return std::max(0.0, 1 - std::abs(distance)); };
      for (int i = 0; i < width; ++i) {
        approx& value = expected.emplace_back();
        for (int line = 0; line < side; ++line) {
          for (int entry = 0; entry < side; ++entry) {
            const double share = tent(y - line) * tent(x - entry), own = table[(line * side + entry) * width + i];
            if (share > 0) value = {value.value + share * own, value.error + 4 * ulp * std::abs(own)};
          }
        }
      }
    }
    test.expect("out", sample.out, expected, width);
  }
}

MORAINE_OP_TEST(layer_norm) {
  for (const auto [rows, width] : {std::array{1, 64}, {7, 144}, {37, 1152}}) {
    trial test(on, message("layer_norm ", rows, " x ", width));
    const feature_store store(on, test);
    dice random;
    auto in = random.spiky(rows, width);
    for (float& each : in) each += 3;
    const auto gain = random.gains(width), bias = random.normal(width);
    const op::layer_norm norm{test.put(in), test.put(gain), test.put(bias), norm_epsilon, store.output(rows, width)};
    test.run(norm);
    expectation expected;
    for (int row = 0; row < rows; ++row) {
      expectation x = exactly(&in[at(row, width)], width);
      sum all;
      for (const approx each : x) all += each;
      for (approx& each : x) each = each - all.total() * reciprocal(width);
      x = normalized(x, gain.data(), norm_epsilon);
      for (int i = 0; i < width; ++i) expected.push_back(x[i] + bias[i]);
    }
    store.expect(norm.out.data, expected, width);
  }
}

MORAINE_OP_TEST(patch_linear) {
  using enum op::patch_result;
  for (const format_id format : {format_id::f32, format_id::f16, format_id::bf16, format_id::q8_0})
    check_patch_product(on, {format, plain, 13, 80, 96});
  check_patch_product(on, {format_id::bf16, added, 1, 16, 16, false});
  check_patch_product(on, {format_id::f16, added, 197, 144, 208});
  check_patch_product(on, {format_id::bf16, tanh_gelu, 131, 208, 144});
  check_patch_product(on, {format_id::q8_0, exact_gelu, 70, 272, 576});
  check_patch_product(on, {format_id::bf16, added, 9, 1152, 4304});
  check_patch_product(on, {format_id::bf16, tanh_gelu, 9, 4304, 1152});
}

MORAINE_OP_TEST(patch_linear_beyond_f16) {
  check_patch_product(on, {format_id::f16, op::patch_result::added, 20, 64, 80, true, 3e6F});
  check_patch_product(on, {format_id::f16, op::patch_result::tanh_gelu, 20, 80, 64, true, 3e6F});
}

MORAINE_OP_TEST(split_heads) {
  constexpr op::patch_grid grid{6, 46, 2};
  constexpr int heads = 3, first = 24, rows = 250;
  const auto cells = cells_of(grid);
  for (const int size : op::patch_heads::sizes) {
    for (const float base : {0.F, 10000.F}) {
      trial test(on, message("split_heads of ", size, ", base ", base));
      const feature_store store(on, test);
      auto in = dice().normal(rows * 3 * heads * size);
      const op::split_heads split{store.put(in, rows),
                                  grid,
                                  first,
                                  base,
                                  {store.output(3 * heads * grid.count(), size).data, grid.count(), heads, size}};
      test.run(split);
      expectation expected(at(3 * heads * grid.count(), size), untouched);
      for (int i = 0; i < rows * 3 * heads; ++i) {
        const int patch = first + i / (3 * heads), index = i % (3 * heads), half = size / 2;
        approx* out = &expected[at(index * grid.count() + patch, size)];
        for (int d = 0; d < half; ++d) {
          const int position = d < size / 4 ? cells[patch].row : cells[patch].column;
          const bool turns = base != 0 && index < 2 * heads;
          const double angle = turns ? position * std::pow(base, -4.0 * (d % (size / 4)) / size) : 0;
          const double a = in[at(i, size) + d], b = in[at(i, size) + half + d];
          const double error = (std::abs(a) + std::abs(b)) * (4 + 16 * angle) * ulp;
          out[d] = {a * std::cos(angle) - b * std::sin(angle), error};
          out[half + d] = {a * std::sin(angle) + b * std::cos(angle), error};
        }
      }
      store.expect(split.out.data, expected, size);
    }
  }
}

MORAINE_OP_TEST(attend_patches) {
  for (const int size : op::patch_heads::sizes) {
    check_patch_attention(on, {4, 1, size, 0, 4});
    check_patch_attention(on, {64, 2, size, 0, 64});
    check_patch_attention(on, {196, 2, size, 0, 196, 2});
    check_patch_attention(on, {132, 1, size, 100, 32, 20});
    check_patch_attention(on, {1030, 1, size, 1000, 13});
  }
}

}  // namespace moraine::test
