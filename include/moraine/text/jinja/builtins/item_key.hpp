// The argument `attribute`, by which filters look into each item.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/access.hpp"
#include "moraine/text/jinja/casing.hpp"
#include "moraine/text/jinja/numbers.hpp"
#include "moraine/text/jinja/splitting.hpp"

namespace moraine::detail::jinja {

class item_key {
 public:
  /// `path` is none, a subscript, or a string such as "function.name" or "parts.0".
  item_key(const value& path, environment& context, value fallback = value::none())
      : context_(context), fallback_(std::move(fallback)) {
    if (!path.is(kind::string)) {
      if (!path.is(kind::none)) steps_.push_back(path);
      return;
    }
    for (const byte_range part : cut(path.as_string(), ".", -1, context.work)) {
      const value name = substring(path, part, context.work);
      const std::string& text = name.as_string();
      const bool number = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
      steps_.push_back(number ? *parse_integer(text, 10) : name);
    }
  }

  value operator()(value item) const {
    for (const value& step : steps_) {
      context_.work.spend_steps();
      item = subscript(item, step, context_);
      if (item.is(kind::undefined) && !fallback_.is(kind::none)) item = fallback_;
    }
    return item;
  }

  /// What the item is ordered and grouped by.
  value comparable(const value& item, bool case_sensitive) const {
    const value key = (*this)(item);
    return key.is(kind::string) && !case_sensitive ? to_case(letter_case::lower, key, context_.work) : key;
  }

 private:
  environment& context_;
  value fallback_;
  std::vector<value> steps_;
};

}  // namespace moraine::detail::jinja
