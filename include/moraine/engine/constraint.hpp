// Limits on which tokens an answer may have.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "moraine/chat/call_frame.hpp"
#include "moraine/chat/call_piece.hpp"
#include "moraine/core/base.hpp"

namespace moraine {

/// What a constraint has to know of the model.
struct answer_syntax {
  std::vector<std::string> spellings;  ///< What each token adds to an answer: nothing, for most control tokens.
  std::vector<token> end_tokens;
  call_form calls = call_form::json;
  call_frame frame{};           ///< How the model writes calls.
  std::string chat_template{};  ///< The source of the one in use. Empty if there is none.
};

/// Follows one answer from where its reasoning ends. Called on the engine's thread, so each call must be brief.
class constraint {
 public:
  virtual ~constraint() = default;

  /// Comes first if the model's `call_frame` has `messages`, and the prompt has not begun the answer's own. The headers
  /// then pass through this constraint, but not the reasoning. Text without a header counts as the answer.
  virtual void expect_header() {}

  /// Sets bit `t % 32` of `allowed[t / 32]` for each token t that may come next, and clears the other bits.
  virtual void mask(std::span<std::uint32_t> allowed) = 0;

  /// Follows `mask`. Clears some of its bits, but never all: those of tokens that are valid, yet lead where nobody has
  /// asked to go. The engine restores one that the model is sure of. `guessing`: the model has been refused its first
  /// choice before, so the answer is no longer its own.
  virtual void avoid_detours(std::span<std::uint32_t> /*allowed*/, bool /*guessing*/) {}

  /// One of those tokens was drawn. It is never taken back.
  virtual void accept(token drawn) = 0;
};

}  // namespace moraine
