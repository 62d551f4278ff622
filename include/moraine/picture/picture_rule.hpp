// The size at which an encoder reads a picture, and the tokens that this takes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <variant>

#include "moraine/core/base.hpp"
#include "moraine/picture/rgb_image.hpp"

namespace moraine::detail {

/// Qwen's: a picture keeps about its size, and is one grid of tokens.
struct grid_rule {
  int token_side = 32;  ///< In pixels.
  int min_tokens = 64;  ///< Yields to `max_tokens`.
  int max_tokens = 1024;

  /// Never more than `max_tokens`, however thin the picture.
  image_size size_for(image_size given) const {
    const double side = token_side, pixels = static_cast<double>(given.pixels());
    const auto tokens = [&](auto rounded) {
      return image_size{static_cast<int>(rounded(given.width)), static_cast<int>(rounded(given.height))};
    };
    image_size grid = tokens([&](double length) { return std::nearbyint(length / side); });
    if (const int least = std::min(min_tokens, max_tokens); grid.pixels() < least) {
      const double growth = std::sqrt(least * side * side / pixels);
      grid = tokens([&](double length) { return std::ceil(length * growth / side); });
    }
    if (grid.pixels() > max_tokens) {
      const double excess = std::sqrt(pixels / (max_tokens * side * side));
      grid =
          tokens([&](double length) { return std::clamp(std::floor(length / excess / side), 1.0, 1.0 * max_tokens); });
    }
    return {grid.width * token_side, grid.height * token_side};
  }
};

/// SmolVLM's: a picture is stretched over square tiles, which are encoded one by one. A last tile shows all of it.
struct tile_rule {
  int tile_side = 512;  ///< In pixels, as is the next.
  int long_side = 2048;
  int tile_tokens = 64;
  int max_tokens = 17 * 64;  ///< Fewer make the long side shorter, down to the last tile alone.

  /// The size that the picture gets first.
  image_size first_size(image_size given) const { return scaled(given, tiled_side(given).value); }

  /// How many tiles lie across and down, without the last. Both are 0 if that is the only one.
  image_size tiles_for(image_size given) const {
    const auto [side, is_tiled] = tiled_side(given);
    return is_tiled ? covering(scaled(given, side)) : image_size{};
  }

 private:
  struct choice {
    int value;
    bool is_tiled;
  };

  static image_size scaled(image_size given, int side) {
    const double aspect = static_cast<double>(given.width) / given.height;
    const int other = static_cast<int>(given.width >= given.height ? side / aspect : side * aspect);
    const int even = std::max(other + other % 2, 1);
    return given.width >= given.height ? image_size{side, even} : image_size{even, side};
  }

  image_size covering(image_size size) const {
    return {ceil_div(size.width, tile_side), ceil_div(size.height, tile_side)};
  }

  choice tiled_side(image_size given) const {
    for (int side = long_side; side > tile_side; side -= tile_side) {
      if ((covering(scaled(given, side)).pixels() + 1) * tile_tokens <= max_tokens) return {side, true};
    }
    return {long_side, false};
  }
};

struct picture_rule {
  std::variant<grid_rule, tile_rule> layout{};
  std::array<unsigned char, 32> encoder{};  ///< Tells this encoder's weights from another's, in each picture's hash.
};

}  // namespace moraine::detail
