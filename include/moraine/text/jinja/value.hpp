// The Python values that a template handles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/limits.hpp"

namespace moraine::detail::jinja {

enum class kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  large_integer,  // From 2^63 to 2^64 - 1, as in the bounds of tool schemas. It can be printed and compared.
  real,
  string,
  list,
  tuple,
  range,
  view,       // Of a dict's keys, values or items: it has a length but no subscripts.
  generator,  // What `items` and `select` give: always true, without a length, and good for one pass.
  dict,
  name_space,
  loop,
  function,  // A macro, a global function or a method.
};

struct collection;
struct loop_state;
struct arguments;
class value;

using callable = std::function<value(const arguments&)>;

/// Cheap to copy. As in Python, copies of a list or dict are one object.
class value {
 public:
  value() = default;

  static value none() { return value(kind::none); }
  static value boolean(bool truth) { return value(kind::boolean, truth); }
  static value integer(std::int64_t number) { return value(kind::integer, number); }
  static value large_integer(std::uint64_t number) { return value(kind::large_integer, std::int64_t(number)); }
  static value real(double number);
  static value string(marked_text text);
  static value string(text_builder& text) { return string(text.take()); }
  static value trusted(std::string_view text) { return string(marked_text::trusted(std::string(text))); }
  static value list(std::vector<value> items) { return sequence(kind::list, std::move(items)); }
  static value tuple(std::vector<value> items) { return sequence(kind::tuple, std::move(items)); }
  static value sequence(kind type, std::vector<value> items) { return collect(type, {}, std::move(items)); }
  /// The keys must differ from one another.
  static value collect(kind type, std::vector<value> keys, std::vector<value> items);
  static value loop(std::shared_ptr<loop_state> state);
  /// Use `environment::make_function`, which also frees it.
  static value function(callable run);

  kind type() const { return type_; }
  bool is(kind type) const { return type_ == type; }
  bool is_integral() const { return is(kind::boolean) || is(kind::integer); }
  bool is_number() const { return is_integral() || is(kind::large_integer) || is(kind::real); }
  bool is_indexable() const { return is(kind::list) || is(kind::tuple) || is(kind::range); }
  bool has_items() const { return is_indexable() || is(kind::view) || is(kind::generator) || is(kind::dict); }
  std::string_view type_name() const;

  std::int64_t as_integer() const;
  /// Exact for all 64-bit integers.
  long double as_number() const;
  double as_real() const { return static_cast<double>(as_number()); }
  const marked_text& as_text() const;
  const std::string& as_string() const { return as_text().text(); }
  collection& contents() const { return *static_cast<collection*>(object_.get()); }
  loop_state& as_loop() const { return *static_cast<loop_state*>(object_.get()); }
  callable& as_function() const { return *static_cast<callable*>(object_.get()); }
  bool same_object(const value& other) const { return object_ == other.object_; }

  /// Whether a request supplied this value, or any byte of this string.
  bool is_tainted() const { return from_request || (is(kind::string) && !as_text().untrusted_ranges().empty()); }

  /// This value, marked as supplied by a request if `source` was.
  value derived_from(const value& source) && {
    from_request = from_request || source.is_tainted();
    return std::move(*this);
  }

  /// Marks the digits and punctuation that printing this value adds. A string's own bytes are marked in its text.
  bool from_request = false;
  /// The string went through `safe`. Python then escapes HTML in whatever is added to it.
  bool markup = false;

 private:
  explicit value(kind type, std::int64_t number = 0) : type_(type), integer_(number) {}

  kind type_ = kind::undefined;
  union {
    std::int64_t integer_ = 0;
    double real_;
  };
  std::shared_ptr<void> object_;  // A marked_text, collection, loop_state or callable, as `type_` says.
};

struct collection {
  std::vector<value> keys;  // Of a dict or namespace, in the order of insertion. Of a tuple, any names of its items.
  std::vector<value> items;
  int depth = 1;                       // When it was made. That bounds the recursion that frees it.
  bool kept = false;                   // By the environment.
  std::string label = {};              // What Python prints for a range, and before the items of a view.
  std::size_t taken = 0;               // The items that a generator has given out.
  std::exception_ptr fault = nullptr;  // What a generator raises after its last item.
};

struct loop_state {
  std::vector<value> items;    // Those that have passed the loop's condition so far.
  std::function<bool()> pull;  // Examines one more item, or returns false. Empty once the loop has ended.
  std::size_t index = 0;
  int depth = 0;                   // Of recursion.
  callable recurse;                // Empty unless the loop is recursive.
  std::optional<value> last_seen;  // By `loop.changed`.

  /// The condition is tested as late as possible, because the loop's body may change its outcome.
  bool reaches(std::size_t position) {
    while (position >= items.size()) {
      if (!pull()) return false;
    }
    return true;
  }
};

inline value value::real(double number) {
  value made(kind::real);
  made.real_ = number;
  return made;
}

inline value value::string(marked_text text) {
  value made(kind::string);
  made.object_ = std::make_shared<marked_text>(std::move(text));
  return made;
}

inline value value::collect(kind type, std::vector<value> keys, std::vector<value> items) {
  int inner = 0;
  for (const auto* part : {&keys, &items}) {
    for (const value& item : *part) inner = std::max(inner, item.has_items() ? item.contents().depth : 0);
  }
  value made(type);
  made.object_ = std::make_shared<collection>(collection{std::move(keys), std::move(items), one_deeper(inner)});
  return made;
}

inline value value::loop(std::shared_ptr<loop_state> state) {
  value made(kind::loop);
  made.object_ = std::move(state);
  return made;
}

inline value value::function(callable run) {
  value made(kind::function);
  made.object_ = std::make_shared<callable>(std::move(run));
  return made;
}

inline std::string_view value::type_name() const {
  static constexpr std::array names{"an undefined value",
                                    "none",
                                    "a boolean",
                                    "an integer",
                                    "an integer over 63 bits",
                                    "a float",
                                    "a string",
                                    "a list",
                                    "a tuple",
                                    "a range",
                                    "a view of a dict",
                                    "a generator",
                                    "a dict",
                                    "a namespace",
                                    "a loop",
                                    "a function"};
  static_assert(names.size() == std::size_t(kind::function) + 1);
  return names[std::size_t(type_)];
}

inline std::int64_t value::as_integer() const {
  if (is(kind::large_integer)) lack("computing with integers over 63 bits");
  if (!is_integral()) fail("expected an integer but found ", type_name());
  return integer_;
}

inline long double value::as_number() const {
  if (is(kind::real)) return real_;
  if (is(kind::large_integer)) return static_cast<std::uint64_t>(integer_);
  if (!is_integral()) fail("expected a number but found ", type_name());
  return integer_;
}

inline const marked_text& value::as_text() const {
  if (!is(kind::string)) fail("expected a string but found ", type_name());
  return *static_cast<const marked_text*>(object_.get());
}

inline bool is_true(const value& subject) {
  if (subject.is(kind::undefined) || subject.is(kind::none)) return false;
  if (subject.is_number()) return subject.as_number() != 0;
  if (subject.is(kind::string)) return !subject.as_text().empty();
  return !subject.has_items() || subject.is(kind::generator) || !subject.contents().items.empty();
}

}  // namespace moraine::detail::jinja
