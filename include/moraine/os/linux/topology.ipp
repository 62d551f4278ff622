#pragma once

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <map>
#include <memory>

#include "moraine/core/error.hpp"
#include "moraine/os/linux/cgroup.hpp"
#include "moraine/os/topology.hpp"

namespace moraine::detail::os {

std::vector<int> usable_cores(const std::filesystem::path& root) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> unused(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_topology_load(topology) != 0 || hwloc_get_cpubind(topology, unused.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    throw error("cannot read the CPU topology");
  }

  std::multimap<int, int, std::greater<>> by_kind;  // hwloc numbers kinds of core from the slowest.
  for (hwloc_obj_t cpu = nullptr; (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    if (!hwloc_bitmap_isset(unused.get(), cpu->os_index)) continue;
    by_kind.emplace(hwloc_cpukinds_get_by_cpuset(topology, cpu->cpuset, 0), cpu->os_index);
    if (const auto* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu)) {
      hwloc_bitmap_andnot(unused.get(), unused.get(), core->cpuset);
    }
  }
  if (by_kind.empty()) throw error("the CPU topology lists none of the CPUs that this process may use");

  std::vector<int> cores;
  const std::uint64_t quota = cgroup_cpus(root);
  for (const auto& [kind, cpu] : by_kind) {
    if (cores.size() < quota) cores.push_back(cpu);
  }
  return cores;
}

bool pin_this_thread(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);  // Leaves the set empty if `cpu` is out of range, and the call then fails.
  return ::sched_setaffinity(0, sizeof only, &only) == 0;
}

}  // namespace moraine::detail::os
