// Plain products round whole rows to 8 bits. They must err no more than that rounding explains.
#include <bit>

#include "moraine/format/layout.hpp"
#include "ops/products.hpp"
#include "support/block_vectors.hpp"

namespace moraine::test {
namespace {

/// A row, with the deviation that rounding it after H adds to each of its values.
struct rounded_row {
  std::vector<double> values;
  double squares = 0, deviation;

  /// The starts of runs whose values all lie half way between two codes, as multiples of one scale can. Each then errs
  /// by half a step, which is three times the usual variance.
  std::vector<int> tied_runs;

  explicit rounded_row(std::vector<double> own) : values(std::move(own)) {
    std::vector<double> turned(values.size());
    double peak = 0;
    for (unsigned i = 0; i < values.size(); ++i) {
      for (unsigned j = 0; j < group_size; ++j) {
        const bool negated = (std::popcount(i & j) % 2 == 1) != op::negates_pair(j / 2);
        turned[i] += values[i / group_size * group_size + j] * (negated ? -1 : 1);
      }
      peak = std::max(peak, std::abs(turned[i]));
      squares += values[i] * values[i];
    }
    deviation = peak / 127 / std::sqrt(12 * group_size);
    const auto tied = [&](double each) { return std::abs(std::remainder(each * 127 / peak, 1)) > 0.48; };
    for (int first = 0; first < std::ssize(turned); first += group_size) {
      if (std::ranges::all_of(std::span(turned).subspan(first, group_size), tied)) tied_runs.push_back(first);
    }
  }

  /// What this row's rounding adds to its product with another.
  double variance_with(const rounded_row& other) const {
    double weight = other.squares;
    for (const int first : tied_runs) {
      const auto run = other.values.begin() + first;
      weight += 2 * std::inner_product(run, run + group_size, run, 0.0);
    }
    return deviation * deviation * weight;
  }

  /// The bound is six deviations. Outliers make few terms count, and the sum of their roundings is then within that
  /// too.
  approx times(const rounded_row& other) const {
    return {std::inner_product(values.begin(), values.end(), other.values.begin(), 0.0),
            6 * std::sqrt(variance_with(other) + other.variance_with(*this))};
  }
};

std::vector<rounded_row> rows_of(const random_matrix& matrix) {
  std::vector<float> values(at(matrix.rows, matrix.columns));
  decode_for_products(matrix.format.id, matrix.bytes().data(), values);
  std::vector<rounded_row> rows;
  for (auto next = values.begin(); next != values.end(); next += matrix.columns)
    rows.emplace_back(std::vector<double>(next, next + matrix.columns));
  return rows;
}

activations with_turned(trial& test, activations rows) {
  rows.turned = test.poisoned<std::int8_t>(at(rows.rows, turned_width(rows.columns)));
  rows.row_scales = test.poisoned<float>(rows.rows);
  return rows;
}

/// Tokens with outliers, as a writer leaves them.
struct turned_input {
  activations on_gpu;
  std::vector<rounded_row> rows;

  turned_input(trial& test, dice& random, int tokens, int columns)
      : on_gpu(with_turned(test, test.output(tokens, columns, {.bf16 = true}))) {
    const product_input in(tokens, random.spiky(tokens, columns));
    test.run(op::convert{test.put(in.values), on_gpu});
    for (int t = 0; t < tokens; ++t) rows.emplace_back(in.seen(input_form::bf16, t));
  }
};

void try_dense(device& on, dice& random, format_id id, int rows, int width, int tokens, bool fine = false) {
  const random_matrix weights(random, id, rows, width);
  trial test(on, message("plain ", weights.format.name, ' ', rows, 'x', weights.columns, " tokens ", tokens,
                         fine ? " fine" : ""));
  const turned_input in(test, random, tokens, weights.columns);
  const auto bias = random.normal(random.below(2) * rows);
  auto exact = rows_of(weights);
  for (rounded_row& each : exact) each.deviation /= fine ? 8 : 1;  // F16 leaves three bits of the second byte.
  const std::vector<float> own_scale(random.below(2), 3);
  const float factor = own_scale.empty() ? 1 : own_scale[0];
  expectation expected;
  for (const rounded_row& token : in.rows) {
    for (int r = 0; r < rows; ++r)
      expected.push_back((exact[r].times(token) * factor + (bias.empty() ? 0 : bias[r])) * 0.5);
  }

  std::vector<matrix_view> layouts{{test.put(weights.bytes()), id, layout_id::rows, rows, weights.columns}};
  if (layout::tiles::suits(layouts[0])) {
    layouts.push_back({test.put(packed_in_tiles(weights.format, weights.bytes().data(), rows, weights.columns)), id,
                       layout_id::tiles, rows, weights.columns});
  }
  for (matrix_view view : layouts) {
    view.scale = test.put(own_scale);
    const op::plain_matrix as{fine ? 2 * rows : rows, weights.columns};
    auto* copy = test.poisoned<std::byte>(as.end());
    auto* out = test.poisoned<float>(expected.size());
    test.run(op::rewrite{view, nullptr, 0, 1, copy, 0, as, 0, fine ? 2 : 1, fine});
    const op::tile_list work{nullptr, ceil_div(tokens, op::plain_linear::chunk), op::plain_linear::chunk, nullptr};
    test.run(op::plain_linear{work, copy, as, in.on_gpu, out, nullptr, {}, {}, test.put(bias), 0.5F, fine});
    test.expect("out", out, expected, rows);
    if (rows % 8 == 0) {
      const activations halves = test.output(tokens, rows, {.bf16 = true});
      test.run(op::plain_linear{work, copy, as, in.on_gpu, nullptr, halves.bf16, {}, {}, test.put(bias), 0.5F, fine});
      test.expect(halves, expected);
    }

    double squares = 0;
    const auto got = test.get(out);
    for (std::size_t i = 0; i < got.size(); ++i)
      squares += std::pow(6 * (got[i] - expected[i].value) / expected[i].error, 2);
    // The turn of the weights is made in F16, which adds a little.
    test.require(std::sqrt(squares / got.size()) < 1.1,
                 message("errs ", std::sqrt(squares / got.size()), " deviations"));
  }
}

/// Tiles of every length over three experts, with their gate and up in one matrix. Each may have scales or biases.
void try_experts(device& on, dice& random, format_id id, int rows, int width) {
  constexpr int experts = 3, tokens = 50, offset = 48;
  trial test(on, message("plain experts ", info_of(id).name, ' ', rows, 'x', width));
  std::vector<std::vector<rounded_row>> exact;
  std::array<std::vector<op::expert_tile>, 2> originals;
  std::vector<random_terms> terms;
  const std::array kinds{random.below(random_terms::kinds), random.below(random_terms::kinds)};
  for (int i = 0; i < 2 * experts; ++i) {
    const random_matrix weights(random, id, rows, width);
    auto bytes = weights.bytes();
    bytes.insert(bytes.begin(), offset, std::byte{});
    terms.emplace_back(random, kinds[i % 2], rows, bytes);
    originals[i % 2].push_back({test.put(bytes), 0, 0});
    exact.push_back(rows_of(weights));
  }
  const op::plain_matrix as{2 * rows, width, 512, terms[0].where.bias != 0 || terms[1].where.bias != 0};
  auto* copies = test.poisoned<std::byte>(experts * as.end());
  for (const int part : {0, 1}) {
    test.run(op::rewrite{{nullptr, id, layout_id::rows, rows, width},
                         test.put(originals[part]),
                         offset,
                         experts,
                         copies,
                         as.end(),
                         as,
                         part,
                         2,
                         false,
                         terms[part].where});
  }

  const turned_input in(test, random, tokens, width);
  std::vector<op::expert_tile> tiles;
  std::vector<std::int32_t> row_of;
  expectation both, hidden;
  for (const int count : {1, 128, 64, 65, 17, 127, 16, 33, 96, 2}) {
    const int expert = random.below(experts);
    tiles.push_back({copies + expert * as.end(), static_cast<int>(row_of.size()), count});
    for (int pair = 0; pair < count; ++pair) {
      const rounded_row& x = in.rows[row_of.emplace_back(random.below(tokens))];
      for (int r = 0; r < rows; ++r) {
        const auto result = [&](int index) { return terms[index].applied(exact[index][r].times(x), r); };
        const approx gate = result(2 * expert), up = result(2 * expert + 1);
        both.insert(both.end(), {gate, up});
        hidden.push_back(silu(gate) * up);
      }
    }
  }
  const int pairs = static_cast<int>(row_of.size());
  op::plain_linear product{
      {test.put(tiles), static_cast<int>(tiles.size()), 128, test.put(row_of)}, nullptr, as, in.on_gpu};
  product.hidden = with_turned(test, test.output(pairs, rows, {.bf16 = true}));
  test.run(product);
  test.expect(product.hidden, hidden);
  const activations results = test.output(pairs, 2 * rows, {.bf16 = true});
  product.bf16 = results.bf16;
  test.run(product);
  test.expect(results, both);
}

}  // namespace

MORAINE_GPU_OP_TEST(plain_products_in_every_format) {
  dice random;
  for (const auto& format : format_table) {
    if (is_float(format.id)) continue;
    try_dense(on, random, format.id, 136, 768, 130);
    try_dense(on, random, format.id, 72, 256, 64, true);
    try_dense(on, random, format.id, 37, 576, 70);
    try_experts(on, random, format.id, 96, 512);
  }
}

MORAINE_GPU_OP_TEST(plain_products_at_real_sizes) {
  dice random;
  try_dense(on, random, format_id::q6_k, 640, 6144, 70);
  try_dense(on, random, format_id::iq4_xs, 1280, 2560, 140);
  try_dense(on, random, format_id::q4_k, 40, op::plain_matrix::most_columns, 65);
  try_dense(on, random, format_id::iq4_nl, 64, 32, 1100);
  try_experts(on, random, format_id::iq2_xs, 160, 2560);
  try_experts(on, random, format_id::q2_0, 640, 640);
  try_experts(on, random, format_id::mxfp4, 96, 2880);
  try_experts(on, random, format_id::q4_0, 352, 704);
}

}  // namespace moraine::test
