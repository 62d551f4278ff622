// gpt-oss's Harmony: a reply is messages, whose headers say which are reasoning, text and calls.
#pragma once

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/chat/reply/call_text.hpp"
#include "moraine/chat/reply/json_mender.hpp"
#include "moraine/chat/syntax/hidden_words.hpp"

namespace moraine::detail::syntax {
namespace channels {

inline constexpr std::string_view start_tag = "<|start|>", end_tag = "<|end|>", channel_tag = "<|channel|>",
                                  message_tag = "<|message|>", type_tag = "<|constrain|>", call_tag = "<|call|>",
                                  return_tag = "<|return|>";
inline constexpr std::array all_tags{start_tag, end_tag, channel_tag, message_tag, type_tag, call_tag, return_tag};

inline constexpr message_frame headers{.start = "<|start|>assistant",
                                       .reasoning = "<|channel|>analysis<|message|>",
                                       .answer = "<|channel|>final<|message|>",
                                       .remark = "<|channel|>commentary<|message|>",
                                       .end = end_tag};
inline constexpr std::string_view next_message = "<|end|><|start|>assistant";

/// What stands between two bodies. Models break it in many ways, so its words count in any order.
class header {
 public:
  struct meaning {
    bool reasons = false;
    bool is_answer = true;  ///< On the last channel, or on none.
    const tool_signature* tool = nullptr;
    std::string body{};  ///< Its start, if the tag before it is missing.
  };

  void add_tag(std::string_view tag) {
    text_ += tag == start_tag ? start : tag == channel_tag ? channel : type;
    has_tag_ = true;
  }

  /// False if this is no header, or one that has run on into its body.
  bool add(char byte) {
    text_ += byte;
    if (is_begun() || is_blank(byte)) return text_.size() < longest;
    const std::string_view first = words().substr(0, words().find_first_of(blanks));
    if (first == role || !channel_named(first).empty()) return text_.size() < longest;
    return first == words() && first.size() < longest_stray_word;
  }

  /// It is no mere text.
  bool is_begun() const { return has_tag_ || words().starts_with(recipient); }

  /// Unless it `is_closed`, the body begins at the first word that means nothing here.
  meaning read(const std::vector<tool_signature>& tools, bool is_closed) const {
    meaning found;
    bool knows_channel = false, is_addressed = false;
    growing_text source{text_, true};
    cursor in(source);
    for (char before = channel; !(in = in.past()).at_end();) {
      if (in.at_any(tags)) {
        before = in.peek();
        in.skip();
        continue;
      }
      const char tag = std::exchange(before, '\0');
      cursor end = in;
      const std::string_view word = end.take_until(word_ends);
      const std::string_view name = tag == channel ? channel_named(word) : "";
      if (tag == start && in.take(role)) {
        before = channel;
      } else if (in.take(recipient) || (tag != start && in.at(function_space))) {
        const tool_signature* named = take_tool(in, tools);
        if (!found.tool) found.tool = named;
        is_addressed = true;
      } else if (!name.empty()) {
        found = {name == "analysis", name == "final", found.tool};
        knows_channel = true;
        in = in.take(name) ? in.past("?!.:") : end;
      } else {
        const bool follows_tag = in.offset() > 0 && text_.rfind(channel, in.offset()) != text_.npos;
        if (tag == channel && follows_tag && !knows_channel) found = {true, false, found.tool};
        if (!is_closed && tag != type && !(is_addressed && (word == "json" || word == "code"))) break;
        if (!is_closed && word.empty()) break;
        in = word.empty() ? in.next() : end;
      }
    }
    if (!is_closed && !has_tag_ && !found.tool) return {.body = text_};
    found.body = text_.substr(in.offset());
    std::erase_if(found.body, [](char byte) { return tags.find(byte) != tags.npos; });
    return found;
  }

 private:
  // Each tag is kept as a byte that UTF-8 never has.
  static constexpr char start = '\xF5', channel = '\xF6', type = '\xF7';
  static constexpr std::string_view tags = "\xF5\xF6\xF7", word_ends = " \t\r\n{\xF5\xF6\xF7";
  static constexpr std::string_view role = "assistant", recipient = "to=", function_space = "functions.";
  static constexpr std::size_t longest = 512, longest_stray_word = 32;

  std::string_view words() const { return std::string_view(text_).substr(leading_blanks(text_)); }

  static std::string_view channel_named(std::string_view word) {
    for (const std::string_view name : {"analysis", "commentary", "final"}) {
      if (word.starts_with(name) || (word.size() >= 3 && name.starts_with(word))) return name;
    }
    return {};
  }

  /// A declared name may have any bytes.
  static const tool_signature* take_tool(cursor& in, const std::vector<tool_signature>& tools) {
    cursor name = in;
    name.take(function_space);
    const std::string_view word = in.take_until(word_ends);
    const tool_signature* found = nullptr;
    for (const tool_signature& tool : tools) {
      cursor end = name;
      if (!end.take(tool.name) || end.offset() < in.offset() || !(end.at_end() || end.at_any(word_ends))) continue;
      found = &tool;
      in = end;
    }
    return found ? found : find_tool(tools, word);
  }

  std::string text_;
  bool has_tag_ = false;
};

/// The recipient decides whether a message is a call. Otherwise its channel says what it is.
class reader final : public reply_reader {
 public:
  reader(const call_frame& frame, reply_setting setting)
      : frame_(frame), setting_(std::move(setting)), phase_(setting_.start.phase) {
    if (phase_ != reply_phase::undecided) body_ = {.reasons = phase_ == reply_phase::reasoning};
  }

  reply_phase phase() const override { return phase_; }

  void read(std::string_view text, reply_end end, reply_sink& out) override {
    text_ += text;
    // A constraint goes by the bytes, so it may have let the model spell a tag out.
    const bool tags_are_whole = setting_.whole_markers && (!setting_.constrained || phase_ == reply_phase::reasoning);
    growing_text source{text_, end != reply_end::not_yet || tags_are_whole};
    cursor in(source);
    while (in.offset() < text_.size() && !out.stopped()) {
      const cursor start = in;
      const auto tag = take_tag(in, end);
      if (in.starved()) {
        in = start;
        break;
      }
      if (!tag) {
        in.skip();
        in.take_run_until("<");
        add_text(in.since(start), out);
        continue;
      }
      const bool was_reasoning = phase_ == reply_phase::reasoning;
      if (!tag->empty()) add_tag(*tag, out);
      if (setting_.constrained && was_reasoning && phase_ != reply_phase::reasoning) in.take_run_until("");
    }
    text_.erase(0, in.offset());
    // What a limit has left of a header is no text.
    if (end == reply_end::turn || (end == reply_end::limit && !body_ && !header_.is_begun())) end_message(out);
  }

 private:
  /// Empty for the start of one that a limit has cut.
  std::optional<std::string_view> take_tag(cursor& in, reply_end end) const {
    const bool is_checked = setting_.constrained && body_ && phase_ != reply_phase::reasoning;
    if (is_checked && (body_->is_answer || body_->tool)) {
      // Where the prompt has begun the answer, a constraint still lets it be a call.
      const bool may_call = !has_text_ && !body_->tool && !setting_.tools.empty() && !began_message_;
      const auto opens = [&](std::string_view opener) { return in.at(opener); };
      return may_call && std::ranges::any_of(frame_.openers, opens) && in.take(channel_tag) ? std::optional(channel_tag)
                                                                                            : std::nullopt;
    }
    for (const std::string_view tag : all_tags) {
      if ((!is_checked || tag == end_tag) && in.take(tag)) return tag;
    }
    const std::string_view rest = std::string_view(text_).substr(in.offset());
    const auto is_cut = [&](std::string_view tag) { return tag.starts_with(rest); };
    if (end != reply_end::limit || !std::ranges::any_of(all_tags, is_cut)) return std::nullopt;
    in.take(rest);
    return "";
  }

  void add_tag(std::string_view tag, reply_sink& out) {
    if (tag == message_tag) {
      if (!body_) begin_body(true, out);
      return;
    }
    if (tag == type_tag && body_) return;
    const bool is_in_header = tag == channel_tag || tag == type_tag;
    if (body_ || !is_in_header) end_message(out);
    if (is_in_header || tag == start_tag) header_.add_tag(tag);
  }

  void add_text(std::string_view text, reply_sink& out) {
    for (; !body_ && !text.empty(); text.remove_prefix(1)) {
      if (!header_.add(text[0])) begin_body(false, out);
    }
    if (text.empty()) return;
    has_text_ |= leading_blanks(text) < text.size();
    if (!body_->tool) return say(text, out);
    arguments_ += text;
    read_call(false, out);
  }

  void begin_body(bool is_closed, reply_sink& out) {
    body_ = std::exchange(header_, {}).read(setting_.tools, is_closed);
    phase_ = body_->reasons && !body_->tool ? reply_phase::reasoning : reply_phase::content;
    began_message_ = needs_gap_ = true;
    call_ = {true, body_->tool};
    const std::string start = std::move(body_->body);
    if (leading_blanks(start) < start.size()) add_text(start, out);
  }

  void end_message(reply_sink& out) {
    if (!body_) begin_body(false, out);
    if (body_->tool) read_call(true, out);
    body_.reset();
    json_.reset();
    arguments_.clear();
    phase_ = reply_phase::content;
  }

  /// A blank line stands between two messages of one kind.
  void say(std::string_view text, reply_sink& out) {
    const bool has_said = std::exchange(body_->reasons ? has_reasoned_ : has_answered_, true);
    const std::string all = (std::exchange(needs_gap_, false) && has_said ? "\n\n" : "") + std::string(text);
    body_->reasons ? out.add_reasoning(all) : out.add_content(all);
  }

  void read_call(bool is_whole, reply_sink& out) {
    if (!call_.tool) return;  // It is over.
    growing_text source{arguments_, is_whole};
    cursor in(source);
    if (!json_ && json_mender::at_object(in.past()) && !in.starved()) {
      json_.emplace("", call_.tool, json_mender::place::alone);
      in = in.past();
    }
    if (!json_) return is_whole ? read_other_arguments(out) : void();
    step_result result = json_->read(in, call_.arguments);
    if (result == step_result::whole && json_->ended_early()) result = call_.end_early();
    call_.send(out, result == step_result::whole);
    arguments_.erase(0, in.offset());
    if (result != step_result::waiting) call_ = {};
  }

  /// None, an object within a string, or bare text such as code for a tool that takes one thing.
  void read_other_arguments(reply_sink& out) {
    const tool_signature& tool = *call_.tool;
    const bool is_empty = leading_blanks(arguments_) == arguments_.size();
    auto json = is_empty ? "{}" : json_types{json_types::object}.convert(arguments_);
    if (!json && (tool.required.size() == 1 || tool.parameters.size() == 1)) {
      const std::string& key = tool.required.size() == 1 ? tool.required[0] : tool.parameters.begin()->first;
      json =
          '{' + json_quoted(key) + ':' + tool.types_of(key).convert(arguments_).value_or(json_quoted(arguments_)) + '}';
    }
    if (!json) return say(arguments_, out);
    call_.arguments = *json;
    if (!is_empty || tool.required.empty()) call_.send(out, true);
  }

  const call_frame& frame_;
  reply_setting setting_;
  reply_phase phase_;
  std::string text_;  // It may be the start of a tag.
  header header_;
  std::optional<header::meaning> body_;  // None while a header is read.
  call_text call_;
  std::string arguments_;  // Not yet read.
  std::optional<json_mender> json_;
  bool began_message_ = false;
  bool has_text_ = false;
  bool needs_gap_ = false;
  bool has_reasoned_ = false;
  bool has_answered_ = false;
};

/// The template adds a default to a string if the parameter has choices.
inline void spell_defaults(boost::json::array& tools) {
  for (boost::json::value& tool : tools) {
    boost::system::error_code failed;
    auto* parameters = tool.find_pointer("/function/parameters/properties", failed);
    if (!parameters || !parameters->is_object()) continue;
    for (auto& parameter : parameters->get_object()) {
      auto* schema = parameter.value().if_object();
      auto* usual =
          schema && (schema->contains("enum") || schema->contains("oneOf")) ? schema->if_contains("default") : nullptr;
      if (usual && !usual->is_string()) *usual = boost::json::serialize(*usual);
    }
  }
}

/// The template refuses an answer that mentions a header. It has no place for a remark before a call, so that travels
/// as a user's message which begins with the remark's header.
inline void prepare(template_input& input) {
  spell_defaults(input.tools);
  constexpr std::array touchy{channel_tag};
  boost::json::array messages = std::exchange(input.messages, {});
  std::vector<marked_text> contents = std::exchange(input.contents, {});
  for (std::size_t i = 0; i < messages.size(); ++i) {
    boost::json::object& each = messages[i].get_object();
    if (each.at("role") == "assistant") contents[i] = hide_words(std::move(contents[i]), touchy);
    if (auto* thought = each.if_contains("thinking")) {
      *thought = hide_words(thought->is_string() ? std::string_view(thought->get_string()) : "", touchy);
    }
    if (each.contains("tool_calls") && !contents[i].empty()) {
      input.messages.push_back(boost::json::object{{"role", "user"}, {"content", ""}});
      input.contents.push_back(marked_text::trusted(std::string(headers.remark)));
      input.contents.back().append(std::exchange(contents[i], {}));
    }
    input.messages.push_back(std::move(each));
    input.contents.push_back(std::move(contents[i]));
  }
}

/// Gives each remark back to the assistant, after the reasoning that led to it.
inline marked_text mend(const marked_text& given, bool /*opens_turn*/) {
  const std::string carrier = "<|start|>user<|message|>" + std::string(headers.remark);
  const std::string reasoning = std::string(headers.start) + std::string(headers.reasoning);
  const std::vector<byte_range> starts = given.find_trusted(start_tag);
  const auto begin_of = [&](std::size_t i) { return i < starts.size() ? starts[i].begin : given.size(); };
  marked_text text = given.slice({0, begin_of(0)});
  for (std::size_t i = 0; i < starts.size(); ++i) {
    byte_range own{begin_of(i), begin_of(i + 1)};
    if (given.has_trusted_at(own.begin, carrier)) {
      if (given.has_trusted_at(own.end, reasoning)) {
        ++i;
        text.append(given, {own.end, begin_of(i + 1)});
      }
      text.append(headers.start);
      own.begin += carrier.size() - headers.remark.size();
    }
    text.append(given, own);
  }
  return show_hidden_words(text);
}

/// No effort turns reasoning off. Beginning the answer does, but leaves no way to call a tool.
inline reply_phase finish_prompt(marked_text& prompt, bool may_reason) {
  if (may_reason || !prompt.ends_with_trusted(headers.start)) return reply_phase::undecided;
  if (prompt.find_trusted("namespace functions").empty()) {
    prompt.append(headers.answer);
    return reply_phase::content;
  }
  prompt.append(headers.reasoning);
  prompt.append(next_message);
  return reply_phase::undecided;
}

}  // namespace channels

inline const chat_syntax& harmony() {
  using namespace channels;
  static const std::vector<std::string_view> markers{start_tag, end_tag, channel_tag, message_tag, type_tag};
  static const chat_syntax syntax{
      .detect = [](const template_sample& sample) { return sample.has(headers.start) && sample.has(channel_tag); },
      .reasoning = {headers.reasoning, end_tag, headers.reasoning, next_message, headers.answer},
      .efforts = {"low", "medium", "high"},
      .tokens = {.markers = markers, .call_markers = markers, .stops = {return_tag, call_tag}, .turn_ends = {end_tag}},
      .frame = {.openers = {"<|channel|>commentary to=functions.", "<|channel|>analysis to=functions."},
                .between = "<|call|><|start|>assistant<|channel|>commentary to=functions.",
                .after_name = " <|constrain|>json<|message|>",
                .messages = headers},
      .wording = {"# Tools\n\n## functions\n\n", "", "<tool_response>\n", "\n</tool_response>"},
      .mends = {prepare, mend, true},
      .finish_prompt = finish_prompt,
      .make_reader = make_reader_of<reader>};
  return syntax;
}

}  // namespace moraine::detail::syntax
