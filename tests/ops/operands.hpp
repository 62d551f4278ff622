// Random activations, and batches of rows from several sequences.
#pragma once

#include <random>

#include "moraine/core/half.hpp"
#include "ops/trial.hpp"

namespace moraine::test {

inline constexpr float norm_epsilon = 1e-6F;
inline constexpr float outlier = 1e4F;

/// Gives the same numbers with every standard library.
class dice {
 public:
  int below(int limit) { return static_cast<int>(std::uint64_t{engine_()} * limit >> 32); }

  /// Bell-shaped, with a deviation of 1 and all 24 bits in use.
  float normal() { return static_cast<float>((0.0 + engine_() + engine_() + engine_()) * 0x1p-31 - 3); }

  std::vector<float> normal(std::int64_t count, float deviation = 1, float mean = 0) {
    std::vector<float> values(count);
    for (float& value : values) value = mean + deviation * normal();
    return values;
  }

  std::vector<float> gains(int count) { return normal(count, 0.2F, 1); }

  /// A third of the rows have two outliers, and some have a group of zeros.
  std::vector<float> spiky(int rows, int columns) {
    auto values = normal(at(rows, columns));
    for (int row = 0; row < rows; ++row) {
      float* own = &values[at(row, columns)];
      const int kind = below(6);
      if (kind == 0 && columns > group_size) std::fill_n(own + below(columns / group_size) * group_size, group_size, 0);
      if (kind < 4) continue;
      for (const float sign : {1.0F, -1.0F}) own[below(columns)] = sign * (outlier + normal());
    }
    return values;
  }

  /// `count` distinct numbers below `limit`, in random order.
  std::vector<std::int32_t> distinct(int count, int limit) {
    std::vector<std::int32_t> numbers(limit);
    for (int i = 0; i < limit; ++i) numbers[i] = i;
    for (int i = 0; i < count; ++i) std::swap(numbers[i], numbers[i + below(limit - i)]);
    numbers.resize(count);
    return numbers;
  }

 private:
  std::mt19937 engine_;
};

struct run {
  int sequence, position, length;
};

struct batch {
  static constexpr int sequences = 6;  ///< More than any batch uses, so that some state must stay as it is.

  std::vector<run> runs;
  std::vector<row_info> info;
  int rows = 0;
  int position_limit = 0;

  batch(std::initializer_list<run> all) : runs(all) {
    for (const run& each : runs) {
      for (int i = 0; i < each.length; ++i) info.push_back({each.position + i, each.sequence, i, each.length});
      position_limit = std::max(position_limit, each.position + each.length);
    }
    rows = static_cast<int>(info.size());
    if (rows <= max_step_rows) position_limit += 1000;  // A graph is captured once for many positions.
  }

  batch_view on(trial& test) const { return {test.put(info), rows, position_limit, runs.size() == 1}; }

  /// Row `row - back` of `in`, or what the history of `depth` rows has where that precedes the run.
  const float* earlier(int row, int back, const std::vector<float>& in, const std::vector<float>& history, int depth,
                       int channels) const {
    const row_info& own = info[row];
    if (back <= own.offset) return &in[at(row - back, channels)];
    return &history[at(own.sequence * depth + depth + own.offset - back, channels)];
  }

  friend std::ostream& operator<<(std::ostream& out, const batch& b) {
    out << " runs";
    for (const run& each : b.runs) out << ' ' << each.length << '@' << each.position;
    return out;
  }
};

/// One token, steps, and longer batches, alone and shared. Many runs are shorter than the histories.
inline std::vector<batch> assorted_batches() {
  return {{{2, 19, 1}},
          {{1, 30, 2}},
          {{0, 13, 8}},
          {{3, 15, 1}, {0, 62, 4}, {4, 21, 3}},
          {{5, 10, 9}},
          {{1, 59, 37}},
          {{4, 126, 2}, {2, 17, 35}, {0, 11, 1}, {3, 40, 10}}};
}

}  // namespace moraine::test
