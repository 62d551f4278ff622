// Keeps a constrained answer valid UTF-8.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::server {

/// XGrammar lets bad bytes into free text and patterns. Each would become a U+FFFD that it has not counted.
class utf8_masks {
 public:
  /// Which bytes may come next: the start of a character, or one of seven kinds of continuation.
  using state = int;

  explicit utf8_masks(std::span<const std::string> spellings) {
    for (state from = 0; from < invalid; ++from) {
      auto& mask = masks_[from];
      mask.resize((spellings.size() + 31) / 32);
      for (std::size_t id = 0; id < spellings.size(); ++id) {
        const bool fits = spellings[id].empty() ? from == 0 : after(from, spellings[id]) != invalid;
        if (fits) mask[id / 32] |= std::uint32_t{1} << id % 32;
      }
    }
  }

  /// A `maxLength` may end a bare string inside its last character, which then becomes one U+FFFD.
  void restrict(state& now, std::span<std::uint32_t> allowed) const {
    std::uint32_t common = 0;
    for (std::size_t i = 0; i < allowed.size(); ++i) common |= allowed[i] & masks_.at(now)[i];
    if (common == 0) now = 0;
    for (std::size_t i = 0; i < allowed.size(); ++i) allowed[i] &= masks_.at(now)[i];
  }

  static state after(state now, std::string_view bytes) {
    for (const unsigned char byte : bytes) {
      if (now == invalid) break;
      const step& next = steps[now];
      now = now == 0 ? after_first(byte) : byte >= next.least && byte <= next.most ? next.to : invalid;
    }
    return now;
  }

 private:
  struct step {
    int least;
    int most;
    state to;
  };

  static constexpr state invalid = 8;
  // 1 to 3: so many bytes are missing. 4 to 7: after E0, ED, F0 and F4.
  static constexpr std::array<step, invalid> steps{{{},
                                                    {0x80, 0xBF, 0},
                                                    {0x80, 0xBF, 1},
                                                    {0x80, 0xBF, 2},
                                                    {0xA0, 0xBF, 1},
                                                    {0x80, 0x9F, 1},
                                                    {0x90, 0xBF, 2},
                                                    {0x80, 0x8F, 2}}};

  static state after_first(int byte) {
    if (byte < 0x80) return 0;
    if (byte < 0xC2 || byte > 0xF4) return invalid;
    if (byte < 0xE0) return 1;
    if (byte < 0xF0) return byte == 0xE0 ? 4 : byte == 0xED ? 5 : 2;
    return byte == 0xF0 ? 6 : byte == 0xF4 ? 7 : 3;
  }

  std::array<std::vector<std::uint32_t>, invalid> masks_;
};

}  // namespace moraine::server
