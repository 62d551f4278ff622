// A loaded model behind one interface, whichever backend computes it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "moraine/core/logit_view.hpp"
#include "moraine/engine/runner/checks.hpp"
#include "moraine/engine/runner/prompt.hpp"
#include "moraine/engine/status.hpp"
#include "moraine/memory/block_pool.hpp"
#include "moraine/memory/traffic.hpp"
#include "moraine/model/probe.hpp"
#include "moraine/picture/rgb_image.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::gguf {
class model;
}

namespace moraine::detail {

class sequence_memory;

/// Asks for a copy of a sequence as it stands part-way through a segment.
struct save_point {
  int after;                 ///< Tokens of the segment that the copy has seen, from 1.
  int into = -1;             ///< An open, empty sequence that becomes the copy.
  scattered_bytes to_ram{};  ///< If it has blocks, they get the recurrent state, and no sequence is made.
};

/// Tokens to append to one sequence.
struct segment {
  int sequence = 0;
  std::span<const token> tokens;
  int logit_rows = 1;                   ///< How many of the last tokens report logits; may be 0.
  std::span<const save_point> saves{};  ///< In ascending order.
  /// Its tokens after the first are guesses, and `step_hooks::kept` decides how many stay. The sequence must not be
  /// empty, and the step must have no save point and at most `drafting().step_rows` rows.
  bool tentative = false;
  std::span<const token> upcoming{};     ///< What the next step will likely append: only a hint for the disk.
  std::span<const media_range> media{};  ///< All of the sequence's, up to the segment's end. They set rope positions.
  pixel_source* pixels = nullptr;        ///< Of `media`. Without it, their tokens keep their own embeddings.
  digest scope{};                        ///< What the encoder made of a picture serves only this scope again.
};

struct step_hooks {
  /// Receives the logits that follow `tokens[index]` of `segments[segment]`, in order. Valid during the call only.
  std::function<void(int segment, int index, logit_view logits)> logits{};
  /// Polled between layers of a long step. True abandons the step.
  std::function<bool()> cancelled{};
  /// Sees the values inside each layer. For checks: it makes a step much slower.
  layer_probe* probe = nullptr;
  /// Gets the share of the layers that is done, before each poll of `cancelled`.
  std::function<void(double)> progress{};
  /// After the logits: how many tokens of a tentative segment stay, from 1.
  std::function<int(int segment)> kept{};
};

struct draft_support {
  int step_rows = 1;  ///< The most rows of a step with tentative segments; 1 if there can be none.
  bool head = false;
  int fixed = 0;  ///< As `runner_checks::drafts`.
};

/// Gets the draft head's logits, a row for each sequence. It writes a guess for each, and returns whether to go on.
using draft_chooser = std::function<bool(logit_view logits, std::span<token> guesses)>;

/// One thread at a time may use a runner. It allocates no model memory after loading.
class runner {
 public:
  virtual ~runner() = default;

  /// Starts an empty sequence. At most `plan::sequences` are open; together they hold `plan::context` tokens.
  virtual int open() = 0;
  virtual void close(int sequence) = 0;

  /// Appends each segment to its sequence: at most `plan::span` tokens in all, and one segment a sequence.
  /// Returns false if it was cancelled, after which those sequences can only be closed. The same holds if it throws
  /// because the file could not be read; the runner itself carries on. After `device_lost` it can only be destroyed.
  virtual bool step(std::span<const segment> segments, const step_hooks& hooks) = 0;

  /// A runner that wraps another must pass this and `draft` on to keep drafts.
  virtual draft_support drafting() const { return {}; }

  /// Has the draft head guess what follows `tokens`, which come next in `sequences`: at most half of
  /// `drafting().step_rows` that are not empty. Each must have room for `most` more tokens. They stay as they are, even
  /// if this throws.
  virtual void draft(std::span<const int> /*sequences*/, std::span<const token> /*tokens*/, int /*most*/,
                     const draft_chooser& /*choose*/) {}

  /// Null if its sequences cannot be saved. A runner that wraps another must pass this on to keep the prefix cache.
  virtual sequence_memory* memory() { return nullptr; }

  /// The experts that have been picked, the worthiest first, numbered as in `wishes::expert_ranking`.
  virtual std::vector<int> expert_ranking() const { return {}; }
  virtual expert_map experts() const { return {}; }
  virtual expert_traffic traffic() const { return {}; }
  /// What went other than planned while loading, in words, such as RAM that could not be pinned.
  virtual std::vector<std::string> warnings() const { return {}; }
};

/// Ends the CUDA contexts that surveying and loading for `wanted` have made. Nothing may be left that uses them.
void release_gpus(const wishes& wanted);

/// Reads the weights. `file` must outlive the runner. `progress` (may be empty) gets the share done, up to 1.
std::unique_ptr<runner> load_runner(const gguf::model& file, const plan& chosen,
                                    const std::function<void(double)>& progress, const runner_checks& checks = {});

/// For tests of the whole program, which set it before they start: may put another runner in place of each one that an
/// engine loads.
inline std::function<void(std::unique_ptr<runner>&)> on_runner;

}  // namespace moraine::detail
