// What the references of a layer's blocks share.
#pragma once

#include <optional>

#include "moraine/check/layer_record.hpp"
#include "moraine/check/matrices.hpp"

namespace moraine::detail {

/// Positions from `first` to `end` are checked. Those from `decoded` on went through the engine one at a time.
struct checked_rows {
  int first, decoded, end;

  int count() const { return end - first; }
};

/// (checked rows, width)
struct block_outputs {
  table right, faulty;
  std::optional<table> rounded{};  ///< If keys or values are stored in 4 bits: `right`, with those rounded.
};

namespace reference {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline void add_scaled(float* to, float factor, const float* from, int count) {
  for (int i = 0; i < count; ++i) to[i] += factor * from[i];
}

inline void softmax(std::vector<float>& x) {
  const float top = std::ranges::max(x);
  double total = 0;
  for (float& each : x) total += each = std::exp(each - top);
  for (float& each : x) each /= total;
}

/// One layer of a file, and what the engine showed of it.
struct layer {
  const gguf::model& file;
  model_config model;
  int number;
  const recorded_layer& seen;
  checked_rows rows;
  cpu::worker_pool& pool;
  tensor_reader weights{file, message("blk.", number, "."), model.aliases, pool};

  const layer_config& own() const { return model.layers.at(number); }

  /// From a position to the end.
  table shown(probed what, int first) const {
    table x{rows.end - first, model.width};
    for (int t = first; t < rows.end; ++t) {
      const auto row = seen.values.at(what)[t];
      if (std::ssize(row) != x.width) throw error(message("the engine did not show position ", t));
      std::ranges::copy(row, x[t - first]);
    }
    return x;
  }

  /// x = scale * x / sqrt(sum of squares / divisor + epsilon)
  void shorten(float* x, int size, int divisor, float scale = 1) const {
    const float factor = scale / std::sqrt(std::transform_reduce(x, x + size, x, 0.0F) / divisor + model.epsilon);
    for (int i = 0; i < size; ++i) x[i] *= factor;
  }

  /// x = N(x) * gain
  void normalize(float* x, const std::vector<float>& gain) const {
    const int size = static_cast<int>(gain.size());
    shorten(x, size, size);
    for (int i = 0; i < size; ++i) x[i] *= gain[i];
  }
};

}  // namespace reference
}  // namespace moraine::detail
