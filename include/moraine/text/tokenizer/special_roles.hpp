// Finds the tokens that end an answer, and the special ones that a file has typed as ordinary.
#pragma once

#include <optional>

#include "moraine/text/tokenizer/kind.hpp"

namespace moraine::detail {

/// A file names one EOS token, but its model may end a turn or a text with any of these.
struct end_token_name {
  std::string_view name;
  std::string_view unless{};  ///< In a vocabulary with this token, it has another meaning.
};

inline constexpr end_token_name end_token_names[] = {
    {"<|endoftext|>"},
    {"<|end_of_text|>"},
    {"<|im_end|>"},
    {"<|ifm|im_end|>"},
    {"<|eot_id|>"},
    {"<|eom_id|>"},
    {"<|eot|>"},
    {"<|end|>", "<|call|>"},
    {"<|return|>"},
    {"<|call|>"},
    {"<|calls|>"},
    {"<|flush|>"},
    {"</s>", "<|tool_response>"},
    {"<eos>"},
    {"<turn|>"},
    {"<|tool_response>"},
    {"<end_of_turn>"},
    {"<end_of_utterance>"},
    {"<｜end▁of▁sentence｜>"},
    {"<EOT>"},
    {"_<EOT>"},
    {"[EOT]"},
    {"[EOS]"},
    {"[e~["},
    // A code model writes these after the end of a file.
    {"<|fim_pad|>"},
    {"<fim-pad>"},
    {"<fim_pad>"},
    {"<PAD>"},
    {"[PAD]"},
    {"<|fim_repo|>"},
    {"<|repo_name|>"},
    {"<fim-repo>"},
    {"<REPO>"},
    {"<reponame>"},
    {"<|file_sep|>"},
};

struct special_roles {
  std::optional<token> bos, eos;
  std::vector<token> ends;  ///< Ascending.

  special_roles(const gguf::metadata& meta, const ordinary_encoder& encoder, vocabulary& tokens) {
    // Qwen's `</s>` is made by merging. It is HTML, and must not end an answer.
    const auto is_text = [&](token id) {
      return tokens.kind_of(id) == vocabulary::kind::ordinary && encoder.makes(id);
    };
    // Writers mark "none" with an id outside the vocabulary.
    const auto ids_of = [&](std::string_view role) {
      const std::string key = message("tokenizer.ggml.", role);
      std::vector<token> ids;
      for (const double id : meta.contains(key) ? meta.numbers(key) : std::vector<double>{}) {
        if (id >= 0 && id < tokens.size()) ids.push_back(static_cast<token>(id));
      }
      return ids;
    };
    for (const token id : ids_of("bos_token_id")) bos = id;
    for (const token id : ids_of("eos_token_id")) eos = id;
    for (const char* role : {"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id", "fim_pad_token_id",
                             "fim_rep_token_id", "fim_sep_token_id"}) {
      std::ranges::copy(ids_of(role), std::back_inserter(ends));
    }

    for (token id = 0; id < tokens.size(); ++id) {
      const std::string_view name = tokens.name(id);
      if (name.size() < 4 || (name[0] != '<' && name[0] != '[' && name[0] != '_') || is_text(id)) continue;
      const auto* end = std::ranges::find(end_token_names, name, &end_token_name::name);
      if (end != std::end(end_token_names) && tokens.find(end->unless) == no_token) ends.push_back(id);
      const bool bracketed = (name.starts_with("<|") && name.ends_with('>')) ||
                             (name.starts_with('<') && name.ends_with("|>")) ||
                             (name.starts_with("<｜") && name.ends_with("｜>"));
      if (bracketed && tokens.kind_of(id) == vocabulary::kind::ordinary)
        tokens.make_special(id, vocabulary::kind::added);
    }
    std::ranges::sort(ends);
    ends.erase(std::ranges::unique(ends).begin(), ends.end());
    for (const token id : ends) {
      if (!is_text(id)) tokens.make_special(id, vocabulary::kind::control);
    }
    if (bos && !is_text(*bos)) tokens.make_special(*bos, vocabulary::kind::control);
  }
};

}  // namespace moraine::detail
