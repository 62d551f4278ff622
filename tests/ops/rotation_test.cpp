// The change of basis for rotated weights.
#include <bit>

#include "ops/products.hpp"

namespace moraine::test {
namespace {

/// By the definition of Sylvester's matrix. In long blocks only some values are worked out.
expectation after_rotation(std::span<const double> x, std::span<const float> factors, unsigned block) {
  expectation y(x.size(), unchecked);
  for (unsigned i = 0; i < x.size(); i += block > 256 ? 37 : 1) {
    double value = 0, magnitude = 0;
    for (unsigned c = i - i % block; c < i - i % block + block; ++c) {
      value += (std::popcount(i & c & (block - 1)) % 2 == 0 ? 1 : -1) * x[c] * factors[c];
      magnitude += std::abs(x[c] * factors[c]);
    }
    y[i] = {value, std::bit_width(block) * ulp * magnitude};
  }
  return y;
}

}  // namespace

MORAINE_OP_TEST(rotate_gives_the_published_example) {
  trial test(on, "rotate");
  std::vector<float> values, factors;
  expectation expected;
  for (int block = 0; block < group_size / 4; ++block) {
    values.insert(values.end(), {1, 2, 3, 4});
    factors.insert(factors.end(), {0.5, -0.5, 0.5, 0.5});
    expected.insert(expected.end(), {3, 1, -4, 2});
  }
  const activations out = test.output(1, group_size, {.values = true});
  test.run(op::rotate{{1, group_size, test.put(values)}, {test.put(factors), 4}, out});
  test.expect(out, expected);
}

MORAINE_OP_TEST(rotate_in_blocks_of_every_size) {
  dice random;
  for (int block = 1; block <= input_rotation::longest_block; block *= 2) {
    const int rows = block > 256 ? 2 : 7, columns = (block > 1024 ? 2 : 5) * std::max(block, group_size);
    const product_input in(rows, random.spiky(rows, columns));
    const auto factors = random_factors(random, columns, block);
    for (const input_form form : {input_form::values, input_form::bf16}) {
      if (form == input_form::bf16 && !on.gpu()) continue;
      expectation expected;
      for (int row = 0; row < rows; ++row)
        std::ranges::copy(after_rotation(in.seen(form, row), factors, block), std::back_inserter(expected));
      trial test(on, message("rotate block ", block, form == input_form::bf16 ? " from bf16" : ""));
      const activations from = in.on(test, form);
      activations out = test.output(rows, columns, output_forms[0]);
      if (from.values) out.values = from.values;
      if (from.bf16) out.bf16 = from.bf16;
      test.run(op::rotate{from, {test.put(factors), block}, out});
      test.expect(out, expected);
    }
  }
}

}  // namespace moraine::test
