// Renders any conversation with a template that accepts only some.
#pragma once

#include <array>
#include <string_view>

#include "moraine/chat/conversation.hpp"
#include "moraine/chat/output_parser.hpp"
#include "moraine/text/chat_template.hpp"

namespace moraine::detail {

/// In the order of `reasoning_effort`.
inline constexpr std::array<std::string_view, 7> effort_names{"none", "minimal", "low", "medium",
                                                              "high", "xhigh",   "max"};

/// What a template does with its input, found by trying.
struct template_traits {
  bool system = false;           ///< Shows a first system message.
  bool late_system = false;      ///< Shows a later one, where it stands.
  bool repeated_roles = false;   ///< Shows neighbouring turns of one role.
  bool assistant_first = false;  ///< Needs no user before the assistant.
  bool tools = false;            ///< Shows the tools.
  bool calls = false;            ///< Shows an assistant's calls.
  bool results = false;          ///< Has a place for messages of the role `tool`.
  call_form form = call_form::json;
  std::array<bool, effort_names.size()> efforts{};  ///< Those that it does not refuse.

  static template_traits of(const chat_template& source);
};

/// What the template cannot show is written into the text of messages that it can. Immutable.
class chat_format {
 public:
  struct prompt {
    marked_text text;
    output_phase phase;  ///< In which the answer begins.
  };

  explicit chat_format(chat_template source);

  /// Throws `bad_request` for a malformed message, or if the template fails all the same.
  prompt render(const conversation& talk) const;

  call_form calls() const { return traits_.form; }

 private:
  chat_template source_;
  template_traits traits_;
};

}  // namespace moraine::detail
