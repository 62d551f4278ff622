// How experts come from the disk, and how RAM is pinned, with stand-ins for the GPU.
#include <future>
#include <numeric>

#include "model/tiny_tiers.hpp"
#include "moraine/engine/runner/disk_gate.hpp"
#include "moraine/engine/runner/expert_vram.hpp"
#include "moraine/engine/runner/rates.hpp"
#include "moraine/engine/runner/replanning.hpp"
#include "moraine/memory/miss_service.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::test {
namespace {

using namespace std::chrono_literals;

/// Pins up to a limit that it does not tell.
struct stingy_system {
  std::uint64_t left;

  std::shared_ptr<std::byte> operator()(std::span<std::byte> memory) {
    if (memory.size() > left) return nullptr;
    left -= memory.size();
    return {memory.data(), [this, memory](std::byte*) { left += memory.size(); }};
  }
};

/// Notes whether the kernel would have had to wait.
struct instant_gpu {
  bool waits = false;

  static void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
  static void wait() {}
  void run(const op::post_misses& post) {
    miss_mailbox& box = post.channel.mailboxes[post.layer];
    waits = std::atomic_ref(box.ordered) == 0 || std::atomic_ref(box.computed) == 0;
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(tiers)

BOOST_AUTO_TEST_CASE(streamed_experts_arrive_whatever_the_routing) {
  std::mt19937 random(5);
  for (const auto [ram_slots, staged, spare] : {std::array{0, 1, 0}, {0, 2, 4}, {16, 1, 2}, {16, 4, 8}, {40, 2, 0}}) {
    tiny_tiers t(ram_slots, staging_buffers * staged + spare);
    for (int span = 0; span < 12; ++span) {
      t.tiers.begin_span(100);
      const int end = span % 4 == 3 ? 2 : t.layers;  // Some are abandoned.
      for (int layer = 0; layer < end; ++layer) {
        std::vector<std::int32_t> counts(t.experts);
        for (auto& count : counts) count = random() % 4 < span % 3U ? 0 : random() % 60;
        counts[random() % t.experts] += 1;
        t.run_layer(layer, counts, staged);
      }
      t.tiers.end_span();
      t.tiers.advance_clock(64);
      BOOST_TEST(t.tiers.ram().held() == ram_slots);
      for (int expert = 0; expert < t.layers * t.experts; ++expert)
        BOOST_REQUIRE(!t.tiers.ram().holds(expert) || t.is_at(expert, t.tiers.ram().find(expert)));
    }
  }
}

BOOST_AUTO_TEST_CASE(ram_keeps_what_a_whole_prompt_picked_most_and_reads_nothing_twice) {
  tiny_tiers t(16, 12);
  std::vector<std::int32_t> counts(t.experts, 1);
  counts[10] = counts[11] = 50;
  for (int layer = 0; layer < t.layers; ++layer) t.run_layer(layer, counts, 4);
  t.tiers.end_span();
  BOOST_TEST(t.tiers.traffic().on_disk == 32U);
  for (int layer = 1; layer < t.layers; ++layer)
    BOOST_TEST((t.tiers.ram().holds(layer * t.experts + 10) && t.tiers.ram().holds(layer * t.experts + 11)));
}

BOOST_AUTO_TEST_CASE(the_host_waits_for_a_slow_disk_in_the_place_of_the_gpu) {
  tiny_tiers t(16, 12);  // RAM has the first four of each layer.
  std::array<miss_mailbox, 2> boxes{};
  std::vector<float> sent(32, 1.5F), received(32), logits(4 * max_step_rows * t.experts);
  const auto post = [&](int layer, const std::array<std::int32_t, 3>& chosen) {
    const miss_channel channel{.mailboxes = boxes.data(), .rows = {1, 32, received.data()}, .logits = logits.data()};
    return op::post_misses{channel, layer,       t.experts, 3, chosen.data(), {}, {1, 32, sent.data()}, {}, {},
                           {},      sent.data(), {},        {}};
  };
  disk_gate<instant_gpu> gpu;
  gpu.watch(&t.tiers);
  gpu.run(post(0, {0, 1, 2}));
  BOOST_TEST((gpu.waits && boxes[0].posted == 0U));

  auto service = std::async(std::launch::async, [&box = boxes[1], &received] {
    while (std::atomic_ref(box.posted) == 0) std::this_thread::yield();
    const bool complete = box.chosen[2] == 9 && received[31] == 1.5F;
    box.orders[2].kind = order_kind::on_cpu;
    std::atomic_ref(box.ordered) = 1;
    std::this_thread::sleep_for(50ms);
    std::atomic_ref(box.computed) = 1;
    return complete;
  });
  gpu.run(post(1, {0, 1, 9}));
  BOOST_TEST(!gpu.waits);
  BOOST_TEST(service.get());
}

BOOST_AUTO_TEST_CASE(misses_from_the_disk_give_what_those_from_ram_do) {
  constexpr int rows = 2, layer = 1;
  constexpr std::array<std::int32_t, 6> chosen{0, 9, 2, 9, 1, 11};
  std::vector<float> expected;
  for (const int ram_slots : {48, 16, 0}) {
    tiny_tiers t(ram_slots, 12);
    std::vector<const std::byte*> addresses(t.layers * t.experts);
    t.tiers.add_vram({}, addresses.data());  // With no slot there, the CPU gets every miss.
    const int width = t.layouts[0].gate.columns;
    std::vector<float> in(rows * width), results(chosen.size() * width);
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = std::sin(static_cast<float>(i));
    std::array<miss_mailbox, 2> boxes{};
    detail::cpu::backend processor(1, detail::cpu::best_instruction_set());
    std::vector<float> logits(4 * max_step_rows * t.experts);
    const miss_channel channel{boxes.data(), {max_step_rows, width, in.data()}, results.data(), nullptr, 0,
                               logits.data()};
    miss_service service({channel, t.experts, t.used, 1e9, nullptr}, t.tiers, processor);
    service.start(rows, layer, layer + 1);
    std::ranges::copy(chosen, boxes[layer].chosen);
    std::atomic_ref(boxes[layer].posted) = 1;
    BOOST_REQUIRE(service.finished(60s));
    service.rethrow();
    BOOST_TEST((boxes[layer].ordered == 1U && boxes[layer].computed == 1U && t.tiers.traffic().left_to_cpu == 5U));
    BOOST_TEST(t.tiers.traffic().on_disk == (ram_slots == 48 ? 0U : ram_slots == 16 ? 2U : 5U));
    std::vector<float> by_pair;
    for (const expert_order& each : std::span(boxes[layer].orders, chosen.size())) {
      BOOST_CHECK(each.kind == order_kind::on_cpu);
      std::copy_n(results.begin() + at(each.number, width), width, std::back_inserter(by_pair));
    }
    if (expected.empty()) expected = by_pair;
    BOOST_CHECK(by_pair == expected && std::ranges::count(results, 0.0F) == 0);
  }
}

BOOST_AUTO_TEST_CASE(slow_file_systems_are_known) {
  BOOST_TEST(os::slow_file_system(0x01021997L) == "9p");
  BOOST_TEST(os::slow_file_system(0x65735546L) == "FUSE");
  BOOST_TEST(os::slow_file_system(0xEF53L) == "");
  BOOST_TEST(os::slow_file_system("/proc") == "");
}

BOOST_AUTO_TEST_CASE(pinning_leaves_headroom_and_keeps_to_the_limit) {
  const os::pages memory(16 * mib);
  for (const auto [allowed, limit, granted] : {std::array{200, 1000, 6}, {1000, 100, 4}, {60, 1000, 0}, {1000, 1, 0}}) {
    stingy_system system{allowed * mib};
    pin_budget pins(limit * mib);
    std::vector held{pins.require(32 * mib, [&](std::uint64_t bytes) { return system({memory.data(), bytes}); })};
    while (held.back()) held.push_back(pins.wish({memory.data(), memory.size()}, std::ref(system)));
    BOOST_TEST(std::ssize(held) == granted + 2);
    BOOST_TEST(system.left >= std::min(pin_budget::headroom_bytes, (allowed - 32) * mib));
    BOOST_TEST(!pins.wish({memory.data(), 4096}, std::ref(system)));
  }
}

BOOST_AUTO_TEST_CASE(kv_that_cannot_be_pinned_goes_to_vram) {
  const auto refusing = [](std::uint64_t) -> std::shared_ptr<std::byte> { throw does_not_fit("out of memory"); };
  const auto plan_for = [](const wishes& wanted) {
    plan made;
    made.kv_resident = wanted.kv_resident.value_or(8192);
    return made;
  };
  const auto load = [&](plan chosen) {
    if (chosen.kv_resident > 0) pin_budget(gib).require(gib, refusing);
    return chosen;
  };
  wishes wanted;
  const plan loaded = load_or_replan(plan_for(wanted), wanted, plan_for, load);
  BOOST_TEST((loaded.kv_resident == 0 && loaded.given_up.size() == 1U && wanted.kv_resident == 0));
  const auto hopeless = [&](const plan&) { return pin_budget(gib).require(300 * mib, refusing); };
  check_refused<does_not_fit>([&] { load_or_replan(plan_for({}), wanted, plan_for, hopeless); }, {"pin 300 MiB"});
}

BOOST_AUTO_TEST_CASE(the_cache_shrinks_to_the_vram_that_is_left) {
  const std::vector<expert_layout> layers{{.bytes = 256}, {.bytes = 512}};
  const auto allocate = [](std::uint64_t bytes) {
    const auto memory = std::make_shared<os::pages>(bytes);
    return std::shared_ptr<std::byte>(memory, memory->data());
  };
  const expert_vram cache({layers, 10, true, 1024, 2000}, allocate, {}),
      resident({layers, 10, false, 1024, 0}, allocate, {});
  BOOST_TEST((cache.slots().size() == 5U && cache.slots()[0] == cache.scratch() && cache.span_capacity() == 1792U));
  BOOST_TEST((resident.slots().size() == 10U && resident.slots()[0] == resident.scratch() + 1024));
}

BOOST_AUTO_TEST_CASE(a_link_is_measured_once_it_is_awake) {
  const auto began = std::chrono::steady_clock::now();
  const auto upload = [&] {
    std::this_thread::sleep_for(seconds_since(began) < 0.06 ? 20ms : 1ms);
    return mib;
  };
  ram_trial ram(1);
  const transfer_rates rates = measure_transfers(upload, ram);
  BOOST_TEST((rates.link > mib / 10e-3 && rates.link < mib / 1e-3));
  BOOST_TEST((rates.link_beside_cpu > 0 && rates.cpu_beside_link > 1e7 && rates.cpu > 1e7 && rates.cpu < 1e12));
}

BOOST_AUTO_TEST_CASE(the_disk_is_measured_only_if_experts_may_stay_on_it) {
  const gguf::model file(fixture(qwen4exp.folder.string()) / qwen4exp.file);
  BOOST_TEST(survey_machine(file, {.devices = {cpu_device}}).disk_rate == machine{}.disk_rate);
  const double measured = survey_machine(file, {.devices = {cpu_device}, .ram = mib}).disk_rate;
  BOOST_TEST((measured != machine{}.disk_rate && measured > 1e6));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
