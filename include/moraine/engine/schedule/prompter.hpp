// From a request's prompt to its tokens.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "moraine/chat/chat_format.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine {
struct engine_options;
}

namespace moraine::detail {

struct encoded_prompt {
  std::vector<token> tokens;
  std::optional<reply_start> start{};  ///< Of a chat's answer. That to a raw prompt is plain text.
  std::vector<int> boundaries{};       ///< See `job::boundaries`.
  std::vector<tool_signature> tools{};
  const chat_syntax* syntax = &find_syntax({});
};

/// Immutable, so one instance serves all threads. It does not know the context's size.
class prompter {
 public:
  prompter(const engine_options& options, const gguf::metadata& meta, tokenizer vocabulary);

  encoded_prompt encode(const std::string& text) const { return encode(vocabulary_.encode(text)); }
  encoded_prompt encode(std::vector<token> tokens) const {
    return {.tokens = std::move(tokens), .syntax = &model_syntax()};
  }
  encoded_prompt encode(const conversation& talk) const;

  answer_syntax syntax() const;

 private:
  struct usable_template {
    std::string source;
    chat_format format;
  };

  usable_template prepare(std::string source, const gguf::metadata& meta) const;
  std::optional<usable_template> find_in_model(const gguf::metadata& meta, std::string_view key);
  const chat_syntax& model_syntax() const;

  tokenizer vocabulary_;
  std::optional<usable_template> plain_;
  std::optional<usable_template> for_tools_;  ///< Some models have a second template, for chats with tools.
  std::string no_chat_ = "the model has no chat template";  ///< The reason, if there is neither.
};

}  // namespace moraine::detail
