// JPEG, through libjpeg-turbo.
#pragma once

#include <cstdio>  // jpeglib.h needs it first.
#include <optional>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "moraine/picture/codecs/codec.hpp"
#include "moraine/picture/codecs/orientation.hpp"

namespace moraine::detail {

class jpeg_reader {
 public:
  explicit jpeg_reader(std::string_view bytes) : bytes_(bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
  }
  jpeg_reader(const jpeg_reader&) = delete;
  jpeg_reader& operator=(const jpeg_reader&) = delete;
  ~jpeg_reader() { jpeg_destroy_decompress(&jpeg_); }

  image_header read_header() {
    jump_.around([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, read_exif);
      jpeg_read_header(&jpeg_, TRUE);
      may_lack_end_ = !jpeg_has_multiple_scans(&jpeg_);
    });
    return {{static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)}, orientation_.value_or(1)};
  }

  rgb_image decode() {
    const image_size size = read_header().size;
    const bool has_ink = jpeg_.out_color_space == JCS_CMYK;
    if (!has_ink) jpeg_.out_color_space = JCS_RGB;
    jpeg_.progress = &progress_;
    rgb_image image = has_ink ? four_channel_image(size) : rgb_image::blank(size);
    const std::size_t row_bytes = image.bytes.size() / size.height;
    jump_.around([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = &image.bytes[jpeg_.output_scanline * row_bytes];
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
    });
    if (!has_ink) return image;
    const unsigned flip = jpeg_.saw_Adobe_marker ? 0 : 255;  // Adobe's files hold the light that each ink leaves.
    reduce_to_rgb(image, [flip](unsigned ink, unsigned black) { return (ink ^ flip) * (black ^ flip); });
    return image;
  }

 private:
  /// Encoders write about ten. Each costs a pass over the picture, however few bytes it has.
  static constexpr int most_scans = 100;

  static jpeg_reader& owner(j_common_ptr jpeg) { return *static_cast<jpeg_reader*>(jpeg->client_data); }

  static void fail(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    owner(jpeg).jump_.fail(reason);
  }

  /// After some warnings libjpeg makes up the pixels that it lacks. Others are common in sound files.
  static void warn(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_HIT_MARKER || (code == JWRN_JPEG_EOF && !owner(jpeg).may_lack_end_)) {
      owner(jpeg).jump_.fail(ends_early);
    }
    if (code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) fail(jpeg);
  }

  static void count_scans(j_common_ptr jpeg) {
    if (owner(jpeg).jpeg_.input_scan_number > most_scans) owner(jpeg).jump_.fail("it has more than 100 scans");
  }

  /// Reads an APP1 segment where it lies. The list that libjpeg would keep is slow for a file of very many.
  static boolean read_exif(j_decompress_ptr jpeg) {
    jpeg_reader& self = *static_cast<jpeg_reader*>(jpeg->client_data);
    jpeg_source_mgr& source = *jpeg->src;
    if (source.bytes_in_buffer < 2) self.jump_.fail(ends_early);
    const std::size_t length = std::max(2, source.next_input_byte[0] << 8 | source.next_input_byte[1]);
    if (source.bytes_in_buffer < length) self.jump_.fail(ends_early);
    const std::string_view data(reinterpret_cast<const char*>(source.next_input_byte) + 2, length - 2);
    if (!self.orientation_ && data.starts_with(exif_prefix)) self.orientation_ = exif_orientation(data);
    source.next_input_byte += length;
    source.bytes_in_buffer -= length;
    return TRUE;
  }

  std::string_view bytes_;
  jump_out jump_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{count_scans, 0, 0, 0, 0};
  jpeg_decompress_struct jpeg_{};
  std::optional<int> orientation_;
  bool may_lack_end_ = false;  ///< Without the closing marker, only a file of one scan is known to be whole.
};

inline constexpr image_codec jpeg_codec{"JPEG",
                                        [](std::string_view bytes) { return bytes.starts_with("\xFF\xD8\xFF"); },
                                        [](std::string_view bytes) { return jpeg_reader(bytes).read_header(); },
                                        [](std::string_view bytes) { return jpeg_reader(bytes).decode(); }};

}  // namespace moraine::detail
