#include "monitoring.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <format>

#include "commands.hpp"
#include "moraine/engine/sampler.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/text/utf8.hpp"
#include "text_file.hpp"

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

reply metrics(const engine& model, int connections, int restarts) {
  const engine_status now = model.status();
  exposition out;
  out.add("healthy", "1 unless the engine has failed or its last request did.", !model.fault() && !model.trouble());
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

/// Under llama.cpp's names.
json::object default_sampling(const gguf::metadata& meta, const json::object& request_defaults) {
  const detail::sampling_values model = detail::recommended_sampling(meta);
  const auto tidy = [](float value) { return std::round(value * 1e6) / 1e6; };
  json::object values{{"temperature", tidy(model.temperature)},
                      {"top_k", model.top_k},
                      {"top_p", tidy(model.top_p)},
                      {"min_p", tidy(model.min_p)},
                      {"repeat_penalty", tidy(model.repetition_penalty)},
                      {"presence_penalty", tidy(model.presence_penalty)},
                      {"frequency_penalty", tidy(model.frequency_penalty)},
                      {"n_predict", -1}};
  for (const auto& [name, value] : request_defaults)
    values[name == "repetition_penalty" ? "repeat_penalty" : name] = value;
  return values;
}

}  // namespace

void monitor::describe(const engine& model, const engine_options& loaded) {
  const gguf::model file(loaded.model);
  const std::string source = loaded.chat_template ? read_text_file(*loaded.chat_template, "a chat template")
                                                  : file.meta().get<std::string>("tokenizer.chat_template", {});
  const json::object settings{{"n_ctx", model.plan().context},
                              {"params", default_sampling(file.meta(), api_.options().request_defaults)}};
  properties_ = json::serialize(json::object{{"default_generation_settings", settings},
                                             {"total_slots", model.plan().sequences},
                                             {"model_alias", api_.options().model_id},
                                             {"model_path", detail::to_valid_utf8(loaded.model.string())},
                                             {"chat_template", detail::to_valid_utf8(source)},
                                             {"modalities", json::object{{"vision", false}, {"audio", false}}},
                                             {"endpoint_slots", true},
                                             {"endpoint_metrics", true},
                                             {"is_sleeping", false},
                                             {"build_info", "moraine " + std::string(version)}});
}

std::optional<reply> monitor::handle(std::string_view method, std::string_view path, int connections) const {
  if (path.ends_with('/')) path.remove_suffix(1);
  if (path != "/metrics" && path != "/props" && path != "/slots") return std::nullopt;
  if (method != "GET") {
    reply wrong = routes::refuse(405, detail::message(path, " takes GET, not ", method));
    wrong.headers.emplace_back("Allow", "GET");
    return wrong;
  }
  const engine* model = api_.model();
  if (!model) return routes::refuse(503, "the model is loading");
  if (path == "/metrics") return metrics(*model, connections, api_.options().restarts);
  return path == "/slots" ? slots(*model) : reply{.body = properties_};
}

reply monitor::bare_health() const {
  const engine* model = api_.model();
  if (!model || model->fault()) return routes::refuse(503, model ? "the engine has failed" : "the model is loading");
  return {.body = model->trouble() ? R"({"status":"degraded"})" : R"({"status":"ok"})"};
}

}  // namespace moraine::server
