#include <boost/crc.hpp>

#include "moraine/core/error.hpp"
#include "picture/pictures.hpp"
#include "support/mutate.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

namespace {

std::vector<std::string> decode_fixtures() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("pictures/decode"))) {
    if (entry.path().extension() != ".npy") names.push_back("decode/" + entry.path().filename().string());
  }
  std::ranges::sort(names);
  BOOST_REQUIRE(names.size() == 18);
  return names;
}

std::vector<std::uint8_t> reference_pixels(const std::string& name) {
  return byte_array(name.substr(0, name.find('.')) + ".rgb.npy");
}

void put_number(std::string& bytes, std::size_t at, std::uint32_t value, int width, bool big_endian) {
  for (int i = 0; i < width; ++i) bytes[at + (big_endian ? width - 1 - i : i)] = static_cast<char>(value >> 8 * i);
}

/// A small file that claims this size.
std::string claiming(const std::string& name, std::uint32_t width, std::uint32_t height) {
  std::string bytes = picture_bytes("decode/" + name);
  const auto put_both = [&](std::size_t at, std::uint32_t one, std::uint32_t other, int each, bool big_endian) {
    put_number(bytes, at, one, each, big_endian);
    put_number(bytes, at + each, other, each, big_endian);
  };
  if (name.ends_with(".jpg")) put_both(bytes.find("\xFF\xC2") + 5, height, width, 2, true);
  if (name.ends_with(".gif")) put_both(6, width, height, 2, false);
  if (name.ends_with(".webp")) put_both(24, width - 1, height - 1, 3, false);
  if (name.ends_with(".png")) {
    put_both(16, width, height, 4, true);
    boost::crc_32_type check;
    check.process_bytes(&bytes[12], 17);
    put_number(bytes, 29, check.checksum(), 4, true);
  }
  return bytes;
}

/// A JPEG whose first segment is this EXIF.
picture with_exif(const std::string& exif) {
  std::string segment = std::string("\xFF\xE1..Exif\0\0", 10) + exif;
  put_number(segment, 2, segment.size() - 2, 2, true);
  return picture(picture_bytes("decode/progressive.jpg").insert(2, segment));
}

std::string exif_with(int orientation, bool big_endian) {
  std::string exif = (big_endian ? "MM" : "II") + std::string(36, '\0');
  const std::uint32_t numbers[][3] = {{2, 42, 2},     {4, 8, 4},  {8, 2, 2},  {10, 0x100, 2},
                                      {22, 0x112, 2}, {24, 3, 2}, {26, 1, 4}, {30, 1U * orientation, 2}};
  for (const auto& [at, value, width] : numbers) put_number(exif, at, value, static_cast<int>(width), big_endian);
  return exif;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(decoding)

BOOST_AUTO_TEST_CASE(every_kind_of_file_comes_out_as_a_person_sees_it) {
  for (const std::string& name : decode_fixtures()) {
    const picture file = picture::open(fixture("pictures/" + name));
    const rgb_image image = file.decode();
    BOOST_TEST((image.bytes == reference_pixels(name)), name);
    BOOST_TEST((image.size() == image_size{file.width(), file.height()}), name);
  }
  BOOST_TEST(picture(picture_bytes("decode/exif6.jpg")).width() == 46);
}

BOOST_AUTO_TEST_CASE(each_orientation_is_applied_in_either_byte_order) {
  const rgb_image stored = picture(picture_bytes("decode/progressive.jpg")).decode();
  const int right = stored.width - 1, bottom = stored.height - 1;
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const rgb_image shown = with_exif(exif_with(orientation, orientation % 2 == 0)).decode();
    BOOST_REQUIRE(shown.width == (orientation <= 4 ? stored.width : stored.height));
    int wrong = 0;
    for (int y = 0; y <= bottom; ++y) {
      for (int x = 0; x <= right; ++x) {
        const std::pair<int, int> places[] = {{x, y}, {right - x, y},  {right - x, bottom - y}, {x, bottom - y},
                                              {y, x}, {bottom - y, x}, {bottom - y, right - x}, {y, right - x}};
        const auto [across, down] = places[orientation - 1];
        wrong += std::memcmp(stored.row(y) + 3 * x, shown.row(down) + 3 * across, 3) != 0;
      }
    }
    BOOST_TEST(wrong == 0, "orientation " << orientation);
  }
  for (const std::string& exif :
       {exif_with(9, true), exif_with(6, true).substr(0, 31), std::string("II*\0\xFF\xFF\xFF\xFF", 8)}) {
    BOOST_TEST((with_exif(exif).decode() == stored));
  }
}

BOOST_AUTO_TEST_CASE(harmless_flaws_are_passed_over) {
  for (const std::string& name : decode_fixtures()) {
    BOOST_TEST((picture(picture_bytes(name) + "\r\ntrailer").decode().bytes == reference_pixels(name)), name);
  }
  for (const auto& [name, closing] :
       {std::pair{"decode/grey.jpg", 2}, {"decode/alpha.png", 12}, {"decode/noise.gif", 2}}) {
    const std::string bytes = picture_bytes(name);
    BOOST_TEST((picture(bytes.substr(0, bytes.size() - closing)).decode().bytes == reference_pixels(name)), name);
  }
}

BOOST_AUTO_TEST_CASE(a_file_that_is_cut_is_refused_unless_no_pixel_is_lost) {
  for (const std::string& name : decode_fixtures()) {
    const std::string bytes = picture_bytes(name);
    const auto whole = reference_pixels(name);
    for (std::size_t size = 12; size < bytes.size(); size += 1 + bytes.size() / 500) {
      try {
        BOOST_TEST((picture(bytes.substr(0, size)).decode().bytes == whole), name << " cut to " << size);
      } catch (const damaged_file& fault) {
        BOOST_TEST(std::string_view(fault.what()).starts_with("a damaged "));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(refusals_name_the_cause) {
  for (const char* bytes : {"", "BM6", "<svg/>", "RIFF....WAVEfmt "}) {
    check_refused<unsupported>([&] { picture{bytes}; }, {"not a PNG, JPEG, WebP or GIF"});
  }
  std::string flipped = picture_bytes("wide.png");
  flipped[flipped.size() / 2] ^= 1;
  check_refused<damaged_file>([&] { picture(flipped).decode(); }, {"a damaged PNG file ("});
  const scratch_folder folder;
  write_file(folder / "cut.gif", "GIF89a..");
  check_refused<damaged_file>([&] { picture::open(folder / "cut.gif"); }, {"cut.gif: a damaged GIF file (it ends"});
}

BOOST_AUTO_TEST_CASE(a_size_past_the_limits_is_refused_by_the_header) {
  for (const char* name : {"alpha.png", "progressive.jpg", "offset-frames.webp", "animated.gif"}) {
    BOOST_TEST(picture(claiming(name, 8192, 8192)).height() == 8192);
    check_refused<unsupported>([&] { picture{claiming(name, 8193, 8192)}; }, {"8193 by 8192", "67108864"});
    check_refused<unsupported>([&] { picture{claiming(name, 60'000, 60'000)}; }, {"too large"});
  }
  check_refused<unsupported>([&] { picture{claiming("alpha.png", 1, 65'536)}; }, {"65535 a side"});
  check_refused<unsupported>([&] { picture{claiming("alpha.png", 0x7fffffff, 0x7fffffff)}; }, {"too large"});
}

BOOST_AUTO_TEST_CASE(a_jpeg_of_endless_scans_is_refused) {
  std::string bytes = picture_bytes("decode/progressive.jpg");
  const std::size_t first = bytes.find("\xFF\xDA"), end = bytes.find("\xFF\xC4", first);
  const std::string scan = bytes.substr(first, end - first);
  for (int i = 0; i < 100; ++i) bytes.insert(first, scan);
  check_refused<damaged_file>([&] { picture(bytes).decode(); }, {"100 scans"});
}

BOOST_AUTO_TEST_CASE(mutated_files_are_decoded_or_refused) {
  std::mt19937_64 random(20);
  int decoded = 0, refused = 0;
  for (const std::string& name : decode_fixtures()) {
    const std::string bytes = picture_bytes(name);
    for (int round = 0; round < 500; ++round) {
      try {
        const picture file(mutate(bytes, round % 2 == 0 ? 64 : bytes.size(), random));
        if (file.width() * file.height() > 100'000) continue;
        BOOST_REQUIRE(file.decode().bytes.size() == std::size_t{3} * file.width() * file.height());
        ++decoded;
      } catch (const error&) {
        ++refused;
      }
    }
  }
  BOOST_TEST((decoded > 500 && refused > 500));
}

BOOST_AUTO_TEST_SUITE_END()
