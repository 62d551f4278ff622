// What the scheduler runs.
#pragma once

#include <exception>
#include <span>

#include "moraine/core/logit_view.hpp"
#include "moraine/engine/runner/prompt.hpp"
#include "moraine/picture/rgb_image.hpp"

namespace moraine::detail {

/// A list of tokens for the model to read. It may grow as logits come back, and the job is done when all are read.
class job {
 public:
  virtual ~job() = default;

  /// Never empty, and never longer than the context.
  virtual std::span<const token> tokens() const = 0;

  /// The ranges of the prompt's tokens that stand for media, ascending.
  virtual std::span<const media_range> media() const { return {}; }

  /// Of those ranges. Only the engine's thread uses it.
  virtual pixel_source* pixels() { return nullptr; }

  prompt_view text() const { return {tokens(), media(), scope_}; }

  /// It then shares prefixes only with jobs of this scope.
  void confine(const digest& scope) { scope_ = scope; }

  /// The job wants the logits that follow each token from this position on.
  virtual std::size_t first_row() const = 0;

  /// Lengths of prefixes that later jobs are likely to share, ascending: where the messages of a chat end.
  virtual std::span<const int> boundaries() const { return {}; }

  /// Its reader is far behind, so it should get no logits for now.
  virtual bool blocked() const { return false; }

  /// Nobody waits for the result any more. Any thread may ask, also after `end`.
  virtual bool cancelled() const { return false; }

  /// The job has left the queue. Its first `cached` tokens need not be read.
  virtual void start(int /*cached*/) {}

  /// About so many tokens of the prompt have been read, the cached ones included.
  virtual void progress(int /*read*/) {}

  virtual void accept(logit_view logits) = 0;

  /// The last call, on any thread. `failure` is null unless something went wrong.
  virtual void end(std::exception_ptr failure) = 0;

 private:
  digest scope_{};
};

}  // namespace moraine::detail
