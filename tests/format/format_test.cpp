#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "moraine/format/decode.hpp"
#include "moraine/format/layout.hpp"
#include "support/block_vectors.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;
using layout::tiles;

constexpr float infinity = std::numeric_limits<float>::infinity();

void check_same(const std::string& what, const std::vector<float>& got, std::span<const float> expected) {
  const auto [mine, theirs] = std::ranges::mismatch(got, expected);
  if (mine != got.end()) {
    BOOST_ERROR(what << ": weight " << mine - got.begin() << " is " << *mine << ", not " << *theirs);
  }
  BOOST_TEST(got.size() == expected.size());
}

/// Reads a matrix group by group, as kernels do.
template <block_format Format, layout_for<Format> Layout>
std::vector<float> read_through(const std::byte* matrix, int rows, int columns) {
  constexpr int groups = Format::weights_per_block / group_size;
  std::vector<float> values;
  bool traits_hold = true;
  for (int row = 0; row < rows; ++row) {
    for (int g = 0; g < columns / group_size; ++g) {
      const auto block = Layout::template block<Format>(matrix, columns, row, g / groups);
      const code_group group = Format::unpack(block, g % groups, host_codebook<Format>());
      traits_hold &= Format::halves_differ || (group.scale[0] == group.scale[1] && group.offset[0] == group.offset[1]);
      traits_hold &= Format::has_offset || (group.offset[0] == 0 && group.offset[1] == 0);
      for (const float scale : group.scale) traits_hold &= !std::isnormal(scale) || same_bits<int>(scale) % 4 == 0;
      for (int i = 0; i < group_size; ++i) {
        const auto code = static_cast<std::int8_t>(group.codes[i / 4] >> (i % 4 * 8));
        values.push_back(group.scale[i / 16] * code + group.offset[i / 16]);
      }
    }
  }
  BOOST_TEST(traits_hold, Format::name << " belies halves_differ, has_offset or the 22 bits of a scale");
  return values;
}

/// A 16-bit float by its definition, with one converter for each direction.
struct short_float {
  const char* name;
  int mantissa_bits, bias;
  float (*widen)(std::uint32_t);
  std::uint16_t (*narrow)(float);

  int infinite() const { return 0x7fff >> mantissa_bits << mantissa_bits; }

  float magnitude(int pattern) const {
    const int exponent = pattern >> mantissa_bits, mantissa = pattern % (1 << mantissa_bits);
    const int digits = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
    return std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissa_bits);
  }
};

constexpr std::array<short_float, 2> short_floats{
    {{"F16", 10, 15, [](std::uint32_t bits) { return from_f16(bits); }, [](float value) { return to_f16(value); }},
     {"BF16", 7, 127, [](std::uint32_t bits) { return from_bf16(bits); }, [](float value) { return to_bf16(value); }}}};

}  // namespace

BOOST_AUTO_TEST_CASE(every_format_decodes_the_block_vectors_exactly) {
  for (const auto& format : format_table) {
    const auto vectors = test::read_block_vectors(format, true);
    BOOST_TEST_REQUIRE(std::ssize(vectors.blocks) == vectors.rows * format.row_bytes(vectors.columns), format.name);
    std::vector<float> got(vectors.values.size(), std::nanf(""));
    decode(format.id, vectors.blocks.data(), got);
    check_same(format.name, got, vectors.values);
  }
}

BOOST_AUTO_TEST_CASE(q8_0_decodes_every_code_down_to_minus_128) {
  for (int first = -128; first < 128; first += group_size) {
    std::array<std::int8_t, 34> block{0x00, 0x38};  // A scale of 0.5.
    std::iota(block.begin() + 2, block.end(), first);
    std::vector<float> got(group_size);
    decode(format_id::q8_0, reinterpret_cast<const std::byte*>(block.data()), got);
    for (int i = 0; i < group_size; ++i) BOOST_TEST(got[i] == 0.5F * (first + i));
  }
}

BOOST_AUTO_TEST_CASE(the_list_finds_each_format_and_no_other) {
  for (const auto& format : format_table) BOOST_TEST(&info_of(format.id) == &format);
  for (const std::uint32_t absent : {4U, 9U, 34U, 1000U}) BOOST_TEST(!find_format(absent));
}

BOOST_AUTO_TEST_CASE(neither_layout_changes_a_value) {
  for_each_format([]<class Format>(Format) {
    if constexpr (block_format<Format>) {
      const auto vectors = test::read_block_vectors(info_of(Format::id));
      // Cut both ways, so that there are several tiles across and several down.
      for (const int columns : {tiles::width, 3 * tiles::width}) {
        const int rows = std::ssize(vectors.values) / columns / tiles::height * tiles::height;
        const auto expected = std::span(vectors.values).first(at(rows, columns));
        const auto packed = test::packed_in_tiles(info_of(Format::id), vectors.blocks.data(), rows, columns);
        const std::string name = Format::name;
        check_same(name + " rows", read_through<Format, layout::rows>(vectors.blocks.data(), rows, columns), expected);
        check_same(name + " tiles", read_through<Format, tiles>(packed.data(), rows, columns), expected);
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(a_tile_gives_each_byte_its_own_place_and_aligns_each_turn) {
  for (const auto& format : format_table) {
    if (is_float(format.id)) continue;
    const int piece = format.row_bytes(tiles::width);
    std::set<int> places;
    int misaligned = 0;
    for (int row = 0; row < tiles::height; ++row) {
      for (int offset = 0; offset < piece; ++offset) {
        const int place = tiles::place(piece, row, offset);
        places.insert(place);
        misaligned += (place - offset) % tiles::turn_bytes(piece, offset) != 0;
      }
    }
    BOOST_TEST_INFO_SCOPE(format.name);
    BOOST_TEST(std::ssize(places) == tiles::height * piece);
    BOOST_TEST(*places.begin() == 0);
    BOOST_TEST(*places.rbegin() == tiles::height * piece - 1);
    BOOST_TEST(misaligned == 0);
  }
}

BOOST_AUTO_TEST_CASE(every_16_bit_float_widens_to_its_definition) {
  for (const auto& type : short_floats) {
    int wrong = 0;
    for (int pattern = 0; pattern < 0x10000; ++pattern) {
      const int rest = pattern & 0x7fff;
      const float got = type.widen(0xabcd0000 | pattern);  // The upper bits must not matter.
      const float magnitude = rest < type.infinite() ? type.magnitude(rest) : infinity;
      const bool right = rest > type.infinite() ? std::isnan(got)
                                                : std::abs(got) == magnitude && std::signbit(got) == (pattern != rest);
      if (!right && wrong++ == 0) BOOST_ERROR(type.name << " pattern " << pattern << " widens to " << got);
    }
    BOOST_TEST(wrong == 0);
  }
}

BOOST_AUTO_TEST_CASE(narrowing_rounds_to_nearest_even_at_every_boundary) {
  for (const auto& type : short_floats) {
    int wrong = 0;
    const auto expect = [&](float value, int pattern) {
      const bool right = type.narrow(value) == pattern && type.narrow(-value) == (pattern | 0x8000);
      if (!right && wrong++ == 0) BOOST_ERROR(type.name << ": " << value << " does not narrow to pattern " << pattern);
    };
    for (int low = 0; low + 1 < type.infinite(); ++low) {
      const float middle = std::midpoint(type.magnitude(low), type.magnitude(low + 1));
      expect(type.magnitude(low), low);
      expect(std::nextafter(middle, 0.0F), low);
      expect(middle, low + low % 2);
      expect(std::nextafter(middle, infinity), low + 1);
      expect(type.magnitude(low + 1), low + 1);
    }
    BOOST_TEST(wrong == 0);
    for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xff800001U, 0xffffffffU}) {
      BOOST_TEST(std::isnan(type.widen(type.narrow(same_bits<float>(nan)))), type.name << " loses NaN " << nan);
    }
  }
}

BOOST_AUTO_TEST_CASE(f16_saturates_and_bf16_overflows) {
  for (const float large : {65519.0F, 65520.0F, 1e10F, infinity}) {
    BOOST_TEST(to_f16(large) == 0x7bff);
    BOOST_TEST(to_f16(-large) == 0xfbff);
  }
  BOOST_TEST(from_bf16(to_bf16(std::numeric_limits<float>::max())) == infinity);
  BOOST_TEST(from_bf16(to_bf16(-infinity)) == -infinity);
}
