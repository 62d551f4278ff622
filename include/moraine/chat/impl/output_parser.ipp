#pragma once

#include <algorithm>
#include <utility>

#include "moraine/chat/output_parser.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail {

namespace {

constexpr std::string_view think_open = "<think>";
constexpr std::string_view think_close = "</think>";

}  // namespace

output_phase phase_after(const marked_text& prompt) {
  const std::string_view text = without_trailing_blanks(prompt.text());
  const auto ends_with = [&](std::string_view tag) {
    return text.ends_with(tag) && prompt.is_trusted({text.size() - tag.size(), text.size()});
  };
  if (ends_with(think_open)) return output_phase::reasoning;
  return ends_with(think_close) ? output_phase::content : output_phase::undecided;
}

output_parser::output_parser(output_phase start, std::vector<std::string> stop_strings, output_rules rules)
    : phase_(start),
      rules_(std::move(rules)),
      calls_(rules_.tools),
      closing_tag_({std::string(think_close)}),
      stops_(std::move(stop_strings)),
      after_tag_(start == output_phase::reasoning),
      draft_parser_(rules_.tools) {}

output_delta output_parser::push(std::string_view bytes) {
  output_delta delta;
  route(characters_.push(bytes), delta);
  return delta;
}

output_delta output_parser::finish(bool cut) {
  output_delta delta;
  route(characters_.finish(), delta);
  if (phase_ == output_phase::reasoning) {
    std::string partial_tag;
    closing_tag_.finish(partial_tag);
    add_reasoning(std::exchange(held_, {}) + partial_tag, delta);
  } else {
    add_content(std::exchange(held_, {}), delta);
    call_parser::output rest;
    if (!stopped()) calls_.finish(cut, rest);
    pass_on(rest, delta);
    stops_.finish(delta.content);
  }
  draft_parser_.finish(cut, draft_calls_);
  drafts_count_ = !cut && !draft_calls_.calls.empty() && draft_calls_.text.empty() && !draft_parser_.inside_call();
  if (drafts_count_) {
    delta.calls = std::move(draft_calls_.calls);
    std::erase_if(delta.calls,
                  [&](const call_piece& call) { return rules_.max_calls && call.index >= rules_.max_calls; });
  } else {
    release_draft(0, delta);
  }
  return delta;
}

// Phases only advance, and each reader returns the text that belongs to a later one.
void output_parser::route(std::string_view text, output_delta& delta) {
  if (phase_ == output_phase::undecided) text = read_opening(text, delta);
  if (phase_ == output_phase::reasoning) text = read_reasoning(text, delta);
  if (phase_ == output_phase::content) add_content(skip_blanks_after_tag(text), delta);
}

std::string_view output_parser::read_opening(std::string_view text, output_delta& delta) {
  std::size_t used = tag_matched_ == 0 ? leading_blanks(text) : 0;
  while (used < text.size() && tag_matched_ < think_open.size() && text[used] == think_open[tag_matched_]) {
    ++used;
    ++tag_matched_;
  }
  held_ += text.substr(0, used);
  if (tag_matched_ == think_open.size()) {
    phase_ = output_phase::reasoning;
    after_tag_ = true;
    held_.clear();
  } else if (used < text.size()) {
    phase_ = output_phase::content;
    add_content(std::exchange(held_, {}), delta);
  }
  return text.substr(used);
}

std::string_view output_parser::read_reasoning(std::string_view text, output_delta& delta) {
  std::string inside;
  const std::string_view rest = closing_tag_.push(skip_blanks_after_tag(text), inside);
  const std::string_view solid = without_trailing_blanks(inside);
  if (!solid.empty()) add_reasoning(std::exchange(held_, {}).append(solid), delta);
  held_.append(inside, solid.size());
  if (closing_tag_.found()) {
    phase_ = output_phase::content;
    after_tag_ = true;
    held_.clear();
    if (rules_.constrained) {  // The rest of this token was drawn without a mask.
      characters_ = {};
      return {};
    }
  }
  return rest;
}

std::string_view output_parser::skip_blanks_after_tag(std::string_view text) {
  if (!after_tag_) return text;
  text.remove_prefix(leading_blanks(text));
  after_tag_ = text.empty();
  return text;
}

void output_parser::add_reasoning(std::string_view text, output_delta& delta) {
  if (rules_.tools.empty() || rules_.constrained) {
    delta.reasoning += text;
    return;
  }
  for (const char byte : text) {
    draft_ += byte;
    draft_parser_.push(byte, draft_calls_);
    if (!draft_calls_.text.empty()) release_draft(draft_parser_.held(), delta);
  }
}

void output_parser::release_draft(std::size_t keep, output_delta& delta) {
  delta.reasoning.append(draft_, 0, draft_.size() - keep);
  draft_.erase(0, draft_.size() - keep);
  draft_calls_ = {};
  draft_parser_.restart_count();
}

void output_parser::add_content(std::string_view text, output_delta& delta) {
  if (rules_.tools.empty()) {
    stops_.push(text, delta.content);
    return;
  }
  if (!text.empty()) release_draft(0, delta);
  call_parser::output found;
  for (std::size_t i = 0; i < text.size() && !stopped(); ++i) {
    calls_.push(text[i], found);
    pass_on(found, delta);
  }
}

void output_parser::pass_on(call_parser::output& found, output_delta& delta) {
  stops_.push(std::exchange(found.text, {}), delta.content);
  for (call_piece& piece : std::exchange(found.calls, {})) {
    if (stops_.found()) return;
    stops_.finish(delta.content);
    if (delta.calls.empty() || delta.calls.back().index != piece.index) {
      delta.calls.push_back(std::move(piece));
    } else {
      delta.calls.back().arguments += piece.arguments;
      delta.calls.back().complete = piece.complete;
    }
  }
}

}  // namespace moraine::detail
