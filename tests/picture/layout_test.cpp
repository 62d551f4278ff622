#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <set>

#include "moraine/core/json.hpp"
#include "moraine/picture/picture_layout.hpp"
#include "moraine/picture/resize.hpp"
#include "picture/pictures.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

namespace {

std::vector<std::uint8_t> in_patch_order(const rgb_image& image) {
  std::vector<std::uint8_t> values;
  const int windows_across = image.width / 32;
  for (int patch = 0; patch < image.size().pixels() / 256; ++patch) {
    const int left = patch / 4 % windows_across * 32 + patch % 2 * 16;
    const int top = patch / 4 / windows_across * 32 + patch / 2 % 2 * 16;
    for (int i = 0; i < 768; ++i) values.push_back(image.row(top + i / 16 % 16)[3 * (left + i % 16) + i / 256]);
  }
  return values;
}

/// Stretches the width with Lanczos' filter, and swaps the axes.
rgb_image plainly_resized(const rgb_image& image, int width) {
  const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); };
  const double scale = 1.0 * image.width / width;
  rgb_image out = rgb_image::blank({image.height, width});
  for (int x = 0; x < width; ++x) {
    std::vector<double> weights;
    for (int j = 0; j < image.width; ++j) {
      const double distance = (j + 0.5 - (x + 0.5) * scale) / std::max(scale, 1.0);
      weights.push_back(std::abs(distance) < 3 ? sinc(distance) * sinc(distance / 3) : 0);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int i = 0; i < 3 * image.height; ++i) {
      double sum = 0.5;
      const auto row = image.row(i / 3);
      for (int j = 0; j < image.width; ++j) {
        sum += row[3 * j + i % 3] * std::round(weights[j] / total * 0x1p22) * 0x1p-22;
      }
      out.row(x)[i] = static_cast<std::uint8_t>(std::clamp(sum, 0.0, 255.0));
    }
  }
  return out;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(layout)

BOOST_AUTO_TEST_CASE(sizes_are_those_of_transformers) {
  constexpr int cases[][5] = {
      {1, 1, 16384, 256, 256},         {46, 30, 16384, 320, 224},       {200, 1, 16384, 3648, 32},
      {15, 3000, 16384, 32, 3648},     {272, 304, 16384, 256, 320},     {640, 480, 16384, 640, 480},
      {1280, 720, 16384, 1280, 704},   {1920, 1080, 16384, 1920, 1088}, {4032, 3024, 16384, 4032, 3008},
      {8000, 6000, 16384, 4704, 3520}, {1920, 1080, 1024, 1344, 768},   {4032, 3024, 1024, 1152, 864},
      {1170, 2532, 1024, 672, 1504},   {2048, 2048, 1024, 1024, 1024},  {3840, 2160, 4096, 2720, 1536}};
  for (const auto& [width, height, most, new_width, new_height] : cases) {
    BOOST_TEST((grid_rule{.max_tokens = most}.size_for({width, height}) == image_size{new_width, new_height}),
               width << " by " << height);
  }
}

BOOST_AUTO_TEST_CASE(no_picture_is_so_tiny_or_thin_that_it_breaks_the_limit) {
  BOOST_TEST((grid_rule{.max_tokens = 128}.size_for({20'000, 100}) == image_size{4096, 32}));
  std::mt19937 random(20);
  const auto draw = [&](int bits) { return 1 + static_cast<int>(random() % (1U << (1 + random() % bits))); };
  for (int round = 0; round < 20'000; ++round) {
    const image_size given{draw(16), draw(16)};
    const int most = draw(14);
    const image_size size = grid_rule{.max_tokens = most}.size_for(given);
    BOOST_REQUIRE(size.width >= 32 && size.height >= 32 && size.pixels() <= 1024 * most);
    const tile_rule tiled{.max_tokens = std::max(most, 64)};
    BOOST_REQUIRE(tiled.first_size(given).pixels() > 0);
    BOOST_REQUIRE(64 * (tiled.tiles_for(given).pixels() + 1) <= tiled.max_tokens);
  }
}

BOOST_AUTO_TEST_CASE(pixels_are_those_of_transformers) {
  const std::tuple<const char*, std::string, int, int> cases[] = {{"wide.png", "wide", 64, 16'384},
                                                                  {"tall.jpg", "tall", 64, 16'384},
                                                                  {"wide.png", "wide-shrunk", 4, 16},
                                                                  {"decode/alpha.png", "alpha-grown", 8, 16}};
  for (const auto& [name, reference, least, most] : cases) {
    const picture file(picture_bytes(name));
    const picture_rule rule{grid_rule{32, least, most}};
    const rgb_image image = cut_pieces(file, rule).at(0);
    BOOST_TEST((in_patch_order(image) == byte_array(reference + ".pixel_values.npy")), reference);
    const picture_layout layout = picture_layout::of(file, rule);
    BOOST_TEST((32 * layout.columns == image.width && 1024 * layout.piece_tokens == image.size().pixels()));
  }
}

BOOST_AUTO_TEST_CASE(tiles_are_those_of_transformers) {
  const json_document index("index.json", picture_bytes("smolvlm/index.json"));
  for (const json_field& each : index["cases"].items()) {
    const picture file(picture_bytes("smolvlm/" + each["messages"].items()[0]["content"].items()[0]["file"].text()));
    const picture_rule rule{tile_rule{.max_tokens = each["tiles"].as<bool>() ? 17 * 64 : 64}};
    std::vector<int> sums;
    for (const rgb_image& tile : cut_pieces(file, rule))
      sums.push_back(std::reduce(tile.bytes.begin(), tile.bytes.end(), 0));
    BOOST_TEST(sums == each["pixel_sums"].as<std::vector<int>>());
    BOOST_TEST(picture_layout::of(file, rule).pieces == std::ssize(sums));
  }
}

BOOST_AUTO_TEST_CASE(any_size_is_resized_by_the_formula) {
  std::mt19937 random(20);
  const auto side = [&] { return 1 + static_cast<int>(random() % (random() % 2 == 0 ? 7 : 40)); };
  for (int round = 0; round < 200; ++round) {
    rgb_image image = rgb_image::blank({side(), side()});
    for (std::uint8_t& value : image.bytes) value = round % 2 == 0 ? random() : random() % 2 * 255;
    const image_size size{side(), side()};
    BOOST_REQUIRE(resized(image, size, resize_filter::lanczos) ==
                  plainly_resized(plainly_resized(image, size.width), size.height));
  }
}

BOOST_AUTO_TEST_CASE(a_key_tells_the_content_the_size_the_tile_and_the_encoder) {
  const std::string bytes = picture_bytes("wide.png");
  const auto key = [](const std::string& file, const picture_rule& rule, int piece = 0) {
    return picture_layout::of(picture(file), rule).key_of(piece);
  };
  const std::set keys{key(bytes, {}),
                      key(bytes + 'x', {}),
                      key(bytes, {grid_rule{.max_tokens = 12}}),
                      key(bytes, {.encoder = {1}}),
                      key(bytes, {tile_rule{}}),
                      key(bytes, {tile_rule{}}, 1),
                      key(bytes, {tile_rule{.max_tokens = 64}})};
  BOOST_TEST(keys.size() == 7);
  BOOST_TEST((key(bytes, {}) == key(bytes, {grid_rule{.max_tokens = 4096}})));
}

BOOST_AUTO_TEST_SUITE_END()
