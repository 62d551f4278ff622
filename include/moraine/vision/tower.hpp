// A picture's encoder as data: its sizes, and where its weights lie.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "moraine/core/patch_ops.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

/// Weights that are needed at one time. They reach a processor together, so their places are offsets.
struct tower_part {
  struct load {
    const gguf::tensor* tensor;
    std::uint64_t offset;
    bool as_floats;  ///< Otherwise as stored.
  };

  std::vector<load> loads;
  std::uint64_t bytes = 0;
};

struct tower_matrix {
  std::uint64_t offset = 0;
  format_id format{};
  int rows = 0, columns = 0;
  std::optional<std::uint64_t> bias{};
};

struct tower_norm {
  std::uint64_t gain = 0, bias = 0;
};

struct tower_block {
  tower_norm before_attention, before_ffn;
  tower_matrix qkv, output, up, down;
};

struct tower {
  int width = 0, heads = 0;
  int patch_side = 0;   ///< In pixels.
  int window = 0;       ///< The side, in patches, of those that become one token.
  int table_side = 0;   ///< Of the position table.
  float rope_base = 0;  ///< 0: nothing turns.
  float epsilon = 0;
  std::array<float, 3> mean{}, deviation{};

  std::vector<tower_part> parts;  ///< What comes before the blocks, each block, and what follows.
  std::uint64_t table = 0;
  std::vector<tower_matrix> frames;  ///< A still picture is each frame of a video's patch.
  std::vector<tower_block> blocks;
  tower_norm last_norm;
  std::vector<tower_matrix> merger;  ///< With the exact GELU between them.

  int token_side() const { return window * patch_side; }
  int output_width() const { return merger.back().rows; }

  /// Parts take turns in two buffers, so that one fills while the other is read.
  static constexpr int buffers = 2;

  std::uint64_t buffer_bytes(int buffer) const {
    std::uint64_t most = 0;
    for (std::size_t i = buffer; i < parts.size(); i += buffers) most = std::max(most, parts[i].bytes);
    return most;
  }

  /// RAM for all parts, or else for the buffers.
  std::uint64_t ram_bytes(bool all) const {
    std::uint64_t sum = 0;
    for (const tower_part& each : parts) sum += each.bytes;
    return all ? sum : buffer_bytes(0) + buffer_bytes(1);
  }
};

}  // namespace moraine::detail
