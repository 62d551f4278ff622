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

/// While one exists, Ctrl-C, SIGTERM and the closing of the terminal only set flags. Under `nohup`, the terminal does
/// not count. There is at most one at a time.
class interrupt_watch {
 public:
  /// What Ctrl-C does the second time. A second SIGTERM always ends the process.
  enum class again { ends_process, counts };

  explicit interrupt_watch(again second = again::ends_process);
  interrupt_watch(const interrupt_watch&) = delete;
  interrupt_watch& operator=(const interrupt_watch&) = delete;
  ~interrupt_watch();

  bool raised() const;

  /// It was more than Ctrl-C.
  bool must_end() const;

  /// Forgets a Ctrl-C.
  void carry_on();

  /// Whether the process has been continued, as after Ctrl-Z, since the last call.
  bool was_resumed();

 private:
  std::vector<std::function<void()>> restorers_;
};

}  // namespace moraine::detail::os
