// Where each of a stage's experts is: in VRAM, in RAM, or only in the file.
#pragma once

#include <numeric>
#include <optional>

#include "moraine/core/backend.hpp"
#include "moraine/memory/expert_cache.hpp"
#include "moraine/memory/expert_store.hpp"
#include "moraine/memory/expert_stream.hpp"
#include "moraine/memory/margins.hpp"
#include "moraine/memory/ram_turnover.hpp"
#include "moraine/memory/traffic.hpp"

namespace moraine::detail {

struct expert_origin {
  const std::byte* ready = nullptr;  ///< Where the processor can read it now.
  std::byte* in_ram = nullptr;       ///< Otherwise its place in RAM, if it has one,
  bool on_disk = false;              ///< and whether it has yet to be read.
};

struct disk_read {
  int expert;  ///< Of the layer.
  std::byte* into;
};

/// RAM either has a copy of every expert, or holds only what VRAM does not: then an expert that moves up trades places
/// with the one that it evicts. Both caches go by the same worth. One thread at a time may use this.
class expert_tiers {
 public:
  struct setting {
    std::span<const expert_layout> layers;
    int experts, used;
    int ram_slots;
    std::span<const int> ranking;
  };

  expert_tiers(const gguf::model& file, const setting& given)
      : file_(file),
        layers_(given.layers),
        experts_(given.experts),
        used_(given.used),
        ram_addresses_(layers_.size() * experts_),
        origins_(experts_),
        worth_(static_cast<int>(layers_.size()), experts_, given.ranking),
        store_(layers_, given.ram_slots),
        ram_(layers_, experts_, store_.slots(), ram_addresses_.data(), worth_),
        turnover_(ram_, worth_, layers_, experts_) {}

  /// For a stage on a GPU.
  void add_vram(std::span<std::byte* const> slots, const std::byte** addresses) {
    vram_.emplace(layers_, experts_, slots, addresses, worth_);
  }

  /// `memory` is for experts on their way that have no slot in RAM. A GPU must be able to read it at this address.
  void add_transit(std::shared_ptr<std::byte> memory, std::uint64_t bytes) {
    transit_ = std::move(memory);
    if (!ram_.has_room_for_all())
      stream_.emplace(reader_.emplace(file_), layers_, experts_, std::span(transit_.get(), bytes));
  }

  std::span<const expert_layout> layers() const { return layers_; }
  std::uint64_t size_of(int expert) const { return layers_[expert / experts_].bytes; }
  expert_worth& worth() { return worth_; }
  expert_store& store() { return store_; }
  expert_cache& vram() { return *vram_; }
  expert_cache& ram() { return ram_; }
  std::byte* transit() const { return transit_.get(); }
  expert_traffic& traffic() { return traffic_; }

  /// The GPU's address for an expert in RAM, or null if that is not pinned.
  std::byte* mapped(int expert) const { return store_.mapped(ram_.slot_of(expert)); }

  bool in_vram(int expert) const { return vram_ && vram_->holds(expert); }
  bool on_disk(int expert) const { return !in_vram(expert) && !ram_.holds(expert); }
  bool any_on_disk() const { return (vram_ ? vram_->held() : 0) + ram_.held() < std::ssize(ram_addresses_); }

  double bytes_outside_vram() const {
    return bytes_where([&](int expert) { return !in_vram(expert); });
  }

  double bytes_on_disk() const {
    return bytes_where([&](int expert) { return on_disk(expert); });
  }

  /// Reads what RAM should start with: call it once VRAM's slots are given out. `loaded` gets each layer's bytes.
  void load_ram(cpu::worker_pool& pool, const std::function<void(std::uint64_t)>& loaded) {
    const auto arrivals = ram_.fill([&](int expert) { return ram_.has_room_for_all() || !in_vram(expert); });
    for (int l = 0; l < std::ssize(layers_); ++l) {
      const auto own =
          std::ranges::equal_range(arrivals, l, {}, [&](const auto& each) { return each.expert / experts_; });
      pool.for_each(std::ssize(own), [&](int i) { layers_[l].read(file_, own[i].expert % experts_, own[i].slot); });
      layers_[l].forget_file_copy(file_);
      loaded(own.size() * layers_[l].bytes);
    }
  }

  /// Starts a layer's turn, and learns from its picks: `used` for each token from the clock's present one on.
  void begin_layer(int layer, std::span<const std::int32_t> picks) {
    forget_unread();
    worth_.next_turn();
    const int tokens = static_cast<int>(picks.size()) / used_;
    age(layer, tokens);
    for (int pair = 0; pair < std::ssize(picks); ++pair) {
      // A step's rows may be of different texts, of which none is older.
      worth_.pick(layer * experts_ + picks[pair], tokens <= max_step_rows ? 0 : tokens - 1 - pair / used_);
      worth_.use(layer * experts_ + picks[pair]);
    }
  }

  /// What `begin_layer` does first, for a caller that has time for it earlier.
  void age(int layer, int tokens) { worth_.age(layer, clock_ + tokens); }

  void advance_clock(int tokens) {
    constexpr int most_lag = 16;  // A draft head may have no turn for a long time.
    clock_ += tokens;
    for (int l = 0; l < std::ssize(layers_); ++l) {
      if (worth_.aged_until(l) + most_lag < clock_) age(l, 0);
    }
  }

  /// Finds one expert, once a turn, after all that the turn needs are in use. One from disk takes a slot in RAM only
  /// from a less worthy expert, so a prompt's scan of the file flushes nothing.
  expert_origin find(int expert) {
    if (in_vram(expert)) return ++traffic_.in_vram, expert_origin{vram_->find(expert)};
    if (ram_.holds(expert))
      return ++traffic_.in_ram, expert_origin{vram_ ? nullptr : ram_.find(expert), ram_.find(expert)};
    ++traffic_.on_disk;
    std::byte* slot = ram_.admit(expert, worth_.of(expert)).slot;
    if (slot) unread_.push_back(expert);
    return {nullptr, slot, true};
  }

  /// The layer's worthiest experts that are in RAM and not in VRAM, at most `count` of them, in order of number.
  std::vector<int> likely_misses(int layer, int count) const {
    const int base = layer * experts_;
    std::vector<int> found;
    for (int e = 0; e < experts_; ++e) {
      if (!in_vram(base + e) && ram_.holds(base + e)) found.push_back(e);
    }
    std::ranges::stable_sort(found, std::greater{}, [&](int e) { return worth_.of(base + e); });
    found.resize(std::min<std::size_t>(found.size(), count));
    std::ranges::sort(found);
    return found;
  }

  /// Whether `locate` learns from logits. That delays each layer, and so only pays where a miss may go to the disk.
  bool wants_logits() const { return stream_.has_value(); }

  /// A turn of a span: finds each of the layer's experts that has pairs. `picks` are those of its last tokens, and
  /// `logits`, unless null, the router's for those. The waves of the layer before must be done.
  std::span<expert_origin> locate(int layer, std::span<const std::int32_t> counts, std::span<const std::int32_t> picks,
                                  const float* logits = nullptr) {
    begin_layer(layer, picks);
    if (logits) count_near_picks(layer, picks, logits);
    const int base = layer * experts_, pairs = std::reduce(counts.begin(), counts.end());
    // All of a prompt weighs as much as a few earlier tokens: enough to rank the experts that its end did not pick.
    const bool long_span = pairs > std::ssize(picks);
    const int telling = static_cast<int>(picks.size()) / used_;
    const float weight = expert_worth::slow_half_life * static_cast<float>(used_) / static_cast<float>(pairs);
    for (int e = 0; e < experts_; ++e) {
      if (counts[e] == 0) continue;
      worth_.use(base + e);
      if (long_span) worth_.pick(base + e, telling, weight * static_cast<float>(counts[e]));
    }
    streaming_ = long_span && stream_;
    std::vector<int> streamed;
    for (int e = 0; e < experts_; ++e) {
      const bool streams = streaming_ && counts[e] > 0 && on_disk(base + e);
      origins_[e] = counts[e] > 0 && !streams ? find(base + e) : expert_origin{};
      if (streams) streamed.push_back(base + e);
    }
    if (!streaming_) return origins_;
    const auto places = stream_->begin_layer(streamed, likely_reads(layer + 1, pairs));
    for (std::size_t i = 0; i < streamed.size(); ++i) origins_[streamed[i] - base] = {nullptr, places[i], true};
    traffic_.on_disk += streamed.size();
    turnover_.begin_layer(layer, std::move(streamed));
    return origins_;
  }

  /// Has the disk start on the first layer of a span that is longer than the picks which `locate` will get.
  void begin_span(int tokens) {
    if (stream_) stream_->begin_layer({}, likely_reads(0, tokens * used_));
  }

  /// Must follow a span, however it ends, once the processor is done with it.
  void end_span() {
    if (stream_) stream_->stop();
    streaming_ = false;
    forget_unread();
  }

  /// Returns once the experts are where `find` or `locate` said. In a span, those of each wave that has any must come
  /// here in order of number, and only when all waves up to the last with the same staging buffer are done.
  void read(int layer, std::span<const disk_read> reads) {
    if (!streaming_) return start_read(layer, reads), finish_read(layer, reads);
    const auto began = std::chrono::steady_clock::now();
    stream_->take(reads.size());
    traffic_.disk_seconds += seconds_since(began);
    turnover_.begin_wave(layer * experts_ + reads.back().expert);
    for (const auto& each : reads) {
      const int expert = layer * experts_ + each.expert;
      if (std::byte* slot = turnover_.keep(expert)) std::copy_n(each.into, size_of(expert), slot);
    }
  }

  /// The two halves of a step's `read`, between which the caller may do other work.
  void start_read(int layer, std::span<const disk_read> reads) {
    std::vector<direct_reader::request> requests;
    for (const auto& each : reads) {
      layers_[layer].for_each_part(each.expert, each.into, [&](const auto& tensor, auto offset, auto into) {
        requests.push_back({&tensor, offset, into});
      });
    }
    reading_ = reader_->start(std::move(requests));
  }

  void finish_read(int layer, std::span<const disk_read> reads) {
    const auto began = std::chrono::steady_clock::now();
    reader_->finish(reading_);
    traffic_.disk_seconds += seconds_since(began);
    for (const auto& each : reads) std::erase(unread_, layer * experts_ + each.expert);
  }

  /// Empties the first `bytes` of VRAM's slots. The transfers, in order, save what RAM lacks and has room for.
  std::vector<transfer> lend(std::uint64_t bytes) {
    forget_unread();
    worth_.next_turn();
    std::vector<transfer> transfers;
    for (const int expert : vram_->within(bytes)) {
      std::byte* slot = ram_.holds(expert) ? nullptr : ram_.admit(expert, worth_.of(expert)).slot;
      if (slot) transfers.push_back({slot, vram_->find(expert), size_of(expert)});
      vram_->replace(expert, -1);
    }
    return transfers;
  }

  /// Gives VRAM's empty slots the worthiest experts in RAM.
  std::vector<transfer> refill() {
    forget_unread();
    std::vector<transfer> transfers;
    for (const auto& each : vram_->fill([&](int expert) { return ram_.holds(expert); })) {
      transfers.push_back({each.slot, ram_.find(each.expert), size_of(each.expert)});
      if (!ram_.has_room_for_all()) ram_.replace(each.expert, -1);
    }
    return transfers;
  }

 private:
  void count_near_picks(int layer, std::span<const std::int32_t> picks, const float* logits) {
    const int tokens = static_cast<int>(picks.size()) / used_;
    std::vector<float> margins(experts_);
    for (int t = 0; t < tokens; ++t) {
      find_margins(1, logits + at(t, experts_), picks.subspan(at(t, used_), used_), margins);
      worth_.count_near_picks(layer, margins, tokens - 1 - t);
    }
  }

  /// A layer's experts on disk, if so many pairs will pick most of them.
  std::vector<int> likely_reads(int layer, int pairs) const {
    constexpr int pairs_an_expert = 8;
    std::vector<int> found;
    if (layer == std::ssize(layers_) || pairs < pairs_an_expert * experts_) return found;
    for (int expert = layer * experts_; expert < (layer + 1) * experts_; ++expert) {
      if (on_disk(expert)) found.push_back(expert);
    }
    return found;
  }

  double bytes_where(const auto& counts) const {
    std::uint64_t bytes = 0;
    for (int expert = 0; expert < std::ssize(ram_addresses_); ++expert) bytes += counts(expert) ? size_of(expert) : 0;
    return static_cast<double>(bytes);
  }

  /// After a read that failed, or a step that ended before it.
  void forget_unread() {
    for (const int expert : unread_) ram_.replace(expert, -1);
    unread_.clear();
  }

  const gguf::model& file_;
  std::span<const expert_layout> layers_;
  int experts_, used_;
  std::vector<const std::byte*> ram_addresses_;
  std::vector<expert_origin> origins_;
  expert_worth worth_;
  expert_store store_;
  expert_cache ram_;
  ram_turnover turnover_;
  std::optional<expert_cache> vram_;
  std::shared_ptr<std::byte> transit_;
  std::optional<background_reader> reader_;
  background_reader::ticket reading_;
  std::optional<expert_stream> stream_;
  bool streaming_ = false;   ///< The present layer's reads come through it.
  std::vector<int> unread_;  ///< Have a slot in RAM, but are not in it yet.
  std::int64_t clock_ = 0;   ///< In tokens. A prompt counts for its last ones only.
  expert_traffic traffic_;
};

}  // namespace moraine::detail
