#include "api/monitoring.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>

#include "api/plan_json.hpp"
#include "api/settings.hpp"
#include "moraine/text/utf8.hpp"
#include "options/version.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

reply slots(const engine& model) {
  json::array list;
  for (const slot_status& slot : model.status().slots) {
    list.emplace_back(json::object{{"id", list.size()},
                                   {"n_ctx", model.plan().context},
                                   {"is_processing", slot.busy},
                                   {"n_prompt_tokens", slot.prompt_tokens},
                                   {"n_prompt_tokens_cache", slot.cached_tokens},
                                   {"n_prompt_tokens_processed", slot.read_tokens - slot.cached_tokens},
                                   {"n_decoded", slot.answer_tokens}});
  }
  return {.body = json::serialize(list)};
}

json::object to_json(const prefix_store_status& store) { return {{"entries", store.entries}, {"bytes", store.bytes}}; }

json::object to_json(const engine_status& now) {
  json::array slots;
  for (const slot_status& slot : now.slots) {
    slots.emplace_back(json::object{{"busy", slot.busy},
                                    {"prompt_tokens", slot.prompt_tokens},
                                    {"cached_tokens", slot.cached_tokens},
                                    {"read_tokens", slot.read_tokens},
                                    {"answer_tokens", slot.answer_tokens}});
  }
  return {{"waiting", now.waiting},
          {"slots", std::move(slots)},
          {"prefixes_in_vram", to_json(now.prefixes_in_vram)},
          {"prefixes_in_ram", to_json(now.prefixes_in_ram)},
          {"prefixes_on_disk", to_json(now.prefixes_on_disk)},
          {"requests", now.requests},
          {"cached_tokens", now.cached_tokens},
          {"read_tokens", now.read_tokens},
          {"answer_tokens", now.answer_tokens},
          {"prompt_seconds", now.prompt_seconds},
          {"answer_seconds", now.answer_seconds},
          {"drafted_tokens", now.drafted_tokens},
          {"accepted_drafts", now.accepted_drafts},
          {"draft_rounds", now.draft_rounds},
          {"longest_sequence", now.longest_sequence},
          {"experts_in_vram", now.experts_in_vram},
          {"experts_in_ram", now.experts_in_ram},
          {"experts_on_disk", now.experts_on_disk},
          {"windows", now.windows},
          {"window_rows", now.window_rows},
          {"draft_seconds", now.draft_seconds},
          {"sampling_seconds", now.sampling_seconds},
          {"cpu_expert_seconds", now.cpu_expert_seconds},
          {"link_seconds", now.link_seconds},
          {"disk_seconds", now.disk_seconds}};
}

json::value to_json(const expert_map& map) {
  if (map.tiers.empty()) return nullptr;
  const std::string_view letters(reinterpret_cast<const char*>(map.tiers.data()), map.tiers.size());
  json::array layers;
  for (std::size_t start = 0; start < letters.size(); start += map.per_layer) {
    layers.emplace_back(letters.substr(start, map.per_layer));
  }
  return json::object{{"layers", map.layers}, {"per_layer", map.per_layer}, {"tiers", std::move(layers)}};
}

/// `model` is null while it is loaded for the first time, or in place of another.
reply overview(const engine* model, std::string_view id, bool with_experts) {
  constexpr std::array state_names{"ready", "loading", "unloaded", "failed"};
  const residence now = model ? model->residence() : residence{load_state::loading};
  json::object all{{"state", state_names.at(static_cast<std::size_t>(now.state))},
                   {"model", id},
                   {"plan", nullptr},
                   {"status", nullptr}};
  if (now.plan) all["plan"] = plan_json(*now.plan);
  if (model) all["status"] = to_json(model->status());
  if (with_experts) all["experts"] = to_json(model ? model->experts() : expert_map{});
  if (now.state == load_state::failed) all["error"] = detail::to_valid_utf8(now.failure);
  return {.body = json::serialize(all), .headers = {{"Cache-Control", "no-store"}}};
}

/// Under llama.cpp's names.
json::object default_sampling(const engine& model, const json::object& request_defaults) {
  const json::value given = request_defaults;
  json::object values = describe_sampling(read_sampling(fields(given)), model.default_sampling());
  values.insert(request_defaults.begin(), request_defaults.end());
  values.erase("repetition_penalty");
  values.emplace("n_predict", -1);
  return values;
}

reply properties(hosted_model& host, const offer& offered) {
  const engine& model = host.model();
  const json::object settings{{"n_ctx", model.plan().context},
                              {"params", default_sampling(model, host.request_defaults())}};
  return {.body = json::serialize(
              json::object{{"default_generation_settings", settings},
                           {"total_slots", model.plan().sequences},
                           {"model_alias", host.name().id},
                           {"model_path", detail::to_valid_utf8(host.name().file.string())},
                           {"chat_template", detail::to_valid_utf8(host.chat_template())},
                           {"modalities", json::object{{"vision", model.reads_pictures()}, {"audio", false}}},
                           {"endpoint_slots", offered.slots},
                           {"endpoint_metrics", offered.metrics},
                           {"build_info", offered.like_llama ? llama_build_name() : "moraine " + std::string(version)},
                           {"is_sleeping", !is_loaded(model)}})};
}

}  // namespace

std::optional<reply> monitor::handle(std::string_view method, std::string_view target, int connections) const {
  const std::string_view path = route_in(target);
  if (path != "/metrics" && path != "/props" && path != "/slots" && path != "/monitor") return std::nullopt;
  if (method != "GET") return routes::wrong_method("GET", method, path);
  const model_set& models = api_.models();
  const auto coming = models.coming();
  hosted_model* host = models.current();
  if (path == "/monitor") {
    const bool with_experts = query_value(target, "experts") == "1";
    if (coming || !host) return overview(nullptr, coming.value_or(models.first()).id, with_experts);
    return overview(&host->model(), host->name().id, with_experts);
  }
  if (!host) return routes::refuse(503, "the model is loading");
  const offer& offered = api_.offered();
  if (path == "/metrics") {
    return offered.metrics ? metrics_.scrape(api_, connections) : routes::refuse(501, "this route needs --metrics");
  }
  if (path == "/props") return properties(*host, offered);
  return offered.slots ? slots(host->model()) : routes::refuse(501, "this route is off (--no-slots)");
}

reply monitor::bare_health() const {
  hosted_model* host = api_.models().current();
  if (!host || api_.models().fault())
    return routes::refuse(503, host ? "the engine has failed" : "the model is loading");
  return {.body = host->model().trouble() ? R"({"status":"degraded"})" : R"({"status":"ok"})"};
}

}  // namespace moraine::server
