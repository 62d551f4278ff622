#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>

#include "moraine/core/error.hpp"
#include "moraine/os/terminal.hpp"

namespace moraine::detail::os {

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(number, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // Gets the lowest free number.
  }
}

bool is_terminal(stream which) { return ::isatty(static_cast<int>(which)); }

// A terminal's window lasts as long as the leader of its session, which is otherwise a shell.
bool owns_terminal() { return is_terminal(stream::input) && ::getsid(0) == ::getpid(); }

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

std::optional<int> terminal_columns(stream which) {
  winsize size{};
  if (::ioctl(static_cast<int>(which), TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::FILE* open_input_terminal() {
  const bool writable = (::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_RDWR;
  std::FILE* opened = writable ? ::fdopen(::dup(STDIN_FILENO), "w") : std::fopen("/dev/tty", "we");
  if (!opened) throw error("cannot write to the terminal: " + std::generic_category().message(errno));
  return opened;
}

std::string read_input() {
  std::string bytes(65536, '\0');
  for (;;) {
    const ssize_t got = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (got >= 0) return bytes.substr(0, got);
    if (errno == EIO) return {};  // A terminal that has been closed.
    if (errno == EAGAIN) {
      await_input(std::chrono::seconds(1));
    } else if (errno != EINTR) {
      throw error("cannot read standard input: " + std::generic_category().message(errno));
    }
  }
}

bool await_input(std::chrono::milliseconds limit) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return ::poll(&input, 1, static_cast<int>(limit.count())) > 0;
}

}  // namespace moraine::detail::os
