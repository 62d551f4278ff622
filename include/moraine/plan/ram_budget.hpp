// How much of a machine's RAM a plan may take.
#pragma once

#include <algorithm>

#include "moraine/core/base.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

struct ram_budget {
  static constexpr std::uint64_t least_left = 512 * mib;  ///< For requests, and for what the plan does not foresee.
  static constexpr std::uint64_t desktop_left = 2 * gib;  ///< For the user's other programs.

  std::uint64_t usual;
  std::uint64_t most;  ///< For a model that does not fit otherwise.

  ram_budget(const machine& host, const wishes& wanted, std::uint64_t cap = UINT64_MAX) {
    const auto less = [](std::uint64_t bytes, std::uint64_t left) { return bytes - std::min(bytes, left); };
    if (wanted.ram) {
      usual = most = std::min({cap, *wanted.ram, less(std::max(host.free_ram_bytes, host.most_ram_bytes), least_left)});
      return;
    }
    most = std::min(cap, less(host.free_ram_bytes, least_left));
    // A machine with little RAM shares it: leaving all that would leave no model anything.
    const std::uint64_t polite = less(std::max(host.free_ram_bytes, host.system_ram_bytes), desktop_left);
    usual = std::min(most, std::max(polite, desktop_left));
  }
};

}  // namespace moraine::detail
