// The limits that Linux control groups, version 1 or 2, put on this process.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::detail::os {

inline constexpr std::uint64_t no_limit = std::numeric_limits<std::uint64_t>::max();

/// The number at `position` among a file's words. Empty for a missing file, and for "max" and -1, which mean no limit.
inline std::optional<std::uint64_t> number_in(const std::filesystem::path& path, int position = 0) {
  std::ifstream in(path);
  std::int64_t number = 0;
  for (int i = 0; i <= position; ++i) in >> number;
  if (!in || number < 0) return std::nullopt;
  return number;
}

/// The number that follows the word `label`.
inline std::optional<std::uint64_t> number_after(const std::filesystem::path& path, std::string_view label) {
  std::ifstream in(path);
  std::uint64_t number = 0;
  for (std::string word; in >> word;) {
    if (word == label && in >> number) return number;
  }
  return std::nullopt;
}

/// Our groups under `controller` and all groups above them. A container sees only some, so a folder may not exist.
inline std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root,
                                                         const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  std::string id, controllers, group;  // A line is "4:cpu,cpuacct:/a/b" in version 1 and "0::/a/b" in version 2.
  while (getline(in, id, ':') && getline(in, controllers, ':') && getline(in, group)) {
    auto folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const auto& part : std::filesystem::path(group).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

/// Bytes left under the tightest memory limit.
inline std::uint64_t cgroup_free_bytes(const std::filesystem::path& root) {
  struct names {
    const char *limit, *usage, *active_cache, *inactive_cache;
  };
  // Above memory.high the kernel stalls a process until it shrinks, which is as bad for us as a hard limit.
  constexpr names limits[] = {
      {"memory.max", "memory.current", "active_file", "inactive_file"},
      {"memory.high", "memory.current", "active_file", "inactive_file"},
      {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"}};

  std::uint64_t least = no_limit;
  for (const auto& folder : cgroup_folders(root, "memory")) {
    for (const names& name : limits) {
      const auto limit = number_in(folder / name.limit);
      if (!limit) continue;
      const auto cache = number_after(folder / "memory.stat", name.active_cache).value_or(0) +
                         number_after(folder / "memory.stat", name.inactive_cache).value_or(0);
      const auto usage = number_in(folder / name.usage).value_or(0);
      const auto held = usage - std::min(usage, cache);
      least = std::min(least, *limit - std::min(*limit, held));
    }
  }
  return least;
}

/// Whole CPUs that the tightest quota keeps busy, and at least one.
inline std::uint64_t cgroup_cpus(const std::filesystem::path& root) {
  std::uint64_t least = no_limit;
  const auto apply = [&](std::optional<std::uint64_t> quota, std::optional<std::uint64_t> period) {
    if (quota && period.value_or(0) > 0) least = std::min(least, *quota / *period);
  };
  for (const auto& folder : cgroup_folders(root, "cpu")) {
    apply(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
    apply(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return std::max<std::uint64_t>(least, 1);
}

}  // namespace moraine::detail::os
