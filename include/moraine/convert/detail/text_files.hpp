// Reads the text files of a checkpoint.
#pragma once

#include "moraine/core/base.hpp"
#include "moraine/core/json.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail::convert {

/// Ten times the largest tokenizer.json in common use.
inline constexpr std::uint64_t most_text_bytes = 256 * mib;

inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));  // A dangling link is reported when it is opened.
}

inline std::string read_text(const os::file& file, std::uint64_t offset, std::uint64_t size) {
  if (size > most_text_bytes)
    throw damaged_file(message(file.path().string(), ": ", size, " bytes of text is too much"));
  std::string text(size, '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

inline json_document read_json(const std::filesystem::path& path) {
  const os::file file(path);
  return {path.string(), read_text(file, 0, file.size())};
}

/// A missing file reads as one in which every field is missing.
inline json_document read_optional_json(const std::filesystem::path& path) {
  return is_present(path) ? read_json(path) : json_document(path.string());
}

}  // namespace moraine::detail::convert
