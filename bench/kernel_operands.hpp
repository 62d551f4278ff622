// Flash-Next's shapes, and random weights and activations to time kernels on.
#pragma once

#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "moraine/check/ceilings.hpp"
#include "moraine/core/arena.hpp"
#include "moraine/core/backend.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail::bench {

inline constexpr int width = 2560, expert_width = 640, experts_used = 10;

struct matrix_shape {
  int rows, columns;
};

/// DeltaNet's input and output projections, which are most of the quantized dense weights.
inline constexpr matrix_shape dense_shapes[] = {{10240, width}, {width, 6144}};

/// What published files have for an expert's last matrix, whose rows blocks of 256 do not divide.
inline std::vector<format_id> down_formats(format_id gate_up) {
  using enum format_id;
  if (gate_up == tqk6 && std::ranges::count(format_table, tqk7, &format_info::id) > 0) return {tqk7};
  if (gate_up == nvfp4 || is_trellis(gate_up)) return {gate_up};
  if (gate_up == mxfp4) return {iq4_nl, q2_0, mxfp4};
  return {iq4_nl, q2_0};
}

/// Gyro's files rotate their experts' inputs in blocks of this size.
inline constexpr int rotation_block = 128;

struct matrix {
  format_id format;
  layout_id layout;
  int rows, columns;

  std::int64_t bytes() const { return rows * info_of(format).row_bytes(columns); }
  double operations(double tokens) const { return 2 * tokens * rows * columns; }
  matrix_view at(const std::byte* data) const { return {data, format, layout, rows, columns}; }
  op::expert_matrix in_expert(std::int64_t offset) const { return {format, rows, columns, offset}; }
  bool operator==(const matrix&) const = default;
};

inline matrix gate_up_of(format_id format) { return {format, layout_id::rows, 2 * expert_width, width}; }
inline matrix down_of(format_id format) { return {format, layout_id::rows, width, expert_width}; }

/// A whole number of tiles. Every bit is random, since the speed of a codebook depends on which entries are read,
/// but a block is drawn again until its weights are of moderate size, since infinities and denormals may cost time.
inline std::vector<std::byte> random_weights(const format_info& format, layout_id layout) {
  using tiles = layout::tiles;
  constexpr int pieces = 16;
  const auto piece_bytes = static_cast<int>(format.row_bytes(tiles::width));
  std::vector<std::byte> blocks(at(tiles::height * pieces, piece_bytes));
  std::vector<float> weights(format.weights_per_block);
  std::minstd_rand random(1);
  const auto moderate = [](float weight) { return weight == 0 || (std::isnormal(weight) && std::abs(weight) <= 64); };
  const auto large = [](float weight) { return std::abs(weight) >= 0.5F; };
  for (std::size_t start = 0; start < blocks.size(); start += format.block_bytes) {
    do {
      std::generate_n(&blocks[start], format.block_bytes, [&] { return static_cast<std::byte>(random() >> 8); });
      decode(format.id, &blocks[start], weights);
    } while (!std::ranges::all_of(weights, moderate) || std::ranges::none_of(weights, large));
  }
  if (layout == layout_id::rows) return blocks;
  std::vector<std::byte> packed(blocks.size());
  tiles::pack(blocks.data(), pieces, piece_bytes, packed.data());
  return packed;
}

/// Fills `bytes` bytes with repeats of their first `period`.
template <class Backend>
void repeat(Backend& backend, std::byte* start, std::uint64_t period, std::uint64_t bytes) {
  for (std::uint64_t done = period; done < bytes; done *= 2) {
    backend.copy(start + done, start, std::min(done, bytes - done));
  }
}

/// The same with a pattern in RAM.
template <class Backend>
void fill(Backend& backend, std::byte* start, std::span<const std::byte> pattern, std::uint64_t bytes) {
  backend.copy(start, pattern.data(), std::min(pattern.size(), bytes));
  repeat(backend, start, pattern.size(), bytes);
  backend.wait();
}

/// Copies of some adjacent matrices, dealt out so that none comes again until all others have pushed it out of the
/// caches.
class cold_weights {
 public:
  explicit cold_weights(std::byte* pool) : pool_(pool) {}

  /// Unless the pool has these already, writes one copy and calls `spread(pool, its bytes, copies)` for the others.
  template <class Backend, class Spread>
  void hold(Backend& backend, const std::vector<matrix>& matrices, Spread spread) {
    if (matrices == held_) return;
    held_ = matrices;
    bytes_ = 0;
    for (const auto& each : matrices) {
      auto& pattern = patterns_[{each.format, each.layout}];
      if (pattern.empty()) pattern = random_weights(info_of(each.format), each.layout);
      fill(backend, pool_ + bytes_, pattern, each.bytes());
      bytes_ += each.bytes();
    }
    order_.resize(pool_bytes / bytes_);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::shuffle(order_, std::minstd_rand(1));
    spread(pool_, bytes_, static_cast<int>(order_.size()));
  }

  /// Of one copy.
  std::int64_t bytes() const { return bytes_; }

  std::byte* next() { return pool_ + order_[dealt_++ % order_.size()] * bytes_; }

 private:
  std::byte* pool_;
  std::map<std::pair<format_id, layout_id>, std::vector<std::byte>> patterns_;
  std::vector<matrix> held_;
  std::int64_t bytes_ = 0;
  std::vector<int> order_;
  std::size_t dealt_ = 0;
};

/// Room for every form.
inline activations take_activations(arena& memory, int rows, int columns) {
  const std::int64_t count = at(rows, columns);
  return {rows,
          columns,
          memory.take<float>(count),
          memory.take<std::uint16_t>(count),
          memory.take<std::int8_t>(count),
          memory.take<group_scale>(count / group_size)};
}

template <class Backend>
activations random_activations(Backend& backend, arena& memory, int rows, int columns) {
  std::vector<float> sample(1 << 16);
  std::minstd_rand random(1);
  std::ranges::generate(sample, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  const activations all = take_activations(memory, rows, columns);
  fill(backend, reinterpret_cast<std::byte*>(all.values), std::as_bytes(std::span(sample)),
       at(rows, columns) * sizeof(float));
  activations others = all;
  others.values = nullptr;
  backend.run(op::convert{all.values, others});
  backend.wait();
  return all;
}

/// The start of `all` in another shape, and in only one form.
inline activations reshaped(const activations& all, int rows, int columns, input_form form) {
  if (form == input_form::codes) return {rows, columns, nullptr, nullptr, all.codes, all.scales};
  return {rows, columns, all.values, form == input_form::bf16 ? all.bf16 : nullptr};
}

}  // namespace moraine::detail::bench
