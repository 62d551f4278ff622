// Turns a conversation into a prompt with the model's own Jinja template.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <boost/json/fwd.hpp>

#include "moraine/core/error.hpp"
#include "moraine/gguf/metadata.hpp"
#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

namespace jinja {
struct program;
}

class tokenizer;

/// The values of the template variables `bos_token`, `eos_token` and so on. An empty one is left undefined.
struct template_tokens {
  std::string bos;
  std::string eos;
  std::string unk = {};
  std::string sep = {};
  std::string pad = {};
  std::string cls = {};
  std::string mask = {};

  /// Only `meta` names those beyond the first two.
  static template_tokens of(const tokenizer& vocabulary, const gguf::metadata& meta = {});
};

/// The rendering reached a part of Jinja that we lack. Unlike other errors, this says nothing about the conversation.
class template_gap : public bad_request {
 public:
  using bad_request::bad_request;
};

struct render_options {
  const boost::json::array* tools = nullptr;       // Null reaches the template as `none`.
  const boost::json::object* variables = nullptr;  // Such as `enable_thinking`. They replace none of the others.
  bool add_generation_prompt = true;
  std::optional<std::time_t> now = std::nullopt;  // What `strftime_now` shows, in local time. The present by default.
  std::span<const marked_text> contents = {};     // If given, each `content` that is a string, with its marks.
};

/// Renders as transformers does, byte for byte. A template that fails there gets a second try with the variables of
/// llama.cpp. Immutable, so one instance serves all threads.
class chat_template {
 public:
  /// Throws `damaged_file` for a syntax error and `unsupported` for an unknown statement, each with its line.
  explicit chat_template(std::string_view source, template_tokens tokens = {});

  /// Every string in the messages, tools and variables is marked untrusted; give the result to `tokenizer::encode`.
  /// Throws `bad_request` when the template raises an error or cannot process these values, and `template_gap`
  /// when it reaches something that we lack.
  marked_text render(const boost::json::array& messages, const render_options& options = {}) const;

 private:
  std::shared_ptr<const jinja::program> program_;
  template_tokens tokens_;
};

}  // namespace moraine::detail
