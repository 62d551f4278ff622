#include "moraine/memory/expert_cache.hpp"

#include <boost/test/unit_test.hpp>
#include <random>

namespace moraine::detail {
namespace {

BOOST_AUTO_TEST_SUITE(expert_cache_tests)

BOOST_AUTO_TEST_CASE(an_arrival_takes_an_empty_slot_or_evicts_the_least_worthy_idle_expert_of_its_size) {
  constexpr int experts = 40, all = 3 * experts;
  const std::vector<expert_layout> layers{{.bytes = 16}, {.bytes = 32}, {.bytes = 16}};
  std::array<std::byte, 24> memory{};
  std::vector<std::byte*> slots(memory.size());
  std::iota(slots.begin(), slots.end(), memory.data());
  std::vector<const std::byte*> addresses(all);
  expert_worth worth(3, experts, std::array{7, 50, 90});
  expert_cache cache(layers, experts, slots, addresses.data(), worth);
  std::mt19937 random(1);
  const auto any_expert = [&] { return static_cast<int>(random() % all); };

  const auto expected_slot = [&](int expert, float ceiling) {
    std::byte* found = nullptr;
    for (int s = 0; s < std::ssize(slots); ++s) {
      if (layers[s % 3].bytes != layers[expert / experts].bytes) continue;
      const int occupant = static_cast<int>(std::ranges::find(addresses, slots[s]) - addresses.begin());
      if (occupant == all) return slots[s];
      if (worth.in_use(occupant) || worth.of(occupant) >= ceiling) continue;
      found = slots[s];
      ceiling = worth.of(occupant);
    }
    return found;
  };

  int evictions = 0, refusals = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    worth.next_turn();
    std::array<int, 8> picks{};
    for (int& expert : picks) {
      expert = any_expert();
      worth.age(expert / experts, turn);
      // A prompt uses more experts than it picks.
      if (random() % 4 > 0) worth.pick(expert, 0, std::uniform_real_distribution(0.5F, 1.0F)(random));
      worth.use(expert);
    }
    for (const int expert : picks) {
      if (cache.holds(expert)) continue;
      const float ceiling = turn % 2 == 0 ? worth.of(expert) : std::numeric_limits<float>::infinity();
      std::byte* expected = expected_slot(expert, ceiling);
      const auto occupant = std::ranges::find(addresses, expected) - addresses.begin();
      const float least = occupant < all ? worth.of(static_cast<int>(occupant)) : 0;  // Others may be worth the same.
      const auto arrival = cache.admit(expert, ceiling);
      BOOST_TEST_REQUIRE((addresses[expert] == arrival.slot && !arrival.slot == !expected), "turn " << turn);
      BOOST_TEST_REQUIRE((arrival.slot == expected || worth.of(arrival.evicted) == least), "turn " << turn);
      evictions += arrival.evicted >= 0 ? 1 : 0;
      refusals += arrival.slot ? 0 : 1;
    }
    if (const int expert = any_expert(); cache.holds(expert)) cache.replace(expert, -1);
    if (turn % 50 == 0) cache.fill([](int expert) { return expert % 2 == 0; });
  }
  BOOST_TEST(evictions > 1000);
  BOOST_TEST(refusals > 1000);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
