// A file that comes inside a request.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "api/target.hpp"
#include "moraine/core/byte_order_mark.hpp"
#include "moraine/core/error.hpp"
#include "moraine/picture/picture.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {

/// Either alphabet. Every turn of a chat brings all its pictures again, so this is by a table and in one pass.
inline std::optional<std::string> from_base64(std::string_view encoded) {
  static constexpr signed char skipped = -1, foreign = -2;
  static constexpr auto values = [] {
    std::array<signed char, 256> table{};
    table.fill(foreign);
    for (signed char value = 0; const unsigned char digit :
                                std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")) {
      table[digit] = value++;
    }
    table['-'] = table['+'];
    table['_'] = table['/'];
    table['='] = table['\n'] = table['\r'] = table[' '] = skipped;
    return table;
  }();
  std::string bytes(encoded.size() * 3 / 4, '\0');
  char* next = bytes.data();
  unsigned held = 0, bits = 0;
  for (const unsigned char digit : encoded) {
    if (values[digit] == foreign) return std::nullopt;
    if (values[digit] == skipped) continue;
    held = held << 6 | values[digit];
    bits += 6;
    if (bits >= 8) *next++ = static_cast<char>(held >> (bits -= 8));
  }
  bytes.resize(next - bytes.data());
  return bytes;
}

/// Such as `image/png;base64`. Nothing unless `data` is a data URL.
inline std::optional<std::string_view> data_url_type(std::string_view data) {
  const std::size_t comma = data.starts_with("data:") ? data.find(',') : data.npos;
  return comma == data.npos ? std::nullopt : std::optional(data.substr(5, comma - 5));
}

/// Of a data URL, or of plain base64.
inline std::optional<std::string> attached_bytes(std::string_view data) {
  const auto type = data_url_type(data);
  if (type) data.remove_prefix(data.find(',') + 1);
  if (type && !type->ends_with(";base64")) return percent_decoded(data);
  return from_base64(data);
}

/// By its first bytes, whatever type it claims.
inline bool is_picture_data(std::string_view data) {
  const auto start = attached_bytes(data.substr(0, 256));
  return start && picture::is_picture(*start);
}

/// Throws `error`, with words that can follow "the picture is".
inline picture picture_from(std::string_view data) {
  const bool is_address = data.empty() || data.substr(0, 4096).find_first_of(":.\\") != data.npos;
  if (is_address && !data_url_type(data)) {
    throw unsupported(
        "not inside the request, and this server fetches no URL, path or stored file for a client; send its bytes in "
        "base64");
  }
  std::optional<std::string> bytes = attached_bytes(data);
  if (!bytes) throw damaged_file("not valid base64");
  return picture(*std::move(bytes));
}

/// `data` is a data URL or plain base64. Empty unless it holds UTF-8 text. Clients label source code in every way, so
/// the `media_type` only rules out what is never meant as text.
inline std::optional<std::string> attached_text(std::string_view data, std::string_view media_type) {
  media_type = data_url_type(data).value_or(media_type);
  for (const std::string_view kind : {"image/", "audio/", "application/pdf"}) {
    if (media_type.starts_with(kind) && !media_type.starts_with("image/svg")) return std::nullopt;
  }
  const auto bytes = attached_bytes(data);
  if (!bytes || bytes->starts_with("%PDF-")) return std::nullopt;
  const auto is_binary = [](char byte) { return byte >= 0 && byte < '\a'; };
  if (std::ranges::any_of(*bytes, is_binary) || detail::to_valid_utf8(*bytes) != *bytes) return std::nullopt;
  return std::string(without_bom(*bytes));
}

}  // namespace moraine::server
