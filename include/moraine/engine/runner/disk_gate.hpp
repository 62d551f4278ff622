// Keeps a GPU that drives a display from waiting for the disk: it is reset if a kernel runs for 2 s.
#pragma once

#include <atomic>
#include <thread>

#include "moraine/memory/expert_tiers.hpp"

namespace moraine::detail {

/// A backend that queues `op::post_misses` only once the disk has delivered the layer's experts. For such a layer the
/// host posts in the GPU's place, so the kernel finds its orders and results waiting. A graph cannot be gated.
template <class Backend>
class disk_gate : public Backend {
 public:
  using Backend::Backend;
  using Backend::run;

  /// With null, operations pass as they are.
  void watch(const expert_tiers* tiers) { tiers_ = tiers; }

  void run(const op::post_misses& post) {
    if (tiers_) hold(post);
    Backend::run(post);
  }

 private:
  /// Once the GPU is idle, the service has made all its changes to the tiers for the layers before.
  void hold(const op::post_misses& post) {
    miss_mailbox& box = post.channel.mailboxes[post.layer];
    this->copy(box.chosen, post.chosen, post.pairs * sizeof(std::int32_t));
    this->wait();
    const auto on_disk = [&](int expert) { return tiers_->on_disk(post.layer * post.experts + expert); };
    if (std::none_of(box.chosen, box.chosen + post.pairs, on_disk)) return;

    const std::size_t count = at(post.in.rows, post.in.columns);
    if (post.in.values) this->copy(post.channel.rows.values, post.in.values, count * sizeof(float));
    if (post.in.codes) {
      this->copy(post.channel.rows.codes, post.in.codes, count);
      this->copy(post.channel.rows.scales, post.in.scales, count / group_size * sizeof(group_scale));
    }
    const std::size_t logit_bytes = at(post.in.rows, post.experts) * sizeof(float);
    this->copy(post.channel.logits_of(post.layer, post.experts, false), post.logits, logit_bytes);
    this->wait();
    for (int pair = 0; pair < post.pairs; ++pair)
      box.absent[pair] = tiers_->in_vram(post.layer * post.experts + box.chosen[pair]) ? 0 : 1;
    box.foresees = 0;  // Nothing is fetched ahead while experts are on disk.
    std::atomic_ref(box.posted).store(1, std::memory_order_release);
    await(box.ordered);
    const auto on_cpu = [](const expert_order& each) { return each.kind == order_kind::on_cpu; };
    if (std::any_of(box.orders, box.orders + post.pairs, on_cpu)) await(box.computed);
  }

  /// The service sets both flags also if a read fails.
  static void await(std::uint32_t& flag) {
    while (std::atomic_ref(flag).load(std::memory_order_acquire) == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(10));
  }

  const expert_tiers* tiers_ = nullptr;
};

}  // namespace moraine::detail
