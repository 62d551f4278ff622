// Finds the tool calls in generated text.
#pragma once

#include <boost/json/stream_parser.hpp>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/chat/call_piece.hpp"
#include "moraine/chat/tool_signature.hpp"

namespace moraine::detail {

inline constexpr std::string_view call_open = "<tool_call>";
inline constexpr std::string_view call_close = "</tool_call>";
inline constexpr std::string_view call_list_open = "<|tool_call|>";

/// Reads every `call_form`, since a model may stray from its own. Text is held back until it either names a declared
/// tool in the right place or cannot. White space before a call, and after the last, belongs to no text.
class call_parser {
 public:
  struct output {
    std::string text;
    std::vector<call_piece> calls;
  };

  /// The tools must outlive the parser.
  explicit call_parser(std::span<const tool_signature> tools) : tools_(tools) {}

  /// A byte at a time, so that no result depends on where tokens end.
  void push(char byte, output& out);

  /// `cut`: a limit ended the text, so the start of a call is not released as text.
  void finish(bool cut, output& out);

  /// How many of the last bytes may yet be released as text.
  std::size_t held() const { return blanks_.size() + held_.size(); }

  void restart_count() { complete_ = 0; }
  int complete_calls() const { return complete_; }
  bool inside_call() const { return begun_; }

 private:
  enum class state {
    text,
    opened,
    after_call,
    xml_name,
    xml_first,
    xml_key,
    xml_value_start,
    xml_value,
    xml_value_closed,
    json_next,
    json_key,
    json_colon,
    json_value_start,
    json_value,
    broken,
  };
  static constexpr int undecided = -1;
  static constexpr int mismatch = -2;

  void read(char byte, output& out);
  void read_text(char byte, output& out);
  void read_between(char byte, output& out);
  void read_xml_header(char byte, output& out);
  void read_xml_value(char byte, output& out);
  void read_json_frame(char byte, output& out);
  void read_json_value(char byte, output& out);

  int expect(char byte, std::initializer_list<std::string_view> words);
  void enter(state next);
  void retry_after(std::size_t used);
  void give_up(output& out);
  const tool_signature* find_tool(std::string_view name) const;

  void grow_value(std::string_view bytes, output& out);
  void end_value(output& out);
  void end_member(const boost::json::value& value, output& out);
  void begin_call(output& out);
  void add_arguments(std::string_view json, output& out);
  void end_call(output& out);

  std::span<const tool_signature> tools_;
  state state_ = state::text;
  std::string unread_;  // Bytes to be read again, the next one last.
  std::string blanks_;  // Before `held_`.
  std::string held_;    // What may be markup.
  std::string word_;    // The end of `held_`: the tag or name being matched.
  bool follows_call_ = false;
  bool in_list_ = false;

  int complete_ = 0;
  const tool_signature* tool_ = nullptr;
  bool begun_ = false;  // The call's name has been sent, so there is no way back.
  std::string key_;
  std::string value_;  // What has not been sent of it.

  json_types types_;
  bool streams_ = false;  // The value is sent as it grows.
  bool first_parameter_ = true;

  boost::json::stream_parser json_{{}, argument_limits};
  std::string arguments_;   // Whole, and waiting for the name.
  bool in_object_ = false;  // The rest of a complete call's object is being skipped.
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace moraine::detail
