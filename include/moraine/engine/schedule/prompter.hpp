// From a request's prompt to its tokens.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "moraine/chat/chat_format.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/engine/schedule/prompt_pictures.hpp"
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
  prompt_pictures pictures{};
};

/// One instance serves all threads, once it is set up.
class prompter {
 public:
  prompter(const engine_options& options, const gguf::metadata& meta, tokenizer vocabulary);

  /// Throws `unsupported` if the vocabulary lacks the token that stands for them.
  void accept_pictures(const picture_rule& rule);

  encoded_prompt encode(const std::string& text) const { return encode(vocabulary_.encode(text)); }
  encoded_prompt encode(std::vector<token> tokens) const {
    return {.tokens = std::move(tokens), .syntax = &model_syntax()};
  }

  /// Reads only the headers of its pictures.
  encoded_prompt encode(const conversation& talk) const { return encode(talk, {}); }

  /// Also decodes the pictures that are new, unless the prompt exceeds the context. So a damaged one is refused before
  /// an answer begins, and the work is not done on the engine's thread.
  encoded_prompt encode_to_read(const request& wanted, int context) const;

  /// The text of that prompt. Each picture is one pad there.
  std::string render(const conversation& talk) const { return render(talk, {}).text.text(); }

  answer_syntax syntax() const;

 private:
  struct usable_template {
    std::string source;
    chat_format format;
  };

  usable_template prepare(std::string source, const gguf::metadata& meta) const;
  std::optional<usable_template> find_in_model(const gguf::metadata& meta, std::string_view key);
  const chat_syntax& model_syntax() const;
  const chat_format& format_for(const conversation& talk) const;
  chat_format::rendered_chat render(const conversation& talk, const std::set<std::size_t>& damaged) const;
  encoded_prompt encode(const conversation& talk, const std::set<std::size_t>& damaged) const;
  std::set<std::size_t> decode_pictures(prompt_pictures& pictures, const request& wanted) const;

  tokenizer vocabulary_;
  std::optional<usable_template> plain_;
  std::optional<usable_template> for_tools_;  ///< Some models have a second template, for chats with tools.
  std::string no_chat_ = "the model has no chat template";  ///< The reason, if there is neither.
  std::function<void(const std::string&)> on_warning_;
  std::optional<picture_rule> picture_rule_;
  mutable sound_pictures sound_pictures_;
};

}  // namespace moraine::detail
