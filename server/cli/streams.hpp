// Everything that the program prints passes through here, by way of `std::cout` and `std::cerr`.
#pragma once

#include <string>
#include <string_view>

namespace moraine::server {

/// With each control character but the tab and the line feed spelled out, as in `\x1b`. Carriage returns are left out.
/// `text` is valid UTF-8.
std::string inert(std::string_view text);

/// From here on nothing can drive a terminal: what goes to one, and all of standard error, is made `inert`. Standard
/// output to a file or a pipe stays exact.
void open_streams();

/// Throws `error` if anything could not be written to standard output.
void check_output();

/// Makes standard output a log, which is `inert` and which nobody waits for. Lines that a reader has no room for are
/// dropped and counted. A failure is reported once, on standard error.
void begin_log();

/// Gives the log's reader a second to catch up. For before the process ends.
void drain_log();

}  // namespace moraine::server
