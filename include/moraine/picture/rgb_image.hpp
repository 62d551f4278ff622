// Decoded pixels, and where a runner gets them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace moraine::detail {

struct image_size {
  int width = 0, height = 0;

  std::int64_t pixels() const { return std::int64_t{width} * height; }
  bool operator==(const image_size&) const = default;
};

/// Rows from the top, without padding. A pixel is three bytes: red, green, blue.
struct rgb_image {
  int width = 0, height = 0;
  std::vector<std::uint8_t> bytes{};

  static rgb_image blank(image_size size) {
    return {size.width, size.height, std::vector<std::uint8_t>(3 * static_cast<std::size_t>(size.pixels()))};
  }

  image_size size() const { return {width, height}; }
  std::size_t row_bytes() const { return std::size_t{3} * width; }
  std::uint8_t* row(int y) { return bytes.data() + y * row_bytes(); }
  const std::uint8_t* row(int y) const { return bytes.data() + y * row_bytes(); }

  bool operator==(const rgb_image&) const = default;
};

/// The pictures of one prompt.
class pixel_source {
 public:
  virtual ~pixel_source() = default;

  /// What the encoder reads for the prompt's media range of this number: a whole picture or one tile, already resized.
  /// It may have to decode a file, so ask only for what must be encoded, and only once.
  virtual rgb_image pixels(int range) = 0;
};

}  // namespace moraine::detail
