// machine_limits [FILE]: prints the ceilings that speeds are quoted with, as one JSON object. Rates are in GB/s.
// With a GGUF file it also times that file's disk, as experts and as the n-gram table's rows are read. What the machine
// lacks is left out.
#include <iomanip>
#include <iostream>
#include <sstream>

#include "moraine/check/ceilings.hpp"
#include "moraine/os/topology.hpp"

int main(int count, char** arguments) try {
  using namespace moraine;
  using namespace moraine::detail;
  if (count > 2 || (count == 2 && arguments[1][0] == '-')) throw error("usage: machine_limits [FILE]");
  const int cores = static_cast<int>(os::usable_cores().size());
  std::ostringstream json;
  json << std::fixed << std::setprecision(2) << "{\"cores\": " << cores;
  const auto add = [&](const char* name, double rate) { json << ", \"" << name << "_gb_s\": " << rate / 1e9; };
  if (count == 2) {
    machine host;
    measure_disk_rates(host, gguf::model(arguments[1]));
    add("disk", host.disk_rate);
    json << ", \"disk_random_reads_s\": " << host.disk_reads;
  }

  std::optional<cpu::worker_pool> workers(cores);
  const os::pages pool = touched_pool(*workers);
  add("ram", ram_read_rate(*workers, pool));
  if (cores >= 6) add("ram_six_threads", ram_read_rate(workers.emplace(6), pool));

#ifdef MORAINE_WITH_CUDA
  if (cuda::device_count() > 0) {
    json << ", \"gpu\": " << std::quoted(cuda::survey(0).name);
    const gpu_rates gpu = measure_gpu(0, pool);
    add("vram", gpu.vram);
    add("link_copy", gpu.link_by_copy);
    add("link_mapped", gpu.link_by_mapped_read);
  }
#endif
  std::cout << json.str() << "}\n";
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
