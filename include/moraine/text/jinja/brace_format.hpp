// Python's `str.format`.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "moraine/text/jinja/access.hpp"
#include "moraine/text/jinja/field_format.hpp"

namespace moraine::detail::jinja {

/// Reads what follows the colon of a field.
inline field_style read_field_style(const marked_text& spec, bool for_number) {
  field_style style;
  std::string_view rest = spec.text();
  style.from_request = !spec.untrusted_ranges().empty();
  const std::size_t first = skip_characters(rest, 0, 1);
  const bool has_fill = first < rest.size() && is_one_of(rest[first], "<>^=");
  if (has_fill) rest.remove_prefix(first);
  style.align = take_letter(rest, "<>^=");
  const char sign = take_letter(rest, "+- ");
  if (sign) style.sign = sign;
  style.unsigned_zero = take_letter(rest, "z") != 0;
  style.alternate = take_letter(rest, "#") != 0;
  const bool zeros = !has_fill && take_letter(rest, "0");
  if (zeros && !style.align && for_number) style.align = '=';
  style.fill = {};
  style.fill.append(has_fill ? spec.text().substr(0, first) : zeros ? "0" : " ", style.from_request);
  style.width = take_count(rest, 0);
  style.grouping = take_letter(rest, ",_");
  const bool point = take_letter(rest, ".") != 0;
  if (point) style.precision = take_count(rest, -1);
  style.type = take_letter(rest, for_number ? "bcdoxXneEfFgG%" : "s");

  const bool signed_or_grouped = sign || style.alternate || style.grouping;
  const bool sound = !for_number         ? !signed_or_grouped && !style.unsigned_zero && style.align != '='
                     : style.type == 'c' ? !signed_or_grouped
                     : style.type == 'n' ? !style.grouping
                                         : style.grouping != ',' || !is_one_of(style.type, "boxX");
  if (!sound || !rest.empty() || (point && style.precision < 0)) fail("the format ", quote(spec.text()), " is invalid");
  return style;
}

/// Python's `format(item, spec)`.
inline void write_formatted(text_builder& out, const value& item, const marked_text& spec) {
  if (spec.empty()) return write_text(out, item);
  if (!item.is_number() && !item.is(kind::string)) fail(item.type_name(), " takes no format");
  field_style style = read_field_style(spec, item.is_number());
  if (!item.is_number()) return write_string_field(out, item.as_text(), style);

  const bool real = item.is(kind::real);
  if (style.type == 'n' || (style.type == 0 && !real)) style.type = real ? 'g' : 'd';
  if (is_one_of(style.type, "bcdoxX") && (style.precision >= 0 || style.unsigned_zero)) {
    fail("the format ", quote(spec.text()), " is not for integers");
  }
  if (style.type != 'c') return write_number_field(out, item, style);
  if (!style.align || style.align == '=') style.align = '>';
  write_string_field(out, character_of(item, style.from_request), style);
}

class brace_formatter {
 public:
  /// `named` is a dict.
  brace_formatter(const value& format, const std::vector<value>& positional, const value& named, environment& context)
      : format_(format), text_(format.as_string()), positional_(positional), named_(named), context_(context) {}

  value run() && {
    text_builder out(work_);
    write(out, {0, text_.size()}, 0);
    return string_like(format_, out);
  }

 private:
  std::size_t find(std::string_view letters, std::size_t begin, std::size_t end) const {
    return std::min(text_.substr(0, end).find_first_of(letters, begin), end);
  }

  void write(text_builder& out, byte_range part, int level) {
    if (level > 2) fail("the format's fields nest too deeply");
    work_.spend_bytes(part.end - part.begin);
    for (std::size_t at = part.begin; at < part.end;) {
      const std::size_t brace = find("{}", at, part.end);
      out.append(format_.as_text(), {at, brace});
      if (brace == part.end) return;
      work_.spend_steps(4);
      if (brace + 1 < part.end && text_[brace + 1] == text_[brace]) {
        out.append(format_.as_text(), {brace, brace + 1});
        at = brace + 2;
      } else {
        if (text_[brace] == '}') fail("the format has a lone }");
        at = write_field(out, {brace + 1, part.end}, level);
      }
    }
  }

  /// Writes the field at the start of `rest`, and returns the offset after it.
  std::size_t write_field(text_builder& out, byte_range rest, int level) {
    std::size_t at = find("[{}:!", rest.begin, rest.end);
    while (at < rest.end && text_[at] == '[') at = find("[{}:!", find("]", at, rest.end), rest.end);
    const byte_range name{rest.begin, at};
    char conversion = 0;
    if (at + 1 < rest.end && text_[at] == '!' && is_one_of(text_[at + 1], "sra")) {
      conversion = text_[at + 1];
      at += 2;
    }
    if (at == rest.end || !is_one_of(text_[at], ":}")) fail("a field of the format is malformed");
    const std::size_t spec = at + (text_[at] == ':');
    for (int open = 1; (open += (text_[at] == '{') - (text_[at] == '}')) > 0;) {
      if (++at == rest.end) fail("a field of the format is never closed");
    }

    value item = look_up(name);
    if (conversion && !(conversion == 's' && item.is(kind::string))) item = convert(conversion, item, work_);
    text_builder style(work_);
    write(style, {spec, at}, level + 1);
    text_builder field(work_);
    write_formatted(field, item, style.take());
    out.append(fit_for(format_, string_like(item, field), work_).as_text());
    return at + 1;
  }

  /// An integer if that part of the format is all digits.
  value key_at(byte_range part) const {
    std::string_view digits = text_.substr(part.begin, part.end - part.begin);
    if (digits.empty() || digits.find_first_not_of("0123456789") != digits.npos) return substring(format_, part, work_);
    return value::integer(take_count(digits, 0));
  }

  value argument(const value& key) const {
    if (key.is(kind::integer)) {
      if (key.as_integer() >= std::ssize(positional_)) fail("the format needs argument ", key.as_integer() + 1);
      return positional_[key.as_integer()];
    }
    const value* found = named_.is(kind::dict) ? find_entry(named_.contents(), key, work_) : nullptr;
    if (!found) fail("the format needs the argument ", quote(key.as_string()));
    return *found;
  }

  /// Follows a name such as `0.parts[1]`.
  value look_up(byte_range name) {
    std::size_t at = find(".[", name.begin, name.end);
    const bool automatic = name.begin == name.end;
    const value first = automatic ? value::integer(next_++) : key_at({name.begin, at});
    numbered_ = numbered_ || (!automatic && at == name.end && first.is(kind::integer));
    if (numbered_ && next_ > 0) fail("the format numbers only some of its fields");

    value item = argument(first);
    while (at < name.end) {
      const bool dot = text_[at] == '.';
      const byte_range key{at + 1, find(dot ? ".[" : "]", at + 1, name.end)};
      if (!is_one_of(text_[at], ".[") || key.begin == key.end) fail("a field of the format is malformed");
      if (item.is(kind::undefined)) fail("an undefined value has no items or attributes");
      item = dot ? attribute(item, substring(format_, key, work_), context_) : subscript(item, key_at(key), context_);
      at = key.end + !dot;
    }
    return item;
  }

  const value& format_;
  std::string_view text_;
  const std::vector<value>& positional_;
  const value& named_;
  environment& context_;
  budget& work_ = context_.work;
  std::int64_t next_ = 0;
  bool numbered_ = false;
};

}  // namespace moraine::detail::jinja
