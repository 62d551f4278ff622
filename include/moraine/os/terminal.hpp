// The standard streams, and the terminal behind them, if there is one.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>
#include <system_error>

namespace moraine::detail::os {

enum class stream { input, output, errors };

/// A standard stream that is closed would lend its number to the next file, and messages would go into that. This makes
/// writing to it fail instead. Call it first.
void reserve_standard_streams();

bool is_terminal(stream which);

/// Writes all of `bytes`, without a buffer, however long that takes.
std::error_code write_to(stream which, std::string_view bytes);

/// Of the terminal that shows standard error: 80 if it does not say. Nothing if that goes elsewhere.
std::optional<int> terminal_columns();

/// Whether standard input has something to read, or has ended, within `limit`. A signal cuts the wait short.
bool await_input(std::chrono::milliseconds limit);

}  // namespace moraine::detail::os
