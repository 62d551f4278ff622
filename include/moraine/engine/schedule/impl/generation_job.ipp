#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "moraine/core/error.hpp"
#include "moraine/engine/schedule/generation_job.hpp"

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

output_rules rules_of(std::vector<tool_signature> tools, const request& wanted) {
  if (wanted.max_calls && *wanted.max_calls < 1) {
    throw bad_request("max_calls", message("must be 1 or more, not ", *wanted.max_calls));
  }
  if (!wanted.calls_tools) tools.clear();
  return {std::move(tools), wanted.max_calls, wanted.constraint != nullptr};
}

/// A budget leaves the answer a quarter of the tokens allowed, or this many if that is less.
constexpr int answer_room = 4096;

std::uint64_t default_seed(const plan& chosen) { return chosen.deterministic ? 0 : std::random_device{}(); }

}  // namespace

generation_job::generation_job(encoded_prompt prompt, const request& wanted, const sampling_values& defaults,
                               tokenizer vocabulary, const plan& chosen)
    : tokens_(std::move(prompt.tokens)),
      boundaries_(std::move(prompt.boundaries)),
      vocabulary_(std::move(vocabulary)),
      sampler_(defaults.with(wanted.sampling), wanted.sampling.seed.value_or(default_seed(chosen)), tokens_),
      parser_(prompt.phase, checked_stop_strings(wanted.stop), rules_of(prompt.tools, wanted)),
      max_tokens_(
          std::min(wanted.max_tokens.value_or(chosen.context), chosen.context - static_cast<int>(tokens_.size()))),
      context_limits_(!wanted.max_tokens || max_tokens_ < *wanted.max_tokens),
      ignore_eos_(wanted.ignore_eos && !wanted.constraint),
      shows_call_marker_(!prompt.tools.empty() || wanted.constraint),
      logprobs_(wanted.logprobs),
      constraint_(wanted.constraint),
      reasoning_budget_(wanted.reasoning_budget),
      totals_{.prompt_tokens = static_cast<int>(tokens_.size())} {
  if (max_tokens_ < 0) throw bad_request("max_tokens", message("must be 0 or more, not ", max_tokens_));
  if (logprobs_ && (*logprobs_ < 0 || *logprobs_ > request::max_logprobs)) {
    throw bad_request("logprobs", message("must be from 0 to ", request::max_logprobs, ", not ", *logprobs_));
  }
  if (reasoning_budget_) {
    if (*reasoning_budget_ < 0) {
      throw bad_request("reasoning_budget", message("must be 0 or more, not ", *reasoning_budget_));
    }
    closing_ = vocabulary_.encode(marked_text::trusted("\n</think>\n\n"));
    std::ranges::reverse(closing_);
    const int room = std::min(max_tokens_ / 4, answer_room) + static_cast<int>(closing_.size());
    reasoning_budget_ = std::min(*reasoning_budget_, max_tokens_ - room);
  }
  if (constraint_) {
    allowed_.resize((vocabulary_.size() + 31) / 32);
    const auto opening = vocabulary_.encode(marked_text::trusted("<think>"));
    if (opening.size() == 1 && prompt.phase == output_phase::undecided) reasoning_opener_ = opening[0];
  }
  events_->set_progress({.total = totals_.prompt_tokens});
}

void generation_job::start(int cached) {
  totals_.cached_tokens = cached;
  started_ = clock::now();
  progress(cached);
}

void generation_job::progress(int read) {
  const int total = totals_.prompt_tokens;
  events_->set_progress({total, totals_.cached_tokens, std::min(read, total), false});
}

void generation_job::accept(logit_view logits) {
  const std::chrono::duration<double> elapsed = clock::now() - started_;
  if (totals_.answer_tokens == 0) {
    totals_.prompt_time = elapsed;
    progress(totals_.prompt_tokens);
  }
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
  totals_.context_full = totals_.reason == finish_reason::length && context_limits_;
  if (!failure) events_->push(totals_);
  events_->close(std::move(failure));
}

token generation_job::choose(logit_view logits) {
  closes_ |=
      reasoning_budget_ && parser_.phase() == output_phase::reasoning && totals_.reasoning_tokens >= *reasoning_budget_;
  if (closes_ && !closing_.empty()) {
    const token forced = closing_.back();
    closing_.pop_back();
    return forced;
  }
  return constraint_ ? choose_constrained(logits) : sampler_.next(logits);
}

token generation_job::choose_constrained(logit_view logits) {
  const auto bit = [](token id) { return std::uint32_t{1} << id % 32; };
  if (parser_.phase() == output_phase::reasoning) {
    // Reasoning is free, but to end there would evade the constraint.
    std::ranges::fill(allowed_, ~std::uint32_t{0});
    for (const token id : vocabulary_.end_tokens()) allowed_[id / 32] &= ~bit(id);
    return sampler_.next(logits, allowed_);
  }
  constraint_->mask(allowed_);
  const auto opener = std::exchange(reasoning_opener_, std::nullopt);
  if (opener) allowed_[*opener / 32] |= bit(*opener);
  const token drawn = sampler_.next(logits, allowed_);
  if (drawn != opener) constraint_->accept(drawn);
  return drawn;
}

delta generation_job::draw(logit_view logits) {
  delta next{.id = choose(logits)};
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
    next.calls.insert(next.calls.end(), text.calls.begin(), text.calls.end());
  };
  const bool ends = !ignore_eos_ && std::ranges::binary_search(vocabulary_.end_tokens(), next.id);
  const bool was_reasoning = parser_.phase() == output_phase::reasoning;
  if (!ends) add(parser_.push(spelling_in_answer(vocabulary_, next.id, shows_call_marker_)));
  if (was_reasoning || parser_.phase() == output_phase::reasoning) ++totals_.reasoning_tokens;

  const bool cut = !ends && !parser_.stopped();
  if (cut && totals_.answer_tokens < max_tokens_) return std::nullopt;
  add(parser_.finish(cut));
  if (const auto stop = parser_.stop_string()) {
    totals_.stop_string = *stop;
    return finish_reason::stop_string;
  }
  if (cut) return finish_reason::length;
  return parser_.has_calls() ? finish_reason::tool_calls : finish_reason::end_token;
}

}  // namespace moraine::detail
