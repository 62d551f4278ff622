// Text that remembers which of its bytes a request supplied.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::detail {

/// The bytes [begin, end) of a string.
struct byte_range {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const byte_range&) const = default;
};

/// A string with the ranges that came from a request. No byte in those ranges becomes part of a special token.
class marked_text {
 public:
  marked_text() = default;

  static marked_text trusted(std::string text);
  static marked_text untrusted(std::string text);

  const std::string& text() const { return text_; }
  std::size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  /// Ascending, and neither empty nor touching one another.
  const std::vector<byte_range>& untrusted_ranges() const { return untrusted_; }

  /// Whether no byte of `range` came from a request.
  bool is_trusted(byte_range range) const;

  /// Whether `word` stands there, with no byte of it from a request.
  bool has_trusted_at(std::size_t offset, std::string_view word) const {
    return std::string_view(text_).substr(offset).starts_with(word) && is_trusted({offset, offset + word.size()});
  }
  bool ends_with_trusted(std::string_view word) const {
    return word.size() <= size() && has_trusted_at(size() - word.size(), word);
  }

  /// Each place where it does.
  std::vector<byte_range> find_trusted(std::string_view word) const;

  void append(std::string_view text, bool from_request = false);

  /// `other` must be another object.
  void append(const marked_text& other) { append(other, {0, other.size()}); }
  void append(const marked_text& other, byte_range range);

  marked_text slice(byte_range range) const;

 private:
  void mark(byte_range range);
  std::vector<byte_range>::const_iterator first_ending_after(std::size_t offset) const;

  std::string text_;
  std::vector<byte_range> untrusted_;
};

}  // namespace moraine::detail
