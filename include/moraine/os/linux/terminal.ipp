#pragma once

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "moraine/os/terminal.hpp"

namespace moraine::detail::os {

bool input_is_terminal() { return ::isatty(STDIN_FILENO); }

std::optional<int> terminal_columns() {
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

bool await_input(std::chrono::milliseconds limit) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return ::poll(&input, 1, static_cast<int>(limit.count())) > 0;
}

}  // namespace moraine::detail::os
