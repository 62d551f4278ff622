// Resizing, with the very bytes that Pillow gives, since the models were trained on those.
#pragma once

#include "moraine/picture/rgb_image.hpp"

namespace moraine::detail {

enum class resize_filter { bicubic, lanczos };

/// Stretches the width first, rounds to bytes, and then stretches the height.
rgb_image resized(const rgb_image& image, image_size size, resize_filter filter);

}  // namespace moraine::detail
