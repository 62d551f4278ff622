#pragma once

#include <utility>

#include "moraine/chat/token_uses.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {
namespace {

std::string read_template(const std::filesystem::path& path) {
  const os::file file(path);
  if (file.size() > mib) {
    throw unsupported(message(path.string(), ": too large for a chat template; the limit is 1 MiB"));
  }
  std::string source(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(source)));
  if (source.empty()) throw damaged_file(message(path.string(), ": the chat template is empty"));
  return source;
}

}  // namespace

/// A template that the user names must work. The model's own may fail, which leaves raw prompts.
prompter::prompter(const engine_options& options, const gguf::metadata& meta, tokenizer vocabulary)
    : vocabulary_(std::move(vocabulary)) {
  if (const auto& path = options.chat_template) {
    std::string source = read_template(*path);
    try {
      plain_ = prepare(std::move(source), meta);
    } catch (const damaged_file& fault) {
      throw damaged_file(message(path->string(), ": ", fault.what()));
    } catch (const unsupported& fault) {
      throw unsupported(message(path->string(), ": ", fault.what()));
    }
    return;
  }
  for_tools_ = find_in_model(meta, "tokenizer.chat_template.tool_use");
  plain_ = find_in_model(meta, "tokenizer.chat_template");
  if (!plain_) plain_ = for_tools_;
  no_chat_ += "; chat needs one from --chat-template";
  if (!plain_ && options.on_no_chat) options.on_no_chat(no_chat_);
}

prompter::usable_template prompter::prepare(std::string source, const gguf::metadata& meta) const {
  chat_format format(chat_template(source, template_tokens::of(vocabulary_, meta)));
  return {std::move(source), std::move(format)};
}

std::optional<prompter::usable_template> prompter::find_in_model(const gguf::metadata& meta, std::string_view key) {
  auto source = meta.get<std::string>(key, {});
  if (source.empty()) return std::nullopt;
  try {
    return prepare(std::move(source), meta);
  } catch (const error& fault) {
    no_chat_ = message("the model's chat template cannot be used (", fault.what(), ")");
    return std::nullopt;
  }
}

const chat_syntax& prompter::model_syntax() const {
  return plain_ ? (for_tools_ ? for_tools_ : plain_)->format.syntax() : find_syntax({});
}

encoded_prompt prompter::encode(const conversation& talk) const {
  if (!plain_) throw bad_request("messages", no_chat_);
  const chat_format& format = (for_tools_ && !talk.tools.empty() ? for_tools_ : plain_)->format;
  auto [text, start] = format.render(talk);
  auto tokens = vocabulary_.encode(text);
  auto boundaries = token_uses(vocabulary_, format.syntax().tokens).turn_boundaries(tokens);
  return {std::move(tokens), std::move(start), std::move(boundaries), signatures_of(talk.tools), &format.syntax()};
}

answer_syntax prompter::syntax() const {
  const chat_syntax& own = model_syntax();
  const token_uses uses(vocabulary_, own.tokens);
  answer_syntax described{{}, uses.stops(), own.form, own.frame, plain_ ? plain_->source : ""};
  for (token id = 0; id < vocabulary_.size(); ++id) {
    const bool is_shown = !vocabulary_.is_control(id) || uses.is_call_marker(id);
    described.spellings.emplace_back(is_shown ? vocabulary_.bytes(id) : "");
  }
  return described;
}

}  // namespace moraine::detail
