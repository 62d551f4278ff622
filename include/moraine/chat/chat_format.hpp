// Renders any conversation with a template that accepts only some.
#pragma once

#include <set>
#include <vector>

#include "moraine/chat/conversation.hpp"
#include "moraine/chat/history/template_traits.hpp"
#include "moraine/picture/picture_layout.hpp"

namespace moraine::detail {

struct picture_setting {
  picture_words words;
  std::set<std::size_t> damaged{};  ///< These become notes.
};

/// What the template cannot show is written into the text of messages that it can. Immutable.
class chat_format {
 public:
  struct rendered_chat {
    marked_text text;
    reply_start start;
    std::vector<std::size_t> pictures{};  ///< Their numbers, in the order of their pads in the text.
  };

  /// Throws `unsupported` for a template that never shows what the user says.
  explicit chat_format(chat_template source);

  /// Throws `bad_request` for a malformed message, or if the template fails all the same. Without `pictures`, a
  /// message must have none.
  rendered_chat render(const conversation& talk, const picture_setting* pictures = nullptr) const;

  const chat_syntax& syntax() const { return *traits_.syntax; }

 private:
  chat_template source_;
  template_traits traits_;
};

}  // namespace moraine::detail
