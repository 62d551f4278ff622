// BF16 weights in the layout that a GPU keeps hyper-connections in.
#pragma once

#include "moraine/core/twelve_bits.hpp"
#include "ops/operands.hpp"

namespace moraine::test {

inline std::vector<std::byte> packed_in_twelve_bits(const std::vector<std::uint16_t>& weights, int columns) {
  return twelve_bits::pack(weights, columns, [](int count, const auto& body) {
    for (int i = 0; i < count; ++i) body(i);
  });
}

inline matrix_view in_twelve_bits(trial& test, const std::vector<std::uint16_t>& weights, int columns) {
  return twelve_bits::view(test.put(packed_in_twelve_bits(weights, columns)),
                           static_cast<int>(weights.size() / columns), columns);
}

}  // namespace moraine::test
