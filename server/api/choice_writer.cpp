#include "api/choice_writer.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>

#include "api/openai/openai.hpp"
#include "api/settings.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

std::int64_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

constexpr auto is_open = [](const auto& choice) { return !choice.unsent.totals; };

json::object score_entry(const choice_form& form, scored_token scored) {
  const std::string bytes = form.served.model.detokenize({&scored.id, 1});
  json::array numbers;
  for (const char byte : bytes) numbers.emplace_back(static_cast<unsigned char>(byte));
  return {{"id", scored.id},
          {"token", detail::to_valid_utf8(bytes)},
          {form.scores_draws ? "prob" : "logprob", form.scores_draws ? std::exp(scored.logprob) : scored.logprob},
          {"bytes", std::move(numbers)}};
}

}  // namespace

choice_form read_choice_form(const service& served, const fields& body, std::size_t prompts) {
  const char* count_name = body.find("n_cmpl") ? "n_cmpl" : "n";
  const auto stream_options = body.optional<fields>("stream_options");
  const choice_form form{.served = served,
                         .progress = progress_report(body),
                         .streamed = body.optional<bool>("stream") == true,
                         .usage_chunk = stream_options && stream_options->optional<bool>("include_usage") == true,
                         .scores_draws = body.optional<bool>("post_sampling_probs") == true,
                         .keeps_stop_string = body.optional<bool>("include_stop_str_in_output") == true,
                         .per_prompt = static_cast<std::size_t>(read_count(body, count_name, 1).value_or(1))};
  if (prompts * form.per_prompt > choice_writer::max_choices) {
    body.refuse(
        form.per_prompt > 1 ? count_name : "prompt",
        detail::message("asks for ", prompts * form.per_prompt, " answers; the limit is ", choice_writer::max_choices));
  }
  return form;
}

std::optional<int> read_alternatives(const fields& body, std::string_view name) {
  const auto count = read_count(body, name);
  if (count > request::max_logprobs)
    body.refuse(name, detail::message("must be from 0 to ", request::max_logprobs, ", not ", *count));
  return count;
}

void choice_writer::submit(request& wanted, const answer_rules& rules, std::vector<generation>& running,
                           const echo* start) {
  const auto given_seed = wanted.sampling.seed;
  const bool repeatable = given_seed || form_.served.model.plan().deterministic;
  wanted.scores_prompt = start && form_.logprobs;
  wanted.scores_draws = form_.scores_draws;
  for (std::size_t i = 0; i < form_.per_prompt; ++i) {
    if (repeatable) wanted.sampling.seed = given_seed.value_or(0) + i;  // Or else the choices would all be the same.
    running.push_back(form_.served.submit(wanted, rules));
    choice& added = choices_.emplace_back(choice_news{.index = choices_.size()}, form_.progress);
    added.lines = form_.lines;
    if (!start) continue;
    added.unsent.joined.content = start->text;
    held_bytes_ += start->text.size();
    if (!wanted.scores_prompt) continue;
    added.unscored.assign(start->tokens.rbegin(), start->tokens.rend());
    // A BOS that the text lacks has no place in it.
    added.characters = characters_in(start->text) - characters_in(form_.served.model.detokenize(start->tokens));
    add_token(added, {.id = start->tokens.front()});
  }
  wanted.sampling.seed = given_seed;
}

void choice_writer::add_token(choice& to, const delta& piece) {
  to.unsent.tokens->push_back({piece.id, piece.logprob, std::max<std::int64_t>(to.characters, 0), piece.alternatives});
  held_bytes_ +=
      2 * sizeof(told_token) + piece.alternatives.size() * sizeof(scored_token);  // A vector may be half empty.
  if (to.unscored.empty()) {
    to.characters += characters_in(piece.content);
  } else {
    to.characters += characters_in(form_.served.model.detokenize({&piece.id, 1}));
    to.unscored.pop_back();
  }
}

std::string choice_writer::opening() {
  std::string text;
  for (std::size_t i = 0; streamed() && i < choices_.size(); ++i) text += first_chunk(i);
  return text;
}

std::string choice_writer::write(const delta& piece) {
  choice& to = choices_[current_];
  to.progress.count_token();
  delta& joined = to.unsent.joined;
  if (tells_tokens()) add_token(to, piece);
  if (!form_.hides_reasoning) joined.reasoning += piece.reasoning;
  const auto kept = to.lines.cut(piece.content, to.progress.so_far().answer_time);
  to.is_cut = kept.has_value();
  joined.content.append(piece.content, 0, kept.value_or(piece.content.size()));
  to.unsent.has_line_break |= piece.content.find('\n') < kept.value_or(piece.content.size());
  held_bytes_ += piece.reasoning.size() + piece.content.size();
  for (const call_piece& call : piece.calls) {
    if (joined.calls.empty() || joined.calls.back().index != call.index) {
      joined.calls.push_back(call);
    } else {
      joined.calls.back().arguments += call.arguments;
      joined.calls.back().complete = call.complete;
    }
    held_bytes_ += call.arguments.size();
  }
  if (!streamed() && held_bytes_ > max_held_bytes) {
    throw bad_request("stream",
                      detail::message("must be true for an answer that takes over ", max_held_bytes, " bytes to hold"));
  }
  const bool has_news = tells_tokens() || !joined.content.empty() || !joined.reasoning.empty() || !joined.calls.empty();
  return streamed() && has_news ? framed(take_chunk(to)) : "";
}

std::optional<summary> choice_writer::early_end() {
  const choice& from = choices_[current_];
  return from.is_cut ? std::optional(from.progress.so_far()) : std::nullopt;
}

std::string choice_writer::write(const summary& totals) {
  choice& to = choices_[current_];
  to.unsent.totals = totals;
  if (form_.keeps_stop_string) to.unsent.joined.content += totals.stop_string;
  ++ended_;
  if (streamed()) return ended_ < choices_.size() ? framed(take_chunk(to)) : close(take_chunk(to));
  if (totals.reason !=
      finish_reason::length) {  // Nothing else would tell the client that such a call is only half of one.
    std::erase_if(to.unsent.joined.calls, [](const call_piece& call) { return !call.complete; });
  }
  return "";
}

body_source choice_writer::rest() {
  if (streamed()) return {};
  std::vector<choice_news> all;
  all.reserve(choices_.size());
  for (choice& each : choices_) all.push_back(std::move(each.unsent));
  lazy_json lists;
  const json::value document = tell(all, lists);
  return std::move(lists).write(document);
}

/// A chunk has at most two tokens, so its lists are never lazy.
json::value choice_writer::take_chunk(choice& from) const {
  choice_news news = std::exchange(
      from.unsent,
      {.index = from.unsent.index, .totals = from.unsent.totals, .has_line_break = from.unsent.has_line_break});
  if (auto& calls = news.joined.calls; form_.whole_calls && !calls.empty() && !calls.back().complete) {
    from.unsent.joined.calls.push_back(std::move(calls.back()));
    calls.pop_back();
  }
  lazy_json lists;
  json::value chunk = tell({news}, lists);
  if (!news.totals) from.progress.add_timings_to(chunk.get_object());
  return chunk;
}

std::string choice_writer::progress_chunk(const choice& of) const {
  lazy_json lists;
  json::value chunk = tell({choice_news{.index = of.unsent.index}}, lists);
  of.progress.add_prompt_to(chunk.get_object());
  of.progress.add_timings_to(chunk.get_object());
  return framed(chunk);
}

std::string choice_writer::catch_up(const generation& source) {
  choice& of = choices_[current_];
  std::string text;
  if (of.progress.is_answering()) return text;
  of.progress.advance(source.progress(), [&] { text += streamed() ? progress_chunk(of) : ""; });
  return text;
}

/// `now` is of the first choice that has not ended.
std::string choice_writer::keep_alive(const prompt_progress& now) {
  choice& of = *std::ranges::find_if(choices_, is_open);
  std::string text;
  if (of.progress.advance(now, [&] { text += progress_chunk(of); })) return text;
  return of.progress.wanted() ? progress_chunk(of) : filler();
}

bool choice_writer::shows_progress() const {
  const auto first = std::ranges::find_if(choices_, is_open);
  return first != choices_.end() && first->progress.wanted();
}

reply choice_writer::fail(const std::exception& failure) {
  reply refused = openai::error_reply(refusal::of(failure));
  if (streamed()) refused.body = "data: " + refused.body + "\n\n";
  return refused;
}

summary choice_writer::sum() const {
  summary all;
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    const summary& each = choices_[i].unsent.totals.value();
    all.answer_tokens += each.answer_tokens;
    all.reasoning_tokens += each.reasoning_tokens;
    all.answer_time += each.answer_time;
    if (i % form_.per_prompt != 0) continue;
    all.prompt_tokens += each.prompt_tokens;
    all.cached_tokens += each.cached_tokens;
    all.prompt_time += each.prompt_time;
  }
  return all;
}

json::value choice_writer::scores_of(const choice_news& news, lazy_json& lists) const {
  return lists.list(news.tokens->size(), [form = form_, tokens = news.tokens](std::size_t i) {
    const told_token& told = (*tokens)[i];
    json::object chosen = score_entry(form, {told.id, told.logprob.value()});
    json::array& alternatives = chosen[form.scores_draws ? "top_probs" : "top_logprobs"].emplace_array();
    for (const scored_token& other : told.alternatives) alternatives.emplace_back(score_entry(form, other));
    return json::value(std::move(chosen));
  });
}

std::string choice_writer::framed(const json::value& chunk) const { return "data: " + json::serialize(chunk) + "\n\n"; }

}  // namespace moraine::server
