// Windows's own types, strings and errors as ours.
#pragma once

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#include <string>
#include <string_view>
#include <system_error>

#include "moraine/os/file.hpp"

namespace moraine::detail::os {

inline HANDLE handle_of(const descriptor& owner) { return ::LongToHandle(owner.get()); }

/// Some calls fail with null, and others with `INVALID_HANDLE_VALUE`, which is -1.
inline descriptor owned(HANDLE handle) { return descriptor(handle ? ::HandleToLong(handle) : -1); }

/// In the words that Linux has for it, unless those would hide what Windows knows.
inline std::error_code cause_of(DWORD code) {
  const std::error_code own(static_cast<int>(code), std::system_category());
  const std::error_condition common = own.default_error_condition();
  const bool vague = code == ERROR_SHARING_VIOLATION || code == ERROR_LOCK_VIOLATION || code == ERROR_INVALID_NAME;
  if (code == ERROR_BROKEN_PIPE || code == ERROR_NO_DATA || code == ERROR_PIPE_NOT_CONNECTED)
    return make_error_code(std::errc::broken_pipe);
  return vague || common.category() != std::generic_category() ? own
                                                               : std::error_code(common.value(), common.category());
}

inline std::wstring wide(std::string_view text) {
  std::wstring out(text.size(), L'\0');
  out.resize(::MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), out.data(),
                                   static_cast<int>(out.size())));
  return out;
}

inline std::string narrow(std::wstring_view text) {
  std::string out(3 * text.size(), '\0');
  out.resize(::WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), out.data(),
                                   static_cast<int>(out.size()), nullptr, nullptr));
  return out;
}

/// Null if there is none. For libraries that few commands need, and that take long to load. They stay loaded.
template <class Function>
Function* function_in(const wchar_t* library, const char* name) {
  const HMODULE loaded = ::LoadLibraryExW(library, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return loaded ? reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(::GetProcAddress(loaded, name))) : nullptr;
}

/// Windows counts in steps of 100 ns, from 1601.
inline constexpr std::int64_t ticks_before_1970 = 116'444'736'000'000'000;

inline std::int64_t ticks_of(FILETIME time) {
  return static_cast<std::int64_t>(std::uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime);
}

/// Wraps around for a time that is centuries away.
inline std::int64_t nanoseconds_since_1970(std::int64_t ticks) {
  return static_cast<std::int64_t>((static_cast<std::uint64_t>(ticks) - ticks_before_1970) * 100);
}

}  // namespace moraine::detail::os
