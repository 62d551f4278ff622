#pragma once

#include <fcntl.h>
#include <malloc.h>
#include <mntent.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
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
#include <thread>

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

void prepare_for_replacement() {}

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

bool open_in_browser(const std::string& url) {
  const auto given = [](const char* name) { return environment_variable(name).value_or(""); };
  std::string program = given("BROWSER"), address = url;
  if (program.empty() && given("DISPLAY").empty() && given("WAYLAND_DISPLAY").empty()) return false;
  if (program.empty()) program = "xdg-open";

  // A browser outlives us, so it must hold neither our port nor our terminal.
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  std::error_code absent;
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd", absent))
    ::posix_spawn_file_actions_addclose(&files, std::stoi(open.path().filename()));
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_addopen(&files, number, "/dev/null", O_RDWR, 0);
  posix_spawnattr_t settings;
  ::posix_spawnattr_init(&settings);
  sigset_t every;
  ::sigfillset(&every);
  ::posix_spawnattr_setsigdefault(&settings, &every);
  ::posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

  pid_t child = 0;
  const std::array<char*, 3> arguments{program.data(), address.data(), nullptr};
  const bool started = ::posix_spawnp(&child, program.c_str(), &files, &settings, arguments.data(), environ) == 0;
  ::posix_spawnattr_destroy(&settings);
  ::posix_spawn_file_actions_destroy(&files);
  if (started) std::thread([child] { ::waitpid(child, nullptr, 0); }).detach();
  return started;
}

std::string system_name() {
  utsname system{};
  ::uname(&system);
  const std::string_view release = system.release;  // Whoever builds a kernel may add their name to its number.
  return message(system.sysname, ' ', release.substr(0, release.find_first_not_of("0123456789.")));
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

std::optional<std::filesystem::path> user_cache_folder() { return xdg_cache_folder(); }

std::optional<std::filesystem::path> xdg_cache_folder() {
  if (const char* given = std::getenv("XDG_CACHE_HOME"); given && *given == '/') return given;
  if (const char* home = std::getenv("HOME"); home && *home == '/') return std::filesystem::path(home) / ".cache";
  return std::nullopt;
}

std::optional<std::filesystem::path> certificate_file() {
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(bundle, F_OK) == 0) return bundle;
  }
  return std::nullopt;
}

void claim_port(std::uintptr_t socket) {
  const int on = 1;
  ::setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

std::string local_time_field(std::time_t time, const std::string& code) {
  std::tm local{};
  ::localtime_r(&time, &local);
  std::array<char, 64> field{};
  return {field.data(), std::strftime(field.data(), field.size(), code.c_str(), &local)};
}

full_speed::full_speed() = default;

full_speed::~full_speed() = default;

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
