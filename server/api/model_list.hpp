// GET /v1/models and GET /v1/models/ID.
#pragma once

#include <boost/json/object.hpp>
#include <ctime>

#include "api/model_set.hpp"

namespace moraine::server {

/// It has the members that OpenAI's clients read, and those that Anthropic's do. The context is known from the first
/// load on.
inline boost::json::object model_entry(const model_set& models, const known_model& name, std::time_t created) {
  hosted_model* opened = models.opened(name);
  const auto coming = models.coming();
  const char* status = opened && is_loaded(opened->model())          ? "loaded"
                       : coming && coming->identity == name.identity ? "loading"
                                                                     : "unloaded";
  const auto context = opened ? boost::json::value(opened->model().plan().context) : boost::json::value();
  return {{"id", name.id},
          {"object", "model"},
          {"created", created},
          {"owned_by", "moraine"},
          {"max_model_len", context},
          {"status", boost::json::object{{"value", status}}},
          {"type", "model"},
          {"display_name", name.id},
          {"created_at", "1970-01-01T00:00:00Z"},  // Anthropic's word for "unknown".
          {"lifecycle", "active"},
          {"max_input_tokens", context}};
}

/// The current model comes first, because many clients take the first.
inline boost::json::object model_list(const model_set& models, std::time_t created) {
  std::vector<known_model> names = models.list();
  std::ranges::stable_partition(
      names, [&now = models.current()->name()](const known_model& each) { return each.identity == now.identity; });
  boost::json::array entries;
  for (const known_model& name : names) entries.emplace_back(model_entry(models, name, created));
  return {{"object", "list"},
          {"data", std::move(entries)},
          {"has_more", false},
          {"first_id", names.front().id},
          {"last_id", names.back().id}};
}

}  // namespace moraine::server
