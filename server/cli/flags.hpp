// The commands and their flags.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/llama_flags.hpp"
#include "hub/commands.hpp"

namespace moraine::server {

/// The flags of `serve` that are not settings yet.
struct serve_sources {
  std::optional<std::filesystem::path> config, key_file;
  std::optional<std::string> key;
};

/// What a command line says. Each command fills its own parts.
struct given_flags {
  model_settings model{};
  std::string command{};
  std::set<std::string> names{};  ///< Of our flags that it has, such as `--kv`.
  translated_line llama{};

  serve_options serving{};
  serve_sources sources{};
  std::vector<int> restarts{};
  plan_options planning{};
  check_options checking{};
  chat_options chatting{};
  bench_options timing{};
  perplexity_options judging{};
  convert_options converting{};
  logits_options scoring{};
  hub::pull_options pulling{};
  hub::models_options listing{};
  std::vector<std::string> removing{};
};

/// `words` follow the program's name. False if there are none, or they ask for help or the version, which has
/// then been printed. Throws `usage_error`.
bool read_flags(std::vector<std::string> words, given_flags& given);

/// Throws `usage_error`. The flag or field that `mistake` starts with gets the name that the user gave it.
[[noreturn]] void refuse_as_typed(const given_flags& given, const std::string& mistake);

}  // namespace moraine::server
