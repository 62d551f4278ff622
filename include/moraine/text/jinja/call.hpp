// How a filter, test, method or function receives its arguments.
#pragma once

#include <algorithm>
#include <array>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/value.hpp"

namespace moraine::detail::jinja {

/// What belongs to one rendering.
class environment {
 public:
  explicit environment(std::time_t now) : now_(now) {}
  environment(const environment&) = delete;
  environment& operator=(const environment&) = delete;

  // Values that change can hold one another. Emptying them all breaks cycles, and frees chains without recursion.
  ~environment() {
    for (const value& each : kept_) {
      if (each.is(kind::function)) {
        each.as_function() = nullptr;
      } else {
        each.contents().keys.clear();
        each.contents().items.clear();
      }
    }
  }

  /// The only way to the contents of a list, dict or namespace that is about to change.
  collection& edit(const value& subject) {
    if (!std::exchange(subject.contents().kept, true)) {
      work.spend_steps(8);
      kept_.push_back(subject);
    }
    return subject.contents();
  }

  value make_namespace() {
    value space = value::collect(kind::name_space, {}, {});
    edit(space);
    return space;
  }

  value make_function(callable run) {
    work.spend_steps(8);
    return kept_.emplace_back(value::function(std::move(run)));
  }

  std::time_t now() const { return now_; }

  budget work;

 private:
  std::time_t now_;
  std::vector<value> kept_;
};

struct arguments {
  std::vector<value> positional;
  std::vector<std::pair<value, value>> named;  // The names are strings.

  /// All but the first `count` positional ones.
  arguments after(std::size_t count, budget& work) const {
    work.spend_steps(positional.size() + 2 * named.size());
    return {{positional.begin() + std::min(count, positional.size()), positional.end()}, named};
  }
};

/// Puts the arguments in the order of `parameters`, leaving gaps for those not given, and the others in `surplus`.
template <class Name>
std::vector<std::optional<value>> bind_arguments(std::span<const Name> parameters, const arguments& given,
                                                 arguments& surplus, budget& work) {
  work.spend_steps(given.positional.size() + (1 + parameters.size()) * (1 + given.named.size()));
  const auto end = given.positional.begin() + std::min(parameters.size(), given.positional.size());
  std::vector<std::optional<value>> bound(given.positional.begin(), end);
  bound.resize(parameters.size());
  surplus.positional.assign(end, given.positional.end());
  for (const auto& [name, argument] : given.named) {
    const std::size_t index = std::find(parameters.begin(), parameters.end(), name.as_string()) - parameters.begin();
    if (index == parameters.size() || bound[index]) {
      surplus.named.emplace_back(name, argument);
    } else {
      bound[index] = argument;
    }
  }
  return bound;
}

inline void require_no_surplus(std::string_view callee, const arguments& surplus) {
  if (!surplus.positional.empty()) fail(callee, " was given too many arguments");
  if (!surplus.named.empty()) fail(callee, " cannot take the argument ", quote(surplus.named[0].first.as_string()));
}

struct call {
  std::string_view name;
  const value& self;  // What is filtered, tested or called upon. Undefined for a function.
  const arguments& given;
  environment& context;
  budget& work;
  std::vector<std::optional<value>> bound;

  const value& required(std::size_t index) const {
    if (!bound[index]) fail(name, " lacks argument ", index + 1);
    return *bound[index];
  }

  value optional(std::size_t index, const value& fallback = value::none()) const {
    return bound[index].value_or(fallback);
  }

  std::int64_t integer(std::size_t index, std::int64_t fallback) const {
    return bound[index] ? bound[index]->as_integer() : fallback;
  }

  bool flag(std::size_t index, bool fallback = false) const { return bound[index] ? is_true(*bound[index]) : fallback; }
};

struct builtin {
  std::string_view name;
  value (*run)(const call&);
  std::array<std::string_view, 4> parameters{};  // A sole "*" leaves `call::given` to the implementation.

  value operator()(const value& self, const arguments& given, environment& context) const {
    const nesting level = context.work.descend();  // `map` can call itself.
    call made{name, self, given, context, context.work, {}};
    if (parameters[0] != "*") {
      const std::span<const std::string_view> names(parameters.begin(), std::ranges::find(parameters, ""));
      arguments surplus;
      made.bound = bind_arguments(names, given, surplus, context.work);
      require_no_surplus(name, surplus);
    }
    return run(made);
  }
};

/// Null if the table has no such entry.
inline const builtin* find_builtin(std::span<const builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &builtin::name);
  return found == table.end() ? nullptr : &*found;
}

// These search the tables of builtins/. Each gives null for a name that is not there.
const builtin* find_filter(std::string_view name);
const builtin* find_test(std::string_view name);
const builtin* find_method(kind owner, std::string_view name);
const builtin* find_changing_method(kind owner, std::string_view name);

/// Applies a filter or test. Throws for one that we lack.
value apply_filter(std::string_view name, const value& subject, const arguments& given, environment& context);
value apply_test(std::string_view name, const value& subject, const arguments& given, environment& context);

}  // namespace moraine::detail::jinja
