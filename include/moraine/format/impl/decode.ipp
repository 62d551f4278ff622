#pragma once

#include "moraine/core/error.hpp"
#include "moraine/format/decode.hpp"

namespace moraine {

void decode(format_id id, const std::byte* blocks, std::span<float> out) {
  if (id == format_id::f8_e4m3) return decode<format::f8_e4m3>(blocks, out);
  if (const auto number = static_cast<std::uint32_t>(id); !find_format(number)) {
    throw unsupported(detail::message("cannot decode type id ", number, ", which is not in the format list"));
  }
  for_each_format([&]<class Format>(Format) {
    if (Format::id == id) decode<Format>(blocks, out);
  });
}

}  // namespace moraine
