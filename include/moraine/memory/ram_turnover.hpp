// Which of the experts that a span streams from the disk stay in RAM, and whose slots they take.
#pragma once

#include <deque>
#include <queue>

#include "moraine/core/backend.hpp"
#include "moraine/memory/expert_cache.hpp"

namespace moraine::detail {

/// Only experts that the span is done with give up a slot, so it never reads what it evicted: those of earlier layers,
/// and those of the present one whose waves have run.
class ram_turnover {
 public:
  ram_turnover(expert_cache& ram, const expert_worth& worth, std::span<const expert_layout> layers, int experts)
      : ram_(ram), worth_(worth), layers_(layers), experts_(experts) {}

  /// Call it once the layer's picks are counted, and those of its experts that have any are in use.
  void begin_layer(int layer, std::vector<int> streamed) {
    done_ = {};
    busy_.clear();
    last_reads_.assign(staging_buffers, -1);
    std::vector<float> held(ram_.vacancies(layer), -1);
    for (int expert = 0; expert < (layer + 1) * experts_; ++expert) {
      if (!ram_.holds(expert) || layers_[expert / experts_].bytes != layers_[layer].bytes) continue;
      held.push_back(worth_.of(expert));
      worth_.in_use(expert) ? busy_.push_back(expert) : done_.emplace(held.back(), expert);
    }
    // Copying an expert takes a third as long as reading it, so none is kept that a later one of the layer would evict.
    std::ranges::sort(held);
    std::ranges::stable_sort(streamed, std::greater{}, [&](int expert) { return worth_.of(expert); });
    const auto stays = [&](int expert, float other) { return worth_.of(expert) > other; };
    staying_.assign(streamed.begin(), std::ranges::mismatch(streamed, held, stays).in1);
  }

  /// For each wave that has reads, with the last of them. Those `staging_buffers` waves earlier are done by then.
  void begin_wave(int last_read) {
    for (; !busy_.empty() && busy_.front() <= last_reads_.front(); busy_.pop_front())
      done_.emplace(worth_.of(busy_.front()), busy_.front());
    last_reads_.pop_front();
    last_reads_.push_back(last_read);
  }

  /// The slot that an expert of the wave is to be copied to, or null.
  std::byte* keep(int expert) {
    if (std::ranges::find(staying_, expert) == staying_.end()) return nullptr;
    if (ram_.vacancies(expert / experts_) > 0) return ram_.admit(expert).slot;
    if (done_.empty() || done_.top().first >= worth_.of(expert)) return nullptr;
    ram_.replace(done_.top().second, expert);
    done_.pop();
    return ram_.find(expert);
  }

 private:
  using entry = std::pair<float, int>;

  expert_cache& ram_;
  const expert_worth& worth_;
  std::span<const expert_layout> layers_;
  int experts_;
  std::priority_queue<entry, std::vector<entry>, std::greater<>> done_;  ///< The least worthy on top.
  std::deque<int> busy_, last_reads_;
  std::vector<int> staying_;
};

}  // namespace moraine::detail
