// One request on the engine's thread: logits in, events out.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "moraine/chat/output_parser.hpp"
#include "moraine/chat/token_uses.hpp"
#include "moraine/engine/decode/sampler.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/engine/schedule/event_queue.hpp"
#include "moraine/engine/schedule/job.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/plan/plan.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine::detail {

class generation_job final : public job {
 public:
  /// Takes everything but the prompt from `wanted`. Throws `bad_request` for a value out of range.
  generation_job(encoded_prompt prompt, const request& wanted, const sampling_values& defaults, tokenizer vocabulary,
                 const plan& chosen);

  /// Call it once.
  generation reader() const { return generation(events_); }

  std::span<const token> tokens() const override { return tokens_; }
  std::span<const media_range> media() const override { return pictures_.media(); }
  pixel_source* pixels() override { return &pictures_; }
  std::size_t first_row() const override { return scores_prompt_ ? 0 : totals_.prompt_tokens - std::size_t{1}; }
  std::span<const int> boundaries() const override { return boundaries_; }
  bool blocked() const override { return events_->crowded(); }
  bool cancelled() const override { return events_->abandoned(); }
  void start(int cached) override;
  void progress(int read) override;
  void accept(logit_view logits) override;
  void end(std::exception_ptr failure) override;

 private:
  using clock = std::chrono::steady_clock;

  token choose(logit_view logits);
  token choose_constrained(logit_view logits);
  void narrow_mask(logit_view logits, std::optional<token> opener);
  delta draw(logit_view logits);
  delta scored(token id, logit_view logits, bool as_drawn = false) const;
  bool is_shown(token id) const;
  std::optional<finish_reason> spell(delta& next);

  std::vector<token> tokens_;  ///< The prompt, then the answer but for its last token.
  std::vector<int> boundaries_;
  prompt_pictures pictures_;
  tokenizer vocabulary_;
  token_uses uses_;
  sampler sampler_;
  output_parser parser_;
  int max_tokens_;
  bool context_limits_;
  std::vector<token> stop_tokens_;  ///< The request's, and the model's unless those are ignored.
  std::vector<std::string> stop_strings_;
  bool shows_markers_;
  bool drops_space_;  ///< The one that SentencePiece's models put before an answer.
  bool shows_call_markers_;
  bool shows_control_tokens_;
  bool scores_prompt_;
  bool scores_draws_;
  int scored_ = 0;  ///< Of the prompt's tokens after the first.
  std::optional<int> logprobs_;
  std::shared_ptr<constraint> constraint_;
  std::vector<std::uint32_t> allowed_;
  bool is_biased_;
  bool overruled_ = false;  ///< The constraint has refused the model's first choice.
  std::optional<token> reasoning_opener_;
  std::optional<int> reasoning_budget_;
  std::vector<token> closing_;       ///< What is forced to close a block of reasoning.
  std::vector<token> last_closing_;  ///< The same, once no call can follow or the model has reasoned on regardless.
  std::size_t forced_ = 0;           ///< How many of those have been, for the latest block.
  summary totals_;
  clock::time_point started_;
  std::shared_ptr<event_queue> events_ = std::make_shared<event_queue>();
};

}  // namespace moraine::detail
