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

  // Namespaces can hold one another. Emptying them all breaks cycles, and frees chains without recursion.
  ~environment() {
    for (const value& space : namespaces_) space.contents().items.clear();
  }

  value make_namespace() {
    work.spend_steps(4);
    return namespaces_.emplace_back(value::collect(kind::name_space, {}, {}));
  }

  std::time_t now() const { return now_; }

  budget work;

 private:
  std::time_t now_;
  std::vector<value> namespaces_;
};

struct arguments {
  std::vector<value> positional;
  std::vector<std::pair<std::string_view, value>> named;
};

/// Puts the arguments in the order of `parameters`, leaving gaps for those not given.
template <class Name>
std::vector<std::optional<value>> bind_arguments(std::string_view callee, std::span<const Name> parameters,
                                                 const arguments& given, budget& work) {
  work.spend_steps(parameters.size() * (1 + given.named.size()));
  if (given.positional.size() > parameters.size()) fail(callee, " takes at most ", parameters.size(), " arguments");
  std::vector<std::optional<value>> bound(given.positional.begin(), given.positional.end());
  bound.resize(parameters.size());
  for (const auto& [name, argument] : given.named) {
    const std::size_t index = std::find(parameters.begin(), parameters.end(), name) - parameters.begin();
    if (index == parameters.size()) fail("the argument ", name, " of ", callee, " is not supported");
    if (bound[index]) fail(callee, " was given ", name, " twice");
    bound[index] = argument;
  }
  return bound;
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
};

struct builtin {
  std::string_view name;
  value (*run)(const call&);
  std::array<std::string_view, 4> parameters{};  // A sole "*" leaves `call::given` to the implementation.

  value operator()(const value& self, const arguments& given, environment& context) const {
    call made{name, self, given, context, context.work, {}};
    if (parameters[0] != "*") {
      const std::span<const std::string_view> names(parameters.begin(), std::ranges::find(parameters, ""));
      made.bound = bind_arguments(name, names, given, context.work);
    }
    return run(made);
  }
};

/// Null if the table has no such entry.
inline const builtin* find_builtin(std::span<const builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &builtin::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace moraine::detail::jinja
