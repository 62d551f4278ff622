// The way from any dialect to the engine.
#pragma once

#include <string>
#include <string_view>

#include "api/body.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/grammar/grammar.hpp"

namespace moraine::server {

/// A model, as the holders of one API key see it. Any thread may call any member.
struct service {
  engine& model;
  const grammars& formats;
  const std::vector<token>& end_tokens;
  const std::string& model_id;
  const boost::json::object& request_defaults;
  bool like_llama;  ///< See `offer`.
  std::string key;  ///< Empty if the server has none.

  /// A request's body, with the defaults for what it leaves open.
  boost::json::value with_defaults(boost::json::value document) const;

  /// Throws `bad_request` for a default that does not suit this model.
  void check_defaults() const;

  /// `field` is the one that has the prompt.
  prompt_budget budget(const char* field) const { return {field, model.plan().context}; }

  /// Gives `wanted` a constraint of its own, so it may be submitted again.
  generation submit(request& wanted, const answer_rules& rules) const;
};

}  // namespace moraine::server
