#pragma once

#include "moraine/engine/runner/timing.hpp"
#include "moraine/memory/table_reader.hpp"
#include "moraine/model/weights.hpp"
#include "moraine/plan/speed.hpp"

namespace moraine {

void time_machine(machine& host, int threads, const gguf::model* file) {
  using namespace detail;
  host.core_rate = measure_core();
  if (!host.gpus.empty()) {
    host.ram_rate = host.gpus.front().rates.cpu;
  } else if (os::free_ram_bytes() > gib) {
    ram_trial ram(std::min(threads, host.cores));
    host.ram_rate = best_rate_of([&] { return ram.read(); }, 0);
  }
  if (!file) return;
  auto memory = arena::counting();
  const gguf::tensor* table = bind_weights(*file, read_config(*file), {}, memory).ngram_table;
  if (!table || table->bytes <= table_reader::cache_bytes) return;
  constexpr double from_ram = 1e9;
  host.disk_reads = table_reader(*file, *table, 0).in_ram() ? from_ram : measure_small_reads(*file, *table, 0.1);
}

}  // namespace moraine
