// Reads calls that follow one another, with the markup around them.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/chat/call_frame.hpp"
#include "moraine/chat/syntax/tagged/json_call.hpp"
#include "moraine/chat/syntax/tagged/xml_call.hpp"

namespace moraine::detail::syntax::tagged {

/// What stands before a call's own text. Either form is read in any syntax, since a model may stray from its own.
struct call_lead {
  static constexpr std::string_view fence = "```";

  enum { none, xml, json } form = none;
  bool opened = false;  ///< By a tag.
  bool listed = false;
  bool fenced = false;  ///< Within its tags, it is in a code block.

  static call_lead take(cursor& in, const call_frame& frame, bool constrained) {
    const auto take_opener = [&] {
      return std::ranges::any_of(frame.openers, [&](std::string_view tag) { return in.take(tag); }) ||
             (!constrained && take_call_open(in));
    };
    call_lead lead;
    for (; take_opener(); in = in.past()) lead.opened = true;
    cursor object = in;
    lead.fenced = lead.opened && !constrained && object.take(fence);
    if (lead.fenced) {
      object.take_until(" \r\n<{[");
      object = object.past();
    }
    if (lead.opened ? xml_call::begins(object) : !constrained && in.at(function_open)) {
      lead.form = xml;
      in = object;
      return lead;
    }
    for (; object.take("["); object = object.past()) lead.listed = true;
    const bool may_lack_brace = !constrained && (lead.opened || frame.bare);
    if (!object.at("{") && !(may_lack_brace && key_at(object))) return lead;
    lead.form = json;
    in = object;
    return lead;
  }
};

/// Calls on trial are held back, and count only if the turn ends with them. Otherwise they are text after all.
class call_run {
 public:
  struct doubts {
    bool example = false;    ///< It stands in reasoning, code or a sentence.
    bool untagged = false;   ///< It is JSON without a tag, and one may yet follow.
    bool needs_tag = false;  ///< Without one it does not count even at the end of the turn.
    bool in_reasoning = false;
  };

  call_run(const reply_setting& setting, const call_frame& frame, call_lead lead, doubts given)
      : setting_(&setting), frame_(&frame), doubts_(given) {
    begin(lead);
  }

  /// Whether nothing has been sent since the last call that was, so that the text from there on may be needed again.
  bool may_retract() const { return on_trial() || !made_.certain; }
  bool on_trial() const { return doubts_.example || doubts_.untagged; }
  bool in_call() const { return call_.index() != 0; }

  /// Returns `whole` where a piece of markup is settled, and `refused` if what is not settled is text.
  step_result step(cursor& in, bool turn_ended, reply_sink& out) {
    return in_call() ? read_call(in, out) : read_between(in, turn_ended, out);
  }

 private:
  using enum step_result;

  void begin(call_lead lead) {
    made_ = {};
    in_json_ = lead.form == call_lead::json;
    in_fence_ |= lead.fenced;
    const bool is_next = std::exchange(continues_list_, false);
    if (in_json_) {
      // Under a constraint, a bare object is not on trial, but it may be an answer in a format.
      call_.emplace<json_call>(*setting_, !doubts_.untagged && (lead.opened || is_next || !setting_->constrained));
    } else {
      call_.emplace<xml_call>(*setting_, on_trial());
    }
  }

  step_result settled() const { return on_trial() ? going : whole; }

  step_result read_call(cursor& in, reply_sink& out) {
    auto* xml = std::get_if<xml_call>(&call_);
    const step_result result = xml ? xml->step(in, made_) : std::get<json_call>(call_).step(in, made_);
    if (result == refused || (result == broken && on_trial())) return refused;
    if (!on_trial() && made_.tool) made_.send(out, result == whole);
    if (result == going || result == waiting) return result;
    if (on_trial() && !made_.tool) return refused;
    if (on_trial()) held_.push_back(std::move(made_));
    made_ = {};
    call_ = {};
    return settled();
  }

  step_result read_between(cursor& in, bool turn_ended, reply_sink& out) {
    cursor next = in.past();
    cursor after_lead = next;
    call_lead lead = next.at(call_close) ? call_lead{} : call_lead::take(after_lead, *frame_, setting_->constrained);
    if (continues_list_ && key_at(next) == "name") lead.form = call_lead::json;  // It lacks its brace.
    const bool is_call = lead.form != call_lead::none && (lead.opened || !setting_->constrained || continues_list_);
    const bool is_tag = !is_call && ((in_fence_ && next.take(call_lead::fence)) || take_call_close(next) ||
                                     take_like(next, function_close) || take_parameter_close(next));
    const bool is_leftover = !is_call && !is_tag && in_json_ && json_call::take_leftover(next);
    const bool is_separator = is_leftover && frame_->between.starts_with(in.past().peek());
    cursor rest = next;
    const bool ends = !is_call && !is_tag && !is_leftover && on_trial() &&
                      (doubts_.in_reasoning && rest.take(think_close) ? rest.past() : rest).at_end();
    if (in.starved()) return waiting;

    if (is_call && lead.opened && doubts_.untagged && doubts_.needs_tag) return refused;
    if (is_tag || (is_call && lead.opened)) doubts_.untagged = false;
    if (ends && turn_ended && !(doubts_.untagged && doubts_.needs_tag)) {
      doubts_ = {};
      next = rest.past();
    } else if (!is_call && !is_tag && !is_leftover) {
      return refused;
    }
    if (!on_trial() && !held_.empty()) {
      for (call_text& call : std::exchange(held_, {})) call.send(out, true);
      if (is_call) return whole;
    }
    if (!is_call) {
      in = next;
      in_json_ &= !is_tag;
      in_fence_ &= !is_tag;
      continues_list_ = is_separator;
      return settled();
    }
    if (lead.form == call_lead::json && !lead.opened && !in_json_) doubts_.untagged = doubts_.needs_tag = true;
    in = after_lead;
    begin(lead);
    return going;
  }

  const reply_setting* setting_;
  const call_frame* frame_;
  doubts doubts_;
  std::variant<std::monostate, xml_call, json_call> call_;
  call_text made_;
  std::vector<call_text> held_;
  bool in_json_ = false;  // No tag has closed the last call, which was JSON.
  bool in_fence_ = false;
  bool continues_list_ = false;  // The frame's own separator came last, so a constraint has checked what follows.
};

}  // namespace moraine::detail::syntax::tagged
