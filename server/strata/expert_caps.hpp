// Strata limits the memory of the experts, and the planner that of everything. This turns the one into the other.
#pragma once

#include <algorithm>
#include <map>
#include <ostream>

#include "moraine/engine/runner/runner.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/model/config.hpp"
#include "moraine/model/draft_file.hpp"
#include "options/console.hpp"
#include "options/settings.hpp"

namespace moraine::server {

/// As an engine with these options would see it.
inline gguf::model open_for_planning(const engine_options& options) {
  gguf::model file(options.model);
  if (options.wishes.drafts && options.wishes.draft_head) detail::add_draft_head(file, options.draft_head);
  detail::check_model(file);
  return file;
}

inline std::uint64_t largest_expert_bytes(const gguf::model& file) {
  std::map<std::string, std::uint64_t> layers;
  for (const gguf::tensor& each : file.tensors()) {
    if (each.name.ends_with("_exps.weight")) layers[each.name.substr(0, each.name.find(".ffn"))] += each.bytes;
  }
  const auto config = detail::read_config(file);
  layers.erase(detail::message("blk.", config.layer_count()));  // The draft head's.
  std::uint64_t largest = 0;
  for (const auto& [name, bytes] : layers) largest = std::max(largest, bytes);
  return largest / std::max(config.experts, 1);
}

/// Lowers `wishes::vram` and `wishes::ram` until the experts are within the caps, as far as all else stays in place.
class expert_capper {
 public:
  expert_capper(const gguf::model& file, const machine& host, const wishes& wanted)
      : file_(file), host_(host), wanted_(wanted), plan_(make_plan(file, host, wanted)) {
    wanted_.context = plan_.context;
    wanted_.kv_resident = plan_.kv_resident;
    wanted_.vram.clear();
    wanted_.layer_split.clear();
    for (const stage_plan& stage : plan_.stages) {
      if (!stage.gpu) continue;
      if (!wanted_.vram.empty()) wanted_.layer_split.push_back(stage.first_layer);
      wanted_.vram.push_back(stage.vram.budget);
    }
  }

  /// With less of one memory a plan may give up drafts, which leaves more of the other to the experts. So twice.
  wishes apply(const expert_caps& caps, std::ostream& notes) {
    std::ostream unheard(nullptr);
    lower_both(caps, unheard);
    lower_both(caps, notes);
    return wanted_;
  }

 private:
  void lower_both(const expert_caps& caps, std::ostream& notes) {
    const std::size_t cards = wanted_.vram.size(), first = plan_.stages.size() - cards;
    for (std::size_t card = 0; caps.vram_experts && card < cards; ++card) {
      lower(
          "--expert-cache", *caps.vram_experts * largest_expert_bytes(file_), notes,
          [&](const plan& chosen) { return chosen.stages[first + card].vram; },
          [&](wishes& less, std::uint64_t bytes) { less.vram[card] = bytes; });
    }
    if (caps.ram_bytes) {
      lower(
          "--resident-budget-gib", *caps.ram_bytes, notes, [](const plan& chosen) { return chosen.ram; },
          [](wishes& less, std::uint64_t bytes) { less.ram = bytes; });
    }
  }

  /// A long prompt borrows its scratch from the experts, so not all that they take can always be given up.
  template <class Use, class Limit>
  void lower(const char* flag, std::uint64_t cap, std::ostream& notes, Use use_in, Limit limit) {
    constexpr int attempts = 16;
    const auto excess = [&] { return use_in(plan_).experts - std::min(use_in(plan_).experts, cap); };
    std::uint64_t step = excess();
    for (int attempt = 0; attempt < attempts && step > 0; ++attempt) {
      wishes less = wanted_;
      limit(less, use_in(plan_).used() + use_in(plan_).reserve - step);
      step = adopt(less) ? std::min(step, excess()) : step / 2;
    }
    if (excess() == 0) return;
    print_note(notes, detail::message(flag, " is too small: the experts get ", use_in(plan_).experts / detail::mib,
                                      " MiB, the least with which everything else stays in place"));
  }

  bool adopt(const wishes& less) {
    try {
      plan smaller = make_plan(file_, host_, less);
      if (!std::ranges::equal(smaller.stages, plan_.stages, {}, &stage_plan::layers, &stage_plan::layers)) return false;
      plan_ = std::move(smaller);
      wanted_ = less;
      return true;
    } catch (const does_not_fit&) {
      return false;
    }
  }

  const gguf::model& file_;
  const machine& host_;
  wishes wanted_;
  plan plan_;
};

}  // namespace moraine::server
