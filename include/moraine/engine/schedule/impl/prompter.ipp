#pragma once

#include <ranges>
#include <utility>
#include <variant>

#include "moraine/chat/token_uses.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/os/file.hpp"
#include "moraine/text/jinja/given_template.hpp"

namespace moraine::detail {
namespace {

std::string read_template(const std::filesystem::path& path, bool adds_bos) {
  if (auto source = template_without_file(path, adds_bos)) return *std::move(source);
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
    : vocabulary_(std::move(vocabulary)), on_warning_(options.on_warning) {
  if (const auto& path = options.chat_template) {
    std::string source = read_template(*path, !vocabulary_.encode("").empty());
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

void prompter::accept_pictures(const picture_rule& rule) {
  const std::string pad(picture_words::of(rule).pad);
  if (vocabulary_.encode(marked_text::trusted(pad)).size() != 1) {
    throw unsupported(message("the encoder does not suit the model, whose vocabulary lacks the token ", pad));
  }
  picture_rule_ = rule;
}

const chat_format& prompter::format_for(const conversation& talk) const {
  if (!plain_) throw bad_request("messages", no_chat_);
  return (for_tools_ && !talk.tools.empty() ? for_tools_ : plain_)->format;
}

chat_format::rendered_chat prompter::render(const conversation& talk, const std::set<std::size_t>& damaged) const {
  const picture_setting setting{picture_words::of(picture_rule_.value_or(picture_rule{})), damaged};
  return format_for(talk).render(talk, picture_rule_ ? &setting : nullptr);
}

encoded_prompt prompter::encode(const conversation& talk, const std::set<std::size_t>& damaged) const {
  const chat_format& format = format_for(talk);
  auto [text, start, shown] = render(talk, damaged);
  prompt_pictures pictures(picture_rule_.value_or(picture_rule{}));
  for (const std::size_t number : shown) pictures.add(talk.messages.pictures.at(number).file, number);
  auto tokens = shown.empty() ? vocabulary_.encode(text) : pictures.encode(text, vocabulary_);
  auto boundaries = token_uses(vocabulary_, format.syntax().tokens).turn_boundaries(tokens);
  return {std::move(tokens),         std::move(start), std::move(boundaries),
          signatures_of(talk.tools), &format.syntax(), std::move(pictures)};
}

encoded_prompt prompter::encode_to_read(const request& wanted, int context) const {
  encoded_prompt prompt = std::visit([this](const auto& given) { return encode(given); }, wanted.prompt);
  if (std::cmp_greater(prompt.tokens.size(), context)) return prompt;
  const std::set<std::size_t> damaged = decode_pictures(prompt.pictures, wanted);
  if (damaged.empty()) return prompt;
  return encode(std::get<conversation>(wanted.prompt), damaged);
}

/// Returns the damaged ones that can be done without.
std::set<std::size_t> prompter::decode_pictures(prompt_pictures& pictures, const request& wanted) const {
  // A job that waits holds no more pixels than this. The newest are the likeliest to be needed.
  std::size_t room = 32 * mib;
  std::set<std::size_t> damaged;
  for (prompt_pictures::entry& each : pictures.entries() | std::views::reverse) {
    try {
      auto pieces = sound_pictures_.check(each.file, *picture_rule_, wanted.cache_scope);
      const std::size_t bytes = pieces.empty() ? 0 : pieces.size() * pieces[0].bytes.size();
      if (bytes > room) continue;
      room -= bytes;
      each.pieces = std::move(pieces);
    } catch (const damaged_file& fault) {
      const attached_picture& given = std::get<conversation>(wanted.prompt).messages.pictures[each.number];
      const std::string name = given.name.empty() ? message("pictures[", each.number, "]") : given.name;
      if (!given.is_dispensable) throw bad_request(name, message("the picture is ", fault.what()));
      if (on_warning_) on_warning_(message(name, " is left out: it is ", fault.what()));
      damaged.insert(each.number);
    }
  }
  return damaged;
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
