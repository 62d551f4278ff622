// Reads the messages of a chat at a terminal, with editing and history. A paste of any length is part of one message.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "moraine/os/signals.hpp"

namespace moraine::server {

/// While one exists a Linux terminal does no editing of its own, which would cut a line that is pasted ahead at 4 KiB.
/// Make it before any other thread starts.
class line_editor {
 public:
  /// A line that `is_command` ends a message even if more has been typed ahead.
  line_editor(detail::os::interrupt_watch& stop, std::function<bool(std::string_view)> is_command);
  ~line_editor();

  /// Valid UTF-8. Ctrl-C gives an empty one. Nothing after Ctrl-D, or once the program must end.
  std::optional<std::string> read();

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace moraine::server
