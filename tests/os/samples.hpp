// What the tests of both systems share.
#pragma once

#include <algorithm>
#include <random>

#include "moraine/core/base.hpp"
#include "moraine/os/read_queue.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

namespace os = detail::os;

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline void replace_file(const std::filesystem::path& path, std::string_view text,
                         os::readers who = os::readers::anyone) {
  os::output_file file(path, who);
  file.append(bytes_of(text));
  file.commit();
}

/// Random bytes that end part-way through a sector.
struct random_file : scratch_folder {
  random_file() {
    std::ranges::generate(bytes, random);
    write_file(path() / "random", bytes);
  }

  /// Reads the whole file, its last byte, nothing, and pieces of all sizes, each to an odd address between guards.
  std::uint64_t check_batch(os::read_queue& queue, const os::file& from) {
    std::vector<std::pair<std::size_t, std::size_t>> ranges{{0, bytes.size()}, {bytes.size() - 1, 1}, {4096, 0}};
    for (int i = 0; i < 200; ++i) {
      const std::size_t size = random() % (1 << i % 20);
      ranges.emplace_back(random() % (bytes.size() - size), size);
    }
    std::string expected = "#";
    for (const auto& [offset, size] : ranges) expected += bytes.substr(offset, size) + "#";
    std::string got(expected.size(), '#');
    std::vector<os::read_queue::request> requests;
    for (std::size_t place = 1; const auto& [offset, size] : ranges) {
      requests.push_back({&from, offset, std::as_writable_bytes(std::span(got).subspan(place, size))});
      place += size + 1;
    }
    queue.read(requests);
    BOOST_CHECK(got == expected);
    return got.size() - ranges.size() - 1;
  }

  std::mt19937 random{1};
  std::string bytes = std::string(3 * detail::mib + 1001, '\0');
};

/// Each system's tests define it.
bool can_read_directly(const os::file& from);

}  // namespace moraine::test
