// Turns a command line that has flags of llama-server into one of ours.
#pragma once

#include <boost/json/object.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "options/offer.hpp"

namespace moraine::server {

/// A command's own flags, and whether each takes a value.
using own_flags = std::map<std::string, bool>;

/// Where llama.cpp's settings are looked for.
enum class llama_sources { none, flags, flags_and_variables };

struct translated_line {
  std::vector<std::string> arguments;
  std::map<std::string, std::string> typed_as;  ///< For errors: the flag or variable that each of ours came from.
  std::vector<std::string> notes;
  boost::json::object request_defaults;
  offer offered;

  bool shares_context = false;         ///< `--context` is to be divided among the slots.
  std::optional<int> trained_context;  ///< What YaRN is said to stretch.
  std::optional<std::string> repository, token;
  bool offline = false;
};

/// `words` follow the command's name. Throws `usage_error` for a flag that is unknown or refused.
translated_line translate_flags(std::span<const std::string> words, const own_flags& own, llama_sources sources);

/// For a line that has no command, and so was written for llama-server: its defaults, where `serve` has others.
void take_llama_defaults(translated_line& line);

}  // namespace moraine::server
