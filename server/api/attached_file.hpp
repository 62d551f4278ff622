// A file that comes inside a request.
#pragma once

#include <algorithm>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "api/target.hpp"
#include "moraine/core/byte_order_mark.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {

inline std::optional<std::string> from_base64(std::string_view encoded) {
  namespace iterators = boost::archive::iterators;
  using decoder = iterators::transform_width<iterators::binary_from_base64<const char*>, 8, 6>;
  std::string digits(encoded);
  std::erase_if(digits, [](char sign) { return sign == '=' || sign == '\n' || sign == '\r' || sign == ' '; });
  std::string bytes(digits.size() * 3 / 4, '\0');
  try {
    std::copy_n(decoder(digits.c_str()), bytes.size(), bytes.begin());
  } catch (const iterators::dataflow_exception&) {
    return std::nullopt;
  }
  return bytes;
}

/// `data` is a data URL or plain base64. Empty unless it holds UTF-8 text. Clients label source code in every way, so
/// the `media_type` only rules out what is never meant as text.
inline std::optional<std::string> attached_text(std::string_view data, std::string_view media_type) {
  const bool is_url = data.starts_with("data:") && data.find(',') != data.npos;
  if (is_url) {
    media_type = data.substr(5, data.find(',') - 5);
    data.remove_prefix(data.find(',') + 1);
  }
  for (const std::string_view kind : {"image/", "audio/", "application/pdf"}) {
    if (media_type.starts_with(kind) && !media_type.starts_with("image/svg")) return std::nullopt;
  }
  const auto bytes = !is_url || media_type.ends_with(";base64") ? from_base64(data) : percent_decoded(data);
  if (!bytes || bytes->starts_with("%PDF-")) return std::nullopt;
  const auto is_binary = [](char byte) { return byte >= 0 && byte < '\a'; };
  if (std::ranges::any_of(*bytes, is_binary) || detail::to_valid_utf8(*bytes) != *bytes) return std::nullopt;
  return std::string(without_bom(*bytes));
}

}  // namespace moraine::server
