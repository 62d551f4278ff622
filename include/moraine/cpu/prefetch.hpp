// Asks for weights before they are needed. The hardware's prefetchers stop at each page, and take a while to start.
#pragma once

#include "moraine/core/base.hpp"

namespace moraine::detail::cpu {

/// Bytes that one thread reads once, in order. It asks for nothing past their end, which another thread will read.
class weight_stream {
 public:
  MORAINE_INLINE weight_stream(const std::byte* start, std::int64_t bytes) : end_(start + bytes) {
    for (int line = 0; line < distance && line < bytes; line += 64) __builtin_prefetch(start + line);
  }

  /// Call it before reading `Bytes` bytes at `position`.
  template <int Bytes>
  MORAINE_INLINE void advance(const std::byte* position) const {
    if (end_ - position < distance + Bytes) return;
    MORAINE_UNROLL
    for (int line = 0; line < Bytes; line += 64) __builtin_prefetch(position + distance + line);
  }

 private:
  static constexpr int distance = 2048;  // Bytes: about what a core can have in flight from RAM.

  const std::byte* end_;
};

}  // namespace moraine::detail::cpu
