// From a request's prompt to its tokens.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "moraine/chat/chat_format.hpp"
#include "moraine/chat/output_parser.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine {
struct engine_options;
}

namespace moraine::detail {

struct encoded_prompt {
  std::vector<token> tokens;
  output_phase phase = output_phase::content;  ///< In which the answer begins.
  std::vector<int> boundaries{};               ///< See `job::boundaries`.
  std::vector<tool_signature> tools{};
};

/// Control tokens add nothing to an answer, but for those that mark a tool call.
std::string_view spelling_in_answer(const tokenizer& vocabulary, token id, bool with_call_marker);

/// Immutable, so one instance serves all threads. It does not know the context's size.
class prompter {
 public:
  prompter(const engine_options& options, const gguf::metadata& meta, tokenizer vocabulary);

  encoded_prompt encode(const std::string& text) const { return {vocabulary_.encode(text)}; }
  static encoded_prompt encode(std::vector<token> tokens) { return {std::move(tokens)}; }
  encoded_prompt encode(const conversation& talk) const;

  answer_syntax syntax() const;

 private:
  tokenizer vocabulary_;
  std::variant<chat_format, std::string> chat_;  ///< Or the reason why there is no template.
};

}  // namespace moraine::detail
