// Sets of characters, and the spellings of one character in UTF-8 and in a JSON string.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "moraine/text/utf8.hpp"

namespace moraine::detail::grammar {

inline constexpr char32_t last_character = 0x10FFFF;

struct character_range {
  char32_t first = 1;
  char32_t last = 0;  ///< Below `first` if there is none.

  bool empty() const { return last < first; }
  character_range within(character_range other) const {
    return {std::max(first, other.first), std::min(last, other.last)};
  }
  bool operator==(const character_range&) const = default;
};

/// No text has a surrogate.
inline constexpr std::array<character_range, 2> all_characters{{{0, 0xD7FF}, {0xE000, last_character}}};

/// Those that stand for themselves in any string.
inline constexpr std::array<character_range, 5> plain_characters{
    {{' ', '!'}, {'#', '['}, {']', '~'}, {0x80, 0xD7FF}, {0xE000, last_character}}};

using character_set = std::vector<character_range>;

inline character_set inverted(character_set set) {
  std::ranges::sort(set, {}, &character_range::first);
  character_set others;
  char32_t next = 0;
  for (const character_range& range : set) {
    if (range.first > next) others.push_back({next, range.first - 1});
    next = std::max<char32_t>(next, range.last + 1);
  }
  if (next <= last_character) others.push_back({next, last_character});
  return others;
}

/// Removes the first character of `text`, which must have one.
inline char32_t take_character(std::string_view& text) {
  const utf8_character found = first_character(text);
  text.remove_prefix(found.size);
  return found.code;
}

/// Negative for any other byte.
inline int hex_digit(char32_t byte) {
  if (byte >= '0' && byte <= '9') return static_cast<int>(byte - '0');
  return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? static_cast<int>((byte | 0x20) - 'a' + 10) : -1;
}

/// Reads characters a byte at a time, and knows after each byte which ones may yet result.
class character_reader {
 public:
  /// Within a character, those that it may become. After one, `first` of the first range is that character.
  using candidates = std::array<character_range, 3>;

  bool between_characters() const { return next_ == part::start; }
  bool in_escape() const { return next_ > part::continuation; }

  /// `escapes`: as in a JSON string. If the byte is wrong, every range is empty.
  candidates push(unsigned char byte, bool escapes) {
    switch (next_) {
      case part::start: return start(byte, escapes);
      case part::continuation: return (byte & 0xC0) == 0x80 ? add_bits(byte & 0x3F) : candidates{};
      case part::escape: return escape(byte);
      case part::low_backslash: next_ = part::low_u; return byte == '\\' ? after_high({0xDC00, 0xDFFF}) : candidates{};
      case part::low_u: return byte == 'u' ? begin_digits() : candidates{};
      case part::digits: return hex_digit(byte) < 0 ? candidates{} : add_digit(hex_digit(byte));
    }
    return {};
  }

  bool operator==(const character_reader&) const = default;

 private:
  enum class part : unsigned char { start, continuation, escape, digits, low_backslash, low_u };

  static candidates of(character_range range) {
    return {range.within(all_characters[0]), range.within(all_characters[1])};
  }

  candidates whole(char32_t code) {
    *this = {};
    return {character_range{code, code}};
  }

  candidates start(unsigned char byte, bool escapes) {
    if (escapes && byte < ' ') return {};
    if (escapes && byte == '\\') {
      // Where only letters may follow, a model that wants another word would take this way out, and pick blindly.
      next_ = part::escape;
      return {character_range{0, '/'}, {'\\', '\\'}, {0x7F, last_character}};
    }
    if (byte < 0x80) return {character_range{byte, byte}};
    if (byte < 0xC2 || byte > 0xF4) return {};
    next_ = part::continuation;
    missing_ = byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
    least_ = byte < 0xE0 ? 0x80 : byte < 0xF0 ? 0x800 : 0x10000;
    return add_bits(byte & (0x7F >> missing_));
  }

  candidates add_bits(char32_t bits) {
    code_ = code_ << 6 | bits;
    if (--missing_ == 0) return whole(code_);
    return of({std::max<char32_t>(least_, code_ << 6 * missing_), ((code_ + 1) << 6 * missing_) - 1});
  }

  candidates escape(unsigned char byte) {
    if (byte == 'u') return begin_digits();
    const std::size_t found = std::string_view(R"("\/bfnrt)").find(static_cast<char>(byte));
    return found == std::string_view::npos ? candidates{} : whole("\"\\/\b\f\n\r\t"[found]);
  }

  candidates begin_digits() {
    next_ = part::digits;
    missing_ = 5;
    code_ = 0;
    return add_digit(0);
  }

  static char32_t joined(char32_t high, char32_t low) { return 0x10000 + ((high - 0xD800) << 10) + low - 0xDC00; }

  candidates after_high(character_range low) const {
    if (low.empty()) return {};
    return {character_range{joined(high_, low.first), joined(high_, low.last)}};
  }

  candidates add_digit(char32_t digit) {
    code_ = code_ << 4 | digit;
    --missing_;
    const character_range units{code_ << 4 * missing_, ((code_ + 1) << 4 * missing_) - 1};
    if (high_ != 0) {
      const character_range low = units.within({0xDC00, 0xDFFF});
      return missing_ == 0 && !low.empty() ? whole(joined(high_, code_)) : after_high(low);
    }
    candidates found = of(units);
    if (const character_range high = units.within({0xD800, 0xDBFF}); !high.empty()) {
      found[2] = {joined(high.first, 0xDC00), joined(high.last, 0xDFFF)};
    }
    if (missing_ > 0) return found;
    if (found[2].empty()) return found[0].empty() && found[1].empty() ? found : whole(code_);
    high_ = code_;
    next_ = part::low_backslash;
    return found;
  }

  part next_ = part::start;
  int missing_ = 0;  // Bytes or digits.
  char32_t code_ = 0;
  char32_t least_ = 0;  // Below it, the bytes would be an overlong form.
  char32_t high_ = 0;   // The first of two surrogates.
};

}  // namespace moraine::detail::grammar
