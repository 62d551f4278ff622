#pragma once

#include <algorithm>
#include <boost/hash2/blake2.hpp>
#include <span>
#include <utility>

#include "moraine/core/base.hpp"
#include "moraine/os/file.hpp"
#include "moraine/picture/codecs/gif.hpp"
#include "moraine/picture/codecs/jpeg.hpp"
#include "moraine/picture/codecs/png.hpp"
#include "moraine/picture/codecs/webp.hpp"
#include "moraine/picture/picture.hpp"

namespace moraine::detail {
namespace {

constexpr std::array image_codecs{png_codec, jpeg_codec, webp_codec, gif_codec};

const image_codec* codec_for(std::string_view bytes) {
  const auto found = std::ranges::find_if(image_codecs, [&](const image_codec& each) { return each.matches(bytes); });
  return found == image_codecs.end() ? nullptr : &*found;
}

template <class Result>
Result read_with(Result (*image_codec::*reader)(std::string_view), std::string_view bytes) {
  const image_codec* codec = codec_for(bytes);
  if (!codec) throw unsupported("not a PNG, JPEG, WebP or GIF file");
  try {
    return (codec->*reader)(bytes);
  } catch (const damaged_file& fault) {
    throw damaged_file(message("a damaged ", codec->name, " file (", fault.what(), ")"));
  }
}

void check_file_size(std::uint64_t bytes) {
  if (bytes > picture::max_bytes) throw unsupported(message("a file of over ", picture::max_bytes / mib, " MiB"));
}

}  // namespace
}  // namespace moraine::detail

namespace moraine {

picture::picture(std::string bytes) {
  using namespace detail;
  check_file_size(bytes.size());
  const auto [size, orientation] = read_with(&image_codec::read_header, bytes);
  if (size.pixels() > max_pixels || std::max(size.width, size.height) > max_side) {
    throw unsupported(message("too large at ", size.width, " by ", size.height, " pixels; the limits are ", max_pixels,
                              " in all and ", max_side, " a side"));
  }
  boost::hash2::blake2b_512 hash;
  hash.update(bytes.data(), bytes.size());
  file read{std::move(bytes), upright_size(size, orientation), orientation, {}};
  std::copy_n(hash.result().begin(), read.hash.size(), read.hash.begin());
  file_ = std::make_shared<const file>(std::move(read));
}

picture picture::open(const std::filesystem::path& path) {
  const detail::os::file source(path);
  const auto named = [&](const error& fault) { return detail::message(path.string(), ": ", fault.what()); };
  try {
    detail::check_file_size(source.size());
    std::string bytes(source.size(), '\0');
    source.read_at(0, std::as_writable_bytes(std::span(bytes)));
    return picture(std::move(bytes));
  } catch (const unsupported& fault) {
    throw unsupported(named(fault));
  } catch (const damaged_file& fault) {
    throw damaged_file(named(fault));
  }
}

bool picture::is_picture(std::string_view bytes) { return detail::codec_for(bytes) != nullptr; }

detail::rgb_image picture::decode() const {
  return detail::upright(detail::read_with(&detail::image_codec::decode, bytes()), file_->orientation);
}

}  // namespace moraine
