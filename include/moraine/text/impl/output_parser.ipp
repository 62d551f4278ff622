#pragma once

#include <algorithm>
#include <utility>

#include "moraine/text/output_parser.hpp"

namespace moraine::detail {

namespace {

constexpr std::string_view think_open = "<think>";
constexpr std::string_view think_close = "</think>";
constexpr std::string_view blanks = " \t\r\n";

std::size_t leading_blanks(std::string_view text) { return std::min(text.find_first_not_of(blanks), text.size()); }

std::string_view without_trailing_blanks(std::string_view text) {
  const std::size_t last = text.find_last_not_of(blanks);
  return text.substr(0, last == std::string_view::npos ? 0 : last + 1);
}

}  // namespace

output_phase phase_after(const marked_text& prompt) {
  const std::string_view text = without_trailing_blanks(prompt.text());
  const auto ends_with = [&](std::string_view tag) {
    return text.ends_with(tag) && prompt.is_trusted({text.size() - tag.size(), text.size()});
  };
  if (ends_with(think_open)) return output_phase::reasoning;
  return ends_with(think_close) ? output_phase::content : output_phase::undecided;
}

output_parser::output_parser(output_phase start, std::vector<std::string> stop_strings)
    : phase_(start),
      closing_tag_({std::string(think_close)}),
      stops_(std::move(stop_strings)),
      after_tag_(start == output_phase::reasoning) {}

output_delta output_parser::push(std::string_view bytes) {
  output_delta delta;
  route(characters_.push(bytes), delta);
  return delta;
}

output_delta output_parser::finish() {
  output_delta delta;
  route(characters_.finish(), delta);
  if (phase_ == output_phase::reasoning) {
    std::string partial_tag;
    closing_tag_.finish(partial_tag);
    delta.reasoning += std::exchange(held_, {}) + partial_tag;
  } else {
    stops_.push(std::exchange(held_, {}), delta.content);
    stops_.finish(delta.content);
  }
  return delta;
}

// Phases only advance, and each reader returns the text that belongs to a later one.
void output_parser::route(std::string_view text, output_delta& delta) {
  if (phase_ == output_phase::undecided) text = read_opening(text, delta);
  if (phase_ == output_phase::reasoning) text = read_reasoning(text, delta);
  if (phase_ == output_phase::content) stops_.push(skip_blanks_after_tag(text), delta.content);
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
    stops_.push(std::exchange(held_, {}), delta.content);
  }
  return text.substr(used);
}

std::string_view output_parser::read_reasoning(std::string_view text, output_delta& delta) {
  std::string inside;
  const std::string_view rest = closing_tag_.push(skip_blanks_after_tag(text), inside);
  const std::string_view solid = without_trailing_blanks(inside);
  if (!solid.empty()) delta.reasoning.append(std::exchange(held_, {})).append(solid);
  held_.append(inside, solid.size());
  if (closing_tag_.found()) {
    phase_ = output_phase::content;
    after_tag_ = true;
    held_.clear();
  }
  return rest;
}

std::string_view output_parser::skip_blanks_after_tag(std::string_view text) {
  if (!after_tag_) return text;
  text.remove_prefix(leading_blanks(text));
  after_tag_ = text.empty();
  return text;
}

}  // namespace moraine::detail
