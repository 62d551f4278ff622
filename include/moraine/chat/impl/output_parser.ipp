#pragma once

#include <algorithm>
#include <utility>

#include "moraine/chat/output_parser.hpp"

namespace moraine::detail {
namespace {

/// An unseen token passes through the reader and the stop strings as bytes that UTF-8 never has, and is then removed.
std::string stand_in(std::size_t index) {
  std::string bytes = "\xFF";
  for (; index > 0; index /= 6) bytes += static_cast<char>(0xF8 + index % 6);
  return bytes + "\xFE";
}

void remove_stand_ins(std::string& text) {
  std::erase_if(text, [](char byte) { return static_cast<unsigned char>(byte) >= 0xF8; });
}

}  // namespace

output_parser::output_parser(output_rules rules)
    : stop_strings_(std::move(rules.stop_strings)),
      unseen_(std::move(rules.unseen)),
      constrained_(rules.setting.constrained),
      reader_(rules.syntax ? rules.syntax->make_reader(*rules.syntax, std::move(rules.setting)) : nullptr),
      out_(watched_strings(), rules.max_calls, rules.keeps_calls) {}

/// A model may also spell a token's name out, so both forms are watched for.
std::vector<std::string> output_parser::watched_strings() const {
  std::vector<std::string> watched = stop_strings_;
  for (const std::string& stop : stop_strings_) {
    if (std::string other = with_stand_ins(stop); other != stop) watched.push_back(std::move(other));
  }
  return watched;
}

std::string output_parser::with_stand_ins(std::string stop) const {
  for (std::size_t i = 0; i < unseen_.size(); ++i) {
    for (std::size_t at = 0; (at = stop.find(unseen_[i], at)) != stop.npos;) {
      stop.replace(at, unseen_[i].size(), stand_in(i));
    }
  }
  return stop;
}

std::optional<std::string_view> output_parser::stop_string() const {
  const auto found = out_.stop_string();
  if (!found) return std::nullopt;
  return *std::ranges::find_if(stop_strings_,
                               [&](const std::string& stop) { return stop == found || with_stand_ins(stop) == found; });
}

reply_part output_parser::push(std::string_view bytes) {
  const bool was_reasoning = phase() == reply_phase::reasoning;
  reply_part part = read(characters_.push(bytes), reply_end::not_yet);
  // The rest of this token was drawn without a mask.
  if (constrained_ && was_reasoning && phase() == reply_phase::content) characters_ = {};
  return part;
}

reply_part output_parser::push_unseen(std::string_view name) {
  const auto found = std::ranges::find(unseen_, name);
  if (found == unseen_.end() || phase() == reply_phase::reasoning) return {};
  return read(stand_in(found - unseen_.begin()), reply_end::not_yet);
}

reply_part output_parser::finish(bool cut) {
  return read(characters_.finish(), cut ? reply_end::limit : reply_end::turn);
}

reply_part output_parser::read(std::string_view text, reply_end end) {
  if (reader_) {
    reader_->read(text, end, out_);
  } else {
    out_.add_content(text);
  }
  if (end != reply_end::not_yet) out_.end_content();
  reply_part part = out_.take();
  remove_stand_ins(part.reasoning);
  remove_stand_ins(part.content);
  for (call_piece& call : part.calls) remove_stand_ins(call.arguments);
  return part;
}

}  // namespace moraine::detail
