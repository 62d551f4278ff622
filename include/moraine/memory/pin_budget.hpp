// Pins RAM for a GPU. Some systems allow very little, such as half a GB under WSL2, and tell only by refusing.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

/// A buffer that a GPU cannot do without could not be pinned.
class cannot_pin : public does_not_fit {
 public:
  using does_not_fit::does_not_fit;
};

/// For all stages together. Each must have made its required buffers before any asks for more.
class pin_budget {
 public:
  /// What stays unpinned for the driver's own later needs.
  static constexpr std::uint64_t headroom_bytes = 64 * mib;

  /// Pins some memory while the result lives, and returns the GPU's address for it; or null.
  using pinner = std::function<std::shared_ptr<std::byte>(std::span<std::byte>)>;

  explicit pin_budget(std::uint64_t limit) : left_(limit) {}

  /// Returns `allocate(bytes)`, whatever the limit.
  template <class Allocate>
  std::shared_ptr<std::byte> require(std::uint64_t bytes, Allocate allocate) {
    left_ -= std::min(left_, bytes);
    try {
      return allocate(bytes);
    } catch (const does_not_fit&) {
      throw cannot_pin(message("the system refused to pin ", ceil_div(bytes, mib),
                               " MiB of RAM, which the GPU needs for its transfers. A smaller --prefill-batch or "
                               "--kv-resident 0 needs less"));
    }
  }

  /// Pins memory that is only slower without. After the first refusal, nothing more is.
  std::shared_ptr<std::byte> wish(std::span<std::byte> memory, const pinner& pin) {
    if (memory.size() <= left_ && !headroom_) {
      spare_ = os::pages(headroom_bytes);
      headroom_ = pin({spare_.data(), spare_.size()});
    }
    auto pinned = memory.size() <= left_ && headroom_ ? pin(memory) : nullptr;
    left_ = pinned ? left_ - memory.size() : 0;
    if (!pinned) give_headroom();
    return pinned;
  }

  /// The headroom is kept pinned while wishes are granted, so that they cannot take it.
  void give_headroom() {
    headroom_.reset();
    spare_ = {};
  }

 private:
  std::uint64_t left_;
  os::pages spare_;
  std::shared_ptr<std::byte> headroom_;
};

}  // namespace moraine::detail
