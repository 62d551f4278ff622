// A GIF's first frame. conda-forge has no giflib for Windows, and this is all that we need of it.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "moraine/picture/codecs/codec.hpp"

namespace moraine::detail {

/// Unpacks `count` indices into a palette. The first codes have one bit more than `index_bits`.
inline std::vector<std::uint8_t> unpack_lzw(std::string_view data, int index_bits, std::size_t count) {
  /// Every code stands for some of the indices unpacked so far.
  struct run {
    std::size_t start, length;
  };
  constexpr int most_bits = 12;
  if (index_bits < 1 || index_bits > 8) throw damaged_file("its codes have an impossible size");
  const std::size_t clear = std::size_t{1} << index_bits, end = clear + 1;
  std::vector<std::uint8_t> out(count);
  std::vector<run> runs;  // Of the codes after `end`.
  run last{};
  int bits = index_bits + 1, held_bits = 0;
  std::uint32_t held = 0;
  for (std::size_t done = 0; done < count;) {
    for (; held_bits < bits; held_bits += 8, data.remove_prefix(1)) {
      if (data.empty()) throw damaged_file(ends_early);
      held |= std::uint32_t{static_cast<unsigned char>(data[0])} << held_bits;
    }
    const std::size_t code = held & ((1U << bits) - 1);
    held >>= bits;
    held_bits -= bits;
    if (code == end) throw damaged_file(ends_early);
    if (code == clear) {
      runs.clear();
      last = {};
      bits = index_bits + 1;
      continue;
    }
    // The new code is the last one and this one's first index, which is about to follow it.
    if (last.length > 0 && end + 1 + runs.size() < 1 << most_bits) runs.push_back({last.start, last.length + 1});
    if (code > end + runs.size()) throw damaged_file("it uses a code that it has not defined");
    if (code < clear) {
      out[done] = static_cast<std::uint8_t>(code);
      last = {done, 1};
    } else {
      const run source = runs[code - end - 1];
      last = {done, std::min(source.length, count - done)};
      for (std::size_t i = 0; i < last.length; ++i) out[done + i] = out[source.start + i];
    }
    done += last.length;
    if (end + 1 + runs.size() >= std::size_t{1} << bits && bits < most_bits) ++bits;
  }
  return out;
}

class gif_reader {
 public:
  /// Reads up to the first frame's pixels.
  explicit gif_reader(std::string_view bytes) : rest_(bytes.substr(std::string_view("GIF89a").size())) {
    screen_ = {number(), number()};
    read_palette(take(3)[0]);
    for (char kind = take(1)[0]; kind != ','; kind = take(1)[0]) {
      if (kind == ';') throw damaged_file("it has no frame");
      if (kind == '!') read_extension();
    }
    left_ = number();
    top_ = number();
    frame_ = {number(), number()};
    if (frame_.pixels() == 0) throw damaged_file("its first frame is empty");
    const char flags = take(1)[0];
    is_interlaced_ = (flags & 0x40) != 0;
    read_palette(flags);
  }

  /// As in browsers, the canvas grows to hold the frame.
  image_size size() const {
    return {std::max(screen_.width, left_ + frame_.width), std::max(screen_.height, top_ + frame_.height)};
  }

  rgb_image decode() {
    struct pass {
      int first, step;
    };
    static constexpr pass plain[] = {{0, 1}}, interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
    if (palette_.empty()) throw damaged_file("it has no palette");
    std::array<std::uint8_t, 3 * 256> colours{};
    std::ranges::copy(palette_, colours.begin());
    if (transparent_ >= 0) std::fill_n(&colours[std::size_t{3} * transparent_], 3, 255);

    const int index_bits = byte();
    const auto indices = unpack_lzw(take_blocks(), index_bits, static_cast<std::size_t>(frame_.pixels()));
    rgb_image image = rgb_image::blank(size());
    std::ranges::fill(image.bytes, 255);
    const std::uint8_t* index = indices.data();
    for (const auto [first, step] : is_interlaced_ ? std::span<const pass>(interlaced) : plain) {
      for (int y = first; y < frame_.height; y += step) {
        std::uint8_t* pixel = image.row(top_ + y) + std::size_t{3} * left_;
        for (int x = 0; x < frame_.width; ++x) pixel = std::copy_n(&colours[std::size_t{3} * *index++], 3, pixel);
      }
    }
    return image;
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw damaged_file(ends_early);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  int byte() { return static_cast<unsigned char>(take(1)[0]); }

  int number() {
    const int low = byte();
    return low | byte() << 8;
  }

  /// Each block has its length before it, and an empty one ends them.
  std::string take_blocks() {
    std::string data;
    for (int length = byte(); length > 0; length = rest_.empty() ? 0 : byte()) data += take(length);
    return data;
  }

  void read_palette(char flags) {
    if ((flags & 0x80) != 0) palette_ = take(std::size_t{6} << (flags & 7));
  }

  void read_extension() {
    constexpr int graphic_control = 0xF9;
    const int kind = byte();
    const std::string data = take_blocks();
    if (kind != graphic_control || data.size() < 4) return;
    transparent_ = (data[0] & 1) != 0 ? static_cast<unsigned char>(data[3]) : -1;
  }

  std::string_view rest_, palette_;
  image_size screen_, frame_;
  int left_ = 0, top_ = 0, transparent_ = -1;
  bool is_interlaced_ = false;
};

inline constexpr image_codec gif_codec{
    "GIF", [](std::string_view bytes) { return bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a"); },
    [](std::string_view bytes) { return image_header{gif_reader(bytes).size()}; },
    [](std::string_view bytes) { return gif_reader(bytes).decode(); }};

}  // namespace moraine::detail
