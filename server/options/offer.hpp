// What a server offers. Only llama-server's flags change it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace moraine::server {

struct offer {
  std::vector<std::string> aliases{}, tags{};         ///< Of the first model, in order.
  std::vector<std::filesystem::path> other_models{};  ///< As the user named them.
  bool loads_on_request = true;                       ///< Otherwise a model has to be loaded before it is named.

  bool page = true, slots = true, metrics = true;
  bool llama_metrics = false;  ///< The metrics also have llama.cpp's names.

  /// It was started as llama-server is, so it follows that in the details that docs/llama-cpp.md lists.
  bool like_llama = false;
};

}  // namespace moraine::server
