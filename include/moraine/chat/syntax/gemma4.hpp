// Gemma 4: a channel for reasoning, and calls with bare keys and strings between two marks.
#pragma once

#include <algorithm>
#include <array>
#include <boost/json/value.hpp>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/chat/reply/call_text.hpp"
#include "moraine/chat/reply/marked_arguments.hpp"
#include "moraine/chat/reply/prose_state.hpp"
#include "moraine/chat/syntax/hidden_words.hpp"

namespace moraine::detail::syntax {
namespace gemma {

inline constexpr std::string_view turn_open = "<|turn>", turn_close = "<turn|>", thought_open = "<|channel>",
                                  thought_close = "<channel|>", thought_label = "thought", call_open = "<|tool_call>",
                                  call_close = "<tool_call|>", call_label = "call:", result_open = "<|tool_response>",
                                  string_mark = "<|\"|>";
inline constexpr reasoning_markers thought{thought_open, thought_close, "<|channel>thought\n", "\n<channel|>"};

/// All before a call's arguments.
struct call_lead {
  const tool_signature* tool = nullptr;
  bool opened = false;  ///< By its tag.
  bool cut = false;     ///< The text ends within it.

  static call_lead take(cursor& in, const reply_setting& setting) {
    call_lead lead{.opened = in.take(call_open)};
    for (; !setting.constrained && (in = lead.opened ? in.past() : in).take("<|tool_call"); in = in.past("|>")) {
      lead.opened = true;
    }
    const bool has_label = in.take(call_label);
    if (!lead.opened && (!has_label || setting.constrained)) return lead;
    for (const tool_signature& tool : setting.tools) {
      if (cursor end = in; has_label && end.take(tool.name) && end.at("{")) {
        in = end;
        return {&tool, lead.opened};
      }
    }
    if (setting.constrained) return {nullptr, true, !cursor(in).find('{')};
    in = in.past(" ");
    const std::string_view name = in.take_until(" \t\r\n{(<");
    in = in.past(" ");
    lead.cut = in.at_end();
    if (!in.at_any("{(") && !(lead.opened && in.at(call_close))) return lead;
    lead.tool = find_tool(setting.tools, name);
    if (!lead.tool) lead.tool = find_tool(setting.tools, name.substr(name.find_last_of(":.") + 1));
    return lead;
  }
};

/// A call without its tags, or in reasoning or code, is on trial: it is held back, and counts only if the turn ends
/// with it. White space next to markup belongs to no part, but for the indentation of the answer's first line.
class reader final : public reply_reader {
 public:
  reader(const call_frame& /*frame*/, reply_setting setting)
      : setting_(std::move(setting)), phase_(setting_.start.phase) {
    prose().read(setting_.start.said);
    after_markup_ = reasons() && setting_.start.said.empty();
  }

  reply_phase phase() const override { return phase_; }

  void read(std::string_view text, reply_end end, reply_sink& out) override {
    text_ += text;
    while (!out.stopped() && (in_calls_ ? read_calls(end, out) : read_prose(end, out))) {
    }
    if (end != reply_end::not_yet && !after_markup_) say(std::exchange(blanks_, {}), out);
    const std::size_t unneeded = on_trial() ? unsettled_ : at_;
    text_.erase(0, unneeded);
    for (std::size_t* offset : {&at_, &unsettled_, &text_until_}) *offset -= std::min(*offset, unneeded);
  }

 private:
  using enum step_result;

  bool reasons() const { return phase_ == reply_phase::reasoning; }
  bool on_trial() const { return is_example_ || lacks_tag_; }
  prose_state& prose() { return reasons() ? reasoning_ : content_; }
  void say(std::string_view text, reply_sink& out) const {
    reasons() ? out.add_reasoning(text) : out.add_content(text);
  }

  /// Returns false if it needs more text.
  bool read_prose(reply_end end, reply_sink& out) {
    if (at_ == text_.size()) return false;
    growing_text source{text_, end != reply_end::not_yet};
    cursor in(source, at_);
    const cursor start = in;
    if (const std::string_view space = in.take_run_of(blanks); !space.empty()) {
      prose().read(space);
      blanks_ += space;
      if (phase_ == reply_phase::content && !after_markup_ && setting_.tools.empty())
        say(std::exchange(blanks_, {}), out);
    } else if (take_thought_markup(in, end == reply_end::limit) || (!in.starved() && take_call_markup(in))) {
      return true;
    } else if (in.starved()) {
      return false;
    } else {
      in.skip();
      in.take_run_until(" \t\r\n<c");
      add_text(in.since(start), out);
    }
    at_ = in.offset();
    return true;
  }

  void add_text(std::string_view text, reply_sink& out) {
    if (phase_ == reply_phase::undecided) phase_ = reply_phase::content;
    const bool is_first = prose().last_solid() == '\0';
    if (after_markup_ && reasons()) blanks_ = is_first ? "" : "\n\n";
    if (after_markup_ && is_first) blanks_.erase(0, blanks_.rfind('\n') + 1);
    if (after_markup_ && !is_first && blanks_.empty()) blanks_ = "\n\n";
    say(std::exchange(blanks_, {}).append(text), out);
    prose().read(text);
    after_markup_ = wants_label_ = false;
  }

  void pass_markup(std::size_t end) {
    at_ = end;
    after_markup_ = true;
    prose().read("\n");
  }

  bool take_thought_markup(cursor in, bool at_limit) {
    if (setting_.constrained && phase_ == reply_phase::content) return false;
    const bool lacks_opener = phase_ == reply_phase::undecided && !setting_.constrained;
    const std::string_view rest = std::string_view(text_).substr(at_);
    const bool is_cut =
        (wants_label_ && thought_label.starts_with(rest)) || (at_limit && thought_open.starts_with(rest));
    cursor end = in;
    const bool is_label = (wants_label_ || lacks_opener) && end.take(thought_label) &&
                          (wants_label_ ? !is_word_byte(end.peek()) : end.at("\n"));
    const bool opens = is_label || is_cut || (end = in).take(thought_open);
    if (!opens && !end.take(thought_close)) return false;
    const bool is_quoted = reasons() ? !setting_.constrained && reasoning_.last() == '`' && end.at("`")
                                     : phase_ == reply_phase::content && content_.in_code();
    if (in.starved() || is_quoted) return false;

    const bool drops_rest = is_cut || (!opens && reasons() && setting_.constrained);
    pass_markup(drops_rest ? text_.size() : end.offset());
    if (opens && !reasons()) gap_ = std::exchange(blanks_, {});
    if (!opens && reasons()) blanks_ = std::exchange(gap_, {});
    phase_ = opens ? reply_phase::reasoning : reply_phase::content;
    wants_label_ = opens && !is_label;
    return true;
  }

  bool take_call_markup(cursor in) {
    if (setting_.tools.empty() || at_ < text_until_ || (reasons() && setting_.constrained)) return false;
    if (!in.at("<") && is_word_byte(prose().last())) return false;
    const cursor start = in;
    const bool closes = !setting_.constrained && in.take(call_close);
    const call_lead lead = closes ? call_lead{} : call_lead::take(in, setting_);
    const std::string_view rest = std::string_view(text_).substr(at_);
    const bool is_cut = lead.opened ? lead.cut : after_markup_ && rest.size() > 1 && call_open.starts_with(rest);
    if (in.starved() || (!closes && !is_cut && !lead.opened && !lead.tool)) return false;

    const bool is_quoted = prose().in_code() || (setting_.constrained && prose().line_has_text());
    if (lead.tool) {
      is_example_ = is_quoted || reasons();
      lacks_tag_ = !lead.opened;
      unsettled_ = start.offset();
      begin_call(lead, in);
    } else if (!is_quoted && (is_cut || (closes && !quotes_call_))) {
      pass_markup(is_cut ? text_.size() : in.offset());
    } else {
      quotes_call_ = true;
      return false;
    }
    return true;
  }

  void begin_call(const call_lead& lead, const cursor& in) {
    in_calls_ = true;
    call_ = {true, lead.tool};
    arguments_.emplace(string_mark, call_close, *lead.tool, setting_.constrained);
    at_ = in.offset();
  }

  bool read_calls(reply_end end, reply_sink& out) {
    growing_text source{text_, end == reply_end::turn};
    // Examples are often unfinished, and must not swallow what follows.
    if (arguments_ && reasons()) source.end_before(thought_close, at_);
    if (arguments_ && on_trial() && !setting_.constrained) source.end_before(call_open, at_);
    cursor in(source, at_);
    const step_result result = arguments_ ? read_arguments(in, out) : read_between(in, out);
    if (result == waiting && end != reply_end::limit) return false;
    if (result == going) return true;
    if (on_trial()) {  // It is text after all.
      text_until_ = std::max(at_, unsettled_ + 1);
      at_ = unsettled_;
      quotes_call_ = true;
    } else {
      pass_markup(result == waiting ? text_.size() : at_);
      blanks_.clear();
    }
    in_calls_ = is_example_ = lacks_tag_ = false;
    arguments_.reset();
    held_.clear();
    return true;
  }

  step_result read_arguments(cursor& in, reply_sink& out) {
    step_result result = arguments_->read(in, call_.arguments);
    if (result == whole && arguments_->ended_early()) result = call_.end_early();
    at_ = in.offset();
    if (!on_trial()) call_.send(out, result == whole);
    if (result == waiting || (result == broken && on_trial())) return result;
    if (on_trial()) held_.push_back(std::move(call_));
    is_broken_ = result == broken;
    arguments_.reset();
    return going;
  }

  /// Returns `refused` where text follows.
  step_result read_between(cursor& in, reply_sink& out) {
    for (; is_broken_ && in.find('<') && !in.at(call_close) && !in.at(call_open) && !in.starved(); in.skip()) {
    }
    at_ = in.offset();
    if (in.starved()) return waiting;
    is_broken_ = false;

    cursor next = in.past(" \t\r\n})");
    const bool closes = next.take(call_close);
    cursor after_lead = next;
    const call_lead lead = closes ? call_lead{} : call_lead::take(after_lead, setting_);
    cursor rest = next;
    if (reasons()) rest.take(thought_close);
    const bool ends = !closes && !lead.tool && (rest.past().at_end() || (lead.opened && lead.cut));
    if (in.starved()) return waiting;

    if (closes || ends) lacks_tag_ = false;
    if (ends) is_example_ = false;
    if (!on_trial()) {
      for (call_text& call : std::exchange(held_, {})) call.send(out, true);
    }
    if (closes || ends) at_ = ends ? text_.size() : next.offset();
    if (!lead.tool || !on_trial()) return closes ? going : refused;
    begin_call(lead, after_lead);
    return going;
  }

  reply_setting setting_;
  reply_phase phase_;

  std::string text_;            // From the first byte that may still be needed.
  std::size_t at_ = 0;          // The next to read.
  std::size_t unsettled_ = 0;   // Where to read again if the calls on trial are text.
  std::size_t text_until_ = 0;  // No call begins before it.

  bool in_calls_ = false;
  bool is_example_ = false;
  bool lacks_tag_ = false;
  bool is_broken_ = false;  // The last call is, so the rest of it is passed over.
  std::optional<marked_arguments> arguments_;
  call_text call_;
  std::vector<call_text> held_;

  prose_state reasoning_;
  prose_state content_;
  std::string blanks_;         // Read, but not yet passed on.
  std::string gap_;            // The white space that stood before a later thought.
  bool after_markup_ = false;  // Nothing but white space has followed it.
  bool wants_label_ = false;
  bool quotes_call_ = false;  // The text has an opening tag, so a closing one is text too.
};

/// The template leaves out a parameter that is named like one of a schema's own keys.
inline void hide_parameters(boost::json::value& schema) {
  constexpr std::array<std::string_view, 5> touchy{"description", "type", "properties", "required", "nullable"};
  if (!schema.is_object()) return;
  if (auto* items = schema.get_object().if_contains("items")) hide_parameters(*items);
  auto* properties = schema.get_object().if_contains("properties");
  if (!properties || !properties->is_object()) return;
  for (auto& property : std::exchange(properties->get_object(), {})) {
    hide_parameters(property.value());
    properties->get_object()[hide_words(property.key(), touchy)] = std::move(property.value());
  }
}

/// The template cuts an answer off where it mentions a thought's tag.
inline void prepare(template_input& input) {
  for (boost::json::value& tool : input.tools) {
    boost::system::error_code failed;
    if (auto* schema = tool.find_pointer("/function/parameters", failed)) hide_parameters(*schema);
  }
  for (marked_text& text : input.contents) text = hide_words(std::move(text), std::array{thought_open, thought_close});
}

/// Results become part of the message that has their calls.
inline void prepare_with_results(template_input& input) {
  prepare(input);
  boost::json::array messages = std::exchange(input.messages, {});
  std::vector<marked_text> contents = std::exchange(input.contents, {});
  for (std::size_t i = 0; i < messages.size(); ++i) {
    boost::json::object& each = messages[i].get_object();
    boost::json::object* caller = input.messages.empty() ? nullptr : &input.messages.back().get_object();
    if (each.at("role") != "tool" || !caller || !caller->contains("tool_calls")) {
      input.messages.push_back(std::move(each));
      input.contents.push_back(std::move(contents[i]));
      continue;
    }
    boost::json::value& results = (*caller)["tool_responses"];
    const boost::json::object result{{"name", each.emplace("name", "unknown").first->value()},
                                     {"response", contents[i].text()}};
    (results.is_array() ? results.get_array() : results.emplace_array()).push_back(result);
  }
}

/// Around calls, the template leaves turns unclosed or unopened.
inline marked_text mend(const marked_text& given, bool opens_turn) {
  constexpr std::string_view model_turn = "<|turn>model\n", turn_end = "<turn|>\n";
  std::vector<byte_range> tags = given.find_trusted(turn_open);
  std::ranges::copy(given.find_trusted(turn_end), std::back_inserter(tags));
  std::ranges::sort(tags, {}, &byte_range::begin);

  marked_text text = marked_text::trusted(given.has_trusted_at(0, turn_open) ? "<bos>" : "");
  std::size_t done = 0;
  bool is_open = false;
  for (const byte_range tag : tags) {
    const bool opens = given.has_trusted_at(tag.begin, turn_open);
    text.append(given, {std::exchange(done, tag.end), tag.begin});
    if (is_open && given.has_trusted_at(tag.begin, model_turn) && text.ends_with_trusted("<tool_response|>")) {
      done = tag.begin + model_turn.size();  // The answer belongs to the turn of its results.
      continue;
    }
    if (opens && is_open) text.append(turn_end);
    text.append(given, tag);
    const std::size_t next = tag.end + leading_blanks(std::string_view(given.text()).substr(tag.end));
    const bool lacks_opener = !opens && next < given.size() && !given.has_trusted_at(next, turn_open);
    if (lacks_opener) text.append(model_turn);
    is_open = opens || lacks_opener;
  }
  text.append(given, {done, given.size()});

  // A call without a result leaves the model to invent one.
  if (opens_turn && text.ends_with_trusted(result_open)) text.append(turn_end);
  if (opens_turn && text.ends_with_trusted(turn_end)) {
    text.append(model_turn);
    if (text.find_trusted("<|think|>").empty()) text.append("<|channel>thought\n<channel|>");
  }
  return show_hidden_words(text);
}

inline reply_phase finish_prompt(marked_text& prompt, bool may_reason) {
  if (!prompt.ends_with_trusted(thought.opening)) {
    return prompt.ends_with_trusted(thought_close) ? reply_phase::content : reply_phase::undecided;
  }
  if (!may_reason) prompt.append(thought_close);
  return may_reason ? reply_phase::reasoning : reply_phase::content;
}

}  // namespace gemma

inline const chat_syntax& gemma4() {
  using namespace gemma;
  static const chat_syntax syntax{
      .detect = [](const template_sample& sample) { return sample.has(turn_open) && sample.has(turn_close); },
      .reasoning = thought,
      .tokens = {.markers = {thought_open, thought_close},
                 .call_markers = {call_open, call_close, string_mark},
                 .stops = {turn_close, result_open}},
      .frame = {.openers = {call_open},
                .between = "<tool_call|><|tool_call>",
                .after_last = call_close,
                .before_name = call_label,
                .string_mark = string_mark},
      .wording = {"You can call these functions:\n",
                  "\nTo call one, write:\n<|tool_call>call:NAME{KEY:<|\"|>TEXT<|\"|>}<tool_call|>", "<tool_response>\n",
                  "\n</tool_response>"},
      .mends = {prepare, mend},
      .finish_prompt = finish_prompt,
      .make_reader = make_reader_of<reader>};
  return syntax;
}

/// For the template that the models were released with. It gives a tool's message a turn that they do not know.
inline const chat_syntax& first_gemma4() {
  static const chat_syntax syntax = [] {
    chat_syntax own = gemma4();
    own.detect = [](const template_sample& sample) {
      return sample.has(gemma::call_open) && sample.has("<|turn>tool\n") && !sample.has(gemma::result_open);
    };
    own.mends.prepare = gemma::prepare_with_results;
    return own;
  }();
  return syntax;
}

}  // namespace moraine::detail::syntax
