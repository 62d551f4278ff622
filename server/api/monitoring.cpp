#include "api/monitoring.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <format>

#include "api/plan_json.hpp"
#include "api/settings.hpp"
#include "moraine/text/utf8.hpp"
#include "options/version.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// Prometheus's text format.
class exposition {
 public:
  using series = std::initializer_list<std::pair<std::string_view, double>>;

  void add(std::string_view name, std::string_view help, double value) {
    declare(name, help);
    text_ += std::format("moraine_{} {}\n", name, value);
  }

  void add(std::string_view name, std::string_view help, std::string_view label, series values) {
    declare(name, help);
    for (const auto& [each, value] : values)
      text_ += std::format("moraine_{}{{{}=\"{}\"}} {}\n", name, label, each, value);
  }

  reply finish() { return {200, std::move(text_), {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}}; }

 private:
  void declare(std::string_view name, std::string_view help) {
    text_ += std::format("# HELP moraine_{0} {1}\n# TYPE moraine_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }

  std::string text_;
};

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// The current model's state. Its counters have those of the others added, so that they never fall.
engine_status status_for_metrics(const model_set& models, const engine& current) {
  using status = engine_status;
  status sum = current.status();
  sum.waiting += models.waiting();
  for (hosted_model* other : models.opened()) {
    if (&other->model() == &current) continue;
    const status more = other->model().status();
    for (const auto counter : {&status::requests, &status::read_tokens, &status::cached_tokens, &status::answer_tokens,
                               &status::experts_in_vram, &status::experts_in_ram, &status::experts_on_disk,
                               &status::drafted_tokens, &status::accepted_drafts}) {
      sum.*counter += more.*counter;
    }
    for (const auto counter : {&status::prompt_seconds, &status::answer_seconds}) sum.*counter += more.*counter;
  }
  return sum;
}

reply metrics(const model_set& models, const engine& model, int connections, int restarts) {
  const engine_status now = status_for_metrics(models, model);
  exposition out;
  out.add("healthy", "1 unless the engine has failed or its last request did.", !models.fault() && !model.trouble());
  out.add("loaded", "1 while the model is in memory.", is_loaded(model));
  out.add("restarts", "Recent restarts after faults.", restarts);
  out.add("connections", "Open connections, WebSockets included.", connections);
  out.add("context_tokens", "The most tokens of one prompt and its answer.", model.plan().context);
  out.add("slots", "Requests that can run at once.", model.plan().sequences);
  out.add("requests_running", "Requests that have a slot.", std::ranges::count_if(now.slots, &slot_status::busy));
  out.add("requests_waiting", "Requests in the queue.", now.waiting);
  out.add("requests_total", "Requests that have ended, in any way.", now.requests);
  out.add("prompt_tokens_total", "Tokens of prompts, read or taken from the prefix cache.", "source",
          {{"computed", now.read_tokens}, {"cache", now.cached_tokens}});
  out.add("prompt_seconds_total", "Time spent reading prompts.", now.prompt_seconds);
  out.add("prompt_tokens_per_second", "Computed tokens, on average since the start.",
          ratio(now.read_tokens, now.prompt_seconds));
  out.add("answer_tokens_total", "Generated tokens.", now.answer_tokens);
  out.add("answer_seconds_total", "Time spent generating.", now.answer_seconds);
  out.add("answer_tokens_per_second", "Of all slots together, on average since the start.",
          ratio(now.answer_tokens, now.answer_seconds));
  out.add("expert_picks_total", "Where the experts that answers picked were found.", "tier",
          {{"vram", now.experts_in_vram}, {"ram", now.experts_in_ram}, {"disk", now.experts_on_disk}});
  const auto &vram = now.prefixes_in_vram, &ram = now.prefixes_in_ram, &disk = now.prefixes_on_disk;
  out.add("prefix_entries", "Saved prefixes.", "tier",
          {{"vram", vram.entries}, {"ram", ram.entries}, {"disk", disk.entries}});
  out.add("prefix_bytes", "What the saved prefixes take.", "tier",
          {{"vram", vram.bytes}, {"ram", ram.bytes}, {"disk", disk.bytes}});
  out.add("draft_tokens_total", "Tokens that were drafted.", now.drafted_tokens);
  out.add("draft_tokens_accepted_total", "Drafted tokens that the model confirmed.", now.accepted_drafts);
  return out.finish();
}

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

reply properties(hosted_model& host) {
  const engine& model = host.model();
  const json::object settings{{"n_ctx", model.plan().context},
                              {"params", default_sampling(model, host.request_defaults())}};
  return {.body = json::serialize(json::object{{"default_generation_settings", settings},
                                               {"total_slots", model.plan().sequences},
                                               {"model_alias", host.name().id},
                                               {"model_path", detail::to_valid_utf8(host.name().file.string())},
                                               {"chat_template", detail::to_valid_utf8(host.chat_template())},
                                               {"modalities", json::object{{"vision", false}, {"audio", false}}},
                                               {"endpoint_slots", true},
                                               {"endpoint_metrics", true},
                                               {"build_info", "moraine " + std::string(version)},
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
  if (path == "/metrics") return metrics(models, host->model(), connections, api_.restarts());
  return path == "/slots" ? slots(host->model()) : properties(*host);
}

reply monitor::bare_health() const {
  hosted_model* host = api_.models().current();
  if (!host || api_.models().fault())
    return routes::refuse(503, host ? "the engine has failed" : "the model is loading");
  return {.body = host->model().trouble() ? R"({"status":"degraded"})" : R"({"status":"ok"})"};
}

}  // namespace moraine::server
