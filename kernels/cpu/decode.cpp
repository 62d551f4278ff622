#include "moraine/format/decode.hpp"

namespace moraine {

void decode(format_id id, const std::byte* blocks, std::span<float> out) {
  if (id == format_id::f8_e4m3) return decode<format::f8_e4m3>(blocks, out);
  for_each_format([&]<class Format>(Format) {
    if (Format::id == id) decode<Format>(blocks, out);
  });
}

}  // namespace moraine
