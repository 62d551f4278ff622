// What a chat template does with its input, found by trying.
#pragma once

#include <array>
#include <string_view>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/text/chat_template.hpp"

namespace moraine::detail {

/// In the order of `reasoning_effort`.
inline constexpr std::array<std::string_view, 7> effort_names{"none", "minimal", "low", "medium",
                                                              "high", "xhigh",   "max"};

/// The members of a message in which templates look for its reasoning.
inline constexpr std::array<std::string_view, 3> reasoning_fields{"reasoning_content", "reasoning", "thinking"};

struct template_traits {
  bool user = false;               ///< The prompt depends on what the user says.
  bool earlier_turns = false;      ///< Shows more than one question, or refuses to.
  bool system = false;             ///< Shows a first system message.
  bool system_always = false;      ///< Also beside tools, and when the last message is not the user's.
  bool late_system = false;        ///< Shows a later one, where it stands.
  bool repeated_roles = false;     ///< Shows neighbouring turns of one role.
  bool assistant_first = false;    ///< Needs no user before the assistant.
  bool tools = false;              ///< Shows the tools.
  bool calls = false;              ///< Shows an assistant's calls.
  bool parallel_calls = false;     ///< More than one in a message.
  bool text_with_calls = false;    ///< Shows the content of a message that has calls.
  bool text_before_calls = false;  ///< Shows an assistant's message just before one that has calls.
  bool results = false;            ///< Has a place for messages of the role `tool`.
  bool lone_results = false;       ///< Also for one that follows no call.

  bool needs_parts = false;           ///< Content must be a list of {type: "text", text}.
  bool needs_short_ids = false;       ///< An id must have nine letters or digits.
  bool needs_text_arguments = false;  ///< A call's arguments must be a string.
  bool needs_whole_tools = false;     ///< A tool must have a description and parameters.
  std::string_view reasoning_field = reasoning_fields[0];

  std::array<bool, effort_names.size()> efforts{};  ///< Those that it does not refuse.
  const chat_syntax* syntax = nullptr;

  /// For a history that the template refuses all the same: users and the assistant take turns, with nothing but text.
  template_traits plainest() const {
    template_traits plain = *this;
    plain.late_system = plain.repeated_roles = plain.assistant_first = false;
    plain.calls = plain.results = plain.lone_results = false;
    return plain;
  }

  static template_traits of(const chat_template& source);
};

}  // namespace moraine::detail
