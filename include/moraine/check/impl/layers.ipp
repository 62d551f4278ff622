#pragma once

#include "moraine/check/layers.hpp"
#include "moraine/check/reference.hpp"
#include "moraine/check/reference_choices.hpp"
#include "moraine/check/reference_residual.hpp"
#include "moraine/engine/runner/runner.hpp"

namespace moraine::detail {
namespace {

/// Returns the logits of the checked rows. `record` may be null.
table run_tokens(runner& engine, const plan& chosen, std::span<const token> tokens, checked_rows rows,
                 layer_record* record) {
  table logits{rows.count(), chosen.vocabulary};
  const int sequence = engine.open();
  for (int done = 0, count = 0, steps = 0; done < rows.end; done += count) {
    const bool prompt = done < rows.decoded;
    count = prompt ? std::min(rows.decoded - done, chosen.span) : std::min(steps++ % 3 + 1, rows.end - done);
    std::vector<token> own(tokens.begin() + done, tokens.begin() + done + count);
    // These drafts are taken back, and the next step shows their positions again.
    if (!prompt && count == 2) own.resize(std::max(count, std::min({4, chosen.draft_window, rows.end - done})), 0);
    if (record) record->position = done;
    const int all = static_cast<int>(own.size());
    const segment next{sequence, own, std::clamp(done + all - rows.first, 0, all), {}, all > count};
    const auto keep = [&](int, int index, logit_view row) {
      std::ranges::copy(row, logits[done + index - rows.first]);
    };
    engine.step(std::array{next}, {.logits = keep, .probe = record, .kept = [&](int) { return count; }});
  }
  engine.close(sequence);
  return logits;
}

/// Collects the verdicts.
class judge {
 public:
  judge(const gguf::model& file, checked_rows rows, trial_report& report) : file_(file), rows_(rows), report_(report) {}

  void values(int layer, const char* part, std::initializer_list<std::string_view> tensors, const table& got,
              const table& expected) {
    add(layer, part, tensors, distances(got, expected));
  }

  void block(int layer, const char* part, std::initializer_list<std::string_view> tensors, const table& got,
             const block_outputs& expected) {
    part_verdict& verdict = add(layer, part, tensors, distances(got, expected.right));
    if (expected.rounded) {
      // The errors of 4-bit codes cannot be reproduced, as the least difference changes a code. Their size can.
      const auto [prompt, steps] = distances(*expected.rounded, expected.right);
      verdict.prompt_limit += prompt;
      verdict.step_limit += steps;
    }
    const auto [prompt, steps] = distances(got, expected.faulty);
    report_.sees_fault.back() = prompt > verdict.prompt_limit || steps > verdict.step_limit;
  }

  void choices(int layer, const char* part, std::string_view tensor, const std::vector<reference::regret>& rows) {
    add(layer, part, {tensor}, for_both([&](int first, int end) {
          reference::regret sum;
          for (int t = first; t < end; ++t) sum = {sum.lost + rows[t].lost, sum.spread + rows[t].spread};
          return sum.lost == 0 ? 0 : sum.lost / sum.spread;
        }));
  }

 private:
  /// For the prompt's rows, and for those of the steps.
  std::array<double, 2> for_both(const auto& error) const {
    return {error(0, rows_.decoded - rows_.first), error(rows_.decoded - rows_.first, rows_.count())};
  }

  std::array<double, 2> distances(const table& got, const table& expected) const {
    return for_both([&](int first, int end) {
      const auto own = [&](const table& all) {
        return std::span(all.values).subspan(at(first, all.width), at(end - first, all.width));
      };
      return relative_rms(own(got), own(expected));
    });
  }

  /// Of the matrices whose names, after the layer's number, start in one of these ways.
  std::string formats_of(int layer, std::initializer_list<std::string_view> starts) const {
    const std::string prefix = message("blk.", layer, ".");
    std::set<std::string_view> names;
    for (const gguf::tensor& each : file_.tensors()) {
      std::string_view name = each.name;
      name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
      const bool meant = std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
      if (meant && each.shape[0] >= group_size && each.shape[1] > 1 && name.ends_with(".weight"))
        names.insert(gguf::type_name(each.format));
    }
    std::string text;
    for (const std::string_view name : names) text += message(text.empty() ? "" : " ", name);
    return text;
  }

  part_verdict& add(int layer, const char* part, std::initializer_list<std::string_view> tensors,
                    std::array<double, 2> errors) {
    report_.sees_fault.emplace_back();
    return report_.parts.emplace_back(part_verdict{layer, part, formats_of(layer, tensors), errors[0], errors[1],
                                                   layer_trial::limit, layer_trial::limit});
  }

  const gguf::model& file_;
  checked_rows rows_;
  trial_report& report_;
};

/// `between` is null unless every layer was recorded.
void judge_layer(judge& verdicts, const reference::layer& at_hand, const plan& chosen, reference::residual* between) {
  const int l = at_hand.number;
  const reference_layer blocks(at_hand.file, l, at_hand.seen, at_hand.rows, at_hand.pool, chosen.yarn_factor);
  const auto shown = [&](probed what) { return at_hand.shown(what, at_hand.rows.first); };
  if (between) {
    verdicts.values(l, at_hand.own().ngrams ? "n-grams" : "mixer input", {"hc_attn", "ple_key", "ple_value"},
                    shown(probed::mixer_in), between->mixer_input(at_hand));
  }
  if (at_hand.own().sparse()) verdicts.choices(l, "block choice", "indexer", reference::block_choice(at_hand));
  verdicts.block(l, blocks.recurrent() ? "DeltaNet" : "attention", {"attn_", "ssm_out"}, shown(probed::mixer_out),
                 blocks.mixer(chosen.kv));
  if (between) verdicts.values(l, "FFN input", {"hc_ffn"}, shown(probed::ffn_in), between->ffn_input(at_hand));
  if (blocks.has_experts()) verdicts.choices(l, "routing", "ffn_gate_inp.", reference::routing(at_hand));
  verdicts.block(l, blocks.has_experts() ? "experts" : "FFN",
                 {"ffn_gate.", "ffn_gate_exps", "ffn_gate_shexp", "ffn_gate_up", "ffn_up", "ffn_down"},
                 shown(probed::ffn_out), blocks.feed_forward());
  if (between) between->end_layer(at_hand);
}

/// Whether a run with a probe and one without do the same arithmetic. A router would amplify any difference.
bool rounds_alike(const model_config& config, const plan& chosen, checked_rows rows) {
  // A graph cuts attention for the whole context and a probed step for its position, unless an indexer bounds both.
  const bool bounded = config.index_tokens > 0 && config.index_tokens + page_tokens <= rows.decoded;
  return std::ranges::all_of(chosen.stages, [&](const stage_plan& stage) {
    // The CPU rounds a GPU's missed experts otherwise, and gets other ones in each run.
    return !stage.gpu || (bounded && (chosen.deterministic || stage.expert_slots == stage.experts));
  });
}

}  // namespace

double relative_rms(std::span<const float> got, std::span<const float> expected) {
  double errors = 0, squares = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    errors += std::pow(got[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

trial_report run_trial(const gguf::model& file, const plan& chosen, const layer_trial& trial,
                       const check_progress& progress) {
  constexpr int first_token = 1000;
  const model_config config = read_config(file, chosen.yarn_factor);
  const checked_rows rows{trial.prompt - layer_trial::checked_prompt_rows, trial.prompt, trial.prompt + trial.decode};
  std::vector<token> tokens(rows.end);
  for (int t = 0; t < rows.end; ++t) tokens[t] = (first_token + t) % chosen.vocabulary;
  layer_record record;
  record.kept_from = reference::residual::start_for(config, rows);
  std::vector<int> layers;
  for (int l = 0; l < config.layer_count(); ++l) {
    if (trial.layers.empty() || std::ranges::count(trial.layers, l) > 0) {
      layers.push_back(l);
    } else {
      record.skipped_layers.insert(l);
    }
  }

  auto engine = load_runner(file, chosen, [&](double share) { progress("loading", share); });
  const auto began = std::chrono::steady_clock::now();
  progress("checking", 0);
  const table logits = run_tokens(*engine, chosen, tokens, rows, &record);
  trial_report report;
  const expert_traffic found = engine->traffic();
  std::tie(report.in_vram, report.in_ram, report.on_ssd) = std::tie(found.in_vram, found.in_ram, found.on_disk);
  const bool repeats = trial.repeats && seconds_since(began) < trial.seconds / 4;
  const table again = repeats ? run_tokens(*engine, chosen, tokens, rows, nullptr) : table{};
  engine.reset();

  cpu::worker_pool pool(chosen.threads);
  judge verdicts(file, rows, report);
  std::optional<reference::residual> between;
  if (record.skipped_layers.empty()) between.emplace(file, config, tokens, rows);
  report.layers_left = static_cast<int>(layers.size());
  for (const int l : layers) {
    const reference::layer at_hand{file, config, l, record.layers.at(l), rows, pool};
    judge_layer(verdicts, at_hand, chosen, between ? &*between : nullptr);
    if (--report.layers_left == 0 && between) {
      verdicts.values(l, "logits", {file.find("output.weight") ? "output." : "token_embd."}, logits,
                      between->logits(at_hand));
    }
    progress("checking", 1 - report.layers_left / static_cast<double>(layers.size()));
    if (seconds_since(began) > trial.seconds) break;
  }
  if (repeats && rounds_alike(config, chosen, rows))
    verdicts.values(config.layer_count() - 1, "repeated run", {}, again, logits);
  return report;
}

}  // namespace moraine::detail
