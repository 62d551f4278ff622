// `moraine bench`: the speed of prompts and answers on this machine, and where the time of an answer's step goes.
#include <boost/json/serialize.hpp>
#include <format>
#include <iostream>
#include <random>

#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "moraine/model/summary.hpp"
#include "options/console.hpp"
#include "options/text_file.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// Words in no order, so that prompt lookup finds nothing, and then the start of something long.
std::string made_up_text(int words, unsigned seed) {
  std::istringstream list(
      "the of and a to in is was for that on with as by at from it an be this which or are not but have had one all "
      "river market engine winter letter garden number window history music doctor village paper light stone table "
      "make carry build follow measure explain remember open find change small early green heavy quiet common");
  const std::vector<std::string> known{std::istream_iterator<std::string>(list), {}};
  std::mt19937 random(seed);
  std::string text;
  for (int i = 0; i < words; ++i) text += known[random() % known.size()] + (i % 12 == 11 ? ". " : " ");
  return text + "\n\nA history of the bicycle\n\nThe first vehicles with two wheels";
}

summary run_case(engine& model, const std::string& text, int prompt_tokens, int answer_tokens, sampling drawing) {
  drawing.seed = drawing.seed.value_or(0);
  std::vector<token> tokens = model.tokenize(text, {.parse_special = false});
  if (tokens.size() > static_cast<std::size_t>(prompt_tokens))
    tokens.erase(tokens.begin(), tokens.end() - prompt_tokens);
  generation events = model.generate(
      {.prompt = std::move(tokens), .sampling = std::move(drawing), .max_tokens = answer_tokens, .ignore_eos = true});
  summary totals;
  while (const auto next = events.next()) {
    if (const auto* last = std::get_if<summary>(&*next)) totals = *last;
  }
  return totals;
}

/// What the counters gained between two moments.
struct gain {
  engine_status before, after;

  template <class T>
  double operator()(T engine_status::* counter) const {
    return static_cast<double>(after.*counter - before.*counter);
  }

  /// Resident experts are not counted.
  double vram_share(const plan& chosen) const {
    const double hits = (*this)(&engine_status::experts_in_vram);
    const double all = hits + (*this)(&engine_status::experts_in_ram) + (*this)(&engine_status::experts_on_disk);
    return all > 0 ? hits / all : chosen.stages.back().expert_slots > 0 ? 1 : 0;
  }
};

/// The host cannot see into a graph, so a GPU's own time is split by the bytes that it reads.
double share_of_hits(const plan& chosen, const model_summary& config, double rows, double hit_rate) {
  double dense = 0, hits = 0;
  for (const stage_plan& stage : chosen.stages) {
    dense += static_cast<double>(stage.vram.dense);
    if (stage.expert_slots == 0) continue;
    const double expert = static_cast<double>(stage.vram.experts) / stage.expert_slots;
    hits += rows * stage.layers * config.experts_used * expert * hit_rate;
  }
  return hits > 0 ? hits / (dense + hits) : 0;
}

json::object step_milliseconds(const gain& gained, const plan& chosen, const model_summary& config) {
  const double steps = std::max(gained(&engine_status::windows), 1.0);
  const auto each_step = [&](double engine_status::* counter) { return 1000 * gained(counter) / steps; };
  json::object parts{{"dense", 0.0},
                     {"hits", 0.0},
                     {"cpu", each_step(&engine_status::cpu_expert_seconds)},
                     {"link", each_step(&engine_status::link_seconds)},
                     {"disk", each_step(&engine_status::disk_seconds)},
                     {"drafting", each_step(&engine_status::draft_seconds)},
                     {"sampling", each_step(&engine_status::sampling_seconds)}};
  double rest = each_step(&engine_status::answer_seconds);
  for (const auto& part : parts) rest = std::max(rest - part.value().as_double(), 0.0);
  const double hits =
      share_of_hits(chosen, config, gained(&engine_status::window_rows) / steps, gained.vram_share(chosen));
  parts["dense"] = rest * (1 - hits);
  parts["hits"] = rest * hits;
  parts["total"] = each_step(&engine_status::answer_seconds);
  return parts;
}

void print(const json::object& result) {
  const auto number = [&](const char* name) { return result.at(name).to_number<double>(); };
  std::cout << std::format("Prompt   {} tokens at {:.1f} a second\n", number("prompt_tokens"),
                           number("prompt_per_second"))
            << std::format("Answer   {} tokens at {:.1f} a second, in {} steps; {} of {} drafts were right\n",
                           number("answer_tokens"), number("answer_per_second"), number("steps"),
                           number("accepted_drafts"), number("drafted_tokens"))
            << std::format("Experts  {:.1f}% were in VRAM\nA step, in ms:\n", 100 * number("vram_hit_rate"));
  for (const auto& [name, value] : result.at("step_ms").as_object())
    std::cout << std::format("  {:<9}{:>8.2f}\n", std::string_view(name), value.as_double());
}

}  // namespace

void bench(const model_settings& settings, const bench_options& options) {
  const std::string own_text = options.text ? read_text_file(*options.text, "a prompt") : "";
  engine_options loading = reporting_to(options.json ? std::cerr : std::cout, with_given_profile(settings));
  loading.on_plan = [&, show = loading.on_plan](const plan& chosen) {
    if (options.answer >= chosen.context || options.prompt > chosen.context - options.answer)
      throw error(detail::message("--prompt and --answer together exceed the context of ", chosen.context, " tokens"));
    show(chosen);
  };
  engine model(loading);
  const int prompt = options.prompt.value_or(std::min(4096, model.plan().context - options.answer));

  // Wakes the processors, and lets the expert cache and the choice of drafts settle.
  run_case(model, made_up_text(prompt, 1), std::min(prompt, 64), std::min(options.answer, 64), options.drawing);
  gain gained{model.status(), {}};
  const summary totals =
      run_case(model, options.text ? own_text : made_up_text(prompt, 2), prompt, options.answer, options.drawing);
  gained.after = model.status();

  const auto count = [&](std::uint64_t engine_status::* counter) {
    return static_cast<std::uint64_t>(gained(counter));
  };
  const json::object result{
      {"prompt_tokens", totals.prompt_tokens - totals.cached_tokens},
      {"prompt_per_second", totals.prompt_rate()},
      {"answer_tokens", totals.answer_tokens},
      {"answer_per_second", totals.answer_rate()},
      {"steps", count(&engine_status::windows)},
      {"drafted_tokens", count(&engine_status::drafted_tokens)},
      {"accepted_drafts", count(&engine_status::accepted_drafts)},
      {"vram_hit_rate", gained.vram_share(model.plan())},
      {"step_ms", step_milliseconds(gained, model.plan(), check_model(gguf::model(loading.model)))}};
  if (options.json) {
    std::cout << json::serialize(result) << '\n';
  } else {
    print(result);
  }
}

}  // namespace moraine::server
