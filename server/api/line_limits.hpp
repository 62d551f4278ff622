// llama.cpp's `n_indent` and `t_max_predict_ms`, with which an editor keeps a suggestion to its block and its time.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace moraine::server {

class line_limits {
 public:
  line_limits() = default;

  /// 0 is no limit.
  line_limits(int indent, std::chrono::milliseconds time) : least_indent_(indent), time_(time) {}

  /// Takes the next token's text, `elapsed` after the first. If the answer is to end, gives how much of it stays.
  std::optional<std::size_t> cut(std::string_view text, std::chrono::duration<double> elapsed) {
    for (std::size_t i = 0; least_indent_ > 0 && i < text.size(); ++i) {
      if (indent_ && (text[i] == ' ' || text[i] == '\t')) {
        ++*indent_;
      } else if (indent_ && *indent_ < least_indent_) {
        return i;
      } else {
        indent_ = text[i] == '\n' ? std::optional(0) : std::nullopt;
      }
    }
    const bool is_late = time_.count() > 0 && elapsed > time_ && text.find('\n') != text.npos;
    return is_late ? std::optional(text.size()) : std::nullopt;
  }

 private:
  int least_indent_ = 0;
  std::chrono::milliseconds time_{};
  std::optional<int> indent_;  ///< Of a line after the first, while it has only blanks.
};

}  // namespace moraine::server
