// Checks Moraine's decoder and kernel for the new format against the format's plain definition.
#include <cmath>
#include <cstdio>
#include <moraine/cpu/linear.hpp>
#include <moraine/format/decode.hpp>
#include <random>

#include "q1_0.hpp"

int main() try {
  using moraine::format::q1_0;
  constexpr int rows = 20, columns = 384;
  std::mt19937 random(1);

  std::vector<std::byte> blocks;
  std::vector<float> plain;
  for (int block = 0; block < rows * columns / 128; ++block) {
    const int exponent = block % 5;  // Of the scale, which an F16 stores plus 15, from bit 10 on.
    blocks.insert(blocks.end(), {std::byte{0}, static_cast<std::byte>((15 + exponent) << 2)});
    for (int byte = 0; byte < 16; ++byte) {
      const auto bits = random() % 256;
      blocks.push_back(static_cast<std::byte>(bits));
      for (int bit = 0; bit < 8; ++bit) plain.push_back(std::ldexp(bits >> bit & 1 ? 1.0F : -1.0F, exponent));
    }
  }

  std::vector<float> decoded(plain.size());
  moraine::decode<q1_0>(blocks.data(), decoded);
  std::printf("decode %s\n", decoded == plain ? "agrees" : "differs");

  // Whole numbers with 127 in every group of 32 lose nothing in 8 bits, so the products must be exact.
  std::vector<float> in(columns), out(rows), expected(rows);
  for (int c = 0; c < columns; ++c) in[c] = c % 32 == 0 ? 127 : static_cast<int>(random() % 255) - 127;
  for (int i = 0; i < rows * columns; ++i) expected[i / columns] += plain[i] * in[i % columns];
  moraine::cpu::linear(moraine::weight_matrix<q1_0>(blocks, rows, columns), in, out);
  std::printf("linear %s\n", out == expected ? "agrees" : "differs");
  return decoded != plain || out != expected;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
