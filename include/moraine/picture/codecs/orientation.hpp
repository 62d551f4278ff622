// Cameras store pixels as the sensor lay, and say in EXIF how to turn them.
#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

#include "moraine/picture/rgb_image.hpp"

namespace moraine::detail {

inline constexpr std::string_view exif_prefix{"Exif\0\0", 6};

/// From 1 to 8. Viewers show a picture whose EXIF is damaged as it is stored, which is 1.
inline int exif_orientation(std::string_view exif) {
  constexpr std::uint64_t orientation_tag = 0x112, four_byte_type = 4, entry_bytes = 12;
  if (exif.starts_with(exif_prefix)) exif.remove_prefix(exif_prefix.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](std::uint64_t at, int bytes) {
    std::uint64_t value = 0;
    for (int i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = value << 8 | static_cast<unsigned char>(exif[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const std::uint64_t directory = number(4, 4), entries = number(directory, 2);
  for (std::uint64_t i = 0; i < entries; ++i) {
    const std::uint64_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const std::uint64_t value = number(entry + 8, number(entry + 2, 2) == four_byte_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

inline image_size upright_size(image_size stored, int orientation) {
  return orientation >= 5 ? image_size{stored.height, stored.width} : stored;
}

inline rgb_image upright(rgb_image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const std::uint8_t* corner =
      stored.row(from_bottom ? stored.height - 1 : 0) + (from_right ? stored.row_bytes() - 3 : 0);
  std::ptrdiff_t across = from_right ? -3 : 3;
  std::ptrdiff_t down = (from_bottom ? -1 : 1) * static_cast<std::ptrdiff_t>(stored.row_bytes());
  if (orientation >= 5) std::swap(across, down);

  rgb_image turned = rgb_image::blank(upright_size(stored.size(), orientation));
  constexpr int strip = 64;  // The rows that a strip of columns reads stay in the cache.
  for (int left = 0; left < turned.width; left += strip) {
    const std::ptrdiff_t right = std::min(left + strip, turned.width);
    for (int y = 0; y < turned.height; ++y) {
      std::uint8_t* row = turned.row(y);
      for (std::ptrdiff_t x = left; x < right; ++x) std::memcpy(row + 3 * x, corner + y * down + x * across, 3);
    }
  }
  return turned;
}

}  // namespace moraine::detail
