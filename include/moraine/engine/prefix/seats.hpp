// The runner's open sequences. One whose job has ended stays as it is, until its seat or its pages are needed.
#pragma once

#include "moraine/engine/prefix/prefix_cache.hpp"

namespace moraine::detail {

/// Where one job runs. The server's routes, and so `engine_status`, call it a slot.
struct seat {
  std::optional<int> sequence;
  prompt_copy seen;  ///< What it has read.
  bool busy = false;
  std::int64_t idle_since = 0;

  int length() const { return seen.size(); }
  int pages() const { return ceil_div(length(), page_tokens); }
  int missing_pages(int tokens) const { return ceil_div(tokens, page_tokens) - pages(); }
  bool idle() const { return sequence && !busy; }
};

class seat_set {
 public:
  /// Rounding depends on how a prompt is cut, so a deterministic engine reuses nothing.
  seat_set(runner& model, const plan& chosen, const std::optional<disk_setting>& disk)
      : model_(model),
        reuses_(!chosen.deterministic),
        drains_(std::ranges::any_of(chosen.stages, [](const stage_plan& each) { return each.lent_slots > 0; })),
        pool_pages_(pool_pages(chosen.context, chosen.sequences)),
        seats_(chosen.sequences) {
    if (reuses_ && model.memory()) cache_.emplace(model, chosen.ram.prefixes, disk);
  }

  /// Null if there is none.
  prefix_cache* cache() { return cache_ ? &*cache_ : nullptr; }
  std::size_t index_of(const seat& own) const { return &own - seats_.data(); }
  bool has_free_seat() const { return !std::ranges::all_of(seats_, &seat::busy); }

  void pass_time(int tokens) {
    clock_ += tokens;
    if (cache_) cache_->pass_time(tokens);
  }

  /// Whether the pool has room for one more sequence of `length` tokens, and for `promised` pages besides.
  bool fits(const prompt_view& reusable, int length, int promised) const {
    return pages_with(reusable, length, false) + promised <= pool_pages_;
  }

  /// A seat that has read as many of the tokens as can be had. One must be free.
  seat& take(const prompt_view& reusable) {
    seat* chosen = nullptr;
    for (seat& each : seats_) {
      if (each.idle() && starts_with(reusable, each.seen.view()) && (!chosen || each.length() > chosen->length()))
        chosen = &each;
    }
    if (cache_) cache_->expect(reusable);
    if (!chosen || chosen->length() < cached(reusable)) {
      const auto unused = std::ranges::find_if(seats_, [](const seat& each) { return !each.sequence; });
      chosen = unused != seats_.end() ? &*unused : least_idle();
      retire(*chosen);
      fill(*chosen, reusable);
    }
    chosen->busy = true;
    return *chosen;
  }

  /// How many of the tokens could be had without any seat.
  int cached(const prompt_view& text) const { return cache_ ? cache_->longest(text) : 0; }

  /// Its job has ended. A state is copied only when the seat is needed, but pages alone cost nothing to enter.
  void release(seat& own) {
    if (!reuses_ || own.length() == 0) return discard(own);
    own.busy = false;
    own.idle_since = clock_;
    if (cache_ && !cache_->has_states()) cache_->save(*own.sequence, own.seen.view());
  }

  /// Empties a seat into the cache.
  void retire(seat& own, save_reason reason = save_reason::spare) {
    if (cache_ && own.sequence) cache_->keep(*own.sequence, own.seen.view(), reason);
    discard(own);
  }

  void discard(seat& own) {
    if (const auto sequence = std::exchange(own, {}).sequence) model_.close(*sequence);
  }

  /// Frees so many pages of the pool. False if busy seats hold too many.
  bool make_room(int pages) {
    if (pages > 0 && cache_ && drains_) cache_->drain(pages);
    if (pages == 0 || (cache_ && cache_->pool().free_pages() >= pages)) return true;
    while (held_pages({}, true) + pages > pool_pages_) {
      seat* idle = least_idle();
      if (!idle) return false;
      retire(*idle);
    }
    return !cache_ || cache_->free_pages(pages);
  }

  /// For the end. No seat may be busy.
  void flush(const std::function<void()>& on_progress) {
    if (!cache_) return;
    for (seat& each : seats_) retire(each, save_reason::resume);
    cache_->flush(on_progress);
  }

  void report(engine_status& status) const {
    status.prefixes_in_vram = {};
    if (!cache_ || cache_->has_states())
      status.prefixes_in_vram.entries = static_cast<int>(std::ranges::count_if(seats_, &seat::idle));
    if (!cache_) return;
    const sequence_bytes each = model_.memory()->bytes();
    status.prefixes_in_vram.bytes =
        status.prefixes_in_vram.entries * each.state + (held_pages({}, true) - held_pages({}, false)) * each.page;
    cache_->report(status.prefixes_in_vram, status.prefixes_in_ram, status.prefixes_on_disk);
  }

 private:
  seat* least_idle() {
    const auto worth = [&](const seat& of) { return prefix_worth(of.length(), clock_ - of.idle_since); };
    seat* least = nullptr;
    for (seat& each : seats_) {
      if (each.idle() && (!least || worth(each) < worth(*least))) least = &each;
    }
    return least;
  }

  void fill(seat& empty, const prompt_view& reusable) {
    if (!cache_) {
      empty = {model_.open(), {.scope = reusable.scope}};
      return;
    }
    while (least_idle() && pages_with(reusable, cached(reusable), true) > pool_pages_) retire(*least_idle());
    const auto [sequence, length] = cache_->restore(reusable);
    empty = {sequence, prompt_copy::of(reusable.first(length))};
  }

  /// Counts these pages and those of the seats, each once.
  int held_pages(const std::vector<int>& pages, bool with_idle) const {
    std::vector<bool> held(pool_pages_);
    int unshared = 0;
    for (const int page : pages) held[page] = true;
    for (const seat& each : seats_) {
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
  int pages_with(const prompt_view& reusable, int length, bool with_idle) const {
    const auto shared = cache_ ? cache_->shared_pages(reusable) : std::vector<int>{};
    return held_pages(shared, with_idle) + ceil_div(length, page_tokens) - static_cast<int>(shared.size()) + 1;
  }

  runner& model_;
  bool reuses_, drains_;
  int pool_pages_;
  std::vector<seat> seats_;
  std::optional<prefix_cache> cache_;
  std::int64_t clock_ = 0;  ///< In tokens read.
};

}  // namespace moraine::detail
