// Measures the rates that a plan does without, and that estimates and reports need.
#pragma once

#include "moraine/core/forms.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/engine/runner/rates.hpp"
#include "moraine/format/list.hpp"

namespace moraine::detail {

/// As `rate_of`. Whatever else runs on the machine can only slow a sample down, so the fastest counts.
template <class Move>
double best_rate_of(Move move, double seconds) {
  constexpr int samples = 4;
  double best = 0;
  for (int i = 0; i < samples; ++i) best = std::max(best, rate_of(move, seconds / samples));
  return best;
}

/// Weights a second that one thread applies to one token. The common formats are within a quarter of this one.
inline double measure_core() {
  constexpr int rows = 1024, columns = 2048;
  constexpr format_id format = format_id::iq4_nl;
  cpu::backend processor(1);
  const os::pages memory(4 * mib);
  arena room(memory.data(), memory.size());
  const op::linear product{
      {room.take<std::byte>(rows * info_of(format).row_bytes(columns)), format, layout_id::rows, rows, columns},
      with_form(room, {1, columns}, input_form::codes),
      room.take<float>(rows)};
  touch_pages({memory.data(), memory.size()}, processor.pool());
  const auto multiply = [&] {
    processor.run(product);
    return rows * columns;
  };
  return best_rate_of(multiply, 0.02);
}

/// Reads a second of a few bytes from all over a tensor, with as many under way as an n-gram table has.
inline double measure_small_reads(const gguf::model& file, const gguf::tensor& from, double seconds) {
  const std::uint64_t piece = std::min<std::uint64_t>(from.bytes, 64);
  std::vector<direct_reader::request> requests(1024);
  std::vector<std::byte> memory(requests.size() * piece);
  direct_reader reader(file);
  std::mt19937_64 random(std::random_device{}());
  const auto read = [&] {
    for (std::size_t i = 0; i < requests.size(); ++i)
      requests[i] = {&from, random() % (from.bytes - piece + 1), {&memory[i * piece], piece}};
    reader.read(requests);
    return requests.size();
  };
  return rate_of(read, seconds);
}

}  // namespace moraine::detail
