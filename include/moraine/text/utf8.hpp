// Reading and repairing UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace moraine::detail {

inline constexpr char32_t replacement_character = 0xFFFD;

/// The first character of some bytes.
struct utf8_character {
  enum class status { valid, invalid, unfinished };

  char32_t code;     // U+FFFD unless valid.
  std::size_t size;  // In bytes. Of a bad sequence, the longest part that could have begun a character; at least 1.
  status state;
};

/// `bytes` must not be empty.
utf8_character first_character(std::string_view bytes);

void append_character(std::string& text, char32_t code);

/// Replaces each bad sequence with U+FFFD, as browsers and Python do.
std::string to_valid_utf8(std::string_view bytes);

/// `to_valid_utf8` for bytes that arrive in pieces.
class utf8_stream {
 public:
  /// Returns the characters that these bytes complete.
  std::string push(std::string_view bytes);

  /// Returns U+FFFD if the bytes ended inside a character.
  std::string finish();

 private:
  std::string unfinished_;
};

}  // namespace moraine::detail
