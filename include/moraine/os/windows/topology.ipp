#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "moraine/os/topology.hpp"
#include "moraine/os/windows/api.hpp"

namespace moraine::detail::os {
namespace {

constexpr int group_size = 64;

/// A product waits for its slowest thread, and eight performance cores alone have been seen to beat them together with
/// eight efficiency cores, by 190 tokens a second to 148. A laptop's two or four need the help.
constexpr std::size_t enough_performance_cores = 6;

/// The CPUs of a group that the process may use. Only a process that lies in one group can have been confined.
KAFFINITY allowed_in(WORD group) {
  DWORD_PTR own = 0, all = 0;
  GROUP_AFFINITY present{};
  const bool confined = ::GetProcessAffinityMask(::GetCurrentProcess(), &own, &all) && own != all &&
                        ::GetThreadGroupAffinity(::GetCurrentThread(), &present);
  if (!confined) return ~KAFFINITY{0};
  return group == present.Group ? own : 0;
}

}  // namespace

std::vector<int> usable_cores(const std::filesystem::path& /*root*/) {
  using record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  ::GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  if (!::GetLogicalProcessorInformationEx(RelationProcessorCore, reinterpret_cast<record*>(records.data()), &size)) {
    throw error("cannot read the CPU topology");
  }

  std::multimap<int, int, std::greater<>> by_kind;  // Windows numbers kinds of core from the slowest.
  for (std::size_t at = 0; at < size;) {
    const auto& core = *reinterpret_cast<const record*>(&records[at]);
    const GROUP_AFFINITY& place = core.Processor.GroupMask[0];
    if (const KAFFINITY cpus = place.Mask & allowed_in(place.Group)) {
      by_kind.emplace(core.Processor.EfficiencyClass, place.Group * group_size + std::countr_zero(cpus));
    }
    at += core.Size;
  }
  if (by_kind.empty()) throw error("the CPU topology lists none of the CPUs that this process may use");

  const int fastest = by_kind.begin()->first;
  if (by_kind.count(fastest) >= enough_performance_cores) by_kind.erase(by_kind.upper_bound(fastest), by_kind.end());
  const auto cpus = std::views::values(by_kind);
  return {cpus.begin(), cpus.end()};
}

bool pin_this_thread(int cpu) {
  if (cpu < 0) return false;
  GROUP_AFFINITY only{};
  only.Group = static_cast<WORD>(cpu / group_size);
  only.Mask = KAFFINITY{1} << cpu % group_size;
  return ::SetThreadGroupAffinity(::GetCurrentThread(), &only, nullptr);
}

}  // namespace moraine::detail::os
