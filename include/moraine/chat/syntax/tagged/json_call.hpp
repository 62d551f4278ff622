// Reads one call that is a JSON object with a name and arguments.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/reply/json_mender.hpp"
#include "moraine/chat/reply/reply_reader.hpp"
#include "moraine/chat/syntax/tagged/tags.hpp"

namespace moraine::detail::syntax::tagged {

/// The call is whole at the end of its arguments. Those are sent as they grow if the name came first.
class json_call {
 public:
  /// Unless a tag has `announced` a call, the object must have just the usual keys, since it may be any JSON.
  json_call(const reply_setting& setting, bool announced) : tools_(&setting.tools), announced_(announced) {}

  /// Takes a mark or a member that is left of the object after its call.
  static bool take_leftover(cursor& in) {
    if (in.at_any("}],;")) {
      in.skip();
      return true;
    }
    if (!key_at(in)) return false;
    cursor value = in;
    value.find(':');
    value.skip();
    std::string ignored;
    if (json_mender(call_close).read(value, ignored) != step_result::whole) return false;
    in = value;
    return true;
  }

  step_result step(cursor& in, call_text& made) {
    return value_ ? read_value(in, made) : try_step(in, [&](cursor& at) { return read_member(at, made); });
  }

 private:
  using enum step_result;

  static bool names_arguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

  step_result read_member(cursor& in, call_text& made) {
    in = in.past(", \t\r\n");
    if (!tool_ && in.take("{")) return going;
    if (cursor end = in; in.at_end() || in.at_any("}]") || take_call_close(end)) {
      const bool too_soon = tool_ && in.at("}") && names_arguments(key_after_comma(in.next()).value_or(""));
      if (in.starved()) return waiting;
      if (too_soon) {
        in.skip();
        return going;
      }
      if (!announced_) return refused;
      if (!tool_) return in.at_end() || arguments_ ? broken : refused;
      return in.at_end() ? broken : complete('{' + members_ + '}', made);
    }

    const cursor start = in;
    const std::string key = in.at("{") ? "" : take_word(in, ":,");
    in = in.past(":= \t\r\n");
    const bool is_object = json_mender::at_object(in) && (in.at("{") || names_arguments(key));
    const bool has_value = !in.at_any(",}");
    cursor after_name = in;
    const bool may_name = !tool_ && !is_object && (announced_ || key == "name");
    const auto* named = may_name ? find_tool(*tools_, has_value ? take_word(after_name, ",}") : key) : nullptr;
    const bool ends = after_name.at_end();
    if (in.starved()) return waiting;
    if (named || ends) in = after_name;
    if (ends && announced_) return broken;
    if (named) {
      tool_ = named;
      return arguments_ ? complete(*arguments_, made) : going;
    }
    if (!tool_ && key == "name" && has_value) return refused;
    if (!tool_ && key == "function" && is_object) return going;
    if (in.offset() == start.offset() && !is_object) return refused;
    if (!announced_ && !names_arguments(key) && key != "type" && key != "id") return refused;
    if (!has_value) return tool_ && names_arguments(key) && members_.empty() ? complete("{}", made) : going;

    const bool is_parameter = tool_ && tool_->parameters.contains(key) && !names_arguments(key);
    role_ = is_parameter ? role::parameter : names_arguments(key) || is_object ? role::arguments : role::other;
    if (role_ == role::arguments && is_object && tool_ && members_.empty()) made = {true, tool_};
    if (is_parameter) members_ += (members_.empty() ? "" : ",") + json_quoted(key) + ':';
    value_.emplace(call_close, made.tool);
    return going;
  }

  step_result read_value(cursor& in, call_text& made) {
    const step_result result = value_->read(in, made.certain ? made.arguments : text_);
    if (result != whole) return result == broken && !announced_ && !made.certain ? refused : result;
    if (made.certain) return value_->ended_early() ? made.end_early() : whole;
    value_.reset();
    std::string json = std::exchange(text_, {});
    if (role_ == role::parameter) members_ += json;
    if (role_ != role::arguments) return going;

    boost::system::error_code failed;
    const auto given = boost::json::parse(json, failed, {}, argument_limits);
    if (given.is_string()) json = given.get_string();
    if (json.empty() || json == "null" || json == "[]") json = "{}";
    arguments_ = json_types{json_types::object}.convert(json);
    if (!arguments_) return announced_ ? broken : refused;
    return tool_ ? complete(*arguments_, made) : going;
  }

  step_result complete(std::string arguments, call_text& made) const {
    made = {true, tool_, std::move(arguments)};
    return whole;
  }

  enum class role { arguments, parameter, other };

  const std::vector<tool_signature>* tools_;
  bool announced_;
  const tool_signature* tool_ = nullptr;
  std::optional<json_mender> value_;
  role role_ = role::other;
  std::string text_;                      // Of that value, unless it is being sent.
  std::optional<std::string> arguments_;  // Whole, and waiting for the name.
  std::string members_;                   // Parameters that stand beside the name.
};

}  // namespace moraine::detail::syntax::tagged
