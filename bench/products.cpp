// Times each format's GPU products in both layouts and at every chunk, at Flash-Next's shapes, with a cold cache.
// Arguments, if any, are the names of the formats to time.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <string_view>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/cuda/backend.hpp"
#include "moraine/format/list.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

class rig {
 public:
  rig() : memory_(cuda::backend::allocate(capacity)), buffers_(memory_.get(), capacity) {
    // Bytes below 64 are finite in every float format and as every scale, and still vary the codebook entries read.
    std::vector<std::uint64_t> noise(weight_bytes / 8);
    std::ranges::generate(noise, [random = std::mt19937_64(1)]() mutable { return random() & 0x3f3f3f3f3f3f3f3f; });
    weights_ = buffers_.take<std::byte>(weight_bytes);
    inputs_ = buffers_.take<std::byte>(weight_bytes);
    out_ = buffers_.take<float>(weight_bytes);
    gpu_.copy(weights_, noise.data(), weight_bytes);
    gpu_.copy(inputs_, noise.data(), weight_bytes);
    gpu_.wait();
  }

  /// Microseconds for a dense product.
  double dense(const format_info& format, layout_id layout, int rows, int columns, int tokens) {
    return time(
        rows * format.row_bytes(columns), tokens <= max_window ? 40 : 4, [&](const std::byte* weights, int /*turn*/) {
          gpu_.run(
              op::linear{{weights, format.id, layout, rows, columns}, input(format, tokens, columns, tokens), out_});
        });
  }

  /// Microseconds for one matrix of each of `experts` experts, with `pairs` pairs apiece.
  double grouped(const format_info& format, int rows, int columns, int experts, int pairs, int chunk) {
    const arena::frame frame(buffers_);
    const std::int64_t bytes = rows * format.row_bytes(columns);
    const int turns = chunk == 1 ? 40 : 4, count = experts * ceil_div(pairs, chunk);
    std::vector<op::expert_tile> tiles;
    for (int e = 0; e < turns * experts; ++e) {
      for (int done = 0; done < pairs; done += chunk) {
        tiles.push_back({copy_of(bytes, e), e % experts * pairs + done, std::min(chunk, pairs - done)});
      }
    }
    auto* on_gpu = buffers_.take<op::expert_tile>(tiles.size());
    gpu_.copy(on_gpu, tiles.data(), std::span(tiles).size_bytes());
    gpu_.wait();
    return time(bytes, turns, [&](const std::byte* /*weights*/, int turn) {
      gpu_.run(op::expert_linear{{on_gpu + at(turn, count), count, chunk, nullptr},
                                 {format.id, rows, columns, 0},
                                 input(format, experts * pairs, columns, chunk),
                                 out_,
                                 rows});
    });
  }

 private:
  static constexpr std::uint64_t weight_bytes = 256 * mib, capacity = 7 * weight_bytes;

  const std::byte* copy_of(std::int64_t bytes, int number) const {
    const auto stride = round_up<std::uint64_t>(bytes, arena::alignment);
    return weights_ + number % (weight_bytes / stride) * stride;
  }

  activations input(const format_info& format, int rows, int columns, int pass_rows) const {
    const bool bf16 = gpu_.processor().form(format.id, pass_rows) == input_form::bf16;
    return {rows,
            columns,
            reinterpret_cast<float*>(inputs_),
            bf16 ? reinterpret_cast<std::uint16_t*>(inputs_) : nullptr,
            reinterpret_cast<std::int8_t*>(inputs_),
            reinterpret_cast<group_scale*>(inputs_ + weight_bytes / 2)};
  }

  /// The median of five replays of a graph in which each turn reads other weights.
  template <class Queue>
  double time(std::int64_t bytes, int turns, Queue queue) {
    const auto graph = gpu_.capture([&] {
      for (int turn = 0; turn < turns; ++turn) queue(copy_of(bytes, turn), turn);
    });
    std::array<double, 5> samples{};
    for (auto& sample : samples) {
      gpu_.zero(out_, weight_bytes);  // Flushes the L2 cache.
      gpu_.wait();
      const auto began = std::chrono::steady_clock::now();
      gpu_.launch(graph);
      gpu_.wait();
      sample = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() / turns;
    }
    std::ranges::sort(samples);
    return samples[2];
  }

  cuda::backend gpu_{0};
  std::shared_ptr<std::byte> memory_;
  arena buffers_;
  std::byte *weights_ = nullptr, *inputs_ = nullptr;
  float* out_ = nullptr;
};

void report(rig& bench, const format_info& format) {
  std::printf("%-8s", format.name);
  for (const int tokens : {1, 4, 32, 4096}) {
    std::printf(" |%7.1f", bench.dense(format, layout_id::rows, 10240, 2560, tokens));
    if (is_float(format.id)) {
      std::printf("%7s", "-");
    } else {
      std::printf("%7.1f", bench.dense(format, layout_id::tiles, 10240, 2560, tokens));
    }
  }
  std::printf(" |%7.1f", bench.grouped(format, 1280, 2560, 10, 1, 1));
  for (const int pairs : {20, 640}) {
    std::printf(" |%7.1f", bench.grouped(format, 1280, 2560, 48, pairs, 32));
    std::printf("%7.1f", bench.grouped(format, 1280, 2560, 48, pairs, 128));
  }
  std::printf("\n");
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string_view> names(arguments + 1, arguments + count);
  rig bench;
  std::puts(
      "Microseconds. Dense: 10240 x 2560, in the layouts rows and tiles. Experts: 1280 x 2560, at chunks 32 and 128.\n"
      "         |    1 token    |   4 tokens    |   32 tokens   |  4096 tokens  |10 x 1  | 48 x 20 pairs | 48 x 640 "
      "pairs");
  for (const auto& format : format_table) {
    if (names.empty() || std::ranges::count(names, format.name) > 0) report(bench, format);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
