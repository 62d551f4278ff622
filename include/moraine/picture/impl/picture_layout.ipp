#pragma once

#include <algorithm>
#include <boost/hash2/sha2.hpp>
#include <initializer_list>

#include "moraine/core/error.hpp"
#include "moraine/picture/picture_layout.hpp"
#include "moraine/picture/resize.hpp"

namespace moraine::detail {
namespace {

using picture_key = std::array<unsigned char, 32>;

picture_key joint_key(std::initializer_list<picture_key> keys, std::initializer_list<std::int32_t> numbers) {
  boost::hash2::sha2_256 hash;
  for (const picture_key& key : keys) hash.update(key.data(), key.size());
  for (const std::int32_t number : numbers) hash.update(&number, sizeof number);
  picture_key joint{};
  std::ranges::copy(hash.result(), joint.begin());
  return joint;
}

picture_words words_for(const grid_rule& /*rule*/) { return {"<|vision_start|>", "<|image_pad|>", "<|vision_end|>"}; }
picture_words words_for(const tile_rule& /*rule*/) { return {"", "<image>", ""}; }

picture_layout layout_for(const grid_rule& rule, image_size given) {
  const auto [width, height] = rule.size_for(given);
  const int columns = width / rule.token_side;
  return {std::string(words_for(rule).pad), 1, columns * (height / rule.token_side), columns,
          joint_key({}, {width, height})};
}

picture_layout layout_for(const tile_rule& rule, image_size given) {
  constexpr std::string_view fence = "<fake_token_around_image>";
  const std::string_view pad = words_for(rule).pad;
  const auto [across, down] = rule.tiles_for(given);
  std::string text;
  for (int row = 1; row <= down; ++row) {
    for (int column = 1; column <= across; ++column) text += message(fence, "<row_", row, "_col_", column, ">", pad);
    text += row < down ? "\n" : "\n\n";
  }
  const auto [width, height] = rule.first_size(given);
  return {message(text, fence, "<global-img>", pad, fence), across * down + 1, rule.tile_tokens, 0,
          joint_key({}, {width, height, across, down, rule.tile_side})};
}

std::vector<rgb_image> pieces_for(const grid_rule& rule, const rgb_image& image) {
  std::vector<rgb_image> pieces;
  pieces.push_back(resized(image, rule.size_for(image.size()), resize_filter::bicubic));
  return pieces;
}

std::vector<rgb_image> pieces_for(const tile_rule& rule, const rgb_image& image) {
  const auto [across, down] = rule.tiles_for(image.size());
  const int side = rule.tile_side;
  rgb_image whole = resized(image, rule.first_size(image.size()), resize_filter::lanczos);
  if (across > 0) whole = resized(whole, {across * side, down * side}, resize_filter::lanczos);
  std::vector<rgb_image> pieces;
  for (int number = 0; number < across * down; ++number) {
    rgb_image& tile = pieces.emplace_back(rgb_image::blank({side, side}));
    for (int y = 0; y < side; ++y) {
      std::copy_n(whole.row(number / across * side + y) + number % across * tile.row_bytes(), tile.row_bytes(),
                  tile.row(y));
    }
  }
  pieces.push_back(resized(whole, {side, side}, resize_filter::lanczos));
  return pieces;
}

}  // namespace

picture_words picture_words::of(const picture_rule& rule) {
  return std::visit([](const auto& kind) { return words_for(kind); }, rule.layout);
}

picture_layout picture_layout::of(const picture& file, const picture_rule& rule) {
  picture_layout layout =
      std::visit([&](const auto& kind) { return layout_for(kind, {file.width(), file.height()}); }, rule.layout);
  layout.key = joint_key({layout.key, file.hash(), rule.encoder}, {});
  return layout;
}

picture_key picture_layout::key_of(int piece) const { return joint_key({key}, {piece}); }

std::vector<rgb_image> cut_pieces(const picture& file, const picture_rule& rule) {
  return std::visit([&](const auto& kind) { return pieces_for(kind, file.decode()); }, rule.layout);
}

}  // namespace moraine::detail
