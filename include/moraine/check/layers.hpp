// Checks a run of any size layer by layer. Logits barely notice one wrong expert, so each part's output is compared
// with a reference that gets the same input and the same choices.
#pragma once

#include <span>

#include "moraine/check/check.hpp"

namespace moraine::detail {

struct layer_trial {
  static constexpr int checked_prompt_rows = 8;  ///< Its last ones. All rows of the steps are checked.
  static constexpr double limit = 0.03;          ///< Rounding the activations to 8 bits costs about a third of it.

  int prompt = 320;           ///< Consecutive token ids. At least two pages come before the checked ones.
  int decode = 6;             ///< Tokens after them, in steps of 1, 2 and 3. The second also has wrong drafts.
  std::vector<int> layers{};  ///< Empty: all. With only some, the residual and the logits are not checked.
  /// Runs it all again without a probe, which is when a GPU uses its graphs.
  bool repeats = true;
  double seconds = 1e9;  ///< After loading. No layer is begun later.
};

struct trial_report : run_report {
  /// For each of `parts` whose reference has a fault to offer: whether the check would have seen that.
  std::vector<std::optional<bool>> sees_fault;
};

/// The size of the difference, as a share of that of `expected`.
double relative_rms(std::span<const float> got, std::span<const float> expected);

/// `chosen` needs a context of `prompt` + `decode` tokens.
trial_report run_trial(const gguf::model& file, const plan& chosen, const layer_trial& trial,
                       const check_progress& progress);

}  // namespace moraine::detail
