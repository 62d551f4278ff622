// A pull's side of the terminal: notes, the progress bar, its question and Ctrl-C. All goes to standard error.
#pragma once

#include <chrono>
#include <iostream>
#include <thread>
#include <tuple>

#include "hub/names.hpp"
#include "moraine/os/signals.hpp"
#include "moraine/os/terminal.hpp"
#include "options/console.hpp"

namespace moraine::server::hub {

using clock = std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;

class terminal {
 public:
  terminal() = default;
  ~terminal() { end_line(); }

  void check_interrupt() const {
    if (stop_.raised()) throw interrupted();
  }

  void pause(seconds length) const {
    for (const auto end = clock::now() + length; check_interrupt(), clock::now() < end;) {
      std::this_thread::sleep_for(tick);
    }
  }

  void say(const std::string& line) {
    end_line();
    std::cerr << line + '\n';
  }

  /// Redraws the bar; or, without a terminal, prints a line every five seconds and one at the end.
  void progress(const std::string& activity, std::uint64_t done, std::uint64_t total) {
    check_interrupt();
    const auto now = clock::now();
    if (activity != activity_ || done < done_before_) {
      end_line();
      activity_ = activity;
      started_ = shown_ = now;
      done_before_ = done;
    }
    if (done < total && now - shown_ < seconds(draws_ ? 0.2 : 5)) return;
    shown_ = now;

    const double share = done < total ? static_cast<double>(done) / total : 1;
    std::string figures = std::format(" {:3}% of {}", static_cast<int>(100 * share), in_units(total));
    if (const double rate = (done - done_before_) / seconds(now - started_).count(); done < total && rate >= 1) {
      const auto left = static_cast<std::uint64_t>((total - done) / rate);
      figures += std::format(", {}/s, {}:{:02}:{:02} left", in_units(rate), left / 3600, left / 60 % 60, left % 60);
    }
    draws_ && (line_open_ || done < total) ? draw(share, figures) : say(activity + figures);
    if (done < total) return;
    end_line();
    activity_.clear();
  }

  bool can_ask() const { return draws_ && detail::os::is_terminal(detail::os::stream::input); }

  bool agrees(const std::string& question) {
    end_line();
    std::cerr << question + " [y/N] ";
    line_open_ = true;
    // Reading would carry on through Ctrl-C.
    while (!detail::os::await_input(tick)) check_interrupt();
    std::string line, word;
    line_open_ = !std::getline(std::cin, line);
    std::istringstream(lower(line)) >> word;
    return word == "y" || word == "yes";
  }

 private:
  static constexpr std::chrono::milliseconds tick{20};

  /// Under a line with the activity, as a file's name may fill the width.
  void draw(double share, const std::string& figures) {
    constexpr int cells = 30;
    const int columns = detail::os::terminal_columns(detail::os::stream::errors).value_or(cells);
    if (!line_open_) say(activity_);
    const std::string line = std::format("[{:{}}]{}", std::string(cells * share, '#'), cells, figures);
    // Past `std::cerr`, which lets no command through. A line that wrapped could not be redrawn.
    std::ignore = detail::os::write_to(detail::os::stream::errors, '\r' + line.substr(0, columns - 1) + "\x1b[K");
    line_open_ = true;
  }

  void end_line() {
    if (std::exchange(line_open_, false)) std::cerr << '\n';
  }

  detail::os::interrupt_watch stop_;
  bool draws_ = detail::os::terminal_columns(detail::os::stream::errors).has_value(), line_open_ = false;
  std::string activity_;
  clock::time_point started_, shown_;
  std::uint64_t done_before_ = 0;
};

}  // namespace moraine::server::hub
