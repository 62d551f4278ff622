// What a program does about Ctrl-C, a request to stop, a closed terminal and a write that fails.
#pragma once

#include <functional>
#include <vector>

namespace moraine::detail::os {

/// The status of a process that Ctrl-C has ended.
inline constexpr int interrupted_status = 130;

/// Writing to a closed pipe, or past a limit on file sizes, then fails with an error and does not end the process.
void survive_failed_writes();

/// For a server that handles SIGTERM: the closing of its terminal counts as one. It never counts as a second, so it
/// cannot cut a shutdown short. Under `nohup` this does nothing.
void stop_on_hangup();

/// While one exists, the first of each of its signals only sets a flag. A second ends the process as usual.
/// Under `nohup`, the terminal does not count. There is at most one at a time.
class interrupt_watch {
 public:
  interrupt_watch();
  interrupt_watch(const interrupt_watch&) = delete;
  interrupt_watch& operator=(const interrupt_watch&) = delete;
  ~interrupt_watch();

  /// Ctrl-C, SIGTERM, or the closing of the terminal.
  bool raised() const;

  /// One of the last two, which ask for the whole program to end.
  bool must_end() const;

  /// Forgets a Ctrl-C, so that the next counts as the first.
  void carry_on();

 private:
  std::vector<std::function<void()>> restorers_;
};

}  // namespace moraine::detail::os
