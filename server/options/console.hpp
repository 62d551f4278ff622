// What the commands share of the terminal: progress lines and Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <ostream>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/engine/engine.hpp"

namespace moraine::server {

/// Prints lines such as "loading 40%": the first, the last, and at most one a second between them.
inline std::function<void(double)> progress_printer(std::ostream& out, std::string_view activity) {
  using clock = std::chrono::steady_clock;
  return [&out, activity, shown = -1, due = clock::now()](double share) mutable {
    const int percent = static_cast<int>(100 * share);
    if (percent < shown) shown = -1;  // It has begun again.
    if (percent <= shown || (percent < 100 && clock::now() < due)) return;
    out << activity << ' ' << percent << "%\n" << std::flush;
    shown = percent;
    due = clock::now() + std::chrono::seconds(1);
  };
}

inline void print_note(std::ostream& out, const std::string& text) { out << "note: " + text + '\n' << std::flush; }

inline void print_plan(std::ostream& out, const plan& chosen) {
  const std::string text = describe(chosen);
  out << text << (text.ends_with('\n') ? "" : "\n") << std::flush;
}

/// Makes an engine print its plan, its progress and its warnings.
inline engine_options reporting_to(std::ostream& out, engine_options options) {
  options.on_plan = [&out](const plan& chosen) { print_plan(out, chosen); };
  options.on_progress = progress_printer(out, "loading");
  options.on_warning = [&out](const std::string& text) { out << "warning: " << text << '\n' << std::flush; };
  return options;
}

class interrupted : public error {
 public:
  interrupted() : error("interrupted") {}
};

/// While one exists, the first of each of these signals only sets a flag. A second ends the process as usual.
class interrupt_watch {
 public:
  interrupt_watch(std::initializer_list<int> signals) {
    raised_ = false;
    for (const int number : signals) previous_.emplace_back(number, std::signal(number, note));
  }
  interrupt_watch(const interrupt_watch&) = delete;
  interrupt_watch& operator=(const interrupt_watch&) = delete;
  ~interrupt_watch() {
    for (const auto& [number, handler] : previous_) std::signal(number, handler);
  }

  bool raised() const { return raised_; }

 private:
  static void note(int number) {
    raised_ = true;
    std::signal(number, SIG_DFL);
  }

  static inline std::atomic<bool> raised_ = false;
  std::vector<std::pair<int, void (*)(int)>> previous_;
};

}  // namespace moraine::server
