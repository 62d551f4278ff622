#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "support/system.hpp"

namespace moraine::test {

using std::filesystem::perms;

std::uint64_t peak_ram_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * std::uint64_t{1024};
}

std::chrono::microseconds processor_time() { return std::chrono::microseconds(std::clock()); }

std::shared_ptr<void> take_address_space(std::uint64_t left) {
  std::uint64_t mapped_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages;
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  const rlimit lowered{mapped_pages * getpagesize() + left, before.rlim_max};
  if (setrlimit(RLIMIT_AS, &lowered) != 0) return nullptr;
  return std::shared_ptr<rlimit>(new rlimit(before), [](const rlimit* old) {
    setrlimit(RLIMIT_AS, old);
    delete old;
  });
}

void extend_sparsely(const std::filesystem::path& path, std::uint64_t bytes) { resize_file(path, bytes); }

bool is_private(const std::filesystem::path& path) {
  return (status(path).permissions() & ~perms::owner_all) == perms::none;
}

void open_to_everyone(const std::filesystem::path& path) { permissions(path, perms::all); }

}  // namespace moraine::test
