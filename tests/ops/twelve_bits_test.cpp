// What twelve bits keep of a BF16 matrix.
#include "ops/twelve_bits.hpp"

namespace moraine::test {
namespace {

constexpr int swept_columns = 256;

/// Every BF16 number up to an exponent, in random order.
std::vector<std::uint16_t> all_bf16_up_to(dice& random, int exponent) {
  std::vector<std::uint16_t> weights(round_up(exponent + 1, twelve_bits::height) * swept_columns);
  const auto order = random.distinct(256 * (exponent + 1), static_cast<int>(weights.size()));
  for (std::size_t i = 0; i < order.size(); ++i) weights[order[i]] = static_cast<std::uint16_t>(i / 2 | i % 2 << 15);
  return weights;
}

std::vector<float> unpacked_on_host(const std::vector<std::byte>& packed, int rows) {
  const matrix_view view = twelve_bits::view(packed.data(), rows, swept_columns);
  std::vector<float> values;
  for (int i = 0; i < rows * swept_columns; ++i) {
    const int row = i / swept_columns, column = i % swept_columns, place = row % 8 * 4 + column % 32 / 8;
    const std::byte* tile = view.data + twelve_bits::tile_at(swept_columns, row / 8, column / 32);
    std::uint32_t unit[3];
    memcpy(unit, tile + at(8, place), 8);
    memcpy(unit + 2, tile + twelve_bits::third_words + at(4, place), 4);
    values.push_back(from_bf16(twelve_bits::pair(unit, column % 8 / 2) >> column % 2 * 16) * twelve_bits::lift *
                     *view.scale);
  }
  return values;
}

}  // namespace

BOOST_AUTO_TEST_CASE(twelve_bits_change_only_the_tiniest_weights) {
  dice random;
  for (const int exponent : {0, 14, 15, 16, 30, 121, 127, 254}) {
    const auto weights = all_bf16_up_to(random, exponent);
    const auto got = unpacked_on_host(packed_in_twelve_bits(weights, swept_columns),
                                      static_cast<int>(weights.size()) / swept_columns);
    const double top = std::ldexp(1.0, exponent - 127);
    int wrong = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double own = from_bf16(weights[i]);
      wrong += std::abs(got[i] - own) <= (std::abs(own) >= top * 0x1p-14 ? 0 : top * 0x1p-22) ? 0 : 1;
    }
    BOOST_TEST(wrong == 0, wrong << " are wrong up to exponent " << exponent);
  }
  const auto damaged = packed_in_twelve_bits(all_bf16_up_to(random, 255), swept_columns);
  BOOST_TEST(std::ranges::none_of(unpacked_on_host(damaged, 256), [](float each) { return std::isfinite(each); }));
}

MORAINE_GPU_OP_TEST(widen_from_twelve_bits) {
  if (!op::read_streams::suits_sizes(on.processor(), op::read_streams::streams, 256, 32)) return;  // Turing.
  dice random;
  for (const int exponent : {30, 121, 254}) {
    const auto weights = all_bf16_up_to(random, exponent);
    trial test(on, message("widen twelve bits up to exponent ", exponent));
    const matrix_view view = in_twelve_bits(test, weights, swept_columns);
    auto* out = test.poisoned<std::uint16_t>(weights.size());
    test.run(op::widen{view, out});
    const auto expected = unpacked_on_host(packed_in_twelve_bits(weights, swept_columns), view.rows);
    test.require(std::ranges::equal(test.get(out), expected, {}, from_bf16), "differs from the host's");
  }
}

}  // namespace moraine::test
