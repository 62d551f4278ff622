// PNG, through libpng. Its simplified interface would apply gamma, which the models' own processors do not.
#pragma once

#include <png.h>

#include <new>

#include "moraine/picture/codecs/codec.hpp"
#include "moraine/picture/codecs/orientation.hpp"

namespace moraine::detail {

class png_reader {
 public:
  explicit png_reader(std::string_view bytes) : rest_(bytes) {}
  png_reader(const png_reader&) = delete;
  png_reader& operator=(const png_reader&) = delete;
  ~png_reader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  image_header read_header() {
    if (!info_) throw std::bad_alloc();
    jump_.around([&] {
      png_set_read_fn(png_, this, read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours are lower, and are stated.
      // Compressed text and colour profiles could be of any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {{static_cast<int>(png_get_image_width(png_, info_)), static_cast<int>(png_get_image_height(png_, info_))},
            exif_orientation({reinterpret_cast<const char*>(exif), exif_bytes})};
  }

  rgb_image decode() {
    const image_size size = read_header().size;
    int passes = 0;
    jump_.around([&] {
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const bool has_alpha = png_get_channels(png_, info_) == 4;
    rgb_image image = has_alpha ? four_channel_image(size) : rgb_image::blank(size);
    const std::size_t row_bytes = image.bytes.size() / size.height;
    jump_.around([&] {
      for (int row = 0; row < passes * size.height; ++row) {
        png_read_row(png_, &image.bytes[row % size.height * row_bytes], nullptr);
      }
    });
    if (has_alpha) put_on_white(image);
    return image;
  }

 private:
  static void read(png_structp png, png_bytep into, std::size_t count) {
    std::string_view& rest = static_cast<png_reader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) fail(png, ends_early);
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
  }

  static void fail(png_structp png, png_const_charp reason) {
    static_cast<jump_out*>(png_get_error_ptr(png))->fail(reason);
  }
  static void ignore(png_structp /*png*/, png_const_charp /*warning*/) {}

  std::string_view rest_;
  jump_out jump_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, &jump_, fail, ignore);
  png_infop info_ = png_create_info_struct(png_);
};

inline constexpr image_codec png_codec{"PNG", [](std::string_view bytes) { return bytes.starts_with("\x89PNG"); },
                                       [](std::string_view bytes) { return png_reader(bytes).read_header(); },
                                       [](std::string_view bytes) { return png_reader(bytes).decode(); }};

}  // namespace moraine::detail
