// A picture for a model to look at.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "moraine/picture/rgb_image.hpp"

namespace moraine {

/// A PNG, JPEG, WebP or GIF file, told by its bytes. Immutable, and copies share them.
class picture {
 public:
  static constexpr std::int64_t max_pixels = std::int64_t{1} << 26;
  static constexpr int max_side = 65'535;
  static constexpr std::size_t max_bytes = std::size_t{64} << 20;

  /// Reads only the header. Throws `unsupported` for another format or past a limit, and `damaged_file`.
  explicit picture(std::string bytes);

  /// Its errors name the path.
  static picture open(const std::filesystem::path& path);

  /// Whether a file that begins so is in one of the formats.
  static bool is_picture(std::string_view bytes);

  /// In pixels, once it is upright.
  int width() const { return file_->size.width; }
  int height() const { return file_->size.height; }

  std::string_view bytes() const { return file_->bytes; }

  /// 256 bits of the BLAKE2b hash of `bytes`.
  const std::array<unsigned char, 32>& hash() const { return file_->hash; }

  /// As a person sees it: upright, and on white. Of an animation, the first frame. Throws `damaged_file`.
  detail::rgb_image decode() const;

 private:
  struct file {
    std::string bytes;
    detail::image_size size;
    int orientation;
    std::array<unsigned char, 32> hash;
  };

  std::shared_ptr<const file> file_;
};

}  // namespace moraine
