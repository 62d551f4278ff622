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
#include "moraine/memory/cpu_share.hpp"
#include "moraine/memory/expert_prefetch.hpp"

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
      : given_(given),
        tiers_(tiers),
        cpu_(processor),
        cpu_seconds_per_byte_(1 / given.link_rate),
        forecast_(static_cast<int>(tiers.layers().size()), given.experts),
        prefetch_(tiers, given.experts) {
    scratch_.resize(cpu_expert_scratch(max_step_rows * given.used, tiers.layers()[0].gate.rows));
    thread_ = std::jthread([this](const std::stop_token& stop) { serve_steps(stop); });
  }

  ~miss_service() { abandoned_ = true; }

  /// Call before the GPU starts a step through the layers from `first` to before `end`.
  void start(int rows, int first, int end) {
    for (auto& box : std::span(given_.channel.mailboxes + first, end - first)) {
      box.posted = box.ordered = box.computed = box.ordered_ahead = 0;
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
      prefetch_.forget();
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
    tiers_.begin_layer(layer, chosen);
    const auto late = prefetch_.settle(layer, box, static_cast<int>(chosen.size()));
    find_misses(layer, chosen);
    if (misses_.empty() && late.empty()) {  // The GPU saw that too, and has gone on.
      order_ahead(layer);
    } else {
      std::fill_n(box.orders, chosen.size(), expert_order{});
      for (const auto& each : late) order_for_all(layer, chosen, each.expert, each.rest);
      serve_misses(layer, chosen);
    }
    // The GPU is now in the next mixer.
    const float* logits = given_.channel.logits_of(layer, given_.experts, false);
    const auto margins = forecast_.learn(layer, rows_, logits, chosen);
    tiers_.worth().count_near_picks(layer, margins);
    if (layer + 1 < end_) tiers_.age(layer + 1, rows_);
  }

  void serve_misses(int layer, std::span<const std::int32_t> chosen) {
    auto& box = given_.channel.mailboxes[layer];
    const expert_layout& layout = tiers_.layers()[layer];
    tiles_.clear();
    const bool reading = !reads_.empty() && !failure_;
    if (reading) tiers_.start_read(layer, reads_);
    // The GPU takes its orders once, so the CPU gets what is still being read. VRAM can learn those experts from RAM
    // when they come again, unless they have no slot there.
    const auto has_slot = [&](const miss& each) { return tiers_.ram().holds(each.expert); };
    const bool overlaps = reading && !given_.landing && std::ranges::all_of(misses_, has_slot);
    if (reading && !overlaps) finish_reading(layer);
    if (overlaps) {
      for (const miss& each : misses_) {
        if (each.on_disk) leave_to_cpu(layer, each, chosen);
      }
      std::erase_if(misses_, std::mem_fn(&miss::on_disk));
    }
    const std::size_t late = tiles_.size();
    const int fetched = failure_ ? 0 : give_orders(layer, chosen);
    std::atomic_ref(box.ordered).store(1, std::memory_order_release);
    const auto early_tiles = std::span(tiles_).subspan(late);
    const double on_link = static_cast<double>(fetched * layout.bytes) / given_.link_rate;
    order_ahead(layer);
    double on_cpu = compute(layout, early_tiles);
    if (overlaps) {
      finish_reading(layer);
      if (!failure_) on_cpu += compute(layout, std::span(tiles_).first(late));
    }
    if (!tiles_.empty()) std::atomic_ref(box.computed).store(1, std::memory_order_release);
    (on_cpu > on_link ? tiers_.traffic().cpu_seconds : tiers_.traffic().link_seconds) += std::max(on_cpu, on_link);
  }

  /// Orders the next layer's likeliest misses.
  void order_ahead(int layer) {
    miss_mailbox& box = given_.channel.mailboxes[layer];
    if (box.foresees == 0) return;
    const auto expected = forecast_.predict(layer + 1, rows_, given_.channel.logits_of(layer, given_.experts, true));
    prefetch_.order(layer + 1, forecast_, expected, box);
    std::atomic_ref(box.ordered_ahead).store(1, std::memory_order_release);
  }

  /// The first of the expert's pairs that missed gets the order, and the others its slot.
  void order_for_all(int layer, std::span<const std::int32_t> chosen, int expert, expert_order order) {
    miss_mailbox& box = given_.channel.mailboxes[layer];
    for (int pair = 0; pair < std::ssize(chosen); ++pair) {
      if (layer * given_.experts + chosen[pair] == expert && box.absent[pair] != 0)
        box.orders[pair] = std::exchange(order, {order.slot});
    }
  }

  void finish_reading(int layer) {
    try {
      tiers_.finish_read(layer, reads_);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  /// The pairs that share the expert become one tile, so that it is read and unpacked once.
  void leave_to_cpu(int layer, const miss& each, std::span<const std::int32_t> chosen) {
    const int first = tiles_.empty() ? 0 : tiles_.back().first + tiles_.back().count;
    op::expert_tile& tile = tiles_.emplace_back(each.in_ram, first, 0);
    for (int pair = 0; pair < std::ssize(chosen); ++pair) {
      if (layer * given_.experts + chosen[pair] != each.expert) continue;
      const int place = first + tile.count++;
      given_.channel.mailboxes[layer].orders[pair] = {.kind = order_kind::on_cpu, .number = place};
      row_of_[place] = pair / given_.used;
    }
    ++tiers_.traffic().left_to_cpu;
  }

  void find_misses(int layer, std::span<const std::int32_t> chosen) {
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
  int give_orders(int layer, std::span<const std::int32_t> chosen) {
    // What crosses the link stays in the cache, so the link takes the experts most likely to come again.
    std::ranges::sort(misses_, std::greater{}, [&](const miss& each) { return tiers_.worth().of(each.expert); });
    const int quota = given_.landing ? max_step_pairs : link_quota(static_cast<int>(misses_.size()));
    int over_link = 0;
    for (const auto& each : misses_) {
      const auto order = over_link < quota ? fetch(each) : expert_order{};
      if (!order.slot) {
        leave_to_cpu(layer, each, chosen);
        continue;
      }
      ++over_link;
      order_for_all(layer, chosen, each.expert, order);
    }
    return over_link;
  }

  /// The order is empty for an expert that the GPU cannot reach or has no slot for, and that the CPU may take.
  expert_order fetch(const miss& each) {
    std::byte* source = tiers_.ram().holds(each.expert) ? tiers_.mapped(each.expert) : each.in_ram;
    if (const auto arrival = source ? tiers_.vram().admit(each.expert) : expert_cache::arrival{}; arrival.slot) {
      auto& ram = tiers_.ram();
      const bool leaves_ram = ram.holds(each.expert) && !ram.has_room_for_all();
      if (leaves_ram) ram.replace(each.expert, arrival.evicted);
      return {arrival.slot, source, arrival.evicted,
              leaves_ram && arrival.evicted >= 0 ? order_kind::exchange : order_kind::stay};
    }
    if (!given_.landing) return {};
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

  /// In bytes of experts with one pair each.
  static double work_of(std::span<const op::expert_tile> tiles, const expert_layout& layer) {
    double experts = 0;
    for (const auto& each : tiles) experts += cpu_expert_work(each.count);
    return experts * static_cast<double>(layer.bytes);
  }

  /// Returns the seconds that it took.
  double compute(const expert_layout& layer, std::span<const op::expert_tile> tiles) {
    if (tiles.empty()) return 0;
    const auto began = clock::now();
    const op::tile_list list{tiles.data(), static_cast<int>(tiles.size()), rows_, row_of_.data()};
    arena scratch(scratch_.data(), scratch_.size());
    run_experts(cpu_, scratch, layer, {list, rows_ * given_.used, given_.channel.rows, given_.channel.results});
    // One stall, such as waking the workers, must not starve the CPU of the work that would correct the estimate.
    const double took = seconds_since(began), sample = took / work_of(tiles, layer);
    cpu_seconds_per_byte_ += (std::min(sample, 3 * cpu_seconds_per_byte_) - cpu_seconds_per_byte_) / 32;
    return took;
  }

  setting given_;
  expert_tiers& tiers_;
  cpu::backend& cpu_;
  double cpu_seconds_per_byte_, owed_ = 0;
  routing_forecast forecast_;
  expert_prefetch prefetch_;

  std::vector<miss> misses_;
  std::vector<disk_read> reads_;
  std::vector<op::expert_tile> tiles_;  ///< The CPU's. Those of experts that are being read come first.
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
