// GET /v1/models and GET /v1/models/ID.
#pragma once

#include <boost/json/object.hpp>
#include <boost/json/value_from.hpp>
#include <ctime>

#include "api/model_set.hpp"
#include "options/offer.hpp"

namespace moraine::server {

/// It has the members that OpenAI's clients read, and those that Anthropic's do. The context is known from the first
/// load on.
inline boost::json::object model_entry(const model_set& models, const offer& offered, const known_model& name,
                                       std::time_t created) {
  hosted_model* opened = models.opened(name);
  const auto coming = models.coming();
  const char* status = models.has_loaded(name)                       ? "loaded"
                       : coming && coming->identity == name.identity ? "loading"
                                                                     : "unloaded";
  const auto context = opened ? boost::json::value(opened->model().plan().context) : boost::json::value();
  const auto of_first = [&](const std::vector<std::string>& names) {
    return name.identity == models.first().identity ? boost::json::value_from(names) : boost::json::array();
  };
  return {{"id", name.id},
          {"aliases", of_first(offered.aliases)},
          {"tags", of_first(offered.tags)},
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
inline std::vector<known_model> in_listed_order(const model_set& models) {
  std::vector<known_model> names = models.list();
  std::ranges::stable_partition(
      names, [&now = models.current()->name()](const known_model& each) { return each.identity == now.identity; });
  return names;
}

/// What llama.cpp lists beside it. Pictures are known from the first load on.
inline boost::json::object capability_entry(const model_set& models, const known_model& name) {
  boost::json::array capabilities(1, "completion");
  hosted_model* opened = models.opened(name);
  if (opened && opened->model().reads_pictures()) capabilities.emplace_back("multimodal");
  return {{"name", name.id}, {"model", name.id}, {"capabilities", std::move(capabilities)}};
}

inline boost::json::object model_list(const model_set& models, const offer& offered, std::time_t created) {
  const std::vector<known_model> names = in_listed_order(models);
  boost::json::array entries, capabilities;
  for (const known_model& name : names) {
    entries.emplace_back(model_entry(models, offered, name, created));
    capabilities.emplace_back(capability_entry(models, name));
  }
  return {{"object", "list"},  {"data", std::move(entries)},   {"models", std::move(capabilities)},
          {"has_more", false}, {"first_id", names.front().id}, {"last_id", names.back().id}};
}

}  // namespace moraine::server
