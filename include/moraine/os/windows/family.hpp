// What a process needs to start others, and its line to the parent that started it.
#pragma once

#include <span>

#include "moraine/os/windows/api.hpp"

namespace moraine::detail::os {

/// Where a child sends what is to run in its place. Negative in any other process.
inline descriptor& pipe_to_parent() {
  static auto& pipe = *new descriptor(-1);
  return pipe;
}

/// A program gets one line, and cuts it up itself. Backslashes are special only before a quotation mark.
inline std::wstring command_line_of(std::span<const std::string> arguments) {
  std::string line;
  for (const std::string& argument : arguments) {
    line += line.empty() ? "\"" : " \"";
    std::size_t backslashes = 0;
    for (const char letter : argument) {
      if (letter == '"') line.append(backslashes + 1, '\\');
      backslashes = letter == '\\' ? backslashes + 1 : 0;
      line += letter;
    }
    line.append(backslashes, '\\') += '"';
  }
  return wide(line);
}

}  // namespace moraine::detail::os
