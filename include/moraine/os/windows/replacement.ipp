#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <tuple>

#include "moraine/os/detail/open_file.hpp"
#include "moraine/os/process.hpp"
#include "moraine/os/terminal.hpp"
#include "moraine/os/windows/family.hpp"
// This needs windows.h before it.
#include <winternl.h>

namespace moraine::detail::os {
namespace {

/// Tells a child the number of its end of the pipe.
constexpr const char* pipe_variable = "MORAINE_PARENT_PIPE";

/// What to run. On the pipe it is its three parts, each but the last ended by a zero.
struct launch {
  std::wstring program, command_line;
  std::wstring environment;  ///< Each NAME=VALUE ends in a zero.

  static launch here(const std::filesystem::path& program, std::wstring command_line) {
    launch made{program.native(), std::move(command_line), {}};
    wchar_t* const all = ::GetEnvironmentStringsW();
    for (const wchar_t* each = all; *each; each += std::wcslen(each) + 1) (made.environment += each) += L'\0';
    ::FreeEnvironmentStringsW(all);
    return made;
  }

  std::wstring encoded() const { return program + L'\0' + command_line + L'\0' + environment; }

  static launch decoded(std::wstring_view text) {
    const std::size_t first = text.find(L'\0'), second = text.find(L'\0', first + 1);
    return {std::wstring(text.substr(0, first)), std::wstring(text.substr(first + 1, second - first - 1)),
            std::wstring(text.substr(second + 1))};
  }
};

/// The child gets the same event, and decides. A closing window would end us, and so the child, once this returns.
BOOL WINAPI leave_event_to_child(DWORD event) {
  if (event == CTRL_CLOSE_EVENT || event == CTRL_SHUTDOWN_EVENT) ::Sleep(INFINITE);
  return TRUE;
}

[[noreturn]] void end_parent(DWORD status, const std::string& reason = {}) {
  if (!reason.empty()) {
    std::ignore = write_to(stream::errors, "moraine: " + reason + '\n');
    if (owns_terminal()) read_input();  // The window would close before anyone has read this.
  }
  ::ExitProcess(status);
}

/// Its processes end with ours, however that ends. What they start in turn, such as a browser, is not part of it.
descriptor make_job() {
  descriptor job = owned(::CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
  ::SetInformationJobObject(handle_of(job), JobObjectExtendedLimitInformation, &limits, sizeof limits);
  return job;
}

/// By the handle that a child would inherit. The console's functions would not tell, as one may lack a window.
bool has_console() { return ::NtCurrentTeb()->ProcessEnvironmentBlock->ProcessParameters->Reserved2[0] != nullptr; }

/// Returns what the child wants in its place, once it has gone and its memory is free. Without that, ends as it did.
launch run_child(launch wanted, const descriptor& job) {
  HANDLE read_end = nullptr, write_end = nullptr;
  ::CreatePipe(&read_end, &write_end, nullptr, 0);
  const descriptor from_child = owned(read_end);
  descriptor for_child = owned(write_end);
  ::SetHandleInformation(write_end, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  (wanted.environment += wide(message(pipe_variable, '=', for_child.get()))) += L'\0';

  STARTUPINFOW streams{};
  streams.cb = sizeof streams;
  streams.dwFlags = STARTF_USESTDHANDLES;
  streams.hStdInput = ::GetStdHandle(STD_INPUT_HANDLE);
  streams.hStdOutput = ::GetStdHandle(STD_OUTPUT_HANDLE);
  streams.hStdError = ::GetStdHandle(STD_ERROR_HANDLE);
  for (const HANDLE each : {streams.hStdInput, streams.hStdOutput, streams.hStdError})
    ::SetHandleInformation(each, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  const DWORD windowless = has_console() ? 0 : DETACHED_PROCESS;  // Otherwise it would get a new console.
  const DWORD flags =
      CREATE_SUSPENDED | CREATE_UNICODE_ENVIRONMENT | windowless | ::GetPriorityClass(::GetCurrentProcess());
  PROCESS_INFORMATION child{};
  if (!::CreateProcessW(wanted.program.c_str(), wanted.command_line.data(), nullptr, nullptr, TRUE, flags,
                        wanted.environment.data(), nullptr, &streams, &child)) {
    const std::error_code cause = last_failure();
    end_parent(EXIT_FAILURE, message(narrow(wanted.program), ": cannot run: ", cause.message()));
  }
  const descriptor process = owned(child.hProcess), thread = owned(child.hThread);
  ::AssignProcessToJobObject(handle_of(job), child.hProcess);
  ::ResumeThread(child.hThread);
  for_child = descriptor(-1);

  std::vector<std::byte> sent;
  std::array<std::byte, 4096> piece{};
  while (const auto got = read_next(from_child, piece).value_or(0))
    sent.insert(sent.end(), piece.begin(), piece.begin() + got);
  ::WaitForSingleObject(child.hProcess, INFINITE);
  DWORD status = EXIT_FAILURE;
  ::GetExitCodeProcess(child.hProcess, &status);
  if (status == 0 && !sent.empty()) {
    return launch::decoded({reinterpret_cast<const wchar_t*>(sent.data()), sent.size() / sizeof(wchar_t)});
  }
  constexpr DWORD first_fault = 0xC0000000, last_fault = 0xCFFFFFFF;
  const bool crashed = status >= first_fault && status <= last_fault && status != CONTROL_C_EXIT;
  end_parent(status, crashed ? std::format("Windows ended the program, with the code {:#x}", status) : "");
}

}  // namespace

void prepare_for_replacement() {
  if (const auto number = environment_variable(pipe_variable)) {
    pipe_to_parent() = descriptor(std::stoi(*number));
    ::SetHandleInformation(handle_of(pipe_to_parent()), HANDLE_FLAG_INHERIT, 0);
    set_environment_variable(pipe_variable, "");
    return;
  }
  ::SetConsoleCtrlHandler(leave_event_to_child, TRUE);
  const descriptor job = make_job();
  for (launch next = launch::here(own_program(), ::GetCommandLineW());;) next = run_child(std::move(next), job);
}

void replace_process(const std::filesystem::path& program, std::vector<std::string> arguments) {
  const std::wstring text = launch::here(program, command_line_of(arguments)).encoded();
  std::fflush(nullptr);
  const auto bytes = std::as_bytes(std::span(text));
  if (pipe_to_parent().get() < 0 || write_next(pipe_to_parent(), bytes) != bytes.size()) {
    throw error(message(program.string(), ": cannot run: there is no parent process to start it"));
  }
  ::TerminateProcess(::GetCurrentProcess(), 0);  // Any other way out would call the GPU's driver, which may hang.
  std::abort();
}

}  // namespace moraine::detail::os
