// Breaks a paragraph into lines where Python's `textwrap` does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/strings.hpp"
#include "moraine/text/jinja/unicode.hpp"

namespace moraine::detail::jinja {

struct wrap_style {
  std::int64_t width;
  bool break_words;  // Those that are longer than a line.
  bool break_at_hyphens;
};

/// Positions count the paragraph's characters. A line is made of chunks: words, their parts, and runs of blanks.
class word_wrapper {
 public:
  word_wrapper(std::string_view text, byte_range paragraph, wrap_style style, budget& work)
      : style_(style), work_(work) {
    if (style.width <= 0) fail("wordwrap needs a width above 0");
    work.spend_steps(2 * (paragraph.end - paragraph.begin));
    for_each_character(text.substr(paragraph.begin, paragraph.end - paragraph.begin),
                       [&](char32_t code, byte_range place) {
                         codes_ += code;
                         offsets_.push_back(paragraph.begin + place.begin);
                       });
    offsets_.push_back(paragraph.end);
  }

  void add_lines(std::vector<byte_range>& lines) {
    const std::size_t first_line = lines.size();
    for (stop_ = chunk_end(0); at_ < size();) {
      if (lines.size() > first_line && is_blank(at_, stop_)) pass_chunk();
      const std::int64_t begin = at_;
      std::int64_t last_chunk = begin;
      for (; at_ < size() && stop_ - begin <= style_.width; pass_chunk()) last_chunk = at_;
      if (stop_ - at_ > style_.width && (style_.break_words || at_ == begin)) {
        last_chunk = at_;
        cut_long_chunk(style_.width - (at_ - begin));
      }
      const std::int64_t end = is_blank(last_chunk, at_) ? last_chunk : at_;
      if (end > begin) lines.push_back({offsets_[begin], offsets_[end]});
    }
  }

 private:
  std::int64_t size() const { return std::ssize(codes_); }
  char32_t code(std::int64_t i) const { return i >= 0 && i < size() ? codes_[i] : 0; }
  bool is_gap(std::int64_t i) const { return code(i) == ' ' || code(i) == '\t'; }
  bool is_letter(std::int64_t i) const { return is_word_character(code(i)) && !unicode().decimal(code(i)); }

  bool is_blank(std::int64_t begin, std::int64_t end) const {
    const auto first = codes_.begin() + begin;
    const auto solid = std::find_if_not(first, codes_.begin() + end, is_space);
    work_.spend_bytes(solid - first);
    return solid == codes_.begin() + end;
  }

  void pass_chunk() {
    at_ = stop_;
    stop_ = chunk_end(at_);
  }

  void cut_long_chunk(std::int64_t room) {
    if (!style_.break_words) return pass_chunk();
    const std::u32string_view part = std::u32string_view(codes_).substr(at_, room);
    const std::size_t hyphen = part.rfind('-');
    const bool at_hyphen = style_.break_at_hyphens && hyphen != part.npos && part.find_first_not_of('-') < hyphen;
    at_ += at_hyphen ? static_cast<std::int64_t>(hyphen) + 1 : room;
  }

  /// The end of two or more hyphens that start at `i` and stand between words. Otherwise `i`.
  std::int64_t dash_end(std::int64_t i) const {
    const bool after_word = is_word_character(code(i - 1)) || std::u32string_view(U"!\"'&.,?").find(code(i - 1)) < 7;
    std::int64_t end = i;
    while (after_word && code(end) == '-') ++end;
    return end - i >= 2 && is_word_character(code(end)) ? end : i;
  }

  /// Whether there is a hyphen at `i` with two letters on each side, which may have a hyphen between them.
  bool joins_words(std::int64_t i) const {
    const auto two_letters = [&](std::int64_t step) {
      return is_letter(i + step) && is_letter(i + step * (code(i + 2 * step) == '-' ? 3 : 2));
    };
    return code(i) == '-' && two_letters(-1) && two_letters(1);
  }

  std::int64_t chunk_end(std::int64_t begin) const {
    const bool gap = is_gap(begin);
    const bool hyphens = style_.break_at_hyphens && !gap;
    if (hyphens && dash_end(begin) > begin) return dash_end(begin);
    std::int64_t end = std::min(begin + 1, size());
    for (; end < size() && is_gap(end) == gap; ++end) {
      if (!hyphens || code(end) != '-') continue;
      if (joins_words(end)) return end + 1;
      if (dash_end(end) > end) break;
    }
    return end;
  }

  wrap_style style_;
  budget& work_;
  std::u32string codes_;
  std::vector<std::size_t> offsets_;  // In the text, of each character and of the end.
  std::int64_t at_ = 0;               // The start of what no line has yet.
  std::int64_t stop_ = 0;             // The end of the chunk there.
};

}  // namespace moraine::detail::jinja
