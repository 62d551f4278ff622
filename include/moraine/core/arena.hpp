// A stack allocator over memory that someone else owns.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"

namespace moraine::detail {

class arena {
 public:
  static constexpr std::uint64_t alignment = 256;

  /// Makes one allocation, which lasts as long as the pointer.
  using allocator = std::function<std::shared_ptr<std::byte>(std::uint64_t bytes)>;

  /// With `separately`, the arena keeps its accounts but gives each buffer an allocation of its own.
  arena(std::byte* start, std::uint64_t capacity, allocator separately = {})
      : start_(start), capacity_(capacity), separately_(std::move(separately)) {}

  /// An arena that only counts. Its addresses are distinct and not null, and lead nowhere.
  static arena counting() {
    return {reinterpret_cast<std::byte*>(alignment), std::uint64_t{1} << 60};  // NOLINT(performance-no-int-to-ptr)
  }

  template <class T>
  T* take(std::uint64_t count) {
    const std::uint64_t bytes = count * sizeof(T), rounded = round_up(bytes, alignment);
    if (rounded > capacity_ - used_) {
      throw error(message("internal error: a buffer of ", bytes, " bytes is not in the memory plan"));
    }
    std::byte* address = separately_ ? separate_.emplace_back(separately_(bytes)).get() : start_ + used_;
    used_ += rounded;
    peak_ = std::max(peak_, used_);
    return reinterpret_cast<T*>(address);
  }

  /// Gives back what is taken during its life, unless the arena is on hold by then.
  class [[nodiscard]] frame {
   public:
    explicit frame(arena& owner) : owner_(owner), used_(owner.used_), buffers_(owner.separate_.size()) {}
    frame(const frame&) = delete;
    frame& operator=(const frame&) = delete;
    ~frame() {
      if (owner_.holds_ > 0) return;
      owner_.used_ = used_;
      owner_.separate_.resize(buffers_);
    }

   private:
    arena& owner_;
    std::uint64_t used_;
    std::size_t buffers_;
  };

  /// While work runs side by side, one branch must not reuse what another has given back.
  class [[nodiscard]] hold {
   public:
    explicit hold(arena& owner) : owner_(owner) { ++owner_.holds_; }
    hold(const hold&) = delete;
    hold& operator=(const hold&) = delete;
    ~hold() { --owner_.holds_; }

   private:
    arena& owner_;
  };

  /// Other memory, which a `detour` takes from. It must outlast this arena.
  void set_annex(arena& annex) { annex_ = &annex; }

  /// During its life the arena takes from its annex, if it has one. Frames that begin in that time must end in it.
  class [[nodiscard]] detour {
   public:
    explicit detour(arena& owner) : owner_(owner) { owner_.swap_with_annex(); }
    detour(const detour&) = delete;
    detour& operator=(const detour&) = delete;
    ~detour() { owner_.swap_with_annex(); }

   private:
    arena& owner_;
  };

  std::uint64_t used() const { return used_; }
  std::uint64_t peak() const { return peak_; }

 private:
  void swap_with_annex() {
    if (!annex_) return;
    std::swap(start_, annex_->start_);
    std::swap(capacity_, annex_->capacity_);
    std::swap(used_, annex_->used_);
    std::swap(peak_, annex_->peak_);
    separate_.swap(annex_->separate_);
  }

  arena* annex_ = nullptr;
  std::byte* start_;
  std::uint64_t capacity_, used_ = 0, peak_ = 0;
  int holds_ = 0;
  allocator separately_;
  std::vector<std::shared_ptr<std::byte>> separate_;
};

}  // namespace moraine::detail
