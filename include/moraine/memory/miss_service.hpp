// The host's side of core/mailbox.hpp: a thread that teaches the cache, and shares misses between link and CPU.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "moraine/core/backend.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/memory/expert_cache.hpp"
#include "moraine/memory/expert_store.hpp"

namespace moraine::detail {

/// Between `start` and the end of `finished` or `abandon`, it has the cache and the CPU's workers to itself.
class miss_service {
 public:
  struct setting {
    miss_channel channel;
    std::span<const expert_layout> layers;
    int experts, used;
    const std::byte* mapped_store;  ///< The store's address for the GPU.
    double link_rate;               ///< Bytes a second.
  };

  miss_service(const setting& given, expert_cache& cache, const expert_store& store, cpu::backend& processor)
      : given_(given), cache_(cache), store_(store), cpu_(processor), cpu_seconds_per_byte_(1 / given.link_rate) {
    const auto count = at(max_window * given.used, given.layers[0].gate.rows);
    hidden_values_.resize(count);
    hidden_codes_.resize(count);
    hidden_scales_.resize(count / group_size);
    misses_.reserve(max_window_pairs);
    tiles_.reserve(max_window_pairs);
    for (int pair = 0; pair < max_window_pairs; ++pair) row_of_[pair] = pair / given.used;
    thread_ = std::jthread([this](const std::stop_token& stop) { serve_steps(stop); });
  }

  ~miss_service() { abandoned_ = true; }

  /// Call before the GPU starts a step. Its rows count as the tokens from `token_number` on.
  void start(int rows, std::int64_t token_number) {
    for (auto& box : std::span(given_.channel.mailboxes, given_.layers.size()))
      box.posted = box.ordered = box.computed = 0;
    const std::lock_guard lock(mutex_);
    rows_ = rows;
    token_number_ = token_number;
    changed_.notify_all();
  }

  /// Whether the last layer was served within `patience`. Throws what the thread threw.
  bool finished(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const bool idle = changed_.wait_for(lock, patience, [&] { return rows_ == 0; });
    if (failure_) std::rethrow_exception(failure_);
    return idle;
  }

  /// For when the GPU will post no more. There is no further step.
  void abandon() {
    abandoned_ = true;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return rows_ == 0; });
  }

 private:
  using clock = std::chrono::steady_clock;

  void serve_steps(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return rows_ > 0; })) {
      lock.unlock();
      std::exception_ptr failure;
      try {
        for (int layer = 0; layer < std::ssize(given_.layers) && await_post(layer); ++layer) serve(layer);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      failure_ = failure;
      rows_ = 0;
      changed_.notify_all();
    }
  }

  bool await_post(int layer) const {
    const std::atomic_ref posted(given_.channel.mailboxes[layer].posted);
    for (int spins = 1; posted.load(std::memory_order_acquire) == 0; ++spins) {
      if (abandoned_) return false;
      if (spins % 4096 == 0) std::this_thread::yield();
      __builtin_ia32_pause();
    }
    return true;
  }

  void serve(int layer) {
    auto& box = given_.channel.mailboxes[layer];
    const int pairs = rows_ * given_.used, first_expert = layer * given_.experts;
    const std::span<const std::int32_t> chosen(box.chosen, pairs);
    cache_.begin_layer();
    for (int row = 0; row < rows_; ++row) {
      cache_.pick(layer, chosen.subspan(at(row, given_.used), given_.used), token_number_ + row);
    }
    misses_.clear();
    for (const int each : chosen) {
      const int expert = first_expert + each;
      if (!cache_.holds(expert) && std::ranges::count(misses_, expert) == 0) misses_.push_back(expert);
    }
    if (misses_.empty()) return;  // The GPU saw that too, and has gone on.

    // What crosses the link stays in the cache, so the link takes the experts most likely to come again.
    std::ranges::sort(misses_, std::greater{}, [&](int expert) { return cache_.worth(expert); });
    int over_link = link_quota(static_cast<int>(misses_.size()));
    std::fill_n(box.orders, pairs, expert_order{});
    tiles_.clear();
    for (const int expert : misses_) {
      const auto arrival = over_link-- > 0 ? cache_.admit(expert) : expert_cache::arrival{expert, nullptr, -1};
      const std::byte* source = arrival.slot ? given_.mapped_store + store_.offset(expert) : nullptr;
      for (int pair = 0; pair < pairs; ++pair) {
        if (first_expert + chosen[pair] != expert) continue;
        box.orders[pair] = {arrival.slot, std::exchange(source, nullptr), arrival.evicted, arrival.slot ? 0 : 1};
        if (!arrival.slot) tiles_.push_back({store_.find(expert), pair, 1});
      }
    }
    std::atomic_ref(box.ordered).store(1, std::memory_order_release);
    if (tiles_.empty()) return;
    compute(given_.layers[layer], pairs);
    std::atomic_ref(box.computed).store(1, std::memory_order_release);
  }

  /// Link and CPU should finish together. What is lost to rounding is owed to later layers, or else the link would
  /// get nothing from layers with one miss, and the cache would stop learning.
  int link_quota(int misses) {
    const double ratio = given_.link_rate * cpu_seconds_per_byte_;
    owed_ += misses * ratio / (1 + ratio);
    const int quota = std::clamp(static_cast<int>(std::lround(owed_)), 0, misses);
    owed_ -= quota;
    return quota;
  }

  void compute(const expert_layout& layer, int pairs) {
    const auto began = clock::now();
    const int count = static_cast<int>(tiles_.size());
    activations hidden{pairs, layer.gate.rows};
    if (is_float(layer.down.format)) {
      hidden.values = hidden_values_.data();
    } else {
      hidden.codes = hidden_codes_.data();
      hidden.scales = hidden_scales_.data();
    }
    cpu_.run(op::expert_swiglu{
        {tiles_.data(), count, 1, row_of_.data()}, layer.gate, layer.up, given_.channel.rows, hidden});
    cpu_.run(op::expert_linear{
        {tiles_.data(), count, 1, nullptr}, layer.down, hidden, given_.channel.results, layer.down.rows});
    // One stall, such as waking the workers, must not starve the CPU of the work that would correct the estimate.
    const double sample = std::chrono::duration<double>(clock::now() - began).count() / (count * layer.bytes);
    cpu_seconds_per_byte_ += (std::min(sample, 3 * cpu_seconds_per_byte_) - cpu_seconds_per_byte_) / 32;
  }

  setting given_;
  expert_cache& cache_;
  const expert_store& store_;
  cpu::backend& cpu_;
  double cpu_seconds_per_byte_, owed_ = 0;

  std::vector<int> misses_;
  std::vector<op::expert_tile> tiles_;
  std::array<std::int32_t, max_window_pairs> row_of_{};
  std::vector<float> hidden_values_;
  std::vector<std::int8_t> hidden_codes_;
  std::vector<group_scale> hidden_scales_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int rows_ = 0;  ///< Of the step under way; 0 when idle.
  std::int64_t token_number_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> abandoned_ = false;
  std::jthread thread_;
};

}  // namespace moraine::detail
