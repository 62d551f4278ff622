// What the syntaxes with think tags have in common. They differ only in how they write calls.
#pragma once

#include <memory>
#include <utility>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/chat/syntax/tagged/reader.hpp"

namespace moraine::detail::syntax::tagged {

inline constexpr reasoning_markers think_block{think_open, think_close, "<think>\n", "\n</think>\n\n"};

inline reply_phase finish_prompt(marked_text& prompt, bool may_reason) {
  const std::size_t end = without_trailing_blanks(prompt.text()).size();
  const auto ends_with = [&](std::string_view tag) {
    return tag.size() <= end && prompt.has_trusted_at(end - tag.size(), tag);
  };
  if (!ends_with(think_open)) return ends_with(think_close) ? reply_phase::content : reply_phase::undecided;
  if (may_reason) return reply_phase::reasoning;
  prompt.append(think_block.closing);  // The template has no switch.
  return reply_phase::content;
}

inline chat_syntax make_syntax(bool (*detect)(const template_sample&), call_form form, call_frame frame) {
  token_roles tokens{.markers = {think_open, think_close}, .call_markers = {call_open, call_close, list_open}};
  tokens.call_markers.insert(tokens.call_markers.end(), frame.openers.begin(), frame.openers.end());
  return {
      .detect = detect,
      .reasoning = think_block,
      .tokens = std::move(tokens),
      .form = form,
      .frame = std::move(frame),
      .wording = {"# Tools\n\nYou can call these functions:\n<tools>\n",
                  "</tools>\n\nTo call one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call>",
                  "<tool_response>\n", "\n</tool_response>"},
      .finish_prompt = finish_prompt,
      .make_reader = make_reader_of<reader>};
}

}  // namespace moraine::detail::syntax::tagged
