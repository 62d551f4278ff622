// Buffers of one's own for out = relu(weights . in + bias), and the plain way to compute that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <moraine/format/decode.hpp>
#include <random>
#include <vector>

struct problem {
  using format = moraine::format::q4_0;
  static constexpr int rows = 100, columns = 512, tokens = 3;

  std::vector<std::byte> weights = std::vector<std::byte>(rows * moraine::row_bytes<format>(columns));
  std::vector<float> in = std::vector<float>(tokens * columns), bias = std::vector<float>(rows);
  std::vector<float> out = std::vector<float>(tokens * rows, NAN);

  problem() {
    std::mt19937 random(1);
    for (auto& each : weights) each = static_cast<std::byte>(random());
    // A block starts with an F16 scale. This makes it about 1/16.
    for (std::size_t block = 0; block < weights.size(); block += format::block_bytes)
      weights[block + 1] = std::byte{44};
    for (float& each : in) each = std::uniform_real_distribution(-1.0F, 1.0F)(random);
    for (float& each : bias) each = std::uniform_real_distribution(-4.0F, 4.0F)(random);
  }

  /// Says whether `out` is right, and returns the exit status.
  int check() const {
    std::vector<float> plain(rows * columns);
    moraine::decode<format>(weights.data(), plain);
    int wrong = 0;
    for (int i = 0; i < tokens * rows; ++i) {
      double sum = bias[i % rows], slack = 0;
      for (int c = 0; c < columns; ++c) {
        const double weight = plain[i % rows * columns + c];
        sum += weight * in[i / rows * columns + c];
        slack += std::abs(weight) / 254;  // The kernels round `in` to 8 bits.
      }
      wrong += !(std::abs(out[i] - std::max(sum, 0.0)) <= slack);
    }
    std::printf("%d of %d results are wrong\n", wrong, tokens * rows);
    return wrong > 0;
  }
};
