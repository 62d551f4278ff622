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

output_rules rules_of(const encoded_prompt& prompt, const request& wanted, const tokenizer& vocabulary) {
  if (wanted.max_calls && *wanted.max_calls < 1) {
    throw bad_request("max_calls", message("must be 1 or more, not ", *wanted.max_calls));
  }
  output_rules rules{.syntax = prompt.start ? prompt.syntax : nullptr,
                     .setting = {prompt.start.value_or(reply_start{}), prompt.tools, wanted.constraint != nullptr},
                     .stop_strings = checked_stop_strings(wanted.stop),
                     .max_calls = wanted.max_calls,
                     .keeps_calls = wanted.calls_tools};
  rules.setting.whole_markers = token_uses(vocabulary, prompt.syntax->tokens).has_all_markers();
  if (!wanted.calls_tools && wanted.constraint) rules.setting.tools.clear();  // All that it allows is the answer's.
  for (const std::string& stop : rules.stop_strings) {
    for (const token id : vocabulary.encode(marked_text::trusted(stop))) {
      const std::string_view name = vocabulary.bytes(id);
      if (vocabulary.is_control(id) && !name.empty() && std::ranges::count(rules.unseen, name) == 0) {
        rules.unseen.emplace_back(name);
      }
    }
  }
  return rules;
}

/// A budget leaves the answer a quarter of the tokens allowed, or this many if that is less.
constexpr int answer_room = 4096;

/// The log-probability from which a model takes a detour all the same: 0.9.
constexpr float sure = -0.105F;

constexpr std::uint32_t bit(token id) { return std::uint32_t{1} << id % 32; }

std::uint64_t default_seed(const plan& chosen) { return chosen.deterministic ? 0 : std::random_device{}(); }

}  // namespace

generation_job::generation_job(encoded_prompt prompt, const request& wanted, const sampling_values& defaults,
                               tokenizer vocabulary, const plan& chosen)
    : tokens_(std::move(prompt.tokens)),
      boundaries_(std::move(prompt.boundaries)),
      pictures_(std::move(prompt.pictures)),
      vocabulary_(std::move(vocabulary)),
      uses_(vocabulary_, prompt.syntax->tokens),
      sampler_(make_sampler(wanted, defaults, default_seed(chosen), tokens_, vocabulary_)),
      parser_(rules_of(prompt, wanted, vocabulary_)),
      max_tokens_(
          std::min(wanted.max_tokens.value_or(chosen.context), chosen.context - static_cast<int>(tokens_.size()))),
      context_limits_(!wanted.max_tokens || max_tokens_ < *wanted.max_tokens),
      stop_tokens_(wanted.stop_tokens),
      stop_strings_(wanted.stop),
      shows_markers_(prompt.start.has_value()),
      drops_space_(vocabulary_.adds_space() && prompt.start && prompt.start->said.empty() && !wanted.constraint),
      shows_call_markers_(!prompt.tools.empty() || wanted.constraint),
      shows_control_tokens_(wanted.shows_control_tokens),
      scores_prompt_(wanted.scores_prompt),
      scores_draws_(wanted.scores_draws),
      logprobs_(wanted.logprobs),
      constraint_(wanted.constraint),
      is_biased_(!wanted.sampling.logit_bias.empty()),
      reasoning_budget_(wanted.reasoning_budget),
      totals_{.prompt_tokens = static_cast<int>(tokens_.size())} {
  if (max_tokens_ < 0) throw bad_request("max_tokens", message("must be 0 or more, not ", max_tokens_));
  if (logprobs_ && (*logprobs_ < 0 || *logprobs_ > request::max_logprobs)) {
    throw bad_request("logprobs", message("must be from 0 to ", request::max_logprobs, ", not ", *logprobs_));
  }
  if (scores_prompt_ && !logprobs_) throw bad_request("scores_prompt", "needs logprobs");
  if (!wanted.ignore_eos || constraint_)
    stop_tokens_.insert(stop_tokens_.end(), uses_.stops().begin(), uses_.stops().end());
  const reasoning_markers& markers = prompt.syntax->reasoning;
  if (reasoning_budget_) {
    if (*reasoning_budget_ < 0) {
      throw bad_request("reasoning_budget", message("must be 0 or more, not ", *reasoning_budget_));
    }
    closing_ = vocabulary_.encode(marked_text::trusted(std::string(markers.closing)));
    // A constraint lets the model reason only once.
    last_closing_ =
        vocabulary_.encode(marked_text::trusted(message(markers.closing, constraint_ ? "" : markers.to_answer)));
    if (prompt.tools.empty()) closing_ = last_closing_;
    const int room = std::min(max_tokens_ / 4, answer_room) + static_cast<int>(last_closing_.size());
    reasoning_budget_ = std::min(*reasoning_budget_, max_tokens_ - room);
  }
  if (constraint_) {
    allowed_.resize((vocabulary_.size() + 31) / 32);
    if (parser_.phase() == reply_phase::undecided) reasoning_opener_ = uses_.id_of(markers.open);
    if (prompt.syntax->frame.messages && parser_.phase() != reply_phase::content) constraint_->expect_header();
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
  if (scores_prompt_ && scored_ + 1 < totals_.prompt_tokens) return events_->push(scored(tokens_[++scored_], logits));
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
  const bool is_over_budget =
      reasoning_budget_ && parser_.phase() == reply_phase::reasoning && totals_.reasoning_tokens >= *reasoning_budget_;
  if ((is_over_budget || forced_ > 0) && forced_ < closing_.size()) {
    const token forced = closing_[forced_++];
    sampler_.note(forced);
    return forced;
  }
  return constraint_ ? choose_constrained(logits) : sampler_.next(logits);
}

token generation_job::choose_constrained(logit_view logits) {
  if (parser_.phase() == reply_phase::reasoning) {
    // Reasoning is free, but to end there would evade the constraint.
    std::ranges::fill(allowed_, ~std::uint32_t{0});
    for (const token id : stop_tokens_) allowed_[id / 32] &= ~bit(id);
    return sampler_.next(logits, allowed_);
  }
  constraint_->mask(allowed_);
  const auto opener = std::exchange(reasoning_opener_, std::nullopt);
  narrow_mask(logits, opener);
  if (opener) allowed_[*opener / 32] |= bit(*opener);
  const token drawn = sampler_.next(logits, allowed_);
  if (drawn != opener) constraint_->accept(drawn);
  return drawn;
}

/// While a model gets its way, the answer is its own. After that it is guessing.
void generation_job::narrow_mask(logit_view logits, std::optional<token> opener) {
  std::vector<candidate> best;
  select_highest(logits, 1, best);
  const token wish = best[0].id;
  const auto is_granted = [&] { return wish == opener || (allowed_[wish / 32] & bit(wish)) != 0; };
  const bool is_valid = is_granted();
  overruled_ |= !is_valid && !is_biased_;  // With a bias, the logits do not tell what is wanted.
  constraint_->avoid_detours(allowed_, overruled_);
  if (is_valid && !is_granted() && score_tokens(logits, wish, 0).chosen > sure) allowed_[wish / 32] |= bit(wish);
}

delta generation_job::draw(logit_view logits) {
  const token id = choose(logits);
  ++totals_.answer_tokens;
  return scored(id, logits, scores_draws_);
}

delta generation_job::scored(token id, logit_view logits, bool as_drawn) const {
  delta next{.id = id};
  if (logprobs_) {
    token_scores scores = as_drawn ? sampler_.score_draw(id, *logprobs_) : score_tokens(logits, id, *logprobs_);
    next.logprob = scores.chosen;
    next.alternatives = std::move(scores.likeliest);
  }
  return next;
}

/// Control tokens add nothing to an answer, but for the markers of its syntax.
bool generation_job::is_shown(token id) const {
  if (!vocabulary_.is_control(id) || shows_control_tokens_) return true;
  return (shows_markers_ && uses_.is_marker(id)) || (shows_call_markers_ && uses_.is_call_marker(id));
}

/// Fills in the token's text. If the answer ends with this token, says why and releases the text held back.
std::optional<finish_reason> generation_job::spell(delta& next) {
  const auto add = [&](const reply_part& text) {
    next.reasoning += text.reasoning;
    next.content += text.content;
    next.calls.insert(next.calls.end(), text.calls.begin(), text.calls.end());
  };
  std::string_view bytes = vocabulary_.bytes(next.id);
  if (std::exchange(drops_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
  const bool was_reasoning = parser_.phase() == reply_phase::reasoning;
  const bool is_stop_token = std::ranges::count(stop_tokens_, next.id) > 0;
  // A control token is no text, so as a stop string it counts in the reasoning too, unless that evades a constraint.
  const bool is_stop_string = !is_stop_token && !is_shown(next.id) && !bytes.empty() &&
                              std::ranges::count(stop_strings_, bytes) > 0 && !(was_reasoning && constraint_);
  const bool ends = is_stop_token || is_stop_string;
  if (!ends) add(is_shown(next.id) ? parser_.push(bytes) : parser_.push_unseen(bytes));
  if (!was_reasoning && parser_.phase() == reply_phase::reasoning && std::exchange(forced_, 0) > 0)
    closing_ = last_closing_;
  if (was_reasoning || parser_.phase() == reply_phase::reasoning) ++totals_.reasoning_tokens;

  const bool cut = !ends && !parser_.stopped();
  if (cut && totals_.answer_tokens < max_tokens_) return std::nullopt;
  add(parser_.finish(cut));
  if (const auto stop = parser_.stop_string()) {
    totals_.stop_string = *stop;
    return finish_reason::stop_string;
  }
  if (cut) return finish_reason::length;
  if (parser_.has_calls()) return finish_reason::tool_calls;
  if (!is_stop_string) return finish_reason::end_token;
  totals_.stop_string = bytes;
  return finish_reason::stop_string;
}

}  // namespace moraine::detail
