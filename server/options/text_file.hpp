// Reads a small file that the user has named.
#pragma once

#include <filesystem>
#include <string>

#include "moraine/core/base.hpp"
#include "moraine/core/byte_order_mark.hpp"
#include "moraine/os/file.hpp"

namespace moraine::server {

/// Without a byte-order mark. It may be a pipe, as a shell makes for `<(command)`.
inline std::string read_text_file(const std::filesystem::path& path, const std::string& purpose) {
  return std::string(without_bom(detail::os::read_whole(path, detail::mib, purpose)));
}

}  // namespace moraine::server
