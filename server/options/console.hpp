// What the commands share of the terminal: notes, progress and the plan.
#pragma once

#include <chrono>
#include <functional>
#include <ostream>
#include <string_view>

#include "moraine/engine/engine.hpp"

namespace moraine::server {

/// Prints lines such as "loading 40%": the first, the last, and at most one a second between them.
inline std::function<void(double)> progress_printer(std::ostream& out, std::string_view activity) {
  using clock = std::chrono::steady_clock;
  return [&out, activity, shown = -1, due = clock::now()](double share) mutable {
    const int percent = static_cast<int>(100 * share);
    if (percent < shown) shown = -1;  // It has begun again.
    if (percent <= shown || (percent < 100 && clock::now() < due)) return;
    out << detail::message(activity, ' ', percent, "%\n") << std::flush;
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
  options.on_warning = [&out](const std::string& text) { out << "warning: " + text + '\n' << std::flush; };
  return options;
}

class interrupted : public error {
 public:
  interrupted() : error("interrupted") {}
};

}  // namespace moraine::server
