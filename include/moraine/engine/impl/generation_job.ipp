#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "moraine/core/error.hpp"
#include "moraine/engine/generation_job.hpp"

namespace moraine::detail {
namespace {

std::vector<std::string> checked_stop_strings(std::vector<std::string> stop) {
  if (stop.size() > request::max_stop_strings) {
    throw bad_request("stop", message("has ", stop.size(), " strings; the limit is ", request::max_stop_strings));
  }
  for (const std::string& text : stop) {
    if (text.size() > request::max_stop_bytes) {
      throw bad_request("stop",
                        message("has a string of ", text.size(), " bytes; the limit is ", request::max_stop_bytes));
    }
  }
  return stop;
}

std::uint64_t default_seed(const plan& chosen) { return chosen.deterministic ? 0 : std::random_device{}(); }

}  // namespace

generation_job::generation_job(encoded_prompt prompt, const request& wanted, const sampling_values& defaults,
                               tokenizer vocabulary, const plan& chosen)
    : tokens_(std::move(prompt.tokens)),
      vocabulary_(std::move(vocabulary)),
      sampler_(defaults.with(wanted.sampling), wanted.sampling.seed.value_or(default_seed(chosen)), tokens_),
      parser_(prompt.phase, checked_stop_strings(wanted.stop)),
      max_tokens_(
          std::min(wanted.max_tokens.value_or(chosen.context), chosen.context - static_cast<int>(tokens_.size()))),
      ignore_eos_(wanted.ignore_eos),
      logprobs_(wanted.logprobs),
      totals_{.prompt_tokens = static_cast<int>(tokens_.size())} {
  if (max_tokens_ < 0) throw bad_request("max_tokens", message("must be 0 or more, not ", max_tokens_));
  if (logprobs_ && (*logprobs_ < 0 || *logprobs_ > request::max_logprobs)) {
    throw bad_request("logprobs", message("must be from 0 to ", request::max_logprobs, ", not ", *logprobs_));
  }
}

void generation_job::start(int cached) {
  totals_.cached_tokens = cached;
  started_ = clock::now();
}

void generation_job::accept(std::span<const float> logits) {
  const std::chrono::duration<double> elapsed = clock::now() - started_;
  if (totals_.answer_tokens == 0) totals_.prompt_time = elapsed;
  totals_.answer_time = elapsed - totals_.prompt_time;
  if (max_tokens_ == 0) return;

  delta next = draw(logits);
  if (const auto reason = spell(next)) {
    totals_.reason = *reason;
  } else {
    tokens_.push_back(next.id);
  }
  events_->push(std::move(next));
}

void generation_job::end(std::exception_ptr failure) {
  if (!failure) events_->push(totals_);
  events_->close(std::move(failure));
}

delta generation_job::draw(std::span<const float> logits) {
  delta next{.id = sampler_.next(logits)};
  ++totals_.answer_tokens;
  if (logprobs_) {
    token_scores scores = score_tokens(logits, next.id, *logprobs_);
    next.logprob = scores.chosen;
    next.alternatives = std::move(scores.likeliest);
  }
  return next;
}

/// Fills in the token's text. If the answer ends with this token, says why and releases the text held back.
std::optional<finish_reason> generation_job::spell(delta& next) {
  const auto add = [&](const output_delta& text) {
    next.reasoning += text.reasoning;
    next.content += text.content;
  };
  const bool ends = !ignore_eos_ && std::ranges::binary_search(vocabulary_.end_tokens(), next.id);
  const bool was_reasoning = parser_.phase() == output_phase::reasoning;
  if (!ends && !vocabulary_.is_control(next.id)) add(parser_.push(vocabulary_.bytes(next.id)));
  if (was_reasoning || parser_.phase() == output_phase::reasoning) ++totals_.reasoning_tokens;

  if (!ends && !parser_.stop_string() && totals_.answer_tokens < max_tokens_) return std::nullopt;
  add(parser_.finish());
  if (parser_.stop_string()) return finish_reason::stop_string;
  return ends ? finish_reason::end_token : finish_reason::length;
}

}  // namespace moraine::detail
