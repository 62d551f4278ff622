// All that is particular to the way a family of models marks reasoning and calls. Each is a file in syntax/.
#pragma once

#include <boost/json/array.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/chat/call_frame.hpp"
#include "moraine/chat/call_piece.hpp"
#include "moraine/chat/reply/reply_reader.hpp"
#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

/// What a template wrote for a chat that offers a tool, and for chats in which that is called.
struct template_sample {
  static constexpr std::string_view tool = "probe_tool";

  std::string text;

  bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
};

struct reasoning_markers {
  std::string_view open;
  std::string_view close;
  std::string_view opening;  ///< `open` with the white space that a template puts around it.
  std::string_view closing;  ///< Likewise. A budget forces it.
  std::string_view
      to_answer{};  ///< If more reasoning or a call may follow that, what leaves the model only the answer.
};

/// Tokens are given by name. Those that a vocabulary lacks are passed over.
struct token_roles {
  std::vector<std::string_view> markers{};       ///< Control tokens that the reader has to see.
  std::vector<std::string_view> call_markers{};  ///< Likewise, but only if there are tools.
  std::vector<std::string_view> stops{};         ///< They end an answer, as the vocabulary's own end tokens do.

  /// They end a message of the prompt, as all end tokens do, but never an answer, whatever the vocabulary says.
  std::vector<std::string_view> turn_ends{};
};

/// For a template that has no place for tools or their results. Each pair goes around the text.
struct tool_wording {
  std::string_view before_tools;
  std::string_view after_tools;
  std::string_view before_result;
  std::string_view after_result;
};

/// What a template is about to get.
struct template_input {
  boost::json::array messages{};
  std::vector<marked_text> contents{};  ///< Of each message, in place of its `content` if that is a string.
  boost::json::array tools{};
};

/// For faults that a family's templates share, and that no probe finds.
struct template_mends {
  void (*prepare)(template_input& input) = nullptr;
  marked_text (*mend)(const marked_text& rendered, bool opens_turn) = nullptr;
  bool shows_text_with_calls = false;  ///< Thanks to those.
};

/// Writes the `tool_calls` of a message, for a template that does not show them.
marked_text write_in_frame(const call_frame& frame, const boost::json::array& calls);

struct chat_syntax {
  bool (*detect)(const template_sample&) = nullptr;
  reasoning_markers reasoning{};
  std::vector<std::string_view> efforts{};  ///< If given, all that the model knows, although its template takes any.
  token_roles tokens{};
  call_form form = call_form::other;
  call_frame frame{};
  tool_wording wording{};
  template_mends mends{};

  /// Adds to a prompt what the template left out, such as the end of reasoning that is unwanted, and says how it ends.
  reply_phase (*finish_prompt)(marked_text& prompt, bool may_reason) = nullptr;

  std::unique_ptr<reply_reader> (*make_reader)(const chat_syntax&, reply_setting) = nullptr;
};

template <class Reader>
std::unique_ptr<reply_reader> make_reader_of(const chat_syntax& syntax, reply_setting setting) {
  return std::make_unique<Reader>(syntax.frame, std::move(setting));
}

/// The first in syntax/list.hpp that detects the sample.
const chat_syntax& find_syntax(const template_sample& sample);

}  // namespace moraine::detail
