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
    : vocabulary_(std::move(vocabulary)), syntax_(&find_syntax({})) {
  if (const auto& path = options.chat_template) {
    std::string source = read_template(*path);
    try {
      use_template(std::move(source), meta);
    } catch (const damaged_file& fault) {
      throw damaged_file(message(path->string(), ": ", fault.what()));
    } catch (const unsupported& fault) {
      throw unsupported(message(path->string(), ": ", fault.what()));
    }
    return;
  }
  no_chat_ = "the model has no chat template";
  if (auto source = meta.get<std::string>("tokenizer.chat_template", {}); !source.empty()) {
    try {
      use_template(std::move(source), meta);
      return;
    } catch (const error& fault) {
      no_chat_ = message("the model's chat template cannot be used (", fault.what(), ")");
    }
  }
  no_chat_ += "; chat needs one from --chat-template";
  if (options.on_no_chat) options.on_no_chat(no_chat_);
}

void prompter::use_template(std::string source, const gguf::metadata& meta) {
  syntax_ = &chat_.emplace(chat_template(source, template_tokens::of(vocabulary_, meta))).syntax();
  template_source_ = std::move(source);
}

encoded_prompt prompter::encode(const conversation& talk) const {
  if (!chat_) throw bad_request("messages", no_chat_);
  auto [text, start] = chat_->render(talk);
  auto tokens = vocabulary_.encode(text);
  auto boundaries = token_uses(vocabulary_, syntax_->tokens).turn_boundaries(tokens);
  return {std::move(tokens), std::move(start), std::move(boundaries), signatures_of(talk.tools), syntax_};
}

answer_syntax prompter::syntax() const {
  const token_uses uses(vocabulary_, syntax_->tokens);
  answer_syntax described{{}, uses.stops(), syntax_->form, syntax_->frame, template_source_};
  for (token id = 0; id < vocabulary_.size(); ++id) {
    described.spellings.emplace_back(!vocabulary_.is_control(id) || uses.is_call_marker(id) ? vocabulary_.bytes(id)
                                                                                            : "");
  }
  return described;
}

}  // namespace moraine::detail
