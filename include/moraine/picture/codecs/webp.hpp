// WebP, through libwebp.
#pragma once

#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "moraine/picture/codecs/codec.hpp"
#include "moraine/picture/codecs/orientation.hpp"

namespace moraine::detail {

class webp_reader {
 public:
  explicit webp_reader(std::string_view bytes) {
    const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
    chunks_.reset(WebPDemux(&data));
    if (!chunks_) throw damaged_file("it ends too early, or its chunks do not fit together");
  }

  image_header read_header() const {
    const auto side = [&](WebPFormatFeature which) { return static_cast<int>(WebPDemuxGetI(chunks_.get(), which)); };
    image_header header{{side(WEBP_FF_CANVAS_WIDTH), side(WEBP_FF_CANVAS_HEIGHT)}};
    if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks_.get(), "EXIF", 1, &exif)) {
      header.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
      WebPDemuxReleaseChunkIterator(&exif);
    }
    return header;
  }

  /// A frame may cover only a part of the canvas, which begins transparent.
  rgb_image decode() const {
    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks_.get(), 1, &frame)) throw damaged_file("it has no frame");
    rgb_image image = four_channel_image(read_header().size);
    const std::size_t corner = 4 * (static_cast<std::size_t>(frame.y_offset) * image.width + frame.x_offset);
    const bool is_sound = WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, &image.bytes[corner],
                                             image.bytes.size() - corner, 4 * image.width) != nullptr;
    WebPDemuxReleaseIterator(&frame);
    if (!is_sound) throw damaged_file("its pixels cannot be decoded");
    put_on_white(image);
    return image;
  }

 private:
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks_{nullptr, WebPDemuxDelete};
};

inline constexpr image_codec webp_codec{"WebP",
                                        [](std::string_view bytes) {
                                          return bytes.size() >= 12 && bytes.starts_with("RIFF") &&
                                                 bytes.substr(8, 4) == "WEBP";
                                        },
                                        [](std::string_view bytes) { return webp_reader(bytes).read_header(); },
                                        [](std::string_view bytes) { return webp_reader(bytes).decode(); }};

}  // namespace moraine::detail
