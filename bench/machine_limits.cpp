// machine_limits [FILE]: prints the ceilings that speeds are quoted with, as one JSON object. Rates are in GB/s.
// With FILE it also times direct reads from that file's disk, in order and of random pages. What the machine lacks is
// left out.
#include <unistd.h>

#include <atomic>
#include <iomanip>
#include <iostream>
#include <random>
#include <sstream>
#include <thread>

#include "ceilings.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/file.hpp"
#include "moraine/os/topology.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

/// One stream of reads, for half a second or to the end of the file.
double disk_read_rate(const os::file& file) {
  constexpr std::int64_t piece = 16 * mib;
  const os::descriptor direct = file.open_direct();
  const os::pages buffer(piece);
  if (file.size() < piece) throw error(message(file.path().string(), ": too short to time; it needs 16 MiB"));
  std::uint64_t done = 0;
  double seconds = 0;
  for (; seconds < 0.5 && done + piece <= file.size(); done += piece) {
    seconds += bench::seconds_of([&] {
      if (::pread(direct.get(), buffer.data(), piece, done) == piece) return;
      throw error(message(file.path().string(), ": cannot be read directly"));
    });
  }
  return done / seconds;
}

/// Pages a second, from all over the file, with 64 on their way. That is how the n-gram table is read.
double random_read_rate(const os::file& file) {
  constexpr std::int64_t page = 4096;
  const os::descriptor direct = file.open_direct();
  std::atomic<std::uint64_t> done = 0;
  const double seconds = bench::seconds_of([&] {
    std::array<std::jthread, 64> readers;
    for (std::jthread& each : readers) {
      each = std::jthread([&](const std::stop_token& stop) {
        alignas(page) std::array<std::byte, page> buffer{};
        std::mt19937_64 random(std::random_device{}());
        while (!stop.stop_requested() &&
               ::pread(direct.get(), buffer.data(), page, random() % (file.size() / page) * page) == page)
          ++done;
      });
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    for (std::jthread& each : readers) each.request_stop();
  });
  return static_cast<double>(done) / seconds;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count > 2 || (count == 2 && arguments[1][0] == '-')) throw error("usage: machine_limits [FILE]");
  const int cores = static_cast<int>(os::usable_cores().size());
  std::ostringstream json;
  json << std::fixed << std::setprecision(2) << "{\"cores\": " << cores;
  const auto add = [&](const char* name, double rate) { json << ", \"" << name << "_gb_s\": " << rate / 1e9; };
  if (count == 2) {
    const os::file file(arguments[1]);
    add("disk", disk_read_rate(file));
    json << ", \"disk_random_reads_s\": " << random_read_rate(file);
  }

  std::optional<cpu::worker_pool> workers(cores);
  const os::pages pool = bench::touched_pool(*workers);
  add("ram", bench::ram_read_rate(*workers, pool));
  if (cores >= 6) add("ram_six_threads", bench::ram_read_rate(workers.emplace(6), pool));

#ifdef MORAINE_WITH_CUDA
  if (const auto gpu = bench::measure_gpu(pool)) {
    json << ", \"gpu\": " << std::quoted(gpu->name);
    add("vram", gpu->vram);
    add("link_copy", gpu->link_by_copy);
    add("link_mapped", gpu->link_by_mapped_read);
  }
#endif
  std::cout << json.str() << "}\n";
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
