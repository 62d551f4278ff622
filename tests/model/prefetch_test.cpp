// Guessing a layer's picks, and fetching them ahead, with a stand-in for the GPU.
#include "model/tiny_tiers.hpp"
#include "moraine/memory/miss_service.hpp"

namespace moraine::test {
namespace {

/// The numbers of the highest logits, best first.
std::vector<std::int32_t> best_of(std::span<const float> logits, int count) {
  std::vector<std::int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater{}, [&](int expert) { return logits[expert]; });
  order.resize(count);
  return order;
}

/// The share of the picks that a forecast names, once it has learned. The logits are the sum of three parts, of these
/// sizes: one that the early logits have too, one that lasts, and noise.
double share_foreseen(float seen_early, float lasting, float noise) {
  constexpr int experts = 200, used = 10, learning = 30, steps = 100;
  std::mt19937 random(3);
  std::normal_distribution<float> normal;
  routing_forecast forecast(1, experts);
  std::vector<float> habit(experts), early(experts), logits(experts);
  std::ranges::generate(habit, [&] { return normal(random); });
  std::ptrdiff_t found = 0;
  for (int step = -learning; step < steps; ++step) {
    std::ranges::generate(early, [&] { return normal(random); });
    for (int e = 0; e < experts; ++e) logits[e] = seen_early * early[e] + lasting * habit[e] + noise * normal(random);
    const auto guessed = best_of(forecast.predict(0, 1, early.data()), used), chosen = best_of(logits, used);
    forecast.learn(0, 1, logits.data(), chosen);
    for (const int expert : chosen) found += step < 0 ? 0 : std::ranges::count(guessed, expert);
  }
  return static_cast<double>(found) / (steps * used);
}

/// Does to its slots and addresses what the kernels of cuda/device/misses.cuh do, and stops each list at random.
class hasty_gpu {
 public:
  int arrived_ahead = 0, finished_late = 0, dropped = 0;

  explicit hasty_gpu(int slots) : memory_(slots * t_.bytes) {
    std::vector<std::byte*> places(slots);
    for (int s = 0; s < slots; ++s) places[s] = memory_.data() + s * t_.bytes;
    t_.tiers.add_vram(places, books_.data());
    // With room to land in, the CPU gets no expert.
    service_.emplace(miss_service::setting{channel_, experts, used, 1e9, landing_.data()}, t_.tiers, processor_);
  }

  void step(int rows) {
    std::vector<float> logits(at(layers, rows * experts));
    std::ranges::generate(logits, [&] { return normal_(random_); });
    service_->start(rows, 0, layers);
    for (int layer = 0; layer < layers; ++layer)
      run_layer(layer, rows, std::span(logits).subspan(at(layer, rows * experts)));
    BOOST_REQUIRE(service_->finished(std::chrono::seconds(30)));
    service_->rethrow();
    t_.tiers.advance_clock(rows);
    BOOST_REQUIRE(addresses_ == books_);
  }

 private:
  static constexpr int experts = tiny_tiers::experts, used = tiny_tiers::used, layers = tiny_tiers::layers;

  static void await(std::uint32_t& flag) {
    while (std::atomic_ref(flag).load() == 0) std::this_thread::yield();
  }

  /// Returns the experts that are whole. The router may see their addresses or not.
  std::vector<expert_order> fetch_ahead(miss_mailbox& box) {
    const std::size_t pieces = ceil_div<std::size_t>(t_.bytes, ahead_list::piece_bytes);
    box.claimed = random_() % (3 * pieces);
    std::vector<expert_order> whole;
    for (std::size_t i = 0; i < ahead_.size() && ahead_[i].slot; ++i) {
      const std::size_t claimed = box.claimed - std::min<std::size_t>(box.claimed, i * pieces);
      std::copy_n(ahead_[i].source, std::min(t_.bytes, claimed * ahead_list::piece_bytes), ahead_[i].slot);
      claimed >= pieces ? whole.push_back(ahead_[i]) : void(++dropped);
    }
    ahead_ = {};
    return whole;
  }

  /// `logits` start with the layer's own.
  void run_layer(int layer, int rows, std::span<const float> logits) {
    miss_mailbox& box = boxes_[layer];
    const int count = rows * experts, pairs = rows * used;
    std::vector<const std::byte*> found(pairs);
    const auto whole = fetch_ahead(box);
    for (int row = 0; row < rows; ++row) {
      for (const expert_order& each : whole) {
        if (random_() % 2 == 0) addresses_[each.number] = each.slot;
      }
      std::ranges::copy(best_of(logits.subspan(at(row, experts), experts), used), box.chosen + at(row, used));
      for (int pair = row * used; pair < (row + 1) * used; ++pair) {
        found[pair] = addresses_[at(layer, experts) + box.chosen[pair]];
        box.absent[pair] = found[pair] ? 0 : 1;
      }
    }
    for (const expert_order& each : whole) addresses_[each.number] = each.slot;
    arrived_ahead += static_cast<int>(whole.size());
    box.foresees = layer + 1 < layers ? 1 : 0;
    std::copy_n(logits.begin(), count, channel_.logits_of(layer, experts, false));
    for (int i = 0; i < count && box.foresees != 0; ++i)
      channel_.logits_of(layer, experts, true)[i] = logits[count + i] + normal_(random_) / 2;
    std::atomic_ref(box.posted) = 1;

    if (std::ranges::count(found, nullptr) > 0) {
      await(box.ordered);
      for (int pair = 0; pair < pairs; ++pair) {
        if (!found[pair]) found[pair] = obey(box.orders[pair], layer * experts + box.chosen[pair]);
      }
    }
    if (box.foresees != 0) take_orders_ahead(box);
    for (int pair = 0; pair < pairs; ++pair)
      BOOST_REQUIRE(found[pair] && t_.is_at(layer * experts + box.chosen[pair], found[pair]));
  }

  const std::byte* obey(const expert_order& order, int expert) {
    const std::size_t done = std::min<std::size_t>(order.done, t_.bytes);
    if (order.source) std::copy(order.source + done, order.source + t_.bytes, order.slot + done);
    finished_late += order.source && done > 0 ? 1 : 0;
    if (order.evicted >= 0) addresses_[order.evicted] = nullptr;
    if (order.kind == order_kind::stay) addresses_[expert] = order.slot;
    return order.slot;
  }

  /// Their slots may be written at once, while the layer's own experts still run.
  void take_orders_ahead(miss_mailbox& box) {
    await(box.ordered_ahead);
    std::ranges::copy(box.ahead, ahead_.begin());
    for (const expert_order& each : ahead_) {
      if (each.evicted >= 0) addresses_[each.evicted] = nullptr;
      if (each.slot) std::fill_n(each.slot, t_.bytes, std::byte{});
    }
  }

  tiny_tiers t_{layers * experts, 1};
  std::mt19937 random_{11};
  std::normal_distribution<float> normal_;
  std::vector<std::byte> memory_, landing_ = std::vector<std::byte>(experts * t_.bytes);
  std::array<const std::byte*, at(layers, experts)> addresses_{}, books_{};
  std::array<expert_order, max_ahead> ahead_{};
  std::array<miss_mailbox, layers> boxes_{};
  std::array<float, at(2 * layers, max_step_rows* experts)> logits_{};
  miss_channel channel_{.mailboxes = boxes_.data(), .rows = {}, .logits = logits_.data()};
  detail::cpu::backend processor_{1, detail::cpu::best_instruction_set()};
  std::optional<miss_service> service_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(prefetch)

BOOST_AUTO_TEST_CASE(a_forecast_learns_which_of_its_signs_to_trust) {
  BOOST_TEST(share_foreseen(1, 0, 0) > 0.95);
  BOOST_TEST(share_foreseen(0, 1, 0) > 0.95);
  BOOST_TEST(share_foreseen(1, 1, 0) > 0.9);  // Either part alone finds under half.
  BOOST_TEST(share_foreseen(0, 0, 1) < 0.1);
}

BOOST_AUTO_TEST_CASE(logits_that_say_nothing_leave_a_forecast_finite) {
  routing_forecast forecast(1, 4);
  const std::array<std::int32_t, 1> chosen{0};
  for (const float value : {0.0F, 1e38F, HUGE_VALF, std::nanf(""), 1.0F}) {
    const std::array logits{value, value, 0.0F, 0.0F};
    BOOST_TEST(std::ranges::all_of(forecast.predict(0, 1, logits.data()), [](float x) { return std::isfinite(x); }));
    forecast.learn(0, 1, logits.data(), chosen);
    BOOST_TEST(std::isnormal(forecast.error(0)));
  }
}

BOOST_AUTO_TEST_CASE(each_pair_gets_its_whole_expert_wherever_the_fetching_is_stopped) {
  for (const int slots : {4, 14, 30}) {
    BOOST_TEST_INFO_SCOPE(slots << " slots");
    hasty_gpu gpu(slots);
    for (int step = 0; step < 60; ++step) gpu.step(1 + step % 3);
    if (slots == 4) continue;  // Few are left for the next layer.
    BOOST_TEST((gpu.arrived_ahead > 10 && gpu.finished_late > 10 && gpu.dropped > 10));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
