// Keys, names and escapes in JSON as models write it.
#pragma once

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <optional>
#include <string>

#include "moraine/chat/reply/cursor.hpp"

namespace moraine::detail {

inline constexpr std::string_view quotes = "\"'";

inline std::string json_quoted(std::string_view text) { return boost::json::serialize(boost::json::string_view(text)); }

/// As it stands between the quotes of a JSON string.
inline std::string json_escaped(std::string_view text) {
  const std::string quoted = json_quoted(text);
  return quoted.substr(1, quoted.size() - 2);
}

/// Takes a string on one line that is followed by one of `followers`, or else one word with any quotes around it.
inline std::string take_word(cursor& in, std::string_view followers) {
  if (const char quote = in.peek(); in.at_any(quotes)) {
    cursor end = in.next();
    while (!end.at_end() && end.peek() != quote && end.peek() != '\n') end = (end.at("\\") ? end.next() : end).next();
    if (end.peek() == quote && end.next().past().at_any(followers)) {
      boost::system::error_code failed;
      const auto parsed = boost::json::parse(end.next().since(in), failed);
      std::string word(failed ? end.since(in.next()) : std::string_view(parsed.get_string()));
      in = end.next();
      return word;
    }
  }
  in = in.past(quotes);
  std::string word(in.take_until(" \t\r\n\"':=,{}[]<"));
  if (in.at_any(quotes)) in.skip();
  if (in.at_any(quotes) && in.next().at_any(followers)) in.skip();
  return word;
}

/// The plain key in quotes, with its colon, that stands here. No value in sound JSON looks like that.
inline std::optional<std::string_view> key_at(const cursor& in) {
  if (!in.at_any(quotes)) return std::nullopt;
  cursor end = in.next();
  for (int left = 64; left > 0 && (is_word_byte(end.peek()) || end.at_any("_-")); --left) end.skip();
  const std::string_view key = end.since(in.next());
  if (key.empty() || end.peek() != in.peek() || !end.next().past().at(":")) return std::nullopt;
  return key;
}

inline std::optional<std::string_view> key_after_comma(cursor in) {
  in = in.past();
  return in.take(",") ? key_at(in.past()) : std::nullopt;
}

/// Takes `prefix` and that many hexadecimal digits.
inline std::optional<unsigned> take_code(cursor& in, std::string_view prefix, int digits) {
  cursor end = in;
  if (!end.take(prefix)) return std::nullopt;
  const cursor first = end;
  for (; digits > 0; --digits, end.skip()) {
    if (!end.at_any("0123456789abcdefABCDEF")) return std::nullopt;
  }
  unsigned code = 0;
  const std::string_view text = end.since(first);
  std::from_chars(text.data(), text.data() + text.size(), code, 16);
  in = end;
  return code;
}

/// Takes the escape at a backslash, and returns it as JSON. One that JSON lacks, such as `\d`, stands for itself.
inline std::string take_escape(cursor& in, bool python) {
  const cursor start = in;
  if (const auto code = take_code(in, "\\u", 4)) {
    if (*code < 0xD800 || *code > 0xDFFF) return std::string(in.since(start));
    cursor pair = in;
    if (const auto low = take_code(pair, "\\u", 4); *code > 0xDBFF || !low || *low < 0xDC00 || *low > 0xDFFF) {
      return "\\ufffd";
    }
    in = pair;
    return std::string(in.since(start));
  }
  if (python && take_code(in, "\\x", 2)) return "\\u00" + std::string(in.since(start).substr(2));
  if (in.take("\\'")) return "'";
  in.skip();
  if (!in.at_any("\"\\/bfnrt")) return "\\\\";
  in.skip();
  return std::string(in.since(start));
}

}  // namespace moraine::detail
