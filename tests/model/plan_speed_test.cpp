// Estimates of speed, against what was measured and against what must hold on any machine.
#include "model/planning.hpp"
#include "moraine/plan/speed.hpp"

namespace moraine::test {
namespace {

/// A row of docs/performance.md, in tokens a second.
struct measured_row {
  const char* name;
  std::uint64_t vram;
  int multiprocessors;
  wishes wanted;
  double decode;
  std::map<int, double> prompts;
  double disk_reads = 1e9;
};

machine h200_host(const measured_row& row) {
  machine host = with_card(row.vram * gib, 90, 120 * gib);
  host.cores = 16;
  host.gpus[0].multiprocessors = row.multiprocessors;
  host.gpus[0].bytes_per_second = 4.8e12;
  host.gpus[0].rates = {55e9, 152e9, 52e9, 145e9};
  host.disk_rate = 2.3e9;
  host.disk_reads = row.disk_reads;
  return host;
}

speed_estimate estimated(const gguf::model& file, const machine& host, wishes wanted = {}) {
  wanted.context = 40960;
  return estimate_speed(file, host, granted(file, host, wanted));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(speeds)

BOOST_FIXTURE_TEST_CASE(estimates_are_within_a_quarter_of_the_measured_speeds, flash_next) {
  add_head();
  const auto file = open();
  const measured_row rows[] = {
      {"desktop", 12, 48, {.threads = 6}, 142, {{4096, 5158}, {32'768, 9501}}},
      {"12 GiB", 12, 132, {}, 177, {{4096, 6806}, {32'768, 20'569}}},
      {"6 GiB", 6, 132, {}, 109, {{256, 868}, {4096, 4873}, {32'768, 12'591}}},
      {"48 multiprocessors", 140, 48, {}, 287, {{4096, 6337}}},
      {"with the head", 140, 132, {}, 473, {{4096, 13'421}, {32'768, 21'012}}},
      {"resident", 140, 132, {.drafts = false}, 294, {{256, 4223}, {4096, 13'675}}},
      {"table on disk", 12, 48, {.threads = 6}, 108, {{4096, 3178}, {32'768, 5827}}, 126e3},
      {"exact weights", 12, 48, {.threads = 6, .exact_weights = true}, 118, {{4096, 3972}, {32'768, 4889}}},
      {"small PC", 6, 132, {.ram = 23 * gib}, 34, {}, 126e3}};
  for (const measured_row& row : rows) {
    const speed_estimate speed = estimated(file, h200_host(row), row.wanted);
    BOOST_TEST_MESSAGE(row.name << ": " << speed.decode << " for " << row.decode);
    BOOST_TEST(std::abs(speed.decode / row.decode - 1) <= 0.25, row.name << " decodes at " << speed.decode);
    for (const auto& [tokens, rate] : row.prompts) {
      const auto own = std::ranges::find(speed.prompts, tokens, &prompt_speed::tokens);
      BOOST_TEST_REQUIRE((own != speed.prompts.end()));
      BOOST_TEST(std::abs(own->per_second / rate - 1) <= 0.25,
                 row.name << " reads " << tokens << " at " << own->per_second);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(each_slower_part_slows_the_small_pc, flash_next) {
  const auto file = open();
  const machine usual = with_card(8 * gib, 86, 30 * gib);
  const speed_estimate before = estimated(file, usual);
  const std::function<void(machine&)> changes[] = {
      [](machine& host) { host.gpus[0].bytes_per_second /= 2; },
      [](machine& host) { host.gpus[0].multiprocessors = 8; },
      [](machine& host) { host.gpus[0].rates = {.link = 1e9, .link_beside_cpu = 1e9}; },
      [](machine& host) { host.disk_rate /= 2; },
      [](machine& host) { host.disk_reads /= 2; },
      [](machine& host) { host.free_ram_bytes /= 2; }};
  for (const auto& change : changes) {
    BOOST_TEST_INFO_SCOPE("change " << &change - changes);
    machine host = usual;
    change(host);
    const speed_estimate after = estimated(file, host);
    BOOST_TEST(after.decode < before.decode);
    BOOST_TEST(after.prompts.at(2).per_second < before.prompts.at(2).per_second);
  }
}

BOOST_FIXTURE_TEST_CASE(unpinned_experts_and_few_threads_are_slower, flash_next) {
  const auto file = open();
  const speed_estimate usual = estimated(file, with_card(12 * gib));
  for (const wishes& wanted : {wishes{.pin_limit = 8 * gib}, wishes{.threads = 1}, wishes{.deterministic = true}}) {
    const speed_estimate slower = estimated(file, with_card(12 * gib), wanted);
    BOOST_TEST(slower.decode < usual.decode);
    BOOST_TEST(slower.prompts.at(0).per_second < usual.prompts.at(0).per_second);
  }
}

BOOST_FIXTURE_TEST_CASE(each_expert_counts_in_one_tier, flash_next) {
  const auto file = open();
  for (const std::uint64_t ram : {16, 40, 64}) {
    machine host = with_card(16 * gib, 120, ram * gib);
    add_card(host, 12 * gib, 86);
    const plan p = granted(file, host, {.devices = {0, 1}});
    const expert_counts counts = count_experts(p);
    BOOST_TEST(counts.vram + counts.ram + counts.ssd == 48 * 512);
    BOOST_TEST(counts.vram ==
               p.stages[0].expert_slots + p.stages[0].lent_slots + p.stages[1].expert_slots + p.stages[1].lent_slots);
    BOOST_TEST((counts.ram > 0 && (counts.ssd > 0) == (ram == 16)));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
