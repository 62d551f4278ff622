#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>

#include "moraine/os/terminal.hpp"

namespace moraine::detail::os {

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(number, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // Gets the lowest free number.
  }
}

bool is_terminal(stream which) { return ::isatty(static_cast<int>(which)); }

std::error_code write_to(stream which, std::string_view bytes) {
  pollfd to{static_cast<int>(which), POLLOUT, 0};
  while (!bytes.empty()) {
    if (const ssize_t put = ::write(to.fd, bytes.data(), bytes.size()); put >= 0) {
      bytes.remove_prefix(put);
    } else if (errno == EAGAIN) {  // Another program that shares the stream has made it non-blocking.
      ::poll(&to, 1, -1);
    } else if (errno != EINTR) {
      return {errno, std::generic_category()};
    }
  }
  return {};
}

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
