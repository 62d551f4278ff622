#pragma once

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <utility>

#include "moraine/chat/call_parser.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail {
namespace {

constexpr std::string_view function_open = "<function=";
constexpr std::string_view function_close = "</function>";
constexpr std::string_view parameter_open = "<parameter=";

/// As it stands between the quotes of a JSON string. `bytes` may end inside a character.
std::string json_escaped(std::string_view bytes) {
  const std::string quoted = boost::json::serialize(boost::json::string_view(bytes));
  return quoted.substr(1, quoted.size() - 2);
}

bool names_arguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

}  // namespace

void call_parser::push(char byte, output& out) {
  read(byte, out);
  while (!unread_.empty()) {
    byte = unread_.back();
    unread_.pop_back();
    read(byte, out);
  }
}

void call_parser::finish(bool cut, output& out) {
  const bool is_text = state_ == state::text ? !(follows_call_ && held_.empty())
                                             : !cut && !begun_ && !in_object_ && state_ != state::after_call;
  if (is_text) out.text += blanks_ + held_;
  blanks_.clear();
  held_.clear();
}

void call_parser::read(char byte, output& out) {
  switch (state_) {
    case state::text: return read_text(byte, out);
    case state::opened:
    case state::after_call: return read_between(byte, out);
    case state::xml_name:
    case state::xml_first:
    case state::xml_key: return read_xml_header(byte, out);
    case state::xml_value_start:
    case state::xml_value:
    case state::xml_value_closed: return read_xml_value(byte, out);
    case state::json_next:
    case state::json_colon:
    case state::json_value_start: return read_json_frame(byte, out);
    case state::json_key:
    case state::json_value: return read_json_value(byte, out);
    case state::broken: out.text += byte;
  }
}

/// Skips white space, then matches one of the words. Returns its index once it is whole.
int call_parser::expect(char byte, std::initializer_list<std::string_view> words) {
  held_ += byte;
  if (word_.empty() && is_blank(byte)) return undecided;
  word_ += byte;
  if (const auto* found = std::ranges::find(words, word_); found != words.end()) {
    word_.clear();
    return static_cast<int>(found - words.begin());
  }
  return std::ranges::any_of(words, [&](std::string_view word) { return word.starts_with(word_); }) ? undecided
                                                                                                    : mismatch;
}

void call_parser::enter(state next) {
  state_ = next;
  word_.clear();
  if (next != state::json_key && next != state::json_value) return;
  json_.reset();
  value_.clear();
  in_string_ = escaped_ = false;
}

/// Markup may begin within what turned out to be none.
void call_parser::retry_after(std::size_t used) {
  unread_.append(held_.rbegin(), held_.rend() - static_cast<std::ptrdiff_t>(used));
  held_.clear();
  word_.clear();
}

void call_parser::give_up(output& out) {
  if (begun_) {
    out.text += std::exchange(held_, {});
    return enter(state::broken);
  }
  if (std::exchange(in_object_, false)) {
    retry_after(held_.size() - 1);
    return enter(state::after_call);
  }
  out.text += std::exchange(blanks_, {}) + held_[0];
  retry_after(1);
  tool_ = nullptr;
  arguments_.clear();
  follows_call_ = in_list_ = false;
  enter(state::text);
}

const tool_signature* call_parser::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools_, name, &tool_signature::name);
  return found == tools_.end() ? nullptr : &*found;
}

void call_parser::read_text(char byte, output& out) {
  if (held_.empty() && is_blank(byte)) return blanks_.push_back(byte);
  const int found = expect(byte, {call_open, call_list_open});
  if (found == mismatch) return give_up(out);
  if (found != undecided) enter(state::opened);
}

void call_parser::read_between(char byte, output& out) {
  const bool after = state_ == state::after_call;
  if (after && held_.empty() && is_blank(byte)) return blanks_.push_back(byte);
  const int found = after ? expect(byte, {function_open, "{", call_close, in_list_ ? "," : "{", in_list_ ? "]" : "{"})
                          : expect(byte, {function_open, "{", in_list_ ? "{" : "["});
  if (found == undecided) return;
  if (found == mismatch && !after) return give_up(out);
  if (found == 0 || found == 1) return enter(found == 0 ? state::xml_name : state::json_next);
  if (!after) {
    in_list_ = true;
    return;
  }
  if (found != mismatch) blanks_.clear();
  retry_after(found == mismatch ? 0 : held_.size());
  in_list_ = found == 3;
  if (found == mismatch || found == 2) enter(state::text);
}

void call_parser::read_xml_header(char byte, output& out) {
  if (state_ == state::xml_name) {
    held_ += byte;
    tool_ = byte == '>' ? find_tool(word_) : nullptr;
    if (tool_) return enter(state::xml_first);
    word_ += byte;
    if (std::ranges::none_of(tools_, [&](const auto& tool) { return tool.name.starts_with(word_); })) give_up(out);
  } else if (state_ == state::xml_first) {
    const int found = expect(byte, {parameter_open, function_close});
    if (found == undecided) return;
    if (found == mismatch) return give_up(out);
    begin_call(out);
    add_arguments(found == 0 ? "{" : "{}", out);
    first_parameter_ = true;
    key_.clear();
    found == 0 ? enter(state::xml_key) : end_call(out);
  } else if (byte != '>') {
    key_ += byte;
  } else {
    add_arguments((std::exchange(first_parameter_, false) ? "\"" : ",\"") + json_escaped(key_) + "\":", out);
    types_ = tool_->types_of(std::exchange(key_, {}));
    value_.clear();
    streams_ = false;
    enter(state::xml_value_start);
  }
}

/// A closing tag counts only if the next parameter or the end of the function follows it.
void call_parser::read_xml_value(char byte, output& out) {
  if (state_ == state::xml_value_start) {
    enter(state::xml_value);
    if (byte == '\n') return;
  }
  int found = undecided;
  if (state_ == state::xml_value) {
    held_ += byte;
    const std::string_view tag = std::string_view(held_).substr(held_[0] == '\n' ? 1 : 0);
    constexpr std::string_view parameter_close = "</parameter>";
    if (tag == parameter_close) enter(state::xml_value_closed);
    if (!parameter_close.starts_with(tag)) found = mismatch;
  } else {
    found = expect(byte, {parameter_open, function_close});
  }
  if (found == undecided) return;
  if (found == mismatch) {
    grow_value({held_.data(), 1}, out);
    retry_after(1);
    return enter(state::xml_value);
  }
  held_.clear();
  end_value(out);
  if (found == 0) return enter(state::xml_key);
  add_arguments("}", out);
  end_call(out);
}

void call_parser::grow_value(std::string_view bytes, output& out) {
  value_ += bytes;
  if (!streams_ && types_.may_convert(value_)) return;
  add_arguments((std::exchange(streams_, true) ? "" : "\"") + json_escaped(std::exchange(value_, {})), out);
}

void call_parser::end_value(output& out) {
  add_arguments(streams_ ? "\"" : types_.convert(value_).value_or('"' + json_escaped(value_) + '"'), out);
}

void call_parser::read_json_frame(char byte, output& out) {
  if (state_ == state::json_value_start) {
    if (is_blank(byte)) return held_.push_back(byte);
    streams_ = tool_ && names_arguments(key_) && byte == '{';
    if (streams_) begin_call(out);
    enter(state::json_value);
    return read_json_value(byte, out);
  }
  const int found = state_ == state::json_colon ? expect(byte, {":"}) : expect(byte, {"\"", ",", "}"});
  if (found == undecided || found == 1) return;
  if (found == mismatch) return give_up(out);
  if (state_ == state::json_colon) return enter(state::json_value_start);
  if (found == 0) {
    held_.pop_back();
    streams_ = false;
    enter(state::json_key);
    return read_json_value(byte, out);
  }
  if (tool_) {
    begin_call(out);
    add_arguments("{}", out);
    end_call(out);
  } else if (std::exchange(in_object_, false)) {
    held_.clear();
    enter(state::after_call);
  } else {
    give_up(out);
  }
}

/// Models often leave the line breaks in a long string unescaped, so those are mended.
void call_parser::read_json_value(char byte, output& out) {
  const bool mends = in_string_ && !escaped_ && static_cast<unsigned char>(byte) < ' ';
  const std::string json = mends ? json_escaped({&byte, 1}) : std::string(1, byte);
  if (byte == '"' && !escaped_) in_string_ = !in_string_;
  escaped_ = in_string_ && byte == '\\' && !escaped_;

  boost::system::error_code failed;
  const bool used = json_.write_some(json, failed) > 0;
  if (failed) {
    held_ += byte;
    return give_up(out);
  }
  if (!used) {
    unread_ += byte;  // Only the next byte ends a number.
  } else if (streams_) {
    add_arguments(json, out);
  } else {
    held_ += byte;
    value_ += json;
  }
  if (json_.done()) end_member(json_.release(), out);
}

void call_parser::end_member(const boost::json::value& value, output& out) {
  if (state_ == state::json_key) {
    key_ = value.get_string();
    return enter(state::json_colon);
  }
  enter(state::json_next);
  if (in_object_) return;
  if (key_ == "name") {
    tool_ = value.is_string() ? find_tool(value.get_string()) : nullptr;
    if (!tool_) return give_up(out);
  } else if (names_arguments(key_) && !streams_) {
    const std::string_view text = value.is_string() ? std::string_view(value.get_string()) : value_;
    arguments_ = value.is_null() ? "{}" : json_types{json_types::object}.convert(text).value_or("");
    if (arguments_.empty()) return give_up(out);
  }
  if (!tool_ || (!streams_ && arguments_.empty())) return;
  if (!streams_) {
    begin_call(out);
    add_arguments(arguments_, out);
  }
  end_call(out);
  in_object_ = true;
  enter(state::json_next);
}

void call_parser::begin_call(output& out) {
  out.calls.push_back({.index = complete_, .name = tool_->name});
  begun_ = true;
  blanks_.clear();
  held_.clear();
}

void call_parser::add_arguments(std::string_view json, output& out) {
  if (out.calls.empty()) out.calls.push_back({.index = complete_});
  out.calls.back().arguments += json;
}

void call_parser::end_call(output& out) {
  add_arguments({}, out);
  out.calls.back().complete = true;
  ++complete_;
  tool_ = nullptr;
  arguments_.clear();
  begun_ = false;
  follows_call_ = true;
  enter(state::after_call);
}

}  // namespace moraine::detail
