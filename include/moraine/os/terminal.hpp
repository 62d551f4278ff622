// The terminal behind standard input and standard error, if there is one.
#pragma once

#include <chrono>
#include <optional>

namespace moraine::detail::os {

bool input_is_terminal();

/// Of the terminal that shows standard error: 80 if it does not say. Nothing if that goes elsewhere.
std::optional<int> terminal_columns();

/// Whether standard input has something to read, or has ended, within `limit`. A signal cuts the wait short.
bool await_input(std::chrono::milliseconds limit);

}  // namespace moraine::detail::os
