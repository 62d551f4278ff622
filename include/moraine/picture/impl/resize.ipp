#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "moraine/core/base.hpp"
#include "moraine/picture/codecs/orientation.hpp"
#include "moraine/picture/resize.hpp"

namespace moraine::detail {
namespace {

double filter_weight(resize_filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == resize_filter::bicubic) {
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
  }
  const auto sinc = [](double at) { return at == 0 ? 1 : std::sin(at * std::numbers::pi) / (at * std::numbers::pi); };
  return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

/// Makes each of `to` lines a weighted sum of some of `from` lines.
class line_mixer {
 public:
  static constexpr std::size_t lanes = 16;

  line_mixer(int from, int to, resize_filter filter) {
    const double scale = static_cast<double>(from) / to, width = std::max(scale, 1.0);
    const double reach = (filter == resize_filter::bicubic ? 2 : 3) * width;
    std::vector<double> weights;
    for (int line = 0; line < to; ++line) {
      const double centre = (line + 0.5) * scale;
      const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
      double sum = 0;
      weights.clear();
      for (int i = first; i < end; ++i)
        sum += weights.emplace_back(filter_weight(filter, (i - centre + 0.5) * (1 / width)));
      sources_.push_back({first, end - first, pairs_.size()});
      weights.push_back(0);
      const auto fixed = [&](int i) {
        return static_cast<std::int32_t>(std::round(weights[i] / sum * (1 << weight_bits)));
      };
      for (int i = 0; i < end - first; i += 2) pairs_.push_back(pair_of(fixed(i), fixed(i + 1)));
    }
  }

  /// Writes `lanes` bytes of one line. `lines` points at those bytes of the first source line.
  MORAINE_INLINE void mix(int line, const std::uint8_t* lines, std::size_t stride, std::uint8_t* into) const {
    const auto [first, count, first_pair] = sources_[line];
    const auto load = [&](int i) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(lines + (first + i) * stride));
    };
    const __m128i zero = _mm_setzero_si128(), half = _mm_set1_epi32(1 << (weight_bits - 1));
    __m128i high[4] = {zero, zero, zero, zero}, low[4] = {half, half, half, half};
    for (int i = 0; i < count; i += 2) {
      const __m128i one = load(i), next = load(std::min(i + 1, count - 1));
      const __m128i left = _mm_unpacklo_epi8(one, next), right = _mm_unpackhi_epi8(one, next);
      const __m128i values[4] = {_mm_unpacklo_epi8(left, zero), _mm_unpackhi_epi8(left, zero),
                                 _mm_unpacklo_epi8(right, zero), _mm_unpackhi_epi8(right, zero)};
      const weight_pair weights = pairs_[first_pair + i / 2];
      MORAINE_UNROLL
      for (int part = 0; part < 4; ++part) {
        high[part] = _mm_add_epi32(high[part], _mm_madd_epi16(values[part], _mm_set1_epi32(weights.high)));
        low[part] = _mm_add_epi32(low[part], _mm_madd_epi16(values[part], _mm_set1_epi32(weights.low)));
      }
    }
    const auto sum = [&](int part) {
      return _mm_srai_epi32(_mm_add_epi32(_mm_slli_epi32(high[part], low_bits), low[part]), weight_bits);
    };
    const __m128i bytes = _mm_packus_epi16(_mm_packs_epi32(sum(0), sum(1)), _mm_packs_epi32(sum(2), sum(3)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(into), bytes);
  }

 private:
  static constexpr int weight_bits = 22, low_bits = 11;

  /// The weights of two lines, in halves: SSE2, which every x86-64 has, multiplies pairs of 16 bits.
  struct weight_pair {
    std::int32_t high, low;
  };

  struct source_lines {
    int first, count;
    std::size_t first_pair;
  };

  static weight_pair pair_of(std::int32_t one, std::int32_t next) {
    constexpr std::int32_t mask = (1 << low_bits) - 1;
    return {(one >> low_bits & 0xffff) | next >> low_bits << 16, (one & mask) | (next & mask) << 16};
  }

  std::vector<source_lines> sources_;
  std::vector<weight_pair> pairs_;
};

/// Five rows at a time are turned on their side, so that the 15 bytes of a column are one line to mix.
rgb_image with_width(const rgb_image& image, int width, resize_filter filter) {
  constexpr std::size_t lanes = line_mixer::lanes;
  constexpr int strip = lanes / 3;
  const line_mixer mixer(image.width, width, filter);
  rgb_image out = rgb_image::blank({width, image.height});
  std::vector<std::uint8_t> columns(lanes * image.width), mixed(lanes * width);
  // Moving four bytes is quicker than three. The next pixel overwrites the fourth.
  const auto move_pixels = [](const std::uint8_t* from, std::size_t from_step, std::uint8_t* to, std::size_t step,
                              int count) {
    for (; count > 1; --count, from += from_step, to += step) std::memcpy(to, from, 4);
    std::memcpy(to, from, 3);
  };
  for (int top = 0; top < image.height; top += strip) {
    const int rows = std::min(strip, image.height - top);
    for (int y = 0; y < rows; ++y) move_pixels(image.row(top + y), 3, &columns[std::size_t{3} * y], lanes, image.width);
    for (int x = 0; x < width; ++x) mixer.mix(x, columns.data(), lanes, &mixed[x * lanes]);
    for (int y = 0; y < rows; ++y) move_pixels(&mixed[std::size_t{3} * y], lanes, out.row(top + y), 3, width);
  }
  return out;
}

rgb_image with_height(const rgb_image& image, int height, resize_filter filter) {
  constexpr std::size_t lanes = line_mixer::lanes;
  constexpr int transposed = 5;
  const std::size_t stride = image.row_bytes();
  if (stride < lanes) return upright(with_width(upright(image, transposed), height, filter), transposed);
  const line_mixer mixer(image.height, height, filter);
  rgb_image out = rgb_image::blank({image.width, height});
  for (int y = 0; y < height; ++y) {
    for (std::size_t next = 0; next < stride; next += lanes) {
      const std::size_t at = std::min(next, stride - lanes);
      mixer.mix(y, &image.bytes[at], stride, out.row(y) + at);
    }
  }
  return out;
}

}  // namespace

rgb_image resized(const rgb_image& image, image_size size, resize_filter filter) {
  if (size == image.size()) return image;
  if (size.width == image.width) return with_height(image, size.height, filter);
  if (size.height == image.height) return with_width(image, size.width, filter);
  return with_height(with_width(image, size.width, filter), size.height, filter);
}

}  // namespace moraine::detail
