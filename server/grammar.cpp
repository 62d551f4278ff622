#include "grammar.hpp"

#include "moraine/core/error.hpp"

namespace moraine::server {

struct grammars::state {};

grammars::grammars(const engine&) {}

grammars::~grammars() = default;

std::shared_ptr<constraint> grammars::constrain(const answer_rules& rules, const boost::json::array&) const {
  if (rules.format) throw bad_request(rules.format->field, "is not supported");
  if (rules.call_required || rules.allowed_tools) throw bad_request(rules.choice_field, "is not supported");
  return nullptr;
}

}  // namespace moraine::server
