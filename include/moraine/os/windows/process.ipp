#pragma once

#include "moraine/os/windows/family.hpp"
// These need windows.h before them.
#include <shellapi.h>
#include <timeapi.h>
#include <winsock2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "moraine/os/process.hpp"

namespace moraine::detail::os {
namespace {

std::optional<std::filesystem::path> folder_in(const char* variable) {
  const std::filesystem::path folder = environment_variable(variable).value_or("");
  return folder.has_root_directory() ? std::optional(folder) : std::nullopt;
}

/// Microsoft's `strftime` has none of GNU's flags, and lacks a few of its letters.
std::string plain_time_field(std::time_t time, char letter) {
  if (letter == 's') return std::to_string(time);
  const std::array<char, 3> code{'%', letter == 'k' ? 'H' : letter == 'l' ? 'I' : letter == 'P' ? 'p' : letter};
  std::tm local{};
  ::localtime_s(&local, &time);
  std::array<char, 64> field{};
  return {field.data(), std::strftime(field.data(), field.size(), code.data(), &local)};
}

void set_timer_period(const char* function) {
  if (const auto call = function_in<decltype(::timeBeginPeriod)>(L"winmm.dll", function)) call(1);
}

}  // namespace

std::filesystem::path own_program() {
  std::wstring name(UNICODE_STRING_MAX_CHARS, L'\0');
  name.resize(::GetModuleFileNameW(nullptr, name.data(), name.size()));
  return name;
}

bool open_in_browser(const std::string& url) {
  if (const std::string program = environment_variable("BROWSER").value_or(""); !program.empty()) {
    std::wstring line = command_line_of(std::array{program, url});
    STARTUPINFOW plain{};
    plain.cb = sizeof plain;
    PROCESS_INFORMATION child{};
    const bool started = ::CreateProcessW(nullptr, line.data(), nullptr, nullptr, FALSE, DETACHED_PROCESS, nullptr,
                                          nullptr, &plain, &child);
    const descriptor process = owned(child.hProcess), thread = owned(child.hThread);
    return started;
  }
  constexpr std::intptr_t last_failure = 32;
  const auto open = function_in<decltype(::ShellExecuteW)>(L"shell32.dll", "ShellExecuteW");
  return open && reinterpret_cast<std::intptr_t>(
                     open(nullptr, L"open", wide(url).c_str(), nullptr, nullptr, SW_SHOWNORMAL)) > last_failure;
}

std::string system_name() {
  OSVERSIONINFOW version{};
  version.dwOSVersionInfoSize = sizeof version;
  ::GetVersionExW(&version);  // It is true because the manifest names Windows 10.
  const bool wine = function_in<const char*()>(L"ntdll.dll", "wine_get_version") != nullptr;
  return message("Windows ", version.dwMajorVersion, '.', version.dwMinorVersion, '.', version.dwBuildNumber,
                 wine ? " (Wine)" : "");
}

std::optional<std::string> environment_variable(const char* name) {
  const wchar_t* value = ::_wgetenv(wide(name).c_str());
  return value ? std::optional(narrow(value)) : std::nullopt;
}

// An empty value removes it.
void set_environment_variable(const char* name, const std::string& value) {
  ::_wputenv_s(wide(name).c_str(), wide(value).c_str());
}

int raise_descriptor_limit() { return 1 << 24; }

void trim_heap() { ::HeapCompact(::GetProcessHeap(), 0); }

std::chrono::nanoseconds thread_time() {
  FILETIME made{}, ended{}, in_kernel{}, in_program{};
  ::GetThreadTimes(::GetCurrentThread(), &made, &ended, &in_kernel, &in_program);
  return std::chrono::nanoseconds(100 * (ticks_of(in_kernel) + ticks_of(in_program)));
}

std::optional<std::filesystem::path> user_cache_folder() {
  const auto given = folder_in("XDG_CACHE_HOME");
  return given ? given : folder_in("LOCALAPPDATA");
}

std::optional<std::filesystem::path> xdg_cache_folder() {
  if (auto given = folder_in("XDG_CACHE_HOME")) return given;
  const auto home = folder_in("USERPROFILE");
  return home ? std::optional(*home / ".cache") : std::nullopt;
}

std::optional<std::filesystem::path> certificate_file() { return std::nullopt; }

// Here SO_REUSEADDR would let another program take the port from under us.
void claim_port(std::uintptr_t socket) {
  const BOOL on = TRUE;
  ::setsockopt(socket, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, reinterpret_cast<const char*>(&on), sizeof on);
}

std::string local_time_field(std::time_t time, const std::string& code) {
  const char letter = code.back();
  std::string field = plain_time_field(time, letter);
  const auto is_among = [&](std::string_view letters) { return letters.find(letter) != letters.npos; };
  const auto has = [&](char flag) { return code.find(flag) != code.npos; };

  if (is_among("CdegHIjklmMSUVWy")) {
    const std::size_t flag = code.find_last_of("-_0"), lead = std::min(field.find_first_not_of("0 "), field.size() - 1);
    const char padding = flag != code.npos ? code[flag] : is_among("ekl") ? '_' : '0';
    if (!field.empty()) field.replace(0, lead, padding == '-' ? 0 : lead, padding == '_' ? ' ' : '0');
  }
  const bool lower = letter == 'P' || (letter == 'p' && has('#')), upper = has('^') || (has('#') && is_among("aAbBh"));
  for (char& each : field) each = static_cast<char>(lower ? std::tolower(each) : upper ? std::toupper(each) : each);
  return field;
}

full_speed::full_speed() {
  constexpr ULONG execution_speed = 1, ignore_timer_resolution = 4;
  // Before Windows 11 there is only the first, and a call that names the second fails.
  for (const ULONG kind : {execution_speed, execution_speed | ignore_timer_resolution}) {
    PROCESS_POWER_THROTTLING_STATE never{PROCESS_POWER_THROTTLING_CURRENT_VERSION, kind, 0};
    static const auto set = function_in<decltype(::SetProcessInformation)>(L"kernel32.dll", "SetProcessInformation");
    if (set) set(::GetCurrentProcess(), ProcessPowerThrottling, &never, sizeof never);
  }
  set_timer_period("timeBeginPeriod");
}

full_speed::~full_speed() { set_timer_period("timeEndPeriod"); }

std::map<char, std::filesystem::path> windows_drives(const std::filesystem::path& /*mount_table*/) {
  std::map<char, std::filesystem::path> drives;
  const DWORD present = ::GetLogicalDrives();
  for (char letter = 'A'; letter <= 'Z'; ++letter) {
    if ((present >> (letter - 'A') & 1) != 0) drives.emplace(letter, message(letter, ":/"));
  }
  return drives;
}

void number_gpus_by_bus() {
  if (!environment_variable("CUDA_DEVICE_ORDER")) set_environment_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}

}  // namespace moraine::detail::os
