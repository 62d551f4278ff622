// Renders any conversation with a template that accepts only some.
#pragma once

#include "moraine/chat/conversation.hpp"
#include "moraine/chat/history/template_traits.hpp"

namespace moraine::detail {

/// What the template cannot show is written into the text of messages that it can. Immutable.
class chat_format {
 public:
  struct rendered_chat {
    marked_text text;
    reply_start start;
  };

  /// Throws `unsupported` for a template that never shows what the user says.
  explicit chat_format(chat_template source);

  /// Throws `bad_request` for a malformed message, or if the template fails all the same.
  rendered_chat render(const conversation& talk) const;

  const chat_syntax& syntax() const { return *traits_.syntax; }

 private:
  chat_template source_;
  template_traits traits_;
};

}  // namespace moraine::detail
