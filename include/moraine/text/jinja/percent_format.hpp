// Python's `text % values`.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/comparing.hpp"
#include "moraine/text/jinja/field_format.hpp"

namespace moraine::detail::jinja {

class percent_formatter {
 public:
  percent_formatter(const value& format, const value& given, budget& work)
      : format_(format),
        given_(given),
        values_(given.is(kind::tuple) ? items_of(given, work) : std::vector{given}),
        rest_(format.as_string()),
        out_(work),
        work_(work) {}

  value run() && {
    const marked_text& text = format_.as_text();
    work_.spend_bytes(2 * text.size());
    while (true) {
      const std::size_t begin = position();
      rest_.remove_prefix(std::min(rest_.find('%'), rest_.size()));
      out_.append(text, {begin, position()});
      if (!take_letter(rest_, "%")) break;
      work_.spend_steps(4);
      if (take_letter(rest_, "%")) {
        out_.append(text, {position() - 1, position()});
      } else {
        write_field();
      }
    }
    // Python takes whatever has subscripts for a mapping, whose entries need not be used.
    const bool mapping =
        given_.is(kind::dict) || given_.is(kind::list) || given_.is(kind::range) || given_.is(kind::undefined);
    if (used_ < values_.size() && !mapping) fail("the format has too few fields for its values");
    return string_like(format_, out_);
  }

 private:
  std::size_t position() const { return format_.as_text().size() - rest_.size(); }

  const value& next_value() {
    if (used_ == values_.size()) fail("the format has too many fields for its values");
    return values_[used_++];
  }

  void choose_entry() {
    const std::size_t begin = position();
    for (int open = 1; open > 0; rest_.remove_prefix(1)) {
      if (rest_.empty()) fail("a key in the format is never closed");
      open += (rest_[0] == '(') - (rest_[0] == ')');
    }
    const value key = substring(format_, {begin, position() - 1}, work_);
    if (!given_.is(kind::dict)) fail("a format with keys needs a dict");
    const value* found = find_entry(given_.contents(), key, work_);
    if (!found) fail("the format needs the key ", quote(key.as_string()));
    values_ = {*found};
    used_ = 0;
  }

  std::int64_t read_count() {
    if (!take_letter(rest_, "*")) return take_count(rest_, 0);
    return std::clamp<std::int64_t>(next_value().as_integer(), -std::int64_t(gib), gib);
  }

  void write_field() {
    const std::size_t begin = position();
    if (take_letter(rest_, "(")) choose_entry();
    field_style style;
    bool left = false;
    bool zeros = false;
    while (const char flag = take_letter(rest_, "-+ #0")) {
      left = left || flag == '-';
      zeros = zeros || flag == '0';
      style.alternate = style.alternate || flag == '#';
      if (flag == '+' || (flag == ' ' && style.sign == '-')) style.sign = flag;
    }
    const std::int64_t width = read_count();
    style.width = std::abs(width);
    style.align = left || width < 0 ? '<' : '>';
    if (take_letter(rest_, ".")) style.precision = std::max<std::int64_t>(read_count(), 0);
    take_letter(rest_, "hlL");
    style.type = take_letter(rest_, "sracdiuoxXeEfFgG");
    if (!style.type) fail("the format has an unknown field at ", quote(format_.as_string().substr(begin - 1, 20)));
    style.from_request = !format_.as_text().is_trusted({begin - 1, position()});

    const bool pads_zeros = zeros && style.align == '>' && !is_one_of(style.type, "srac");
    if (pads_zeros) style.align = '=';
    style.fill = {};
    style.fill.append(pads_zeros ? "0" : " ", style.from_request);
    write_value(next_value(), std::move(style));
  }

  void write_value(const value& item, field_style style) {
    if (is_one_of(style.type, "sra")) {
      const value text = style.type == 's' ? to_string(item, work_) : convert(style.type, item, work_);
      write_string_field(out_, fit_for(format_, text, work_).as_text(), style);
    } else if (style.type == 'c') {
      if (item.is(kind::string) && length_of(item, work_) != 1) fail("%c needs one character");
      style.precision = -1;
      write_string_field(out_, item.is(kind::string) ? item.as_text() : character_of(item, style.from_request), style);
    } else if (is_one_of(style.type, "diu")) {
      style.type = 'd';
      write_number_field(out_, whole_number(std::trunc(item.as_number())).derived_from(item), style);
    } else {
      write_number_field(out_, item, style);
    }
  }

  const value& format_;
  const value& given_;
  std::vector<value> values_;
  std::size_t used_ = 0;
  std::string_view rest_;
  text_builder out_;
  budget& work_;
};

}  // namespace moraine::detail::jinja
