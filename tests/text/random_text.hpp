// Seeded random strings for property tests.
#pragma once

#include <cstddef>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::test {

class random_text {
 public:
  explicit random_text(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }

  std::string pick(const std::vector<std::string_view>& parts) { return std::string(parts[below(parts.size())]); }

  /// Up to `most` of the parts, joined.
  std::string join(const std::vector<std::string_view>& parts, std::size_t most) {
    std::string text;
    for (std::size_t count = below(most + 1); count > 0; --count) text += pick(parts);
    return text;
  }

 private:
  std::mt19937 engine_;
};

inline std::string repeated(std::string_view part, std::size_t count) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

}  // namespace moraine::test
