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
#include "moraine/memory/expert_ffn.hpp"
#include "moraine/memory/expert_tiers.hpp"

namespace moraine::detail {

/// Between `start` and the end of `finished` or `abandon`, it has the tiers and the CPU's workers to itself.
class miss_service {
 public:
  struct setting {
    miss_channel channel;
    int experts, used;
    double link_rate;    ///< Bytes a second.
    std::byte* landing;  ///< Unless null, room in VRAM for a step's experts, and the CPU gets none.
  };

  miss_service(const setting& given, expert_tiers& tiers, cpu::backend& processor)
      : given_(given), tiers_(tiers), cpu_(processor), cpu_seconds_per_byte_(1 / given.link_rate) {
    scratch_.resize(cpu_expert_scratch(max_step_rows * given.used, tiers.layers()[0].gate.rows));
    for (int pair = 0; pair < max_step_pairs; ++pair) row_of_[pair] = pair / given.used;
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
    bool on_disk;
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
    late_tiles_.clear();
    const bool reading = !reads_.empty() && !failure_;
    if (reading) tiers_.start_read(layer, reads_);
    // The GPU takes its orders once, so the CPU gets what is still being read. VRAM can learn those experts from RAM
    // when they come again, unless they have no slot there.
    const auto has_slot = [&](const miss& each) { return tiers_.ram().holds(each.expert); };
    const bool overlaps = reading && !given_.landing && std::ranges::all_of(misses_, has_slot);
    if (reading && !overlaps) finish_reading(layer);
    if (overlaps) leave_reads_to_cpu(layer, chosen, box.orders);
    const int fetched = failure_ ? 0 : give_orders(layer, chosen, box.orders);
    std::atomic_ref(box.ordered).store(1, std::memory_order_release);
    const double on_link = static_cast<double>(fetched * tiers_.layers()[layer].bytes) / given_.link_rate;
    const auto compute_tiles = [&] { return compute(tiers_.layers()[layer], static_cast<int>(chosen.size())); };
    double on_cpu = tiles_.empty() ? 0 : compute_tiles();
    if (overlaps) {
      finish_reading(layer);
      tiles_.swap(late_tiles_);
      if (!failure_) on_cpu += compute_tiles();
    }
    if (!tiles_.empty()) std::atomic_ref(box.computed).store(1, std::memory_order_release);
    (on_cpu > on_link ? tiers_.traffic().cpu_seconds : tiers_.traffic().link_seconds) += std::max(on_cpu, on_link);
  }

  void finish_reading(int layer) {
    try {
      tiers_.finish_read(layer, reads_);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void leave_reads_to_cpu(int layer, std::span<const std::int32_t> chosen, expert_order* orders) {
    for (int pair = 0; pair < std::ssize(chosen); ++pair) {
      const auto own = std::ranges::find(misses_, layer * given_.experts + chosen[pair], &miss::expert);
      if (own == misses_.end() || !own->on_disk) continue;
      orders[pair].kind = order_kind::on_cpu;
      late_tiles_.push_back({own->in_ram, pair, 1});
    }
    tiers_.traffic().left_to_cpu += std::erase_if(misses_, std::mem_fn(&miss::on_disk));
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
      misses_.push_back({expert, origin.in_ram ? origin.in_ram : tiers_.transit() + place, place, origin.on_disk});
      if (origin.on_disk) reads_.push_back({*each, misses_.back().in_ram});
    }
  }

  /// Returns how many experts cross the link.
  int give_orders(int layer, std::span<const std::int32_t> chosen, expert_order* orders) {
    // What crosses the link stays in the cache, so the link takes the experts most likely to come again.
    std::ranges::sort(misses_, std::greater{}, [&](const miss& each) { return tiers_.worth().of(each.expert); });
    const int quota = given_.landing ? max_step_pairs : link_quota(static_cast<int>(misses_.size()));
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

  /// The split that ends soonest. But the link must get its share over the layers, or else with a fast CPU it would get
  /// nothing from those with one miss, and the cache would stop learning.
  int link_quota(int misses) {
    const double ratio = given_.link_rate * cpu_seconds_per_byte_, share = misses * ratio / (1 + ratio);
    const int fewer = static_cast<int>(share), soonest = fewer + 1 <= (misses - fewer) * ratio ? fewer + 1 : fewer;
    owed_ = std::max(owed_, -2.0) + share;
    const int quota = std::clamp(std::max(soonest, static_cast<int>(owed_)), 0, misses);
    owed_ -= quota;
    return quota;
  }

  /// Returns the seconds that it took.
  double compute(const expert_layout& layer, int pairs) {
    const auto began = clock::now();
    const int count = static_cast<int>(tiles_.size());
    arena scratch(scratch_.data(), scratch_.size());
    run_experts(cpu_, scratch, layer,
                {{tiles_.data(), count, 1, row_of_.data()}, pairs, given_.channel.rows, given_.channel.results});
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
  std::vector<op::expert_tile> late_tiles_;  ///< Of experts that are being read.
  std::vector<disk_read> reads_;
  std::vector<op::expert_tile> tiles_;
  std::array<std::int32_t, max_step_pairs> row_of_{};
  std::vector<std::byte> scratch_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int rows_ = 0;  ///< Of the step under way; 0 when idle.
  int first_ = 0, end_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> abandoned_ = false;
  std::jthread thread_;
};

}  // namespace moraine::detail
