// Reads one call in Qwen's XML form, from its function's tag on.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "moraine/chat/reply/json_mender.hpp"
#include "moraine/chat/reply/reply_reader.hpp"
#include "moraine/chat/syntax/tagged/tags.hpp"

namespace moraine::detail::syntax::tagged {

/// A value is bare text, and may mention any tag. So a sound reading always wins: a value ends at a missing or
/// misspelled tag only if the rest of the turn has no closing tag to spare for it.
class xml_call {
 public:
  /// `on_trial`: it may be an example, and those are often unfinished, so it must not swallow the next call.
  xml_call(const reply_setting& setting, bool on_trial) : setting_(&setting), on_trial_(on_trial) {}

  /// Under a constraint, nothing else ends a value.
  static constexpr std::string_view framed_end = "\n</parameter>\n";

  static bool begins(cursor in) { return take_function_open(in) || in.at(parameter_open) || take_bare_name(in); }

  step_result step(cursor& in, call_text& made) {
    if (json_) {
      const step_result result = json_->read(in, made.arguments);
      return result == whole && json_->ended_early() ? made.end_early() : result;
    }
    return try_step(in, [&](cursor& at) {
      if (!made.certain) return read_head(at, made);
      if (keys_.empty()) return read_first_key(at, made);
      return at_value_start_ ? read_value_start(at) : read_value(at, made);
    });
  }

 private:
  using enum step_result;

  /// What follows a value, or the function's tag.
  struct sequel {
    enum { none, parameter, end, early_end } kind = none;
    std::string key{};
  };

  static bool take_function_open(cursor& in) { return take_like(in, function_open) || in.take("<invoke "); }

  /// A name alone, or as a tag, with arguments after it.
  static std::optional<std::string_view> take_bare_name(cursor& in) {
    cursor end = in;
    const bool is_tag = end.take("<");
    const cursor first = end;
    for (int left = 64; left > 0 && (is_word_byte(end.peek()) || end.at_any("_-.")); --left) end.skip();
    const std::string_view name = end.since(first);
    if (name.empty() || (is_tag && !end.take(">"))) return std::nullopt;
    end = end.past();
    if (!end.at(parameter_open) && !end.at("{\"")) return std::nullopt;
    in = end;
    return name;
  }

  bool take_function_close(cursor& in) const {
    if (tool_ && (take_tag(in, "</", tool_->name) || take_tag(in, "</function=", tool_->name))) return true;
    return in.take("</invoke>") || take_like(in, function_close);
  }

  /// The key's own tag ends its value, unless it belongs to that.
  bool take_value_close(cursor& in) const {
    if (take_tag(in, "</parameter=", key_)) return true;
    if (cursor end = in; take_tag(end, "</", key_) && value_.find('<' + key_) == value_.npos) {
      in = end;
      return true;
    }
    return take_parameter_close(in);
  }

  /// As `<KEY>`.
  sequel take_keyed_parameter(cursor& in) const {
    if (!tool_ || !in.at("<")) return {};
    for (const auto& parameter : tool_->parameters) {
      if (take_tag(in, "<", parameter.first)) return {sequel::parameter, parameter.first};
    }
    return {};
  }

  bool declares(std::string_view key) const { return tool_ && tool_->parameters.contains(key); }

  /// The rest of a tag, also as ` name="KEY">` or without its bracket.
  std::string take_label(cursor& in) const {
    const std::string_view given = in.take_until(setting_->constrained ? ">" : ">\n");
    in.take(">");
    if (setting_->constrained || declares(given)) return std::string(given);
    std::string_view label = given.substr(leading_blanks(given));
    if (label.starts_with("name=")) label.remove_prefix(5);
    label.remove_prefix(std::min(label.find_first_not_of("= \"'"), label.size()));
    return std::string(label.substr(0, label.find_last_not_of(" \r\"'") + 1));
  }

  /// A misspelled tag needs a declared key.
  sequel take_parameter(cursor& in) const {
    if (sequel keyed = keys_are_tags_ ? take_keyed_parameter(in) : sequel{}; keyed.kind != sequel::none) return keyed;
    cursor end = in;
    const bool is_exact = end.take(parameter_open);
    if (!is_exact && (setting_->constrained || !(end.take("<param=") || take_like(end, parameter_open)))) return {};
    std::string key = take_label(end);
    if (!is_exact && !declares(key)) return {};
    in = end;
    return {sequel::parameter, std::move(key)};
  }

  /// The first closing tag of a parameter that is needed neither by those that are `open` nor by any that follow.
  static std::optional<cursor> spare_closer(cursor in, int open = 0) {
    for (; in.find('<'); in.skip()) {
      if (in.at(parameter_open)) ++open;
      if (in.at(parameter_close) && open-- == 0) return in;
    }
    return std::nullopt;
  }

  const tool_signature* only_tool_with(std::string_view key) const {
    const auto& tools = setting_->tools;
    const auto has_key = [&](const tool_signature& tool) { return tool.parameters.contains(key); };
    return std::ranges::count_if(tools, has_key) == 1 ? &*std::ranges::find_if(tools, has_key) : nullptr;
  }

  step_result read_head(cursor& in, call_text& made) {
    tool_ = nullptr;
    bool own_line = false;
    if (cursor end = in; const auto name = take_bare_name(end)) {
      tool_ = find_tool(setting_->tools, *name);
      if (tool_) in = end;
    }
    for (cursor tag = in; take_function_open(tag) && !tag.at_any("\n<"); tag = in) {
      const tool_signature* named = find_tool(setting_->tools, take_label(tag));
      own_line = tag.at_line_end();
      in = tag.past();
      if (!named || (tool_ && named != tool_)) return in.starved() ? waiting : in.at_end() ? broken : refused;
      tool_ = named;
    }
    if (tool_ && in.at(parameter_open) && !in.starved()) {  // The name need not wait for the key.
      made = {true, tool_, "{"};
      return going;
    }
    sequel next = take_parameter(in);
    if (next.kind == sequel::none && (take_function_close(in) || take_call_close(in))) next.kind = sequel::end;
    // Before a closing tag of a parameter, such a tag is the start of a value.
    const bool is_keyed = next.kind == sequel::none && in.at("<") && !spare_closer(in);
    if (is_keyed) next = take_keyed_parameter(in);
    const bool is_json = next.kind == sequel::none && in.at("{");
    const bool lacks_key = next.kind == sequel::none && !is_json && own_line && spare_closer(in);
    const bool ends = in.at_end();
    if (in.starved()) return waiting;

    keys_are_tags_ = is_keyed;
    if (lacks_key && tool_->parameters.size() == 1) {
      next = {sequel::parameter, tool_->parameters.begin()->first};
    } else if (lacks_key) {
      next = {sequel::parameter};
      tool_ = nullptr;
    } else if (!tool_ && next.kind == sequel::parameter) {
      tool_ = only_tool_with(next.key);
    } else if (!tool_ || (next.kind == sequel::none && !is_json)) {
      return ends ? broken : refused;
    }
    made = {true, tool_, is_json ? "" : "{"};
    if (!is_json) return go_on(std::move(next), made);
    json_.emplace(function_close, tool_);
    return going;
  }

  step_result read_first_key(cursor& in, call_text& made) {
    sequel next = take_parameter(in);
    return in.starved() ? waiting : go_on(std::move(next), made);
  }

  step_result go_on(sequel next, call_text& made) {
    if (next.kind != sequel::parameter) {
      made.arguments += '}';
      return next.kind == sequel::end ? whole : made.end_early();
    }
    made.arguments += (keys_.empty() ? "" : ",") + json_quoted(next.key) + ':';
    types_ = tool_ ? tool_->types_of(next.key) : json_types{};
    key_ = *keys_.insert(std::move(next.key)).first;
    value_.clear();
    at_value_start_ = true;
    streams_ = false;
    return going;
  }

  step_result read_value_start(cursor& in) {
    line_break_ = !setting_->constrained && in.at("\r\n") ? "\r\n" : "\n";
    in.take(line_break_);
    cursor again = in;
    const bool doubled = !setting_->constrained && again.take(parameter_open) && again.take(key_) && again.take(">");
    if (in.starved()) return waiting;
    if (doubled) in = again;
    at_value_start_ = doubled;
    return going;
  }

  step_result read_value(cursor& in, call_text& made) {
    const cursor start = in;
    if (!value_.empty() && !in.take_run_until("\r\n<").empty()) return grow(in.since(start), made);
    if (in.at_end()) return in.starved() ? waiting : broken;

    if (setting_->constrained && !in.at(framed_end)) {
      if (in.starved()) return waiting;
      in.skip();
      in.take_run_until("\n");
      return grow(in.since(start), made);
    }

    cursor after = in;
    const bool line_start = after.take(line_break_) || value_.empty();
    const cursor tag = after;
    sequel next = take_sound_end(after);
    std::optional<cursor> closer;
    if (next.kind == sequel::none && !setting_->constrained) {
      next = take_untidy_end(after, line_start);
      const bool holds_call = next.kind == sequel::none && (tag.at(function_open) || (on_trial_ && tag.at(call_open)));
      if (holds_call && on_trial_) return in.starved() ? waiting : refused;
      if (next.kind != sequel::none) closer = spare_closer(after, next.kind == sequel::parameter ? 1 : 0);
      if (holds_call) closer = spare_closer(tag);
    }
    if (in.starved()) return waiting;

    if (closer) {  // All up to there is the value's, but for the line break that may belong to the tag.
      const std::string_view text = closer->since(start);
      for (std::size_t left = text.size() - (text.ends_with(line_break_) ? line_break_.size() : 0); left > 0; --left)
        in.skip();
    } else if (next.kind == sequel::none) {
      in.skip();
      in.take_run_until("\r\n<");
    } else {
      in = after;
      made.arguments += streams_ ? "\"" : types_.convert(value_).value_or(json_quoted(value_));
      return go_on(std::move(next), made);
    }
    return grow(in.since(start), made);
  }

  sequel take_sound_end(cursor& in) const {
    cursor end = in;
    if (!end.take(parameter_close)) return {};
    end = end.past();
    sequel next = end.take(function_close) ? sequel{sequel::end} : take_parameter(end);
    if (next.kind != sequel::none) in = end;
    return next;
  }

  sequel take_untidy_end(cursor& in, bool line_start) const {
    const bool is_exact = in.at(parameter_close);
    const bool closed = take_value_close(in);
    if (closed) in = in.past();
    if (is_exact && line_start && in.at(parameter_close) && value_.find(parameter_stem) == value_.npos) {
      while (in.take(parameter_close)) in = in.past();
    }
    const auto at_next_call = [](cursor at) { return take_call_open(at) && begins(at.past()); };

    if (cursor end = in; closed || line_start) {
      sequel next = take_parameter(end);
      if (next.kind != sequel::none) {
        if (!closed && (!declares(next.key) || keys_.contains(next.key))) return {};
        if (closed && !declares(next.key) && !is_exact) return {};
        in = end;
        return next;
      }
    }
    if (closed ? take_function_close(in) : take_like(in, function_close)) {
      cursor end = in.past();
      return {closed || end.at_end() || take_call_close(end) || at_next_call(end) ? sequel::end : sequel::none};
    }
    if (closed && (at_next_call(in) || in.at(function_open))) return {sequel::end};
    if ((closed || line_start) && !in.at(call_open) && take_call_close(in) && in.at_line_end()) return {sequel::end};
    return {closed && in.at_end() ? sequel::early_end : sequel::none};
  }

  /// A string is sent as it grows, from where it can be nothing else.
  step_result grow(std::string_view text, call_text& made) {
    value_ += text;
    if (streams_) {
      made.arguments += json_escaped(text);
    } else if (!types_.may_convert(value_)) {
      streams_ = true;
      made.arguments += '"' + json_escaped(value_);
    }
    return going;
  }

  const reply_setting* setting_;
  bool on_trial_;
  const tool_signature* tool_ = nullptr;
  std::optional<json_mender> json_;  // Some models put a JSON object between the function's tags.
  std::set<std::string, std::less<>> keys_;
  std::string key_;
  std::string value_;
  json_types types_;
  std::string_view line_break_;  // As the value began.
  bool keys_are_tags_ = false;
  bool at_value_start_ = false;
  bool streams_ = false;
};

}  // namespace moraine::detail::syntax::tagged
