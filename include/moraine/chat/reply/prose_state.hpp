// Where Markdown text stands, as far as that tells a quoted tag from one that is meant.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "moraine/text/blanks.hpp"

namespace moraine::detail {

class prose_state {
 public:
  void read(std::string_view text) {
    for (const char byte : text) {
      if (byte == '\n') {
        end_line();
        continue;
      }
      line_ += byte;
      if (is_blank(byte)) continue;
      last_solid_ = byte;
      line_has_text_ = true;
    }
  }

  /// 0 if there has been nothing but white space.
  char last_solid() const { return last_solid_; }
  char last() const { return line_.empty() ? '\n' : line_.back(); }
  bool line_has_text() const { return line_has_text_; }

  /// In a code block or span, or in a quotation.
  bool in_code() const {
    const std::size_t indent = leading_blanks(line_);
    return !fence_.empty() || indent >= 4 || line_.starts_with('\t') || line_[indent] == '>' || open_span() > 0;
  }

  /// The next word would carry on a sentence.
  bool in_sentence() const {
    if (!line_has_text_) return false;
    return is_blank(last()) ? !is_one_of(last_solid_, ".!?") : is_one_of(last(), "\"'(*");
  }

 private:
  static bool is_one_of(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }

  /// The length of the run of backticks that this line has left open.
  std::size_t open_span() const {
    std::size_t open = 0;
    for (std::size_t at = line_.find('`'); at != line_.npos;) {
      const std::size_t end = std::min(line_.find_first_not_of('`', at), line_.size());
      if (open == 0 || open == end - at) open = end - at - open;
      at = line_.find('`', end);
    }
    return open;
  }

  /// Models also open and close a block at the end of a line of text.
  void end_line() {
    const std::string_view text = without_trailing_blanks(std::string_view(line_).substr(leading_blanks(line_)));
    if (!fence_.empty()) {
      if (text.ends_with(fence_)) fence_.clear();
    } else if (text.starts_with("~~~")) {
      fence_ = text.substr(0, text.find_first_not_of('~'));
    } else if (const std::size_t open = open_span(); open >= 3) {
      fence_.assign(open, '`');
    }
    line_.clear();
    line_has_text_ = false;
  }

  std::string line_;
  std::string fence_;  // That of the open code block.
  char last_solid_ = '\0';
  bool line_has_text_ = false;
};

}  // namespace moraine::detail
