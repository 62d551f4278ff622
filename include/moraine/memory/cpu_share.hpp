// The absent experts of a short span that the CPU computes, while the link brings the others to the GPU.
#pragma once

#include "moraine/cpu/backend.hpp"
#include "moraine/memory/expert_ffn.hpp"
#include "moraine/memory/expert_tiers.hpp"

namespace moraine::detail {

/// The CPU's work for an expert with so many pairs. The first counts 1, as it pays for unpacking.
inline double cpu_expert_work(int pairs) { return 1 + 0.25 * (pairs - 1); }

/// In mapped memory.
struct share_buffers {
  activations rows{};                                 ///< The longest span that the CPU helps with, as codes.
  std::int32_t *chosen = nullptr, *places = nullptr;  ///< (rows, experts used), as `op::route` leaves them
  int most_pairs = 0;
  std::span<std::byte> scratch{};
  float* results = nullptr;  ///< (most_pairs, width)

  share_buffers() = default;

  /// In longer spans, few experts have so few pairs that the CPU is done with one sooner than the link.
  share_buffers(arena& memory, int batch, int width, int expert_width, int used) {
    rows = with_form(memory, {std::min(batch, 4096), width}, input_form::codes);
    chosen = memory.take<std::int32_t>(at(rows.rows, used));
    places = memory.take<std::int32_t>(at(rows.rows, used));
    most_pairs = std::min(rows.rows * used, 1024);
    const std::uint64_t bytes = cpu_expert_scratch(most_pairs, expert_width);
    scratch = {memory.take<std::byte>(bytes), bytes};
    results = memory.take<float>(at(most_pairs, width));
  }
};

class cpu_share {
 public:
  /// `link_rate` is in bytes a second.
  cpu_share(cpu::backend& processor, const share_buffers& buffers, double link_rate)
      : cpu_(processor), buffers_(buffers), link_rate_(link_rate), row_of_(buffers.most_pairs) {}

  bool suits(const expert_layout& layer, int rows) const {
    return rows <= buffers_.rows.rows && !is_float(layer.gate.format) && !is_float(layer.up.format) &&
           !is_float(layer.down.format);
  }

  /// Takes the experts with the fewest pairs, until CPU and link would finish together, and never the last one.
  /// Returns how many; their counts become zero. It takes none while the host has the disk to see to.
  std::size_t take(std::span<std::int32_t> counts, std::span<const expert_origin> origins) {
    experts_.clear();
    tiles_.clear();
    work_ = 0;
    if (std::ranges::any_of(origins, &expert_origin::on_disk)) return 0;
    for (int e = 0; e < std::ssize(counts); ++e) {
      if (counts[e] > 0 && !origins[e].ready) experts_.push_back(e);
    }
    std::ranges::stable_sort(experts_, {}, [&](int e) { return counts[e]; });
    int pairs = 0;
    for (const int e : experts_) {
      const double work = work_ + cpu_expert_work(counts[e]);
      const auto on_link = static_cast<double>(experts_.size() - tiles_.size() - 1);
      if (work * slowness_ > on_link || pairs + counts[e] > buffers_.most_pairs) break;
      tiles_.push_back({origins[e].in_ram, pairs, counts[e]});
      pairs += std::exchange(counts[e], 0);
      work_ = work;
    }
    experts_.resize(tiles_.size());
    return experts_.size();
  }

  /// Gives the experts that it took the places from `first` on.
  void place(int first, std::span<std::int32_t> starts) const {
    for (std::size_t i = 0; i < experts_.size(); ++i) starts[experts_[i]] = first + tiles_[i].first;
  }

  /// Returns their results, in order of place. `first` and `starts` are as for `place`.
  const float* compute(const expert_layout& layer, int rows, int used, int first, const std::int32_t* starts) {
    const auto began = std::chrono::steady_clock::now();
    for (int pair = 0; pair < rows * used; ++pair) {
      const int place = starts[buffers_.chosen[pair]] + buffers_.places[pair];
      if (place >= first) row_of_[place - first] = pair / used;
    }
    const op::tile_list tiles{tiles_.data(), static_cast<int>(tiles_.size()), tiles_.back().count, row_of_.data()};
    arena scratch(buffers_.scratch.data(), buffers_.scratch.size());
    run_experts(cpu_, scratch, layer, {tiles, buffers_.most_pairs, buffers_.rows, buffers_.results});
    const double sample = seconds_since(began) * link_rate_ / (work_ * static_cast<double>(layer.bytes));
    slowness_ += (std::min(sample, 2 * slowness_) - slowness_) / 4;
    return buffers_.results;
  }

 private:
  cpu::backend& cpu_;
  share_buffers buffers_;
  double link_rate_;
  double slowness_ = 1;  ///< The CPU's time for an expert with one pair, over the link's.
  double work_ = 0;      ///< Of what it took, in such experts.
  std::vector<int> experts_;
  std::vector<op::expert_tile> tiles_;
  std::vector<std::int32_t> row_of_;
};

}  // namespace moraine::detail
