// The runner's open sequences. One whose job has ended stays as it is, until its place or its pages are needed.
#pragma once

#include "moraine/engine/prefix/prefix_cache.hpp"

namespace moraine::detail {

struct slot {
  std::optional<int> sequence;
  std::vector<token> seen;  ///< What it has read.
  bool busy = false;
  std::int64_t idle_since = 0;

  int length() const { return static_cast<int>(seen.size()); }
  int pages() const { return ceil_div(length(), page_tokens); }
  int missing_pages(int tokens) const { return ceil_div(tokens, page_tokens) - pages(); }
  bool idle() const { return sequence && !busy; }
};

class slot_set {
 public:
  /// Rounding depends on how a prompt is cut, so a deterministic engine reuses nothing.
  slot_set(runner& model, const plan& chosen, const std::optional<std::filesystem::path>& folder,
           std::uint64_t disk_bytes)
      : model_(model),
        reuses_(!chosen.deterministic),
        pool_pages_(pool_pages(chosen.context, chosen.sequences)),
        slots_(chosen.sequences) {
    if (reuses_ && model.memory()) cache_.emplace(model, chosen.ram.prefixes, folder, disk_bytes);
  }

  /// Null if there is none.
  prefix_cache* cache() { return cache_ ? &*cache_ : nullptr; }
  std::size_t index_of(const slot& own) const { return &own - slots_.data(); }
  bool has_place() const { return !std::ranges::all_of(slots_, &slot::busy); }

  void pass_time(int tokens) {
    clock_ += tokens;
    if (cache_) cache_->pass_time(tokens);
  }

  /// Whether the pool has room for one more sequence of `length` tokens, and for `promised` pages besides.
  bool fits(std::span<const token> reusable, int length, int promised) const {
    return pages_with(reusable, length, false) + promised <= pool_pages_;
  }

  /// A slot that has read as many of the tokens as can be had. There must be a place.
  slot& take(std::span<const token> reusable) {
    slot* chosen = nullptr;
    for (slot& each : slots_) {
      if (each.idle() && starts_with(reusable, each.seen) && (!chosen || each.length() > chosen->length()))
        chosen = &each;
    }
    if (cache_) cache_->touch(reusable);
    if (!chosen || chosen->length() < cached(reusable)) {
      const auto unused = std::ranges::find_if(slots_, [](const slot& each) { return !each.sequence; });
      chosen = unused != slots_.end() ? &*unused : least_idle();
      retire(*chosen);
      fill(*chosen, reusable);
    }
    chosen->busy = true;
    return *chosen;
  }

  /// How many of the tokens could be had without any slot.
  int cached(std::span<const token> tokens) const { return cache_ ? cache_->longest(tokens) : 0; }

  /// Its job has ended. A state is copied only when the slot is needed, but pages alone cost nothing to enter.
  void release(slot& own) {
    if (!reuses_ || own.seen.empty()) return discard(own);
    own.busy = false;
    own.idle_since = clock_;
    if (cache_ && !cache_->has_states()) cache_->save(*own.sequence, own.seen);
  }

  /// Empties a slot into the cache.
  void retire(slot& own, save_reason reason = save_reason::spare) {
    if (cache_ && own.sequence) cache_->save(*own.sequence, own.seen, reason);
    discard(own);
  }

  void discard(slot& own) {
    if (const auto sequence = std::exchange(own, {}).sequence) model_.close(*sequence);
  }

  /// Frees so many pages of the pool. False if busy slots hold too many.
  bool make_room(int pages) {
    if (pages == 0 || (cache_ && cache_->pool().free_pages() >= pages)) return true;
    while (held_pages({}, true) + pages > pool_pages_) {
      slot* idle = least_idle();
      if (!idle) return false;
      retire(*idle);
    }
    return !cache_ || cache_->free_pages(pages);
  }

  /// For the end. No slot may be busy.
  void flush(const std::function<void()>& on_progress) {
    if (!cache_) return;
    for (slot& each : slots_) retire(each, save_reason::resume);
    cache_->flush(on_progress);
  }

  void report(engine_status& status) const {
    status.prefixes_in_vram = {};
    if (!cache_ || cache_->has_states())
      status.prefixes_in_vram.entries = static_cast<int>(std::ranges::count_if(slots_, &slot::idle));
    if (!cache_) return;
    const sequence_bytes each = model_.memory()->bytes();
    status.prefixes_in_vram.bytes =
        status.prefixes_in_vram.entries * each.state + (held_pages({}, true) - held_pages({}, false)) * each.page;
    cache_->report(status.prefixes_in_vram, status.prefixes_in_ram, status.prefixes_on_disk);
  }

 private:
  slot* least_idle() {
    const auto worth = [&](const slot& of) { return prefix_worth(of.length(), clock_ - of.idle_since); };
    slot* least = nullptr;
    for (slot& each : slots_) {
      if (each.idle() && (!least || worth(each) < worth(*least))) least = &each;
    }
    return least;
  }

  void fill(slot& empty, std::span<const token> reusable) {
    if (!cache_) {
      empty.sequence = model_.open();
      return;
    }
    while (least_idle() && pages_with(reusable, cached(reusable), true) > pool_pages_) retire(*least_idle());
    const auto [sequence, length] = cache_->restore(reusable);
    empty = {sequence, {reusable.begin(), reusable.begin() + length}};
  }

  /// Counts these pages and those of the slots, each once.
  int held_pages(const std::vector<int>& pages, bool with_idle) const {
    std::vector<bool> held(pool_pages_);
    int unshared = 0;
    for (const int page : pages) held[page] = true;
    for (const slot& each : slots_) {
      if (!each.sequence || !(each.busy || with_idle)) continue;
      if (!cache_) {
        unshared += each.pages();
        continue;
      }
      for (const int page : cache_->pool().pages_of(*each.sequence)) held[page] = true;
    }
    return unshared + static_cast<int>(std::count(held.begin(), held.end(), true));
  }

  /// The same with one more sequence, and the page that its last one is copied from.
  int pages_with(std::span<const token> reusable, int length, bool with_idle) const {
    const auto shared = cache_ ? cache_->shared_pages(reusable) : std::vector<int>{};
    return held_pages(shared, with_idle) + ceil_div(length, page_tokens) - static_cast<int>(shared.size()) + 1;
  }

  runner& model_;
  bool reuses_;
  int pool_pages_;
  std::vector<slot> slots_;
  std::optional<prefix_cache> cache_;
  std::int64_t clock_ = 0;  ///< In tokens read.
};

}  // namespace moraine::detail
