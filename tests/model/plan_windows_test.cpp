// Machines with the limits of Windows: budgets for VRAM and for pinned RAM, and a commit limit over both.
#include "model/planning.hpp"
#include "moraine/check/driver_advice.hpp"
#include "moraine/plan/speed.hpp"
#include "moraine/plan/system_limits.hpp"

namespace moraine::test {

BOOST_FIXTURE_TEST_SUITE(windows_plans, flash_next)

BOOST_AUTO_TEST_CASE(a_6_gb_card_with_32_gb_of_ram) {
  const machine host = on_windows(with_card(6143 * mib, 86, 25 * gib), 32 * gib, 8 * gib);
  const plan p = granted(open(), host, {.context = 81'920, .kv = kv_format::k8v4});
  BOOST_TEST(p.stages.back().vram.reserve == 512 * mib);
  BOOST_TEST((p.pin_limit == 12 * gib && p.ram.experts > 16 * gib && count_experts(p).ssd > 0));
  BOOST_TEST(describe(p).find("Windows limits pinned RAM") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_12_gb_card_with_a_display_and_a_prompt_of_165_000) {
  const auto file = open();
  const machine host = on_windows(with_card(12 * gib, 120, 56 * gib), 64 * gib, 9 * gib);
  wishes wanted{.context = 165'000 + 4096, .kv = kv_format::int8};
  const plan p = granted(file, host, wanted);
  BOOST_TEST_REQUIRE(p.stages.size() == 1U);
  BOOST_TEST(p.stages[0].vram.budget == host.gpus[0].budgets->vram_bytes);
  BOOST_TEST(p.stages[0].vram.reserve == p.stages[0].vram.budget / 12);
  BOOST_TEST((p.pin_limit == 28 * gib && count_experts(p).ssd == 0));
  wanted.vram_reserve = 1728 * mib;
  wanted.prefill_batch = 6400;
  BOOST_TEST(granted(file, host, wanted).stages.back().vram.reserve == 1728 * mib);
}

BOOST_AUTO_TEST_CASE(a_second_card_without_a_display_keeps_a_small_reserve) {
  machine host = with_card(16 * gib, 120);
  add_card(host, 12 * gib, 86);
  const plan p = granted(open(), on_windows(host, 80 * gib, 40 * gib), {.devices = {0, 1}});
  BOOST_TEST((p.stages.at(0).vram.reserve > gib && p.stages.at(1).vram.reserve == 128 * mib));
}

BOOST_AUTO_TEST_CASE(what_is_in_use_counts_against_the_budgets) {
  machine host = with_card(12 * gib);
  gpu_info& card = host.gpus[0];
  card.budgets = budgets_of({10 * gib, gib, 16 * gib, 8 * gib, true}, card.context_bytes);
  const plan p = granted(open(), host, {});
  BOOST_TEST((p.stages.back().vram.budget == 9 * gib + card.context_bytes && p.pin_limit == 6 * gib));
  const driver_budgets overdrawn = budgets_of({gib, 2 * gib, gib, 2 * gib}, 0);
  BOOST_TEST((overdrawn.vram_bytes == 0U && overdrawn.pinned_bytes == 0U));
}

BOOST_AUTO_TEST_CASE(a_missing_or_old_driver_is_named) {
  BOOST_TEST(driver_advice(0, 13'000).value().find("no NVIDIA driver") != std::string::npos);
  const std::string old = driver_advice(12'080, 13'020).value();
  BOOST_TEST((old.find("CUDA 12.8") != old.npos && old.find("580 or newer") != old.npos));
  BOOST_TEST(!(driver_advice(13'000, 13'020) || driver_advice(14'000, 13'000)));
}

BOOST_AUTO_TEST_CASE(no_wish_pins_beyond_the_budget) {
  const auto file = open();
  const machine host = on_windows(with_card(12 * gib), 64 * gib, 32 * gib);
  BOOST_CHECK(granted(file, host, {.pin_limit = 60 * gib}).pin_limit == 28 * gib);
  BOOST_CHECK(granted(file, host, {.pin_limit = 6 * gib}).pin_limit == 6 * gib);
}

BOOST_AUTO_TEST_CASE(transfer_buffers_are_pinned_before_kv) {
  const auto file = open();
  machine host = on_windows(with_card(12 * gib), 64 * gib, 32 * gib);
  host.gpus[0].budgets->pinned_bytes = 1500 * mib;
  const plan p = granted(file, host, {.kv_resident = 8192});
  BOOST_TEST(p.kv_resident == 0);
  BOOST_TEST(describe(p).find("what Windows lets it pin") != std::string::npos);
  host.gpus[0].budgets->pinned_bytes = 100 * mib;
  check_refused<does_not_fit>([&] { make_plan(file, host, {}); }, {"pinned RAM", "100 MiB of shared GPU memory"});
}

BOOST_AUTO_TEST_CASE(a_small_page_file_costs_ram_first_and_is_named) {
  const auto file = open();
  machine host = on_windows(with_card(12 * gib, 86, 40 * gib), 48 * gib, 64 * gib);
  const plan roomy = granted(file, host, {.context = 8192});
  BOOST_TEST(describe(roomy).find("page file") == std::string::npos);

  host.commit_bytes = 30 * gib;
  const plan tight = granted(file, host, {.context = 8192});
  BOOST_TEST(tight.ram.experts < roomy.ram.experts - 10 * gib);
  BOOST_TEST(tight.stages.back().expert_slots > roomy.stages.back().expert_slots - 48);
  BOOST_TEST(describe(tight).find("a larger page file") != std::string::npos);
  BOOST_TEST(usual_ram_bytes(host) + usual_vram_bytes(host.gpus[0]) < 30 * gib);

  host.commit_bytes = 9 * gib;  // Less than the card has.
  BOOST_TEST(granted(file, host, {.context = 8192}).stages.back().expert_slots < tight.stages.back().expert_slots);

  host.commit_bytes = 3 * gib;
  check_refused<does_not_fit>([&] { make_plan(file, host, {}); }, {"page file", "3.00 GiB"});
  check_refused<does_not_fit>([&] { make_plan(file, host, {.devices = {cpu_device}}); }, {"page file"});
}

BOOST_AUTO_TEST_CASE(a_card_that_is_named_twice_is_charged_for_both_stages) {
  machine host = with_card(24 * gib);
  host.gpus.push_back(host.gpus[0]);
  host = on_windows(host, 64 * gib, 0);
  for (const std::uint64_t commit : {14, 30}) {
    host.commit_bytes = commit * gib;
    granted(open(), host, {.devices = {0, 0}, .context = 8192});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
