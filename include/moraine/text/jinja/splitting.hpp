// Cutting strings into parts, and putting parts together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/strings.hpp"

namespace moraine::detail::jinja {

inline constexpr auto non_spaces = [](char32_t code, std::string_view) { return !is_space(code); };

inline value list_of_parts(const value& text, const std::vector<byte_range>& ranges, budget& work) {
  std::vector<value> parts;
  parts.reserve(ranges.size());
  for (const byte_range range : ranges) parts.push_back(substring(text, range, work));
  return value::list(std::move(parts));
}

/// The words between runs of white space. A negative `cuts` sets no limit, here and below.
inline std::vector<byte_range> cut_at_spaces(std::string_view text, std::int64_t cuts, side from, budget& work) {
  work.spend_bytes(text.size());
  std::vector<byte_range> words;
  const auto add = [&](std::size_t begin, std::size_t end) {
    work.spend_steps();
    return words.emplace_back(byte_range{begin, end});
  };
  if (from == side::left) {
    for (std::size_t begin = skip_while(text, 0, spaces); begin < text.size();) {
      const std::size_t end = std::ssize(words) == cuts ? text.size() : skip_while(text, begin, non_spaces);
      begin = skip_while(text, add(begin, end).end, spaces);
    }
    return words;
  }
  for (std::size_t end = skip_back_while(text, spaces); end > 0;) {
    std::size_t begin = std::ssize(words) == cuts ? 0 : skip_back_while(text.substr(0, end), non_spaces);
    if (begin == end) begin = 0;  // Bytes that are not UTF-8.
    end = skip_back_while(text.substr(0, add(begin, end).begin), spaces);
  }
  std::ranges::reverse(words);
  return words;
}

/// The stretches of `text` around its first `cuts` separators. The empty separator lies around every character.
inline std::vector<byte_range> cut(std::string_view text, std::string_view separator, std::int64_t cuts, budget& work) {
  work.spend_search(text.size(), separator.size());
  std::vector<byte_range> parts;
  std::size_t begin = 0;
  std::size_t found = text.find(separator);
  while (found != std::string_view::npos && std::ssize(parts) != cuts) {
    work.spend_steps();
    parts.push_back({begin, found});
    begin = found + separator.size();
    if (begin == text.size()) break;
    found = separator.empty() ? skip_characters(text, begin, 1) : text.find(separator, begin);
  }
  parts.push_back({begin, text.size()});
  return parts;
}

/// `rfind`, which pays only for the positions that it tries.
inline std::size_t find_last(std::string_view text, std::string_view pattern, budget& work) {
  for (std::size_t end = text.size() + 1; end-- > pattern.size();) {
    work.spend_search(2, pattern.size());
    if (text.substr(0, end).ends_with(pattern)) return end - pattern.size();
  }
  return text.npos;
}

/// The stretches around the last `cuts` separators, which must not be empty.
inline std::vector<byte_range> cut_from_end(std::string_view text, std::string_view separator, std::int64_t cuts,
                                            budget& work) {
  std::vector<byte_range> parts;
  while (std::ssize(parts) != cuts) {
    work.spend_steps();
    const std::size_t found = find_last(text, separator, work);
    if (found == text.npos) break;
    parts.push_back({found + separator.size(), text.size()});
    text = text.substr(0, found);
  }
  parts.push_back({0, text.size()});
  std::ranges::reverse(parts);
  return parts;
}

/// As `str.splitlines`.
inline std::vector<byte_range> cut_lines(std::string_view text, bool keep_ends, budget& work) {
  work.spend_bytes(text.size());
  const auto in_line = [](char32_t code, std::string_view) {
    return !((code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
             code == 0x2029);
  };
  std::vector<byte_range> lines;
  for (std::size_t begin = 0; begin < text.size();) {
    work.spend_steps();
    const std::size_t end = skip_while(text, begin, in_line);
    const std::size_t next = skip_characters(text, end, text.substr(end).starts_with("\r\n") ? 2 : 1);
    lines.push_back({begin, keep_ends ? next : end});
    begin = next;
  }
  return lines;
}

/// Writes those parts of `text`, with `separator` between them.
inline void append_joined(text_builder& out, const marked_text& text, const std::vector<byte_range>& parts,
                          const marked_text& separator) {
  for (const byte_range& part : parts) {
    if (&part != parts.data()) out.append(separator);
    out.append(text, part);
  }
}

inline value replace(const value& text, std::string_view from, const marked_text& to, std::int64_t count,
                     budget& work) {
  text_builder result(work);
  append_joined(result, text.as_text(), cut(text.as_string(), from, count, work), to);
  return string_like(text, result);
}

}  // namespace moraine::detail::jinja
