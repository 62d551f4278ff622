// Seeded damage for the property tests of binary parsers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>

namespace moraine::test {

/// Makes one to three changes within the first `reach` bytes: a random byte, an extreme number, or a cut.
inline std::string mutate(std::string bytes, std::size_t reach, std::mt19937_64& random) {
  constexpr std::uint64_t extremes[] = {0, 1, 0xffff, 1 << 30, 0xffffffff, 1ULL << 61, ~0ULL >> 1, 1ULL << 63, ~0ULL};
  for (auto changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
    const std::size_t at = random() % std::min(reach, bytes.size());
    const std::size_t width = std::min<std::size_t>(random() % 2 ? 4 : 8, bytes.size() - at);
    switch (random() % 8) {
      case 0: bytes.resize(at); break;
      case 1: bytes.erase(at, 1); break;
      case 2:
      case 3: std::memcpy(&bytes[at], &extremes[random() % std::size(extremes)], width); break;
      default: bytes[at] = static_cast<char>(random());
    }
  }
  return bytes;
}

}  // namespace moraine::test
