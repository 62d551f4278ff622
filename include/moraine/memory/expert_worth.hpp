// How often each expert is expected to be picked, which is what the caches evict by.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace moraine::detail {

/// Experts are numbered over all of a stage's layers. Worth is in picks a token: the sum of a slow and a fast moving
/// mean, so both frequency and recency count. bench/hit_rates.cpp shows what that gains.
class expert_worth {
 public:
  static constexpr float slow_half_life = 32, fast_half_life = 2, fast_share = 0.35F;

  /// `ranking` gives some experts a head start, which any real pick outweighs.
  expert_worth(int layers, int experts, std::span<const int> ranking)
      : experts_(experts),
        slow_(static_cast<std::size_t>(layers) * experts, least),
        fast_(slow_),
        known_(slow_.size()),
        in_use_at_(slow_.size()),
        layers_(layers) {
    for (std::size_t i = 0; i < ranking.size(); ++i) {
      slow_[ranking[i]] =
          slow_pick_ * std::exp2(-4 - 8.0F * static_cast<float>(i) / static_cast<float>(ranking.size()));
      known_[ranking[i]] = true;
    }
  }

  /// Lets a layer's worth fade until token number `now`.
  void age(int layer, std::int64_t now) {
    layer_state& own = layers_[layer];
    if (now <= own.aged_until) return;
    const auto tokens = static_cast<float>(now - own.aged_until);
    const auto fade = [&](std::vector<float>& all, float half_life) {
      const float kept = std::exp2(-std::min(tokens / half_life, 40.0F));
      for (float& each : of_layer(all, layer)) each = each * kept + least * (1 - kept);
    };
    fade(slow_, slow_half_life);
    fade(fast_, fast_half_life);
    own = {now, own.version + 1};
  }

  std::int64_t aged_until(int layer) const { return layers_[layer].aged_until; }

  void pick(int expert, int tokens_ago = 0, float times = 1) {
    slow_[expert] += times * slow_pick_ * left_after(tokens_ago, slow_half_life);
    fast_[expert] += times * fast_pick_ * left_after(tokens_ago, fast_half_life);
    known_[expert] = true;
    ++layers_[expert / experts_].version;
  }

  /// Counts part of a pick for each expert of a layer that came close to one.
  void count_near_picks(int layer, std::span<const float> margins, int tokens_ago = 0) {
    constexpr float softness = 0.3F, farthest = -6 * softness;
    const auto slow = of_layer(slow_, layer), fast = of_layer(fast_, layer);
    const float slow_pick = slow_pick_ * left_after(tokens_ago, slow_half_life);
    const float fast_pick = fast_pick_ * left_after(tokens_ago, fast_half_life);
    for (int e = 0; e < experts_; ++e) {
      if (margins[e] >= 0 || margins[e] < farthest) continue;
      const float share = std::exp(margins[e] / softness);
      slow[e] += slow_pick * share;
      fast[e] += fast_pick * share;
    }
    ++layers_[layer].version;
  }

  float of(int expert) const { return slow_[expert] + fast_[expert]; }
  bool known(int expert) const { return known_[expert]; }

  /// An expert in use is not evicted until the next turn.
  void next_turn() {
    ++turn_;
    for (const int layer : used_layers_) ++layers_[layer].version;
    used_layers_.clear();
  }

  void use(int expert) {
    const int layer = expert / experts_;
    in_use_at_[expert] = turn_;
    ++layers_[layer].version;
    if (used_layers_.empty() || used_layers_.back() != layer) used_layers_.push_back(layer);
  }

  bool in_use(int expert) const { return in_use_at_[expert] == turn_; }

  /// Changes whenever the worth or the use of one of the layer's experts does.
  std::int64_t version(int layer) const { return layers_[layer].version; }

 private:
  struct layer_state {
    std::int64_t aged_until = 0, version = 0;
  };

  static constexpr float least = 1e-20F;  ///< Keeps the numbers normal: others are many times slower.

  static float left_after(int tokens, float half_life) {
    return tokens == 0 ? 1 : std::exp2(-static_cast<float>(tokens) / half_life);
  }

  std::span<float> of_layer(std::vector<float>& all, int layer) const {
    return std::span(all).subspan(static_cast<std::size_t>(layer) * experts_, experts_);
  }

  float slow_pick_ = (1 - fast_share) * (1 - std::exp2(-1 / slow_half_life));
  float fast_pick_ = fast_share * (1 - std::exp2(-1 / fast_half_life));
  int experts_;
  std::vector<float> slow_, fast_;
  std::vector<bool> known_;
  std::vector<std::uint32_t> in_use_at_;
  std::uint32_t turn_ = 1;
  std::vector<layer_state> layers_;
  std::vector<int> used_layers_;
};

}  // namespace moraine::detail
