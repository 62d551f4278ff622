#pragma once

#include "model/variants.hpp"
#include "moraine/memory/expert_tiers.hpp"
#include "moraine/model/waves.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::test {

/// The tiers of the tiny Flash-Next, with no VRAM.
struct tiny_tiers {
  static constexpr int experts = 12, used = 3, layers = 4;

  gguf::model file{fixture(qwen4exp.folder.string()) / qwen4exp.file};
  arena counting = arena::counting();
  std::vector<expert_layout> layouts = bind_weights(file, read_config(file), {}, counting).experts;
  std::size_t bytes = largest_expert(layouts);
  expert_tiers tiers;

  tiny_tiers(int ram_slots, int places) : tiers(file, {layouts, experts, used, ram_slots, {}}) {
    const auto memory = std::make_shared<std::byte[]>(places * bytes);
    tiers.add_transit({memory, memory.get()}, places * bytes);
    detail::cpu::worker_pool pool(1);
    tiers.store().pin_with([](auto ram) { return std::shared_ptr<std::byte>(ram.data(), [](std::byte*) {}); }, pool);
    tiers.load_ram(pool, [](std::uint64_t) {});
  }

  bool is_at(int expert, const std::byte* address) const {
    std::vector<std::byte> expected(bytes);
    layouts[expert / experts].read(file, expert % experts, expected.data());
    return std::ranges::equal(expected, std::span(address, bytes));
  }

  /// As a GPU would: it reads a wave's experts as late as the host allows.
  void run_layer(int layer, const std::vector<std::int32_t>& counts, int staged) {
    const auto origins = tiers.locate(layer, counts, {});
    std::vector<op::expert_tile> tiles(1000);
    const auto waves = plan_waves({{}, 40, staged, bytes, nullptr, tiers.transit()}, counts, origins, tiles.data());
    std::size_t done = 0;
    const auto finish = [&](std::size_t end) {
      for (; done < end; ++done) {
        for (const auto& each : waves[done].reads) BOOST_REQUIRE(is_at(layer * experts + each.expert, each.into));
      }
    };
    std::array<std::size_t, staging_buffers> after_last_use{};
    for (std::size_t w = 0; w < waves.size(); ++w) {
      const std::size_t awaited = std::exchange(after_last_use[waves[w].buffer], w + 1);
      if (waves[w].reads.empty()) continue;
      finish(awaited);
      tiers.read(layer, waves[w].reads);
    }
    finish(waves.size());
  }
};

}  // namespace moraine::test
