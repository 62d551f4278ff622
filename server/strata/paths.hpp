// The paths in a Strata config, which may have been written on Windows.
#pragma once

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <string>

#include "moraine/core/error.hpp"

namespace moraine::server {

using drive_map = std::map<char, std::filesystem::path>;

/// The same path on this machine; a relative one stays relative. Throws `unsupported` if it has no place here.
inline std::filesystem::path local_path(const std::string& written, const drive_map& drives) {
  if (written.starts_with('/')) return written;
  constexpr bool on_windows = std::filesystem::path::preferred_separator == '\\';
  if (on_windows && written.starts_with('\\') && !written.starts_with(R"(\\?\)")) return written;  // Such as a share.
  std::string path = written;
  std::ranges::replace(path, '\\', '/');
  if (path.starts_with("//?/")) path.erase(0, 4);  // How Windows marks a path that may be long.
  const bool has_drive = path.size() >= 2 && path[1] == ':' && std::isalpha(static_cast<unsigned char>(path[0]));
  if (has_drive && (path.size() == 2 || path[2] == '/')) {
    const auto letter = static_cast<char>(std::toupper(static_cast<unsigned char>(path[0])));
    const auto mount = drives.find(letter);
    if (mount == drives.end()) {
      throw unsupported(detail::message(written, " is a Windows path, and drive ", letter, ": is not mounted here"));
    }
    return mount->second / std::filesystem::path(path.substr(2)).relative_path();
  }
  if (has_drive || written.starts_with('\\')) {
    throw unsupported(written + " is a Windows path that does not start at the root of a drive");
  }
  return path;
}

}  // namespace moraine::server
