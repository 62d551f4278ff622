// Measures how fast this machine moves experts.
#pragma once

#include <atomic>
#include <random>

#include "moraine/memory/background_reader.hpp"
#include "moraine/memory/expert_store.hpp"
#include "moraine/memory/traffic.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

/// Bytes a second of `move()`, which returns its bytes, when it is repeated for at least so long.
template <class Move>
double rate_of(Move move, double seconds) {
  const auto began = std::chrono::steady_clock::now();
  double bytes = 0;
  do bytes += static_cast<double>(move());
  while (seconds_since(began) < seconds);
  return bytes / seconds_since(began);
}

/// RAM that is larger than any cache, and the threads that would compute experts from it.
class ram_trial {
 public:
  explicit ram_trial(int threads) : pool_(threads), memory_(256 * mib) {
    touch_pages({memory_.data(), memory_.size()}, pool_);
  }

  /// Returns the bytes that it read.
  std::uint64_t read() {
    constexpr std::size_t line = 64;
    pool_.for_each(static_cast<int>(memory_.size() / mib), [&](int piece) {
      const volatile std::byte* start = memory_.data() + piece * mib;
      for (std::size_t offset = 0; offset < mib; offset += line) std::ignore = std::byte{start[offset]};
    });
    return memory_.size();
  }

 private:
  cpu::worker_pool pool_;
  os::pages memory_;
};

/// `upload()` copies some MiB from pinned RAM to the GPU, waits, and returns their number of bytes.
template <class Upload>
transfer_rates measure_transfers(Upload upload, ram_trial& ram) {
  constexpr double sample = 0.025;
  constexpr int most_samples = 20, steady_samples = 4;
  transfer_rates found{0, 0, 0, 0};
  // An idle link runs at a fraction of its speed, and takes a while to wake.
  for (int i = 0, steady = 0; i < most_samples && steady < steady_samples; ++i) {
    const double rate = rate_of(upload, sample);
    steady = rate > 1.1 * found.link ? 0 : steady + 1;
    found.link = std::max(found.link, rate);
  }
  const auto read = [&] { return ram.read(); };
  {
    // On a desktop the two share the RAM's channels.
    const std::jthread beside([&] { found.cpu_beside_link = rate_of(read, 2 * sample); });
    found.link_beside_cpu = rate_of(upload, 2 * sample);
  }
  found.cpu = rate_of(read, sample);
  return found;
}

/// Bytes a second of pieces like an expert's matrices, from all over a tensor.
inline double measure_disk(const gguf::model& file, const gguf::tensor& from) {
  const std::uint64_t piece = std::min(from.bytes, mib / 2);
  const os::pages memory(64 * piece);
  background_reader reader(file);
  std::mt19937_64 random(std::random_device{}());  // A drive has a cache of its own.
  const auto read = [&](std::uint64_t pieces) {
    std::vector<direct_reader::request> requests(pieces);
    for (std::uint64_t i = 0; i < pieces; ++i)
      requests[i] = {&from, random() % (from.bytes - piece + 1), {memory.data() + i * piece, piece}};
    reader.finish(reader.start(std::move(requests)));
    return pieces * piece;
  };
  read(64);  // It may have been asleep, and the buffers are untouched.
  return rate_of([&] { return read(64); }, 0.1);
}

}  // namespace moraine::detail
