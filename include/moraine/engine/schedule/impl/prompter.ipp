#pragma once

#include <algorithm>
#include <utility>

#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/os/file.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail {
namespace {

chat_template read_template(const std::filesystem::path& path, const template_tokens& tokens) {
  const os::file file(path);
  if (file.size() > mib)
    throw unsupported(message(path.string(), ": too large for a chat template; the limit is 1 MiB"));
  std::string source(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(source)));
  if (source.empty()) throw damaged_file(message(path.string(), ": the chat template is empty"));
  try {
    return chat_template(source, tokens);
  } catch (const damaged_file& fault) {
    throw damaged_file(message(path.string(), ": ", fault.what()));
  } catch (const unsupported& fault) {
    throw unsupported(message(path.string(), ": ", fault.what()));
  }
}

/// A template that the user names must work. The model's own may fail, which leaves raw prompts.
std::variant<chat_format, std::string> choose_template(const engine_options& options, const gguf::metadata& meta,
                                                       const tokenizer& vocabulary) {
  const auto tokens = template_tokens::of(vocabulary);
  if (options.chat_template) return chat_format(read_template(*options.chat_template, tokens));

  std::string reason = "the model has no chat template";
  if (const auto source = meta.get<std::string>("tokenizer.chat_template", {}); !source.empty()) {
    try {
      return chat_format(chat_template(source, tokens));
    } catch (const error& fault) {
      reason = message("the model's chat template cannot be used (", fault.what(), ")");
    }
  }
  reason += "; chat needs one from --chat-template";
  if (options.on_no_chat) options.on_no_chat(reason);
  return reason;
}

/// Only a template can write an end token, and text never merges across one. So a turn ends after each, or after the
/// white space that leads from it to the next control token, and the tokens so far do not depend on what follows.
std::vector<int> turn_ends(std::span<const token> tokens, const tokenizer& vocabulary) {
  const auto is_space = [&](token id) { return without_trailing_blanks(vocabulary.bytes(id)).empty(); };
  std::vector<int> ends;
  for (auto at = tokens.begin(); at != tokens.end();) {
    if (!std::ranges::binary_search(vocabulary.end_tokens(), *at++)) continue;
    const auto next = std::find_if_not(at, tokens.end(), is_space);
    if (next != tokens.end())
      ends.push_back(static_cast<int>((vocabulary.is_control(*next) ? next : at) - tokens.begin()));
  }
  return ends;
}

}  // namespace

std::string_view spelling_in_answer(const tokenizer& vocabulary, token id, bool with_call_marker) {
  const std::string_view bytes = vocabulary.bytes(id);
  const bool marks_call = bytes == call_list_open || bytes == call_open || bytes == call_close;
  return !vocabulary.is_control(id) || (with_call_marker && marks_call) ? bytes : std::string_view();
}

prompter::prompter(const engine_options& options, const gguf::metadata& meta, tokenizer vocabulary)
    : vocabulary_(std::move(vocabulary)), chat_(choose_template(options, meta, vocabulary_)) {}

encoded_prompt prompter::encode(const conversation& talk) const {
  if (const auto* reason = std::get_if<std::string>(&chat_)) throw bad_request("messages", *reason);
  const auto [text, phase] = std::get<chat_format>(chat_).render(talk);
  auto tokens = vocabulary_.encode(text);
  auto boundaries = turn_ends(tokens, vocabulary_);
  return {std::move(tokens), phase, std::move(boundaries), signatures_of(talk.tools)};
}

answer_syntax prompter::syntax() const {
  answer_syntax syntax{{}, {vocabulary_.end_tokens().begin(), vocabulary_.end_tokens().end()}};
  for (token id = 0; id < vocabulary_.size(); ++id) {
    syntax.spellings.emplace_back(spelling_in_answer(vocabulary_, id, true));
  }
  if (const auto* format = std::get_if<chat_format>(&chat_)) syntax.calls = format->calls();
  return syntax;
}

}  // namespace moraine::detail
