// Where variables live.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "moraine/text/jinja/value.hpp"

namespace moraine::detail::jinja {

/// The names belong to the program or to the caller.
using variables = std::map<std::string_view, value>;

/// Each pass of a loop, call of a macro and block has its own. `if` has none.
class scope {
 public:
  explicit scope(const scope* outer, variables names = {}) : outer_(outer), names_(std::move(names)) {}
  scope(const scope&) = delete;
  scope& operator=(const scope&) = delete;

  void set(std::string_view name, value item) { names_[name] = std::move(item); }

  value find(std::string_view name, budget& work) const {
    for (const scope* level = this; level; level = level->outer_) {
      work.spend_bytes(8);
      if (const auto found = level->names_.find(name); found != level->names_.end()) return found->second;
    }
    return {};
  }

  /// For a macro, which a namespace can carry out of the scope that defined it.
  std::weak_ptr<const scope> handle() {
    if (!self_) self_.reset(this, [](const scope*) {});
    return self_;
  }

 private:
  const scope* outer_;
  variables names_;
  std::shared_ptr<const scope> self_;
};

}  // namespace moraine::detail::jinja
