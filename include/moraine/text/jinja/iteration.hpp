// Going through the items of a value.
#pragma once

#include <cstdint>
#include <exception>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "moraine/text/jinja/strings.hpp"

namespace moraine::detail::jinja {

/// Gives what a `for` over the value visits. It sees a list grow, and uses a generator up.
class item_reader {
 public:
  item_reader(value subject, budget& work) : subject_(std::move(subject)), work_(work) {
    if (!subject_.has_items() && !subject_.is(kind::string) && !subject_.is(kind::undefined)) {
      if (subject_.is(kind::loop)) lack("iterating over a loop");
      fail("cannot iterate over ", subject_.type_name());
    }
  }

  std::optional<value> next() {
    work_.spend_steps();
    if (subject_.is(kind::undefined)) return std::nullopt;
    if (subject_.is(kind::string)) return next_character();
    collection& contents = subject_.contents();
    std::size_t& position = subject_.is(kind::generator) ? contents.taken : position_;
    if (position < contents.items.size()) return (subject_.is(kind::dict) ? contents.keys : contents.items)[position++];
    if (contents.fault) std::rethrow_exception(contents.fault);
    return std::nullopt;
  }

 private:
  std::optional<value> next_character() {
    if (position_ == subject_.as_text().size()) return std::nullopt;
    const std::size_t begin = std::exchange(position_, skip_characters(subject_.as_string(), position_, 1));
    value character = substring(subject_, {begin, position_}, work_);
    character.markup = false;
    return character;
  }

  value subject_;
  budget& work_;
  std::size_t position_ = 0;
};

template <class Visit>
void for_each_item(const value& subject, budget& work, Visit visit) {
  item_reader reader(subject, work);
  while (std::optional<value> item = reader.next()) visit(std::move(*item));
}

inline std::vector<value> items_of(const value& subject, budget& work) {
  std::vector<value> items;
  if (subject.has_items()) items.reserve(subject.contents().items.size() - subject.contents().taken);
  for_each_item(subject, work, [&](value item) { items.push_back(std::move(item)); });
  return items;
}

/// A generator of the items that `fill` adds to its argument. Python makes them only when they are read, so a fault
/// waits until then. Work that ends in a fault must therefore be paid for too.
template <class Fill>
value generate(budget& work, Fill fill) {
  std::vector<value> items;
  std::exception_ptr fault;
  try {
    fill(items);
  } catch (const failure& problem) {
    if (problem.why() != failure::cause::fault) throw;
    work.spend_steps(1000);  // What a throw takes.
    fault = std::current_exception();
  }
  work.spend_steps(4 + items.size());
  value made = value::sequence(kind::generator, std::move(items));
  made.contents().fault = fault;
  return made;
}

inline const collection& dict_contents(const value& subject) {
  if (!subject.is(kind::dict)) fail("expected a dict but found ", subject.type_name());
  return subject.contents();
}

/// A dict's keys and values, in pairs.
inline std::vector<value> entries_of(const value& subject, budget& work) {
  const collection& dict = dict_contents(subject);
  work.spend_steps(8 * dict.keys.size());  // The size of a pair.
  std::vector<value> pairs;
  pairs.reserve(dict.keys.size());
  for (std::size_t i = 0; i < dict.keys.size(); ++i) pairs.push_back(value::tuple({dict.keys[i], dict.items[i]}));
  return pairs;
}

inline std::vector<value> unpack(const value& subject, std::size_t count, budget& work) {
  std::vector<value> parts = items_of(subject, work);
  if (parts.size() != count) fail("cannot unpack ", parts.size(), " values into ", count);
  return parts;
}

inline loop_state& running_loop(const value& loop) {
  if (!loop.as_loop().pull) lack("using a loop after its end");
  return loop.as_loop();
}

inline std::int64_t loop_length(loop_state& loop) {
  loop.reaches(std::numeric_limits<std::size_t>::max());
  return std::ssize(loop.items);
}

inline std::int64_t length_of(const value& subject, budget& work) {
  if (subject.is(kind::undefined)) return 0;
  if (subject.is(kind::string)) return static_cast<std::int64_t>(count_characters(subject.as_string(), work));
  if (subject.is(kind::loop)) return loop_length(running_loop(subject));
  if (!subject.has_items() || subject.is(kind::generator)) fail(subject.type_name(), " has no length");
  return std::ssize(subject.contents().items);
}

}  // namespace moraine::detail::jinja
