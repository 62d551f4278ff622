// What the readers of all formats share.
#pragma once

#include <csetjmp>
#include <cstdio>
#include <string_view>

#include "moraine/core/error.hpp"
#include "moraine/picture/rgb_image.hpp"

namespace moraine::detail {

struct image_header {
  image_size size;      ///< As stored.
  int orientation = 1;  ///< EXIF's number.
};

/// Both functions throw `damaged_file`, with the library's reason alone. `decode` leaves the orientation to its caller.
struct image_codec {
  std::string_view name;
  bool (*matches)(std::string_view bytes);
  image_header (*read_header)(std::string_view bytes);
  rgb_image (*decode)(std::string_view bytes);
};

/// Room for four bytes a pixel, until `reduce_to_rgb` has made them three.
inline rgb_image four_channel_image(image_size size) {
  return {size.width, size.height, std::vector<std::uint8_t>(4 * static_cast<std::size_t>(size.pixels()))};
}

/// `mix` makes 255 times a colour from its own byte and the pixel's fourth.
template <class Mix>
void reduce_to_rgb(rgb_image& image, Mix mix) {
  const std::size_t pixels = image.bytes.size() / 4;
  std::uint8_t* bytes = image.bytes.data();
  for (std::size_t i = 0; i < pixels; ++i) {
    const unsigned fourth = bytes[4 * i + 3];
    for (int colour = 0; colour < 3; ++colour) {
      bytes[3 * i + colour] = static_cast<std::uint8_t>((mix(bytes[4 * i + colour], fourth) + 127) / 255);
    }
  }
  image.bytes.resize(3 * pixels);
}

inline void put_on_white(rgb_image& image) {
  reduce_to_rgb(image, [](unsigned value, unsigned alpha) { return value * alpha + 255 * (255 - alpha); });
}

/// The error handlers of libpng and libjpeg must not return, and no exception may pass through C.
class jump_out {
 public:
  /// `calls` must have no local with a destructor.
  template <class Calls>
  void around(const Calls& calls) {
    if (setjmp(place_) != 0) throw damaged_file(reason_);  // NOLINT(*-err52-cpp,*-setjmp-longjmp)
    calls();
  }

  [[noreturn]] void fail(const char* reason) {
    std::snprintf(reason_, sizeof reason_, "%s", reason);
    std::longjmp(place_, 1);  // NOLINT(*-err52-cpp,*-setjmp-longjmp)
  }

 private:
  std::jmp_buf place_{};
  char reason_[200] = {};
};

inline constexpr const char* ends_early = "it ends too early";

}  // namespace moraine::detail
