#pragma once

#include <sys/mman.h>

#include "moraine/core/base.hpp"
#include "moraine/core/checked.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/linux/cgroup.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail::os {

constexpr std::uint64_t huge_page = 2 * mib;

pages::pages(std::uint64_t bytes) {
  if (bytes == 0) return;
  // mmap aligns to 4 KiB only, so map a huge page more than needed and return the ends.
  const std::uint64_t kept = round_up(bytes, huge_page);
  void* mapped = checked_add(bytes, 2 * huge_page)
                     ? ::mmap(nullptr, kept + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : MAP_FAILED;
  if (mapped == MAP_FAILED) throw does_not_fit(message("the system refused ", bytes / mib, " MiB of RAM"));

  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::uint64_t head = round_up(address, huge_page) - address;
  data_ = static_cast<std::byte*>(mapped) + head;
  size_ = bytes;
  if (head > 0) ::munmap(mapped, head);
  ::munmap(data_ + kept, huge_page - head);
  ::madvise(data_, kept, MADV_HUGEPAGE);
}

pages::~pages() {
  if (data_) ::munmap(data_, round_up(size_, huge_page));
}

namespace {

/// ZFS shrinks its cache on demand, down to a minimum, but the kernel counts it as used.
std::uint64_t zfs_spare_bytes(const std::filesystem::path& root) {
  std::ifstream in(root / "proc/spl/kstat/zfs/arcstats");
  std::uint64_t size = 0, least = 0, type = 0;  // A line is "size 4 1234".
  for (std::string word; in >> word;) {
    if (word == "size") in >> type >> size;
    if (word == "c_min") in >> type >> least;
  }
  return size - std::min(size, least);
}

}  // namespace

std::uint64_t system_ram_bytes(const std::filesystem::path& root) {
  const auto meminfo = root / "proc/meminfo";
  const auto available_kib = number_after(meminfo, "MemAvailable:");
  if (!available_kib) throw error(message(meminfo.string(), ": cannot read MemAvailable"));
  return *available_kib * 1024 + zfs_spare_bytes(root);
}

std::uint64_t free_ram_bytes(const std::filesystem::path& root) {
  return std::min(system_ram_bytes(root), cgroup_free_bytes(root));
}

std::uint64_t most_ram_bytes(const std::filesystem::path& root) {
  const auto bytes = [&](const char* label) { return number_after(root / "proc/meminfo", label).value_or(0) * 1024; };
  const std::uint64_t programs = bytes("AnonPages:") + bytes("Shmem:"), total = bytes("MemTotal:");
  const std::uint64_t held = programs - std::min(programs, bytes("SwapFree:")) + bytes("Unevictable:");
  return std::min(std::max(total - std::min(total, held), system_ram_bytes(root)), cgroup_free_bytes(root));
}

std::optional<std::uint64_t> free_commit_bytes() { return std::nullopt; }

}  // namespace moraine::detail::os
