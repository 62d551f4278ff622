// Looking into values: equality, iteration, attributes, subscripts and slices.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/strings.hpp"

namespace moraine::detail::jinja {

inline value* find_entry(collection& entries, const value& key, budget& work);

inline bool equal(const value& a, const value& b, budget& work) {
  work.spend_steps();
  if (a.is_number() && b.is_number()) return a.as_number() == b.as_number();
  if (a.type() != b.type()) return false;
  if (a.is(kind::string)) {
    if (a.as_text().size() != b.as_text().size()) return false;
    work.spend_bytes(a.as_text().size());
    return a.as_string() == b.as_string();
  }
  if (a.is(kind::view)) fail("comparing views of dicts is not supported");
  if (!a.is_indexable() && !a.is(kind::dict)) return a.same_object(b);

  const collection& left = a.contents();
  collection& right = b.contents();
  if (left.items.size() != right.items.size()) return false;
  for (std::size_t i = 0; i < left.items.size(); ++i) {
    const value* other = a.is(kind::dict) ? find_entry(right, left.keys[i], work) : &right.items[i];
    if (!other || !equal(left.items[i], *other, work)) return false;
  }
  return true;
}

inline value* find_entry(collection& entries, const value& key, budget& work) {
  for (std::size_t i = 0; i < entries.keys.size(); ++i) {
    if (equal(entries.keys[i], key, work)) return &entries.items[i];
  }
  return nullptr;
}

/// `find_entry` for the operations in which Python hashes the key.
inline value* find_hashed(collection& entries, const value& key, budget& work) {
  if (key.is(kind::list) || key.is(kind::dict)) fail(key.type_name(), " cannot be a key");
  return find_entry(entries, key, work);
}

inline void set_entry(collection& entries, const value& key, value item, budget& work) {
  if (value* present = find_hashed(entries, key, work)) {
    *present = std::move(item);
  } else {
    entries.keys.push_back(key);
    entries.items.push_back(std::move(item));
  }
}

/// What a `for` over the value visits.
inline std::vector<value> items_of(const value& subject, budget& work) {
  if (subject.is(kind::undefined)) return {};
  if (subject.is(kind::string)) return characters_of(subject, work);
  if (!subject.has_items()) fail("cannot iterate over ", subject.type_name());
  collection& contents = subject.contents();
  if (subject.is(kind::generator) && std::exchange(contents.spent, true)) {
    fail("reading a generator twice is not supported");
  }
  work.spend_steps(contents.items.size());
  return subject.is(kind::dict) ? contents.keys : contents.items;
}

inline std::int64_t length_of(const value& subject, budget& work) {
  if (subject.is(kind::undefined)) return 0;
  if (subject.is(kind::string)) return static_cast<std::int64_t>(count_characters(subject.as_string(), work));
  if (!subject.has_items() || subject.is(kind::generator)) fail(subject.type_name(), " has no length");
  return std::ssize(subject.contents().items);
}

inline value loop_field(loop_state& loop, std::string_view name) {
  if (!loop.pull) fail("using a loop after its end is not supported");
  const auto index = static_cast<std::int64_t>(loop.index);
  if (name == "index0") return value::integer(index);
  if (name == "index") return value::integer(index + 1);
  if (name == "first") return value::boolean(index == 0);
  if (name == "last") return value::boolean(!loop.reaches(index + 1));
  if (name == "previtem") return index > 0 ? loop.items[index - 1] : value();
  if (name == "nextitem") return loop.reaches(index + 1) ? loop.items[index + 1] : value();

  loop.reaches(std::numeric_limits<std::size_t>::max());
  if (name == "length") return value::integer(std::ssize(loop.items));
  if (name == "revindex") return value::integer(std::ssize(loop.items) - index);
  if (name == "revindex0") return value::integer(std::ssize(loop.items) - index - 1);
  fail("loop.", name, " is not supported");
}

/// Python finds a method before an entry of the same name: `schema.items` is never the JSON Schema keyword.
inline bool names_dict_method(std::string_view name) {
  return name == "items" || name == "keys" || name == "values" || name == "get" || name == "copy";
}

/// `subject.name`, where the subject is defined.
inline value attribute(const value& subject, const value& name, budget& work) {
  if (subject.is(kind::loop)) return loop_field(subject.as_loop(), name.as_string());
  if (subject.is(kind::dict) && names_dict_method(name.as_string())) return value::function();
  if (!subject.is(kind::dict) && !subject.is(kind::name_space)) return {};
  const value* found = find_entry(subject.contents(), name, work);
  return found ? *found : value();
}

/// `subject[key]`, where the subject is defined. Whatever is not there is undefined.
inline value subscript(const value& subject, const value& key, budget& work) {
  if (subject.is(kind::dict)) {
    if (const value* found = find_entry(subject.contents(), key, work)) return *found;
  }
  if (key.is(kind::string)) return attribute(subject, key, work);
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
  const std::vector<value> items = items_of(subject, work);
  std::vector<value> chosen;
  for (std::int64_t i = first; stride > 0 ? i < end : i > end; i += stride) chosen.push_back(items[i]);
  if (subject.is_indexable()) return value::sequence(subject.type(), std::move(chosen));

  text_builder text(work);
  for (const value& character : chosen) text.append(character.as_text());
  value result = value::string(text);
  result.markup = subject.markup;
  return result;
}

}  // namespace moraine::detail::jinja
