// A model that a request may name.
#pragma once

#include <filesystem>
#include <string>

namespace moraine::server {

struct known_model {
  std::string id;  ///< Valid UTF-8.
  std::filesystem::path file;
  std::filesystem::path identity;  ///< The same for every path to the file, and for all of its shards.
};

}  // namespace moraine::server
