// Looking into values: attributes, subscripts and slices.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/comparing.hpp"
#include "moraine/text/jinja/iteration.hpp"

namespace moraine::detail::jinja {

inline value loop_field(loop_state& loop, std::string_view name) {
  const auto index = static_cast<std::int64_t>(loop.index);
  if (name == "index0") return value::integer(index);
  if (name == "index") return value::integer(index + 1);
  if (name == "first") return value::boolean(index == 0);
  if (name == "last") return value::boolean(!loop.reaches(index + 1));
  if (name == "previtem") return index > 0 ? loop.items[index - 1] : value();
  if (name == "nextitem") return loop.reaches(index + 1) ? loop.items[index + 1] : value();
  if (name == "depth0") return value::integer(loop.depth);
  if (name == "depth") return value::integer(loop.depth + 1);
  if (name == "length") return value::integer(loop_length(loop));
  if (name == "revindex") return value::integer(loop_length(loop) - index);
  if (name == "revindex0") return value::integer(loop_length(loop) - index - 1);
  return {};
}

/// What Python's `getattr` finds, which is never a dict's entry.
inline std::optional<value> own_attribute(const value& subject, const value& name, environment& context) {
  if (const builtin* method = find_method(subject.type(), name.as_string())) {
    return context.make_function(
        [method, subject, &context](const arguments& given) { return (*method)(subject, given, context); });
  }
  // transformers hides these. They work only where they are called at once, as in llama.cpp.
  if (find_changing_method(subject.type(), name.as_string())) return value();
  if (subject.is(kind::loop)) return loop_field(running_loop(subject), name.as_string());
  if (subject.is(kind::name_space) || subject.is(kind::tuple)) {
    if (const value* found = find_entry(subject.contents(), name, context.work)) return *found;
  }
  return std::nullopt;
}

/// `subject.name`, where the subject is defined. A method comes before an entry of the same name, so `schema.items`
/// is never the JSON Schema keyword.
inline value attribute(const value& subject, const value& name, environment& context) {
  if (std::optional<value> own = own_attribute(subject, name, context)) return std::move(*own);
  const value* found = subject.is(kind::dict) ? find_entry(subject.contents(), name, context.work) : nullptr;
  return found ? *found : value();
}

/// `subject[key]`. Whatever is not there is undefined.
inline value subscript(const value& subject, const value& key, environment& context) {
  budget& work = context.work;
  if (subject.is(kind::undefined)) fail("an undefined value has no items or attributes");
  if (subject.is(kind::dict)) {
    if (const value* found = find_entry(subject.contents(), key, work)) return *found;
  }
  if (key.is(kind::string)) return own_attribute(subject, key, context).value_or(value());
  if (!key.is_integral() || !(subject.is_indexable() || subject.is(kind::string))) return {};

  const std::int64_t length = length_of(subject, work);
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (subject.is_indexable()) return subject.contents().items[index];
  const std::size_t begin = skip_characters(subject.as_string(), 0, index);
  return substring(subject, {begin, skip_characters(subject.as_string(), begin, 1)}, work);
}

/// `subject[start:stop:step]`. A bound that was left out is none.
inline value slice(const value& subject, const value& start, const value& stop, const value& step, budget& work) {
  if (!subject.is_indexable() && !subject.is(kind::string)) fail("cannot slice ", subject.type_name());
  const std::int64_t length = length_of(subject, work);
  const std::int64_t stride = step.is(kind::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step cannot be zero");
  const std::int64_t least = stride > 0 ? 0 : -1;
  const auto position = [&](const value& bound, bool low_by_default) {
    if (bound.is(kind::none)) return low_by_default ? least : least + length;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? length : 0), least, least + length);
  };
  const std::int64_t first = position(start, stride > 0);
  const std::int64_t end = position(stop, stride < 0);

  if (subject.is(kind::string) && stride == 1) {
    const std::size_t begin = skip_characters(subject.as_string(), 0, first);
    return substring(subject, {begin, skip_characters(subject.as_string(), begin, std::max(end, first) - first)}, work);
  }
  const std::vector<value> characters = subject.is(kind::string) ? characters_of(subject, work) : std::vector<value>();
  const std::vector<value>& items = subject.is(kind::string) ? characters : subject.contents().items;
  std::vector<value> chosen;
  for (std::int64_t i = first; stride > 0 ? i < end : i > end; i += stride) chosen.push_back(items[i]);
  work.spend_steps(4 + chosen.size());
  if (subject.is_indexable()) return value::sequence(subject.type(), std::move(chosen));

  text_builder text(work);
  for (const value& character : chosen) text.append(character.as_text());
  return string_like(subject, text);
}

}  // namespace moraine::detail::jinja
