// Splits a reply with think tags and tagged calls into its parts.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/reply/prose_state.hpp"
#include "moraine/chat/syntax/tagged/call_run.hpp"

namespace moraine::detail::syntax::tagged {

/// White space next to markup belongs to no part, but for the indentation of the answer's first line.
class reader final : public reply_reader {
 public:
  reader(const call_frame& frame, reply_setting setting)
      : frame_(frame), setting_(std::move(setting)), phase_(setting_.start.phase) {
    prose().read(setting_.start.said);
    after_tag_ = reasons() && setting_.start.said.empty();
  }

  reply_phase phase() const override { return phase_; }

  void read(std::string_view text, reply_end end, reply_sink& out) override {
    text_ += text;
    while (!out.stopped() && (calls_ ? read_calls(end, out) : read_prose(end, out))) {
    }
    if (end != reply_end::not_yet && !after_tag_ && !after_calls_) say(std::exchange(blanks_, {}), out);

    const std::size_t unneeded = calls_ && calls_->may_retract() ? unsettled_ : at_;
    text_.erase(0, unneeded);
    for (std::size_t* offset : {&at_, &unsettled_, &text_until_}) *offset -= std::min(*offset, unneeded);
  }

 private:
  bool reasons() const { return phase_ == reply_phase::reasoning; }
  prose_state& prose() { return reasons() ? reasoning_ : content_; }

  void say(std::string_view text, reply_sink& out) const {
    reasons() ? out.add_reasoning(text) : out.add_content(text);
  }

  /// Returns false if it needs more text.
  bool read_prose(reply_end end, reply_sink& out) {
    if (at_ == text_.size()) return false;
    growing_text source{text_, end != reply_end::not_yet};
    cursor in(source, at_);
    if (const std::string_view space = in.take_run_of(blanks); !space.empty()) {
      prose().read(space);
      blanks_ += space;
      const bool may_touch_markup = phase_ != reply_phase::content || after_tag_ || !setting_.tools.empty();
      if (!may_touch_markup) say(std::exchange(blanks_, {}), out);
      at_ = in.offset();
      return true;
    }
    if (in.at("<") || !prose().line_has_text()) {
      if (take_think_tag(in) || (!in.starved() && take_call_markup(in, end))) return true;
      if (in.starved()) return false;
    }
    const cursor start = in;
    in.skip();
    in.take_run_until(" \t\r\n<");
    add_text(in.since(start), out);
    at_ = in.offset();
    return true;
  }

  void add_text(std::string_view text, reply_sink& out) {
    if (phase_ == reply_phase::undecided) phase_ = reply_phase::content;
    if (std::exchange(after_tag_, false)) {
      const std::size_t line = reasons() ? blanks_.npos : blanks_.rfind('\n');
      blanks_.erase(0, line == blanks_.npos ? line : line + 1);
      if (prose().last_solid() != '\0') blanks_.insert(0, reasons() ? "\n\n" : content_gap_);
      if (!reasons()) content_gap_.clear();
    }
    say(std::exchange(blanks_, {}).append(text), out);
    prose().read(text);
    after_calls_ = false;
  }

  bool take_think_tag(cursor in) {
    const cursor start = in;
    const reply_phase next = reasons() ? phase_in_reasoning(in) : phase_in_content(in);
    const bool is_tag = in.offset() > start.offset();
    const bool quotes_tag = !is_tag && start.at(think_stem);
    if (in.starved()) return false;
    quotes_think_tag_ |= quotes_tag;
    if (!is_tag) return false;

    at_ = in.offset();
    if (next == phase_ && prose().line_has_text()) return true;
    if (!reasons() && !after_tag_) content_gap_ = blanks_;
    if (next == reply_phase::content && setting_.constrained) at_ = text_.size();
    phase_ = next;
    prose().read("\n");
    blanks_.clear();
    after_tag_ = true;
    quotes_think_tag_ = false;
    return true;
  }

  /// Both take a tag if it is meant as one, and return the phase that follows.
  reply_phase phase_in_reasoning(cursor& in) const {
    cursor end = in;
    if (end.take(think_close)) {
      if (!setting_.constrained && reasoning_.last() == '`' && end.at("`")) return phase_;
      in = end;
      return reply_phase::content;
    }
    if (after_tag_ && end.take(think_open)) {
      in = end;
      return phase_;
    }
    if (setting_.constrained || quotes_think_tag_ || reasoning_.last() != '\n') return phase_;
    if (!(end.take(long_think_close) || take_like(end, think_close)) || !end.at_line_end() || reasoning_.in_code()) {
      return phase_;
    }
    if (in.at(think_open) && !end.at("\n\n")) return phase_;
    in = end;
    return reply_phase::content;
  }

  reply_phase phase_in_content(cursor& in) const {
    const bool may_open = phase_ == reply_phase::undecided;
    if (setting_.constrained && !may_open) return phase_;
    cursor end = in;
    if (end.take(think_open)) {
      if (!may_open && (content_.line_has_text() || content_.in_code() || !opens_block(end))) return phase_;
      in = end;
      return reply_phase::reasoning;
    }
    // One that closes nothing is dropped from the end of a line, unless it is a word of a sentence.
    if (setting_.constrained || quotes_think_tag_ || !end.take(think_close) || !end.at_line_end()) return phase_;
    if (content_.in_code() || content_.in_sentence()) return phase_;
    in = end;
    return reply_phase::content;
  }

  /// A sentence that begins with the tag goes on with a space or a mark, and does not end with the closing tag.
  static bool opens_block(cursor after) {
    if (after.at_line_end() || is_word_byte(after.peek()) || after.at(think_close)) return true;
    return without_trailing_blanks(after.take_until("\n")).ends_with(think_close);
  }

  bool take_call_markup(cursor in, reply_end end) {
    if (setting_.tools.empty() || at_ < text_until_ || (reasons() && setting_.constrained)) return false;
    const cursor start = in;
    const call_lead lead = call_lead::take(in, frame_, setting_.constrained);
    if (lead.form == call_lead::none && !lead.opened) return false;
    const prose_state& before = prose();
    const bool in_code = before.in_code();
    const bool example =
        reasons() || in_code || before.in_sentence() || (setting_.constrained && before.line_has_text());
    if (lead.form == call_lead::none) return take_stray_tag(start, in, example, end);

    const bool untagged = lead.form == call_lead::json && !lead.opened;
    const bool is_framed = frame_.bare && before.last_solid() == '\0';
    if (in.starved() || (untagged && (in_code || (setting_.constrained && !is_framed)))) return false;
    const bool is_usual = frame_.bare || (lead.listed && frame_.before_first == "[");
    calls_.emplace(setting_, frame_, lead,
                   call_run::doubts{.example = example,
                                    .untagged = untagged && !setting_.constrained,
                                    .needs_tag = !is_usual || before.last_solid() == ':',
                                    .in_reasoning = reasons()});
    unsettled_ = at_;
    at_ = in.offset();
    return true;
  }

  /// Drops an opening tag with nothing in it, a control token's name, and a closing tag that closes nothing.
  bool take_stray_tag(const cursor& start, cursor after, bool example, reply_end end) {
    cursor closer = start;
    const bool closes = closer.take(call_close);
    const bool is_cut = end == reply_end::limit && after.at_any("<[") && !cursor(after).find('\n');
    const bool is_stray = closes ? !quotes_call_ && closer.at_line_end() : after.at_end() || start.at("<|") || is_cut;
    if (after.starved()) return false;
    quotes_call_ |= example || !is_stray;
    if (example || !is_stray) return false;
    at_ = is_cut ? text_.size() : after.offset();
    after_calls_ = true;
    return true;
  }

  bool read_calls(reply_end end, reply_sink& out) {
    growing_text source{text_, end == reply_end::turn};
    if (reasons() && calls_->in_call()) source.end_before(think_close, at_);
    cursor in(source, at_);
    const step_result result = calls_->step(in, end == reply_end::turn, out);
    at_ = in.offset();
    if (result == step_result::whole) {
      unsettled_ = at_;
      blanks_.clear();
      after_calls_ = true;
      prose().read("\n");
    }
    if (result == step_result::waiting && end != reply_end::limit) return false;
    if (result == step_result::waiting && !calls_->on_trial()) {  // A limit has cut the markup.
      at_ = text_.size();
      after_calls_ = true;
      calls_.reset();
    } else if (result == step_result::waiting || result == step_result::refused) {
      const std::size_t first = unsettled_ + leading_blanks(std::string_view(text_).substr(unsettled_));
      if (at_ > unsettled_) text_until_ = std::max(at_, first + 1);
      quotes_call_ |= at_ > unsettled_ || calls_->in_call();
      if (calls_->in_call()) text_until_ = std::max(text_until_, first + 1);
      at_ = unsettled_;
      calls_.reset();
    }
    return true;
  }

  const call_frame& frame_;
  reply_setting setting_;
  reply_phase phase_;

  std::string text_;            // From the first byte that may still be needed.
  std::size_t at_ = 0;          // The next to read.
  std::size_t unsettled_ = 0;   // Where to read again if what `calls_` holds is text.
  std::size_t text_until_ = 0;  // No call begins before it.
  std::optional<call_run> calls_;

  prose_state reasoning_;
  prose_state content_;
  std::string blanks_;       // Read, but not yet passed on.
  std::string content_gap_;  // The white space that stood before a later block of reasoning.
  bool after_tag_ = false;   // Nothing but white space has followed a think tag.
  bool after_calls_ = false;
  bool quotes_think_tag_ = false;  // The text has an opening tag, so a closing one is text too.
  bool quotes_call_ = false;       // Likewise.
};

}  // namespace moraine::detail::syntax::tagged
