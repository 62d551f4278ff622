#pragma once

#include <algorithm>
#include <array>

#include "moraine/os/terminal.hpp"
#include "moraine/os/windows/family.hpp"

namespace moraine::detail::os {
namespace {

HANDLE handle_of(stream which) {
  constexpr std::array names{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};
  return ::GetStdHandle(names[static_cast<int>(which)]);
}

/// A console's code page is the whole window's, and outlasts us. Its own form of text needs none.
bool write_to_console(HANDLE console, std::string_view bytes) {
  const std::wstring text = wide(bytes);
  DWORD put = 0;
  for (std::wstring_view rest = text; !rest.empty(); rest.remove_prefix(put)) {
    if (!::WriteConsoleW(console, rest.data(), rest.size(), &put, nullptr)) return false;
  }
  return true;
}

/// The console edits a line, and keeps earlier ones. Ctrl-D or Ctrl-Z at its start is the end of the input.
std::string read_console_line(HANDLE console) {
  constexpr wchar_t ctrl_d = 4, ctrl_z = 26;
  std::wstring line(1 << 20, L'\0');  // No longer line can be typed or pasted.
  CONSOLE_READCONSOLE_CONTROL control{sizeof control, 0, 1 << ctrl_d, 0};
  DWORD got = 0;
  ::SetLastError(ERROR_SUCCESS);
  const bool read = ::ReadConsoleW(console, line.data(), line.size(), &got, &control);
  if (got == 0 && ::GetLastError() == ERROR_OPERATION_ABORTED) {
    ::Sleep(100);  // For the thread that reports this Ctrl-C.
    return "\n";
  }
  line.resize(read ? got : 0);
  if (line.starts_with(ctrl_d) || line.starts_with(ctrl_z)) return {};
  std::erase_if(line, [](wchar_t letter) { return letter == L'\r' || letter == ctrl_d; });
  return narrow(line);
}

/// A console also queues the mouse, the focus and keys that are let go, none of which a read would end for.
bool has_typed_text(HANDLE console) {
  INPUT_RECORD first{};
  for (DWORD count = 0; ::PeekConsoleInputW(console, &first, 1, &count);
       ::ReadConsoleInputW(console, &first, 1, &count)) {
    if (count == 0) return false;
    const KEY_EVENT_RECORD& key = first.Event.KeyEvent;
    if (first.EventType == KEY_EVENT && key.bKeyDown && key.uChar.UnicodeChar != 0) return true;
  }
  return true;  // It has been closed.
}

bool has_input() {
  const HANDLE input = handle_of(stream::input);
  if (is_terminal(stream::input)) return has_typed_text(input);
  DWORD waiting = 0;
  return !::PeekNamedPipe(input, nullptr, 0, nullptr, &waiting, nullptr) || waiting > 0;
}

}  // namespace

// Windows lends no numbers. But its older console shows escape sequences as text until it is told otherwise.
void reserve_standard_streams() {
  for (const stream which : {stream::output, stream::errors}) {
    if (DWORD mode = 0; ::GetConsoleMode(handle_of(which), &mode)) {
      ::SetConsoleMode(handle_of(which), mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
  }
}

bool is_terminal(stream which) {
  DWORD mode = 0;
  return ::GetConsoleMode(handle_of(which), &mode);
}

bool owns_terminal() {
  std::array<DWORD, 4> processes{};
  const DWORD own = pipe_to_parent().get() >= 0 ? 2 : 1;
  return ::GetConsoleProcessList(processes.data(), processes.size()) == own;
}

std::error_code write_to(stream which, std::string_view bytes) {
  const auto failure = [] {
    const std::error_code cause = cause_of(::GetLastError());
    return cause.category() == std::generic_category() ? cause : make_error_code(std::errc::io_error);
  };
  if (is_terminal(which)) return write_to_console(handle_of(which), bytes) ? std::error_code() : failure();
  for (DWORD put = 0; !bytes.empty(); bytes.remove_prefix(put)) {
    const std::size_t size = std::min<std::size_t>(bytes.size(), 1 << 20);
    if (!::WriteFile(handle_of(which), bytes.data(), size, &put, nullptr)) return failure();
  }
  return {};
}

std::optional<int> terminal_columns(stream which) {
  if (!is_terminal(which)) return std::nullopt;
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  return ::GetConsoleScreenBufferInfo(handle_of(which), &screen) ? screen.srWindow.Right - screen.srWindow.Left + 1
                                                                 : 80;
}

std::FILE* open_input_terminal() {
  std::FILE* opened = std::fopen("CONOUT$", "w");
  if (!opened) throw error("cannot write to the terminal: " + std::generic_category().message(errno));
  return opened;
}

std::string read_input() {
  const HANDLE input = handle_of(stream::input);
  if (is_terminal(stream::input)) return read_console_line(input);
  std::string bytes(65536, '\0');
  DWORD got = 0;
  if (::ReadFile(input, bytes.data(), bytes.size(), &got, nullptr)) return bytes.substr(0, got);
  const DWORD cause = ::GetLastError();
  if (cause == ERROR_BROKEN_PIPE || cause == ERROR_HANDLE_EOF) return {};
  throw error("cannot read standard input: " + cause_of(cause).message());
}

// A pipe cannot be waited for.
bool await_input(std::chrono::milliseconds limit) {
  for (const auto end = std::chrono::steady_clock::now() + limit; !has_input(); ::Sleep(5)) {
    if (std::chrono::steady_clock::now() >= end) return false;
  }
  return true;
}

}  // namespace moraine::detail::os
