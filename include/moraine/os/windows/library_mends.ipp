#pragma once

#include "moraine/os/windows/file.ipp"
// This needs windows.h before it.
#include <dirent.h>

#include <cerrno>
#include <chrono>

// Where MinGW's libraries fall short of the standard. cmake/windows/dependencies.cmake has the linker send their
// callers here.
namespace moraine::detail::os::mends {

namespace fs = std::filesystem;
using std::chrono::nanoseconds;

/// The manifest allows paths beyond 260 characters only once an administrator has, too. This is the flag that Windows
/// then sets for the process.
const bool long_paths = [] {
  constexpr int process_block = 0x60, flags = 3, long_path_aware = 0x80;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the thread's block holds that address.
  reinterpret_cast<unsigned char*>(__readgsqword(process_block))[flags] |= long_path_aware;
  return true;
}();

std::chrono::steady_clock::time_point steady_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
fs::file_time_type written_at(const fs::path&) asm("__wrap__ZNSt10filesystem15last_write_timeERKNS_7__cxx114pathE");
fs::file_time_type written_at(const fs::path&, std::error_code&) asm(
    "__wrap__ZNSt10filesystem15last_write_timeERKNS_7__cxx114pathERSt10error_code");
void set_written(const fs::path&, fs::file_time_type) asm(
    "__wrap__ZNSt10filesystem15last_write_timeERKNS_7__cxx114pathENSt6chrono10time_pointINS_12__file_clockENS4_"
    "8durationIxSt5ratioILx1ELx1000000000EEEEEE");
void set_written(const fs::path&, fs::file_time_type, std::error_code&) asm(
    "__wrap__ZNSt10filesystem15last_write_timeERKNS_7__cxx114pathENSt6chrono10time_pointINS_12__file_clockENS4_"
    "8durationIxSt5ratioILx1ELx1000000000EEEEEERSt10error_code");

/// Its steady clock is the wall clock, so a change of the time would trip every deadline.
std::chrono::steady_clock::time_point steady_now() {
  LARGE_INTEGER count{}, rate{};
  ::QueryPerformanceCounter(&count);
  ::QueryPerformanceFrequency(&rate);
  const std::chrono::seconds whole(count.QuadPart / rate.QuadPart);
  return std::chrono::steady_clock::time_point(
      whole + nanoseconds(count.QuadPart % rate.QuadPart * std::nano::den / rate.QuadPart));
}

// Its times of files are whole seconds, which cannot tell which of two prefixes was used last.
fs::file_time_type written_at(const fs::path& path, std::error_code& failure) {
  const auto facts = facts_of(path);
  failure = facts ? std::error_code() : last_failure();
  if (!facts) return fs::file_time_type::min();
  return std::chrono::file_clock::from_sys(std::chrono::sys_time<nanoseconds>(nanoseconds(facts->stamp.written_ns)));
}

void set_written(const fs::path& path, fs::file_time_type time, std::error_code& failure) {
  const std::int64_t ticks = std::chrono::file_clock::to_sys(time).time_since_epoch().count() / 100 + ticks_before_1970;
  const FILETIME written{static_cast<DWORD>(ticks), static_cast<DWORD>(ticks >> 32)};
  const descriptor opened = open_existing(path, FILE_WRITE_ATTRIBUTES);
  const bool done = opened.get() >= 0 && ::SetFileTime(handle_of(opened), nullptr, nullptr, &written);
  failure = done ? std::error_code() : last_failure();
}

fs::file_time_type written_at(const fs::path& path) {
  std::error_code failure;
  const fs::file_time_type time = written_at(path, failure);
  if (failure) throw fs::filesystem_error("cannot get file time", path, failure);
  return time;
}

void set_written(const fs::path& path, fs::file_time_type time) {
  std::error_code failure;
  set_written(path, time, failure);
  if (failure) throw fs::filesystem_error("cannot set file time", path, failure);
}

/// It reads a new thread's handle from memory that the thread frees as it ends. So no thread starts its work, which may
/// be short, while one is being made.
SRWLOCK making_thread = SRWLOCK_INIT;

extern "C" int __real___gthr_win32_create(void* thread, void* (*work)(void*), void* argument);

extern "C" int __wrap___gthr_win32_create(void* thread, void* (*work)(void*), void* argument) {
  using job = std::pair<decltype(work), void*>;
  const auto begin = [](void* given) {
    const job own = *std::unique_ptr<job>(static_cast<job*>(given));
    ::AcquireSRWLockShared(&making_thread);
    ::ReleaseSRWLockShared(&making_thread);
    return own.first(own.second);
  };
  auto* const given = new job(work, argument);
  ::AcquireSRWLockExclusive(&making_thread);
  const int failure = __real___gthr_win32_create(thread, begin, given);
  ::ReleaseSRWLockExclusive(&making_thread);
  if (failure != 0) delete given;
  return failure;
}

/// It cannot list a folder whose path has more than 260 characters.
struct listing {
  HANDLE search = INVALID_HANDLE_VALUE;
  WIN32_FIND_DATAW found{};
  bool has_more = false;
  _wdirent entry{};
};

extern "C" listing* __wrap__wopendir(const wchar_t* folder) {
  const DWORD kind = ::GetFileAttributesW(folder);
  if (kind == INVALID_FILE_ATTRIBUTES || (kind & FILE_ATTRIBUTE_DIRECTORY) == 0) {
    errno = kind == INVALID_FILE_ATTRIBUTES ? ENOENT : ENOTDIR;
    return nullptr;
  }
  auto made = std::make_unique<listing>();
  made->search = ::FindFirstFileW((fs::path(folder) / "*").c_str(), &made->found);
  made->has_more = made->search != INVALID_HANDLE_VALUE;
  if (made->has_more || ::GetLastError() == ERROR_FILE_NOT_FOUND) return made.release();  // A drive may be empty.
  errno = EACCES;
  return nullptr;
}

extern "C" _wdirent* __wrap__wreaddir(listing* open) {
  if (!open->has_more) return nullptr;
  std::ranges::copy(open->found.cFileName, open->entry.d_name);
  open->has_more = ::FindNextFileW(open->search, &open->found);
  return &open->entry;
}

extern "C" int __wrap__wclosedir(listing* open) {
  if (open->search != INVALID_HANDLE_VALUE) ::FindClose(open->search);
  delete open;
  return 0;
}

}  // namespace moraine::detail::os::mends
