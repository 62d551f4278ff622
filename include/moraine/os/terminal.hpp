// The standard streams, and the terminal behind them, if there is one.
#pragma once

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace moraine::detail::os {

enum class stream { input, output, errors };

/// A standard stream that is closed would lend its number to the next file, and messages would go into that. This makes
/// writing to it fail instead. Call it first.
void reserve_standard_streams();

bool is_terminal(stream which);

/// Whether the terminal's window closes when this program ends, as on Windows after a double-click.
bool owns_terminal();

/// Writes all of `bytes`, without a buffer, however long that takes.
std::error_code write_to(stream which, std::string_view bytes);

/// 80 if the terminal does not say. Nothing if the stream is no terminal.
std::optional<int> terminal_columns(stream which);

/// Writes to the terminal that standard input reads, wherever the other streams go. The caller closes it.
std::FILE* open_input_terminal();

/// What standard input has, once it has anything. Empty at its end.
std::string read_input();

/// Whether standard input has something to read, or has ended, within `limit`. A signal cuts the wait short.
bool await_input(std::chrono::milliseconds limit);

}  // namespace moraine::detail::os
