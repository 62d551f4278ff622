#pragma once

#include <algorithm>
#include <utility>

#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

marked_text marked_text::trusted(std::string text) {
  marked_text result;
  result.text_ = std::move(text);
  return result;
}

marked_text marked_text::untrusted(std::string text) {
  marked_text result = trusted(std::move(text));
  result.mark({0, result.size()});
  return result;
}

bool marked_text::is_trusted(byte_range range) const {
  const auto next = first_ending_after(range.begin);
  return next == untrusted_.end() || next->begin >= range.end;
}

std::vector<byte_range> marked_text::find_trusted(std::string_view word) const {
  std::vector<byte_range> found;
  const auto search = [&](byte_range trusted) {
    const auto part = std::string_view(text_).substr(0, trusted.end);
    for (auto at = part.find(word, trusted.begin); at != part.npos; at = part.find(word, at + word.size())) {
      found.push_back({at, at + word.size()});
    }
  };
  std::size_t begin = 0;
  for (const byte_range skipped : untrusted_) {
    search({begin, skipped.begin});
    begin = skipped.end;
  }
  search({begin, size()});
  return found;
}

void marked_text::append(std::string_view text, bool from_request) {
  if (from_request) mark({size(), size() + text.size()});
  text_ += text;
}

void marked_text::append(const marked_text& other, byte_range range) {
  for (auto it = other.first_ending_after(range.begin); it != other.untrusted_.end() && it->begin < range.end; ++it) {
    const std::size_t begin = std::max(it->begin, range.begin) - range.begin;
    const std::size_t end = std::min(it->end, range.end) - range.begin;
    mark({size() + begin, size() + end});
  }
  text_.append(other.text_, range.begin, range.end - range.begin);
}

marked_text marked_text::slice(byte_range range) const {
  marked_text part;
  part.append(*this, range);
  return part;
}

void marked_text::mark(byte_range range) {
  if (range.begin == range.end) return;
  if (!untrusted_.empty() && untrusted_.back().end == range.begin) {
    untrusted_.back().end = range.end;
  } else {
    untrusted_.push_back(range);
  }
}

std::vector<byte_range>::const_iterator marked_text::first_ending_after(std::size_t offset) const {
  return std::partition_point(untrusted_.begin(), untrusted_.end(), [&](byte_range r) { return r.end <= offset; });
}

}  // namespace moraine::detail
