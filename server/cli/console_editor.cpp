// The line editor where the terminal is one itself, as Windows's console is. It keeps the earlier lines too.
#include <utility>

#include "cli/line_editor.hpp"
#include "moraine/os/terminal.hpp"

namespace moraine::server {

struct line_editor::state {
  static constexpr std::chrono::milliseconds paste_gap{25};  // No finger follows Enter with a key that fast.

  detail::os::interrupt_watch& stop;
  std::function<bool(std::string_view)> is_command;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> screen{detail::os::open_input_terminal(), std::fclose};

  void send(const char* text) const {
    std::fputs(text, screen.get());
    std::fflush(screen.get());
  }

  /// A line's end with more right behind it is part of a paste.
  bool is_whole(std::string_view text) const {
    return text.ends_with('\n') && (is_command(text.substr(0, text.size() - 1)) || !detail::os::await_input(paste_gap));
  }
};

line_editor::line_editor(detail::os::interrupt_watch& stop, std::function<bool(std::string_view)> is_command)
    : state_(std::make_unique<state>(stop, std::move(is_command))) {}

line_editor::~line_editor() = default;

std::optional<std::string> line_editor::read() {
  state_->send("> ");
  std::string text;
  while (!state_->is_whole(text)) {
    const std::string line = detail::os::read_input();
    if (line.empty() || state_->stop.raised()) {
      state_->send("\n");
      if (line.empty() || state_->stop.must_end()) return std::nullopt;
      state_->stop.carry_on();
      return "";
    }
    text += line;
  }
  return text.erase(text.find_last_not_of('\n') + 1);
}

}  // namespace moraine::server
