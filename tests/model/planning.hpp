// Machines that do not exist, and what every plan for one must hold.
#pragma once

#include "model/hollow_model.hpp"

namespace moraine::test {

inline machine without_card(std::uint64_t ram = 64 * gib) { return {{}, ram, 8}; }

inline void add_card(machine& host, std::uint64_t vram, int architecture) {
  host.gpus.push_back(imagined_gpu(architecture, vram));
  host.gpus.back().device = static_cast<int>(host.gpus.size()) - 1;
}

inline machine with_card(std::uint64_t vram, int architecture = 86, std::uint64_t ram = 64 * gib) {
  machine host = without_card(ram);
  add_card(host, vram, architecture);
  return host;
}

/// As Windows would offer it, with so much RAM installed. It grants 90% of each card, and the first has a display.
inline machine on_windows(machine host, std::uint64_t ram, std::uint64_t page_file) {
  for (gpu_info& card : host.gpus) {
    card.drives_display = true;
    card.budgets = {(card.free_bytes + card.context_bytes) / 10 * 9, ram / 2, card.device == 0};
  }
  host.commit_bytes = host.free_ram_bytes + page_file;
  return host;
}

/// Windows refuses none of these in time.
inline void check_budgets(const plan& p, const machine& host) {
  std::uint64_t committed = p.ram.used();
  for (const stage_plan& stage : p.stages) {
    if (!stage.gpu) continue;
    const gpu_info& card = host.gpus.at(stage.gpu->device);
    committed += stage.vram.used() - card.context_bytes;
    if (!card.budgets) continue;
    BOOST_TEST(stage.vram.used() + stage.vram.reserve <= card.budgets->vram_bytes);
    BOOST_TEST(p.pin_limit.value_or(UINT64_MAX) < card.budgets->pinned_bytes);
    BOOST_TEST((p.kv_resident == 0 || p.stages.size() > host.gpus.size() || p.ram.sequences < p.pin_limit));
  }
  BOOST_TEST(committed < host.commit_bytes.value_or(UINT64_MAX));
}

/// For a plan of Flash-Next, unless the layers and the experts of each are given.
inline void check_sound(const plan& p, const machine& host, int layers = 48, int experts = 512) {
  constexpr std::uint64_t smallest_expert = 1'200'000;
  BOOST_TEST_INFO_SCOPE(describe(p));
  int next_layer = 0;
  std::uint64_t ram_slots = 0;
  for (const stage_plan& stage : p.stages) {
    const int heads = p.draft_head && &stage == &p.stages.back() ? 1 : 0;
    BOOST_TEST(
        (stage.first_layer == next_layer && stage.layers > 0 && stage.experts == experts * (stage.layers + heads)));
    next_layer += stage.layers;
    ram_slots += stage.ram_slots;
    BOOST_TEST((0 <= stage.expert_slots && stage.expert_slots <= stage.experts));
    BOOST_TEST((0 <= stage.ram_slots && stage.ram_slots <= stage.experts));
    BOOST_TEST(stage.vram.fits());
    BOOST_TEST(stage.vram.experts >= stage.expert_slots * smallest_expert);
    const gpu_info card = stage.gpu ? host.gpus.at(stage.gpu->device) : gpu_info{};
    BOOST_TEST(stage.vram.budget <= card.free_bytes + card.context_bytes);
  }
  BOOST_TEST(next_layer == layers);
  check_budgets(p, host);
  BOOST_TEST(p.ram.fits());
  BOOST_TEST(p.ram.budget <= host.free_ram_bytes);
  BOOST_TEST(p.ram.experts >= ram_slots * smallest_expert);
  BOOST_TEST((0 < p.batch && p.batch <= p.span && p.span <= p.context));
  BOOST_TEST((std::isfinite(p.predicted_token_ms) && p.predicted_token_ms > 0));
}

/// A plan that must exist, with the context, KV format and batch that were wished.
inline plan granted(const gguf::model& file, const machine& host, const wishes& wanted) {
  plan p = make_plan(file, host, wanted);
  check_sound(p, host);
  BOOST_TEST_INFO_SCOPE(describe(p));
  BOOST_TEST(p.context == wanted.context.value_or(p.context));
  BOOST_TEST(p.batch == wanted.prefill_batch.value_or(p.batch));
  BOOST_CHECK(p.kv == wanted.kv);
  return p;
}

}  // namespace moraine::test
