#pragma once

#include <algorithm>

#include "moraine/core/base.hpp"
#include "moraine/core/checked.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/windows/api.hpp"

namespace moraine::detail::os {
namespace {

constexpr std::uint64_t large_page = 2 * mib;

/// They need the right to lock pages in memory, which few accounts have.
bool may_use_large_pages() {
  HANDLE token = nullptr;
  if (!::OpenProcessToken(::GetCurrentProcess(), TOKEN_ADJUST_PRIVILEGES, &token)) return false;
  const descriptor closer = owned(token);
  TOKEN_PRIVILEGES wanted{1, {{{}, SE_PRIVILEGE_ENABLED}}};
  return ::LookupPrivilegeValueW(nullptr, L"SeLockMemoryPrivilege", &wanted.Privileges[0].Luid) &&
         ::AdjustTokenPrivileges(token, FALSE, &wanted, 0, nullptr, nullptr) && ::GetLastError() == ERROR_SUCCESS;
}

/// Null if the system refuses, as it does once its RAM is in small pieces.
void* take_large_pages(std::uint64_t bytes) {
  constexpr std::uint64_t worth_trying = 32 * mib;
  if (bytes < worth_trying || !may_use_large_pages()) return nullptr;
  return ::VirtualAlloc(nullptr, round_up(bytes, large_page), MEM_RESERVE | MEM_COMMIT | MEM_LARGE_PAGES,
                        PAGE_READWRITE);
}

/// Only what is committed counts against the page file, so the addresses before the boundary cost nothing.
void* take_small_pages(std::uint64_t bytes) {
  auto* reserved = static_cast<std::byte*>(::VirtualAlloc(nullptr, bytes + large_page, MEM_RESERVE, PAGE_NOACCESS));
  if (!reserved) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(reserved);
  void* taken = ::VirtualAlloc(reserved + (round_up(address, large_page) - address), bytes, MEM_COMMIT, PAGE_READWRITE);
  if (!taken) ::VirtualFree(reserved, 0, MEM_RELEASE);
  return taken;
}

MEMORYSTATUSEX memory_status() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (!::GlobalMemoryStatusEx(&status)) throw error("cannot measure the RAM: " + cause_of(::GetLastError()).message());
  return status;
}

}  // namespace

pages::pages(std::uint64_t bytes) {
  if (bytes == 0) return;
  if (checked_add(bytes, large_page)) {
    void* large = take_large_pages(bytes);
    data_ = static_cast<std::byte*>(large ? large : take_small_pages(bytes));
  }
  if (!data_) {
    throw does_not_fit(message("the system refused ", bytes / mib, " MiB of RAM; a larger page file may help"));
  }
  size_ = bytes;
}

pages::~pages() {
  MEMORY_BASIC_INFORMATION region{};
  if (data_ && ::VirtualQuery(data_, &region, sizeof region)) ::VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

std::uint64_t system_ram_bytes(const std::filesystem::path& /*root*/) { return memory_status().ullAvailPhys; }

std::uint64_t free_ram_bytes(const std::filesystem::path& root) { return system_ram_bytes(root); }

// Other programs can go to the page file as far as that has room. Windows itself stays.
std::uint64_t most_ram_bytes(const std::filesystem::path& /*root*/) {
  constexpr std::uint64_t system_bytes = 2 * gib;
  const MEMORYSTATUSEX status = memory_status();
  const std::uint64_t beside_system = status.ullTotalPhys - std::min(status.ullTotalPhys, system_bytes);
  return std::max(status.ullAvailPhys, std::min(beside_system, status.ullAvailPageFile));
}

std::optional<std::uint64_t> free_commit_bytes() { return memory_status().ullAvailPageFile; }

}  // namespace moraine::detail::os
