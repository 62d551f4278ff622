// How a kernel's case is named, timed and reported.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <string>

#include "moraine/check/ceilings.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/mailbox.hpp"

namespace moraine::detail::bench {

/// One run of the kernels under test.
struct turn_cost {
  double bytes;           ///< That must come from memory: weights or state, or where there are none, activations.
  double operations = 0;  ///< Given only where there are enough tokens for arithmetic to be the limit.
};

/// A case takes about 20 ms. For a steadier figure there is --benchmark_repetitions.
inline void add_case(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name, body)->Iterations(4)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

/// `run(count)` does `count` times `turns` turns and waits for them. The time reported is that of one turn.
inline void measure(benchmark::State& state, turn_cost cost, double ceiling, int turns,
                    const std::function<void(int count)>& run) {
  constexpr double iteration_seconds = 0.0035;
  run(1);  // Wakes threads and loads code, which would make the next loop end too early.
  int count = 1;
  double seconds = 0;
  while ((seconds = seconds_of([&] { run(count); })) < iteration_seconds / 4) count *= 2;
  count = std::max(1, static_cast<int>(count * iteration_seconds / seconds));

  double mean = 0;
  while (state.KeepRunning()) {
    const double turn = seconds_of([&] { run(count); }) / count / turns;
    state.SetIterationTime(turn);
    mean += turn / state.max_iterations;
  }
  state.counters["GB/s"] = cost.bytes / mean / 1e9;
  state.counters["ceiling_GB/s"] = ceiling / 1e9;
  state.counters["share"] = cost.bytes / mean / ceiling;
  if (cost.operations > 0) state.counters["TOPS"] = cost.operations / mean / 1e12;
}

/// Two words, so that a filter for "tokens:4" does not find a prompt of 4,096.
inline std::string pass_name(int tokens) { return message(tokens <= max_step_rows ? "tokens:" : "prompt:", tokens); }

}  // namespace moraine::detail::bench
