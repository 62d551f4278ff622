// The regular expressions of a schema's `pattern` and `format`.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::server::ebnf {

/// Each matches only valid text, though not always all of it.
inline std::optional<std::string> pattern_of_format(std::string_view format) {
  static const std::string date =
      "([12][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|"
      "(2000|(19|20)(0[48]|[2468][048]|[13579][26]))-02-29)";
  static const std::string clock = "([01][0-9]|2[0-3]):[0-5][0-9]";
  static const std::string time = clock + ":[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]" + clock + ")";
  static const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  static const std::string host = label + "(\\." + label + ")*";
  static const std::string word = "[a-zA-Z0-9_%+-]+";
  static const std::string byte = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
  static const std::string group = "[0-9a-f]{1,4}";
  static const std::string groups = "(" + group + "(:" + group + "){0,2})?";
  static const std::string hours = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
  static const std::map<std::string_view, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P(([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)(" + hours + ")?|" + hours + "|[0-9]+W)"},
      {"email", word + "(\\." + word + ")*@" + host},
      {"hostname", host},
      {"ipv4", byte + "(\\." + byte + "){3}"},
      {"ipv6", "(" + group + "(:" + group + "){7}|" + groups + "::" + groups + ")"},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
      {"uri", "[a-z][a-z0-9+.-]*:(//(" + host + "(:[0-9]+)?)?/?|(//(" + host +
                  "(:[0-9]+)?)?/|/?[a-zA-Z0-9])([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*(#[a-zA-Z0-9._~/-]*)?)"},
  };
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional(found->second);
}

struct whole_pattern {
  static constexpr std::size_t max_bytes = 1024;
  static constexpr long max_size = 512;

  std::string text;
  long size;  ///< In characters and classes, with counted repetitions written out.

  /// From a pattern that may match anywhere in a string. Empty if it is too large, or uses what XGrammar would refuse
  /// or pass over: inner anchors, lookarounds, references, Unicode properties, and characters that JSON escapes.
  static std::optional<whole_pattern> of(std::string_view pattern) {
    if (pattern.size() > max_bytes) return std::nullopt;
    const bool from_start = pattern.starts_with('^');
    if (from_start) pattern.remove_prefix(1);
    bool to_end = false;
    std::vector<long> sizes{0};  // Of the groups that are open.
    long last = 0;               // The size of what a count would repeat.
    for (std::size_t at = 0; at < pattern.size(); ++at) {
      const std::string_view rest = pattern.substr(at);
      if (rest == "$") {
        to_end = true;
      } else if (rest[0] == '(') {
        if (rest.starts_with("(?") && !rest.starts_with("(?:")) return std::nullopt;
        at += rest.starts_with("(?:") ? 2 : 0;
        sizes.push_back(0);
      } else if (rest[0] == ')') {
        if (sizes.size() == 1) return std::nullopt;
        last = sizes.back();
        sizes.pop_back();
        sizes.back() += last;
      } else if (rest[0] == '{') {
        const long count = read_count(pattern, at);
        if (count < 0) return std::nullopt;
        sizes.back() += last * (count - 1);
        last *= count;
      } else if (std::string_view("*+?|").find(rest[0]) == std::string_view::npos) {
        if (!skip_character(pattern, at)) return std::nullopt;
        sizes.back() += last = 1;
      }
      if (sizes.back() > max_size) return std::nullopt;
    }
    if (sizes.size() != 1) return std::nullopt;
    const std::string body(pattern.substr(0, pattern.size() - (to_end ? 1 : 0)));
    return whole_pattern{(from_start ? "(?:" : ".*(?:") + body + (to_end ? ")" : ").*"), sizes[0]};
  }

 private:
  /// Moves from the opening brace to the closing one. At least 1, or negative if there is no proper count.
  static long read_count(std::string_view pattern, std::size_t& at) {
    const std::size_t end = pattern.find('}', at);
    if (end == std::string_view::npos) return -1;
    long count = 1;
    for (; at < end; ++at) {
      unsigned short number = 0;
      const auto read = std::from_chars(pattern.data() + at + 1, pattern.data() + end, number);
      if (read.ec != std::errc{} && (pattern[at] != ',' || at + 1 != end)) return -1;
      count = std::max<long>(count, number);
      at = read.ptr - pattern.data() - 1;
    }
    return count;
  }

  /// Moves to the last byte of a character, an escape or a class.
  static bool skip_character(std::string_view pattern, std::size_t& at) {
    const bool in_class = pattern[at] == '[';
    for (; at < pattern.size(); ++at) {
      if (in_class && pattern[at] == ']') return true;
      const auto letter = static_cast<unsigned char>(pattern[at]);
      if (!in_class && (letter < ' ' || letter == '"' || letter == '^' || letter == '$')) return false;
      if (letter != '\\' && !in_class) return true;
      if (letter != '\\') continue;
      if (++at == pattern.size()) return false;
      const std::string_view allowed = in_class ? "dDwWsSxunrtfv\\\"" : "dDwWsSxu";
      const char escaped = pattern[at];
      const bool special = std::isalnum(static_cast<unsigned char>(escaped)) || escaped == '\\' || escaped == '"';
      if (special && allowed.find(escaped) == std::string_view::npos) return false;
      if (!in_class) return true;
    }
    return false;
  }
};

}  // namespace moraine::server::ebnf
