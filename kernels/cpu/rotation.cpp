// Brings the input of a product into the basis of its weights.
#include <span>

#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

template <int Step>
void butterflies(float* values, int count, int block) {
  if (Step >= block) return;
  for (float* low = values; low < values + count; low += at(2, Step)) {
    for (int i = 0; i < Step; ++i) {
      const float first = low[i], second = low[i + Step];
      low[i] = first + second;
      low[i + Step] = first - second;
    }
  }
  if constexpr (2 * Step < input_rotation::longest_block) butterflies<2 * Step>(values, count, block);
}

void rotate_row(const kernel_table& kernels, const op::rotate& op, std::int64_t row) {
  float values[input_rotation::longest_block];
  for (int column = 0; column < op.out.columns; column += input_rotation::longest_block) {
    const int count = std::min(input_rotation::longest_block, op.out.columns - column);
    const std::int64_t start = row * op.out.columns + column;
    for (int i = 0; i < count; ++i) values[i] = op.in.values[start + i] * op.rotation.factors[column + i];
    butterflies<1>(values, count, op.rotation.block);
    kernels.store(values, count, op.out, start);
  }
}

}  // namespace

void backend::run(const op::rotate& op) {
  const std::span tiles(op.needed.tiles, op.needed.count);
  if (!op.needed.tiles)
    return for_each_item(pool_, op.out.rows, op.out.columns, [&](std::int64_t row) { rotate_row(kernels_, op, row); });
  for_each_item(pool_, std::ssize(tiles), at(op.needed.chunk, op.out.columns), [&](std::int64_t index) {
    const op::expert_tile& tile = tiles[index];
    for (int pair = 0; tile.expert && pair < tile.count; ++pair) rotate_row(kernels_, op, tile.first + pair);
  });
}

}  // namespace moraine::detail::cpu
