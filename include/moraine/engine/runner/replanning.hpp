// Loads a plan, or another if the system will not pin what the first one needs.
#pragma once

#include "moraine/memory/pin_budget.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

/// Returns `load(chosen)`. If KV in RAM cannot be pinned, `wanted` gives that up, and `plan_for` is asked again.
template <class Plan, class Load>
auto load_or_replan(const plan& chosen, wishes& wanted, Plan plan_for, Load load) {
  if (chosen.kv_resident == 0) return load(chosen);
  try {
    return load(chosen);
  } catch (const cannot_pin&) {
    wanted.kv_resident = 0;
  }
  plan second = plan_for(wanted);
  second.given_up.emplace_back("KV in RAM, which the system would not pin");
  return load(std::move(second));
}

}  // namespace moraine::detail
