#include "api/metrics.hpp"

#include <algorithm>
#include <format>
#include <utility>

namespace moraine::server {
namespace {

class exposition {
 public:
  using series = std::initializer_list<std::pair<std::string_view, double>>;

  explicit exposition(std::string_view prefix) : prefix_(prefix) {}

  /// The name says which kind it is.
  void add(std::string_view name, std::string_view help, double value) {
    declare(name, help);
    text_ += std::format("{}{} {}\n", prefix_, name, value);
  }

  void add(std::string_view name, std::string_view help, std::string_view label, series values) {
    declare(name, help);
    for (const auto& [each, value] : values) {
      text_ += std::format("{}{}{{{}=\"{}\"}} {}\n", prefix_, name, label, each, value);
    }
  }

  std::string finish() { return std::move(text_); }

 private:
  void declare(std::string_view name, std::string_view help) {
    text_ += std::format("# HELP {0}{1} {2}\n# TYPE {0}{1} {3}\n", prefix_, name, help,
                         name.ends_with("_total") || name.ends_with("_max") ? "counter" : "gauge");
  }

  std::string_view prefix_;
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
    for (const auto counter :
         {&status::requests, &status::read_tokens, &status::cached_tokens, &status::answer_tokens,
          &status::experts_in_vram, &status::experts_in_ram, &status::experts_on_disk, &status::drafted_tokens,
          &status::accepted_drafts, &status::draft_rounds, &status::windows, &status::window_rows}) {
      sum.*counter += more.*counter;
    }
    for (const auto counter : {&status::prompt_seconds, &status::answer_seconds}) sum.*counter += more.*counter;
    sum.longest_sequence = std::max(sum.longest_sequence, more.longest_sequence);
  }
  return sum;
}

std::string own_metrics(const routes& api, const engine& model, const engine_status& now, int connections) {
  const model_set& models = api.models();
  exposition out("moraine_");
  out.add("healthy", "1 unless the engine has failed or its last request did.", !models.fault() && !model.trouble());
  out.add("loaded", "1 while the model is in memory.", is_loaded(model));
  out.add("restarts", "Recent restarts after faults.", api.restarts());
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

/// As in llama.cpp, the speeds are those since the scrape `before`.
std::string llama_metrics(const engine_status& now, const engine_status& before) {
  exposition out("llamacpp:");
  out.add("prompt_tokens_total", "Tokens of prompts that were computed.", now.read_tokens);
  out.add("prompt_tokens_cached_total", "Tokens of prompts that were cached.", now.cached_tokens);
  out.add("prompt_seconds_total", "Time spent reading prompts.", now.prompt_seconds);
  out.add("tokens_predicted_total", "Generated tokens.", now.answer_tokens);
  out.add("tokens_predicted_seconds_total", "Time spent generating.", now.answer_seconds);
  out.add("n_decode_total", "Steps of answers.", now.windows);
  out.add("n_tokens_max", "The longest prompt with its answer.", now.longest_sequence);
  out.add("spec_decode_num_draft_tokens_total", "Tokens that were drafted.", now.drafted_tokens);
  out.add("spec_decode_num_accepted_tokens_total", "Drafted tokens that the model confirmed.", now.accepted_drafts);
  out.add("spec_decode_num_drafts_total", "The times that drafts were checked.", now.draft_rounds);
  out.add("prompt_tokens_seconds", "Computed tokens a second, since the last scrape.",
          ratio(now.read_tokens - before.read_tokens, now.prompt_seconds - before.prompt_seconds));
  out.add("predicted_tokens_seconds", "Generated tokens a second, since the last scrape.",
          ratio(now.answer_tokens - before.answer_tokens, now.answer_seconds - before.answer_seconds));
  out.add("requests_processing", "Requests that have a slot.", std::ranges::count_if(now.slots, &slot_status::busy));
  out.add("requests_deferred", "Requests in the queue.", now.waiting);
  out.add("n_busy_slots_per_decode", "Answers in a step, on average.",
          ratio(static_cast<double>(now.window_rows) - now.drafted_tokens, now.windows));
  return out.finish();
}

}  // namespace

reply metrics_page::scrape(const routes& api, int connections) {
  const engine& model = api.models().current()->model();
  const engine_status now = status_for_metrics(api.models(), model);
  std::string text = api.offered().like_llama ? "" : own_metrics(api, model, now, connections);
  if (api.offered().llama_metrics) text += llama_metrics(now, std::exchange(last_scrape_, now));
  return {200,
          std::move(text),
          {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"},
           {"Process-Start-Time-Unix", std::to_string(started_)}}};
}

}  // namespace moraine::server
