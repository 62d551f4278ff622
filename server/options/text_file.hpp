// Reads a small file that the user has named.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"

namespace moraine::server {

/// Without a byte-order mark. It may be a pipe, as a shell makes for `<(command)`.
inline std::string read_text_file(const std::filesystem::path& path, std::string_view purpose) {
  std::string text(detail::mib + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::ssize(text));
  if (file) throw unsupported(detail::message(path.string(), ": too large for ", purpose, "; the limit is 1 MiB"));
  if (!file.eof()) {
    const std::string cause = std::generic_category().message(errno);
    throw error(detail::message(path.string(), ": cannot read ", purpose, ": ", cause));
  }
  text.resize(file.gcount());
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace moraine::server
