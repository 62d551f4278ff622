#pragma once

#include <malloc.h>
#include <mntent.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <memory>
#include <string_view>
#include <system_error>

#include "moraine/core/error.hpp"
#include "moraine/os/process.hpp"

namespace moraine::detail::os {
namespace {

/// WSL names a drive, as `C:\`, either as the mount's source or in its option `path=`.
std::optional<char> drive_of(const mntent& mount) {
  std::string_view source = mount.mnt_fsname;
  const std::string_view options = mount.mnt_opts, key = "aname=drvfs;path=";
  if (const std::size_t at = options.find(key); at != options.npos) {
    source = options.substr(at + key.size());
    source = source.substr(0, source.find_first_of(";,"));
  }
  if (source.empty() || (source.substr(1) != ":" && source.substr(1) != ":\\")) return std::nullopt;
  return static_cast<char>(std::toupper(static_cast<unsigned char>(source.front())));
}

}  // namespace

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

void replace_process(const std::filesystem::path& program, std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  std::fflush(nullptr);
  ::execv(program.c_str(), pointers.data());
  const std::string cause = std::generic_category().message(errno);
  throw error(message(program.string(), ": cannot run: ", cause));
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

void set_environment_variable(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), /*replace=*/1);
}

int raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (const rlimit raised{limit.rlim_max, limit.rlim_max}; ::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
}

void trim_heap() { ::malloc_trim(0); }

std::chrono::nanoseconds thread_time() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::optional<std::filesystem::path> user_cache_folder() {
  if (const char* given = std::getenv("XDG_CACHE_HOME"); given && *given == '/') return given;
  if (const char* home = std::getenv("HOME"); home && *home == '/') return std::filesystem::path(home) / ".cache";
  return std::nullopt;
}

std::map<char, std::filesystem::path> windows_drives(const std::filesystem::path& mount_table) {
  std::map<char, std::filesystem::path> drives;
  const auto close = [](std::FILE* open) { ::endmntent(open); };
  const std::unique_ptr<std::FILE, decltype(close)> table(::setmntent(mount_table.c_str(), "re"), close);
  mntent mount{};
  std::array<char, 8192> line{};
  while (table && ::getmntent_r(table.get(), &mount, line.data(), line.size())) {
    if (const auto letter = drive_of(mount)) drives.emplace(*letter, mount.mnt_dir);
  }
  return drives;
}

void number_gpus_by_bus() { ::setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", /*replace=*/0); }

}  // namespace moraine::detail::os
