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
#include "moraine/memory/expert_tiers.hpp"

namespace moraine::detail {

/// Between `start` and the end of `finished` or `abandon`, it has the tiers and the CPU's workers to itself.
class miss_service {
 public:
  struct setting {
    miss_channel channel;
    int experts, used;
    double link_rate;    ///< Bytes a second.
    std::byte* landing;  ///< Unless null, room in VRAM for a window's experts, and the CPU gets none.
  };

  miss_service(const setting& given, expert_tiers& tiers, cpu::backend& processor)
      : given_(given), tiers_(tiers), cpu_(processor), cpu_seconds_per_byte_(1 / given.link_rate) {
    const auto count = at(max_window * given.used, tiers.layers()[0].gate.rows);
    hidden_values_.resize(count);
    hidden_codes_.resize(count);
    hidden_scales_.resize(count / group_size);
    for (int pair = 0; pair < max_window_pairs; ++pair) row_of_[pair] = pair / given.used;
    thread_ = std::jthread([this](const std::stop_token& stop) { serve_steps(stop); });
  }

  ~miss_service() { abandoned_ = true; }

  /// Call before the GPU starts a step through the layers from `first` to before `end`.
  void start(int rows, int first, int end) {
    for (auto& box : std::span(given_.channel.mailboxes + first, end - first)) {
      box.posted = box.ordered = box.computed = 0;
    }
    const std::lock_guard lock(mutex_);
    abandoned_ = false;
    failure_ = nullptr;
    rows_ = rows;
    first_ = first;
    end_ = end;
    changed_.notify_all();
  }

  /// Whether the last layer was served within `patience`.
  bool finished(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [&] { return rows_ == 0; });
  }

  /// Once finished: throws if an expert could not be read. The GPU went on without it, so the step is worthless.
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  /// For when the GPU will post no more in this step.
  void abandon() {
    abandoned_ = true;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return rows_ == 0; });
  }

 private:
  using clock = std::chrono::steady_clock;

  struct miss {
    int expert;
    std::byte* in_ram;
    std::uint64_t place;  ///< Its own offset in the transit and landing buffers.
  };

  void serve_steps(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return rows_ > 0; })) {
      lock.unlock();
      for (int layer = first_; layer < end_ && await_post(layer); ++layer) serve(layer);
      lock.lock();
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
    const std::span<const std::int32_t> chosen(box.chosen, at(rows_, given_.used));
    find_misses(layer, chosen);
    if (misses_.empty()) return;  // The GPU saw that too, and has gone on.
    std::fill_n(box.orders, chosen.size(), expert_order{});
    tiles_.clear();
    try {
      if (!reads_.empty() && !failure_) tiers_.read(layer, reads_);
    } catch (...) {
      failure_ = std::current_exception();
    }
    const int fetched = failure_ ? 0 : give_orders(layer, chosen, box.orders);
    std::atomic_ref(box.ordered).store(1, std::memory_order_release);
    const double on_link = static_cast<double>(fetched * tiers_.layers()[layer].bytes) / given_.link_rate;
    double on_cpu = 0;
    if (!tiles_.empty()) {
      on_cpu = compute(tiers_.layers()[layer], static_cast<int>(chosen.size()));
      std::atomic_ref(box.computed).store(1, std::memory_order_release);
    }
    (on_cpu > on_link ? tiers_.traffic().cpu_seconds : tiers_.traffic().link_seconds) += std::max(on_cpu, on_link);
  }

  void find_misses(int layer, std::span<const std::int32_t> chosen) {
    tiers_.begin_layer(layer, chosen);
    misses_.clear();
    reads_.clear();
    for (auto each = chosen.begin(); each != chosen.end(); ++each) {
      if (std::find(chosen.begin(), each, *each) != each) continue;
      const int expert = layer * given_.experts + *each;
      const auto origin = tiers_.find(expert);
      if (origin.ready) continue;
      const std::uint64_t place = misses_.size() * tiers_.size_of(expert);
      misses_.push_back({expert, origin.in_ram ? origin.in_ram : tiers_.transit() + place, place});
      if (origin.on_disk) reads_.push_back({*each, misses_.back().in_ram});
    }
  }

  /// Returns how many experts cross the link.
  int give_orders(int layer, std::span<const std::int32_t> chosen, expert_order* orders) {
    // What crosses the link stays in the cache, so the link takes the experts most likely to come again.
    std::ranges::sort(misses_, std::greater{}, [&](const miss& each) { return tiers_.worth().of(each.expert); });
    const int quota = given_.landing ? max_window_pairs : link_quota(static_cast<int>(misses_.size()));
    int over_link = 0;
    for (const auto& each : misses_) {
      auto order = over_link < quota ? fetch(each) : expert_order{.kind = order_kind::on_cpu};
      if (order.slot) {
        ++over_link;
      } else {
        ++tiers_.traffic().left_to_cpu;
      }
      for (int pair = 0; pair < std::ssize(chosen); ++pair) {
        if (layer * given_.experts + chosen[pair] != each.expert) continue;
        orders[pair] = order;
        if (order.slot) {
          order = {order.slot};
        } else {
          tiles_.push_back({each.in_ram, pair, 1});
        }
      }
    }
    return over_link;
  }

  /// Falls back on the CPU for an expert that the GPU cannot reach or has no slot for.
  expert_order fetch(const miss& each) {
    auto& ram = tiers_.ram();
    std::byte* source = ram.holds(each.expert) ? tiers_.store().mapped(ram.slot_of(each.expert)) : each.in_ram;
    const auto arrival = source ? tiers_.vram().admit(each.expert) : expert_cache::arrival{each.expert};
    if (arrival.slot) {
      const bool leaves_ram = ram.holds(each.expert) && !ram.has_room_for_all();
      if (leaves_ram) ram.replace(each.expert, arrival.evicted);
      return {arrival.slot, source, arrival.evicted,
              leaves_ram && arrival.evicted >= 0 ? order_kind::exchange : order_kind::stay};
    }
    if (!given_.landing) return {.kind = order_kind::on_cpu};
    if (!source) {
      source = tiers_.transit() + each.place;
      std::copy_n(each.in_ram, tiers_.size_of(each.expert), source);
    }
    return {given_.landing + each.place, source, -1, order_kind::visit};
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

  /// Returns the seconds that it took.
  double compute(const expert_layout& layer, int pairs) {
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
    const double took = seconds_since(began), sample = took / (count * layer.bytes);
    cpu_seconds_per_byte_ += (std::min(sample, 3 * cpu_seconds_per_byte_) - cpu_seconds_per_byte_) / 32;
    return took;
  }

  setting given_;
  expert_tiers& tiers_;
  cpu::backend& cpu_;
  double cpu_seconds_per_byte_, owed_ = 0;

  std::vector<miss> misses_;
  std::vector<disk_read> reads_;
  std::vector<op::expert_tile> tiles_;
  std::array<std::int32_t, max_window_pairs> row_of_{};
  std::vector<float> hidden_values_;
  std::vector<std::int8_t> hidden_codes_;
  std::vector<group_scale> hidden_scales_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int rows_ = 0;  ///< Of the step under way; 0 when idle.
  int first_ = 0, end_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> abandoned_ = false;
  std::jthread thread_;
};

}  // namespace moraine::detail
