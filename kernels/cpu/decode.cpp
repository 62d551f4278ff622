#include "moraine/format/decode.hpp"

namespace moraine {

void decode(format_id id, const std::byte* blocks, std::span<float> out) {
  for_each_format([&]<class Format>(Format) {
    if (Format::id == id) decode<Format>(blocks, out);
  });
}

}  // namespace moraine
