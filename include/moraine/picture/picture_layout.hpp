// How a picture stands in a prompt, and the pixels that an encoder gets for it.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/picture/picture.hpp"
#include "moraine/picture/picture_rule.hpp"

namespace moraine::detail {

/// What a chat template writes for a picture: one `pad`, between the other two.
struct picture_words {
  std::string_view before, pad, after;

  static picture_words of(const picture_rule& rule);
};

/// A picture is one or more pieces of equal size, which are encoded one by one.
struct picture_layout {
  std::string text;  ///< Takes the place of the template's pad, and has one for each piece.
  int pieces = 1;
  int piece_tokens = 0;
  int columns = 0;                      ///< As `media_range::columns`.
  std::array<unsigned char, 32> key{};  ///< A hash of all that the encoder's rows depend on.

  static picture_layout of(const picture& file, const picture_rule& rule);

  std::array<unsigned char, 32> key_of(int piece) const;
};

/// Decodes and resizes. Throws `damaged_file`.
std::vector<rgb_image> cut_pieces(const picture& file, const picture_rule& rule);

}  // namespace moraine::detail
