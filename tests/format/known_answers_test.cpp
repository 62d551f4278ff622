// Answers that the makers of a format, or another decoder, have published.
#include <boost/hash2/sha2.hpp>
#include <boost/test/unit_test.hpp>
#include <numeric>

#include "support/trellis.hpp"

namespace moraine::test {

BOOST_AUTO_TEST_CASE(the_trellis_codebook_has_its_published_hash) {
  boost::hash2::sha2_256 hash;
  hash.update(detail::trellis_points, sizeof detail::trellis_points);
  BOOST_TEST(to_string(hash.result()) == "ee481f151d8947ce8b08817fdf89d0a56d647b6435ceb3df0f079ea748e0e588");
}

BOOST_AUTO_TEST_CASE(products_change_the_trellis_codebook_by_less_than_a_hundredth) {
  const auto codes = detail::same_bits<std::array<std::int8_t, 4096>>(detail::trellis_book<>::table);
  double errors = 0, squares = 0;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const double point = detail::from_f16(detail::trellis_points[i]), error = codes[i] * detail::trellis_unit - point;
    BOOST_TEST_REQUIRE(std::abs(error) <= detail::trellis_unit / 2);
    errors += error * error;
    squares += point * point;
  }
  BOOST_TEST(std::abs(std::sqrt(errors / squares) - 0.0084) < 0.00005);
}

BOOST_AUTO_TEST_CASE(trellis_blocks_decode_as_the_reference_decoder_has_them) {
  struct answer {
    format_id id;
    float scale;
    int first_byte, byte_step;
    std::uint32_t first_state, last_state;
    std::array<float, 8> ends;  ///< The first four weights, and the last four.
  };
  using enum format_id;
  for (const answer& known : std::initializer_list<answer>{
           {tqk4,
            1,
            7,
            17,
            0x70,
            0x1807,
            {0.986816, 0.455322, -0.211914, 0.653809, 1.384766, 2.029297, 0.327148, -1.681641}},
           {tq2_t,
            0.5,
            11,
            37,
            0x60b,
            0x6186,
            {0.137817, 1.110352, -0.016190, 0.334961, -0.215820, -0.317139, 1.118164, -0.260742}},
           {tqp5,
            -2,
            3,
            101,
            0x6c,
            0x6803,
            {0.792969, -2.251953, 2.339844, 0.539062, -0.012222, -2.412109, 2.078125, -1.284180}}}) {
    const format_info& format = info_of(known.id);
    BOOST_TEST_INFO_SCOPE(format.name);
    std::vector<std::byte> block(format.block_bytes);
    const std::uint16_t scale = detail::to_f16(known.scale);
    memcpy(block.data(), &scale, sizeof scale);
    for (int i = 0; i + 2 < format.block_bytes; ++i)
      block[2 + i] = static_cast<std::byte>(known.first_byte + known.byte_step * i);
    BOOST_TEST(trellis_state(format, block.data(), 0) == known.first_state);
    BOOST_TEST(trellis_state(format, block.data(), known.id == tqp5 ? 63 : 31) == known.last_state);
    std::vector<float> got(128);
    decode(known.id, block.data(), got);
    for (int i = 0; i < 8; ++i) BOOST_TEST(std::abs(got[i < 4 ? i : 120 + i] - known.ends[i]) < 1e-6F);
  }
}

BOOST_AUTO_TEST_CASE(an_nvfp4_block_decodes_as_the_gguf_package_has_it) {
  std::array<std::uint8_t, 36> block{0x38, 0x01, 0x7e, 0x7f};
  for (int i = 0; i < 32; ++i) block[4 + i] = (15 - i % 8) << 4 | i % 8;
  constexpr float levels[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -6, -4, -3, -2, -1.5, -1, -0.5, 0};
  constexpr float scales[] = {1, 0x1p-9, 448, 0};
  std::vector<float> got(64);
  decode(format_id::nvfp4, reinterpret_cast<const std::byte*>(block.data()), got);
  for (int i = 0; i < 64; ++i) BOOST_TEST(got[i] == levels[i % 16] * scales[i / 16]);
}

BOOST_AUTO_TEST_CASE(every_8_bit_float_decodes_to_its_definition) {
  std::array<std::uint8_t, 256> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<float> got(bytes.size());
  decode(format_id::f8_e4m3, reinterpret_cast<const std::byte*>(bytes.data()), got);
  for (int i = 0; i < 256; ++i) {
    const int exponent = i / 8 % 16, mantissa = i % 8;
    const float size =
        std::ldexp(static_cast<float>(exponent == 0 ? mantissa : 8 + mantissa), std::max(exponent, 1) - 10);
    BOOST_TEST((i % 128 == 127 ? std::isnan(got[i]) : got[i] == (i < 128 ? size : -size)), "pattern " << i);
  }
}

}  // namespace moraine::test
