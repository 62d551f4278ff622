// Which CPUs to compute on.
#pragma once

#include <filesystem>
#include <vector>

namespace moraine::detail::os {

/// One logical CPU for each physical core in the process's affinity mask, performance cores first, and no more of
/// them than the cgroup's quota pays for. Never empty. `root` is the folder that holds proc/ and sys/ for the quota.
/// On Windows, a CPU is numbered 64 * group + place, and efficiency cores count only beside fewer than six others.
std::vector<int> usable_cores(const std::filesystem::path& root = "/");

/// Keeps the calling thread on one logical CPU. Returns false if the system refuses, which costs only speed.
bool pin_this_thread(int cpu);

}  // namespace moraine::detail::os
