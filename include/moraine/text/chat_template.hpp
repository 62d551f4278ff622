// Turns a conversation into a prompt with the model's own Jinja template.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <boost/json/fwd.hpp>

#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

namespace jinja {
struct program;
}

class tokenizer;

/// The values of the template variables `bos_token` and `eos_token`. An empty one is left undefined.
struct template_tokens {
  std::string bos;
  std::string eos;

  static template_tokens of(const tokenizer& vocabulary);
};

struct render_options {
  const boost::json::array* tools = nullptr;       // Null reaches the template as `none`.
  const boost::json::object* variables = nullptr;  // Such as `enable_thinking`. They replace none of the others.
  bool add_generation_prompt = true;
  std::optional<std::time_t> now = std::nullopt;  // What `strftime_now` shows, in local time. The present by default.
  std::span<const marked_text> contents = {};     // If given, each message's `content`, with its own marks.
};

/// Renders as transformers does, byte for byte. Immutable, so one instance serves all threads.
class chat_template {
 public:
  /// Throws `damaged_file` for a syntax error and `unsupported` for Jinja that we lack, each with its line.
  explicit chat_template(std::string_view source, template_tokens tokens = {});

  /// Every string in the messages, tools and variables is marked untrusted; give the result to `tokenizer::encode`.
  /// Throws `bad_request` when the template raises an error or cannot process these values.
  marked_text render(const boost::json::array& messages, const render_options& options = {}) const;

 private:
  std::shared_ptr<const jinja::program> program_;
  template_tokens tokens_;
};

}  // namespace moraine::detail
