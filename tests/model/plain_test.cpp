// What a GPU rounds in a span: weights a second time, and the residual to 16 bits.
#include "model/variants.hpp"
#include "moraine/check/layer_record.hpp"
#include "moraine/core/packed_residual.hpp"
#include "moraine/model/buffers.hpp"

namespace moraine::test {
namespace {

/// The first layer's, whose inputs do not depend on the products.
layer_record first_layer(const tiny_model& model, int plain_tokens, std::span<const token> tokens) {
  layer_record record;
  with_session(model, {.device = 0, .plain_tokens = plain_tokens}, [&](session& s) {
    s.engine().step(std::array{segment{s.engine().open(), tokens}}, {.probe = &record});
  });
  return record;
}

/// Of the rows in which both chose the same experts.
double relative_distance(const layer_record& got, const layer_record& expected, probed what, int rows) {
  const recorded_layer &own = got.layers.at(0), &other = expected.layers.at(0);
  double errors = 0, squares = 0;
  for (int row = 0; row < rows; ++row) {
    if (!std::ranges::is_permutation(own.experts[row], other.experts[row])) continue;
    const auto values = own.values.at(what)[row], reference = other.values.at(what)[row];
    for (std::size_t i = 0; i < values.size(); ++i) {
      errors += std::pow(values[i] - reference[i], 2);
      squares += std::pow(reference[i], 2);
    }
  }
  return std::sqrt(errors / squares);
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_packed_residual_has_the_range_of_floats) {
  std::mt19937 random(3);
  for (int power = -90; power <= 120; ++power) {
    float values[4], back[4], most = 0;
    for (float& each : values) each = std::ldexp(std::uniform_real_distribution(-1.F, 1.F)(random), power);
    if (power % 3 == 0) values[power & 3] = std::nextafter(std::ldexp(1.F, power), 0.F);
    for (const float each : values) most = std::max(most, std::abs(each));
    packed_quad::of(values).unpack(back);
    for (int i = 0; i < 4; ++i) BOOST_TEST(std::abs(back[i] - values[i]) <= most * 0x1.01p-13F, "2^" << power);
  }
  float back[4];
  packed_quad::of({0, 1, -INFINITY, 0}).unpack(back);
  BOOST_TEST(!std::isfinite(back[2]));
  packed_quad{}.unpack(back);
  BOOST_TEST(std::ranges::count(back, 0.F) == 4);
}

BOOST_AUTO_TEST_CASE(only_coarse_files_are_rounded_again) {
  const auto plain_tokens = [](const tiny_model& model, bool exact) {
    const machine host{{imagined_gpu(86, 8 * gib)}, 16 * gib, 4};
    return make_plan(gguf::model(fixture(model.folder.string()) / model.file), host, {.exact_weights = exact})
        .stages.back()
        .plain_tokens;
  };
  // The experts outweigh all else. Only the header is read, so their bytes may be of any format.
  routed_variant source(false);
  const tiny_model fine = source.write("q8_0.gguf");
  for (auto& [name, part] : source.tensors) {
    if (!name.ends_with("_exps.weight")) continue;
    part.header.format = format_id::q4_0;
    part.bytes.resize(part.bytes.size() / 34 * 18);
  }
  const tiny_model coarse = source.write("q4_0.gguf");
  BOOST_TEST(plain_tokens(coarse, false) > logit_batch);
  BOOST_TEST(plain_tokens(coarse, true) == 0);
  BOOST_TEST(plain_tokens(fine, false) == 0);
}

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(plain_products_bear_outliers) {
  variant spiky(qwen4exp_mixed);
  for (const char* name : {"blk.0.hc_attn_norm.weight", "blk.0.hc_ffn_norm.weight"}) {
    auto& gains = spiky.tensors.at(name);
    BOOST_REQUIRE(gains.header.format == format_id::f32);
    for (std::size_t offset = 5 * sizeof(float); offset < gains.bytes.size(); offset += 128 * sizeof(float)) {
      const float large = 30;
      memcpy(&gains.bytes[offset], &large, sizeof large);
    }
  }
  spiky.values().erase("split.count");
  const tiny_model model = spiky.write("spiky.gguf");
  std::vector<token> tokens(200);
  std::iota(tokens.begin(), tokens.end(), 20);
  const layer_record exact = first_layer(model, 0, tokens), plain = first_layer(model, logit_batch + 1, tokens);
  for (const probed what : {probed::mixer_out, probed::ffn_out}) {
    const double distance = relative_distance(plain, exact, what, 200);
    BOOST_TEST_MESSAGE("distance " << distance);
    BOOST_TEST((distance > 0 && distance < 0.03), distance);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
