// Experts lie in the KV pages that no text uses.
#include "moraine/memory/page_slots.hpp"

#include <random>

#include "model/planning.hpp"
#include "moraine/memory/page_pool.hpp"

namespace moraine::test {

BOOST_AUTO_TEST_SUITE(lent_pages)

BOOST_AUTO_TEST_CASE(no_expert_lies_in_a_page_that_is_taken_and_a_free_pool_holds_as_many_as_at_first) {
  constexpr int experts = 40, pages = 30, own = 5;
  const std::vector<expert_layout> layers{{.bytes = 40 << 10}, {.bytes = 9 << 10}, {.bytes = 40 << 10}};
  std::vector<paged_view> parts{{nullptr, nullptr, 0, 1, 64, 0, kv_element::f16},
                                {nullptr, nullptr, 0, 2, 128, 0, kv_element::int8}};
  std::vector<std::byte> memory(pages * (parts[0].page_bytes() + parts[1].page_bytes()) + own);
  parts[0].data = memory.data() + own;
  parts[1].data = parts[0].data + pages * parts[0].page_bytes();
  page_slots lent({layers, own, 3 * experts, pages}, parts);
  std::vector<std::byte*> slots(own);
  std::iota(slots.begin(), slots.end(), memory.data());
  std::ranges::copy(lent.slots(), std::back_inserter(slots));
  std::vector<const std::byte*> addresses(at(3, experts));
  const expert_worth worth(3, experts, {});
  expert_cache cache(layers, experts, slots, addresses.data(), worth);
  page_pool pool(1, pages);
  pool.watch([&](int page, bool taken) {
    const int held = cache.held();
    if (!taken) return lent.give_back(page, cache);
    const bool evicted = lent.take(page, cache);
    BOOST_TEST(evicted == (cache.held() < held));
  });

  const auto fill_and_check = [&] {
    cache.fill([](int /*expert*/) { return true; });
    std::vector<std::pair<const std::byte*, std::int64_t>> used;
    for (int e = 0; e < std::ssize(addresses); ++e) {
      if (cache.slot_of(e) >= own) used.emplace_back(addresses[e], layers[e / experts].bytes);
    }
    for (const paged_view& part : parts) {
      for (int page = 0; page < pages; ++page) {
        if (pool.users(page) > 0) used.emplace_back(part.data + page * part.page_bytes(), part.page_bytes());
      }
    }
    used.emplace_back(memory.data() + memory.size(), 0);
    std::ranges::sort(used);
    for (std::size_t i = 1; i < used.size(); ++i)
      BOOST_REQUIRE(used[i - 1].first + used[i - 1].second <= used[i].first);
  };
  fill_and_check();
  const int at_first = cache.held();
  BOOST_TEST(slot_bytes(layers, at_first) - slot_bytes(layers, own) > memory.size() * 0.85);
  std::mt19937 random(3);
  std::vector<int> taken;
  for (int turn = 0; turn < 500; ++turn) {
    if (taken.empty() || (pool.free_pages() > 0 && random() % 5 < 3)) {
      taken.push_back(pool.take());
    } else {
      std::swap(taken[random() % taken.size()], taken.back());
      pool.drop(taken.back());
      taken.pop_back();
    }
    fill_and_check();
  }
  for (const int page : taken) pool.drop(page);
  fill_and_check();
  BOOST_TEST(cache.held() == at_first);
}

BOOST_AUTO_TEST_CASE(a_plan_lends_pages_in_vram_if_ram_has_every_expert_and_no_wish_limits_the_cache) {
  const flash_next model("IQ3_XXS");
  const auto file = model.open();
  const auto lends = [&](std::uint64_t vram, wishes wanted) {
    wanted.context = 40'960;
    return granted(file, with_card(vram), wanted).stages[0].lent_slots > 0;
  };
  BOOST_TEST(lends(12 * gib, {}));
  BOOST_TEST(!lends(80 * gib, {}));
  BOOST_TEST(!lends(12 * gib, {.kv_resident = 8192}));
  BOOST_TEST(!lends(12 * gib, {.ram = 24 * gib}));
  BOOST_TEST(!lends(12 * gib, {.vram_experts = 1000}));
}

BOOST_AUTO_TEST_CASE(kv_stays_on_12_gib_for_its_free_pages_but_not_on_6) {
  const flash_next model("IQ3_XXS");
  const auto file = model.open();
  for (const double link : {25e9, 44e9, 55e9}) {
    for (const std::uint64_t vram : {6 * gib, 12 * gib}) {
      machine host = with_card(vram);
      host.gpus[0].rates.link = link;
      host.gpus[0].rates.link_beside_cpu = 0.8 * link;
      const int lent = granted(file, host, {.context = 40'960}).stages[0].lent_slots;
      BOOST_TEST((vram == 12 * gib ? 550 < lent && lent < 650 : lent == 0), lent << " at " << link);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
