// Values as Python's `json.dumps` writes them.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "moraine/text/jinja/comparing.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

struct json_style {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<marked_text> indent;  // Of one level. Without it, all is on one line.
  marked_text item_separator;
  marked_text key_separator;
};

class json_writer {
 public:
  json_writer(text_builder& out, const json_style& style) : out_(out), style_(style) {}

  void write(const value& subject, int level = 0) {
    const nesting inside = out_.work().descend();
    if (subject.is(kind::string)) {
      write_string(subject);
    } else if (subject.is(kind::list) || subject.is(kind::tuple) || subject.is(kind::dict)) {
      write_items(subject, level);
    } else {
      out_.append(scalar(subject), subject.from_request);
    }
  }

 private:
  static std::string scalar(const value& subject) {
    if (subject.is(kind::none)) return "null";
    if (subject.is(kind::boolean)) return is_true(subject) ? "true" : "false";
    if (!subject.is_number()) fail("tojson cannot write ", subject.type_name());
    const long double number = subject.as_number();
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
    return number_repr(subject);
  }

  void write_string(const value& subject) {
    out_.append("\"", subject.from_request);
    append_escaped(out_, subject.as_text(), [&](char32_t code) -> std::optional<std::string> {
      if (auto escape = letter_escape(code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) return escape;
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) return std::nullopt;
      if (code < 0x10000) return hex_escape('u', code, 4);
      return hex_escape('u', 0xD800 + ((code - 0x10000) >> 10), 4) + hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
    });
    out_.append("\"", subject.from_request);
  }

  void write_key(const value& key) {
    if (key.is(kind::string)) {
      write_string(key);
    } else {
      out_.append(message('"', scalar(key), '"'), key.from_request);
    }
    out_.append(style_.key_separator);
  }

  void write_items(const value& subject, int level) {
    const collection& contents = subject.contents();
    const bool dict = subject.is(kind::dict);
    std::vector<std::size_t> order(contents.items.size());
    std::iota(order.begin(), order.end(), 0);
    if (dict && style_.sort_keys) order = sorted_order(contents.keys, false, out_.work());
    out_.append(dict ? "{" : "[", subject.from_request);
    for (const std::size_t i : order) {
      if (i != order.front()) out_.append(style_.item_separator);
      start_line(level + 1);
      if (dict) write_key(contents.keys[i]);
      write(contents.items[i], level + 1);
    }
    if (!order.empty()) start_line(level);
    out_.append(dict ? "}" : "]", subject.from_request);
  }

  void start_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_copies(*style_.indent, level);
  }

  text_builder& out_;
  const json_style& style_;
};

}  // namespace moraine::detail::jinja
