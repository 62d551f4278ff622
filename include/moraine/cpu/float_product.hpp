// Products of F32, F16 and BF16 weights with F32 activations.
#pragma once

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// Every row, for tokens [first, first + Chunk).
template <class Isa, float_format Format, int Chunk>
void multiply_floats(const product& job, int first) {
  using floats = Isa::floats;
  constexpr int chains = Chunk == 1 ? 4 : 2;  // Of additions for each token, to hide their latency.
  const int columns = job.in.columns;
  const float* in[Chunk];
  for (int t = 0; t < Chunk; ++t) in[t] = job.in.values + at(job.input_row(first + t), columns);
  const std::byte* weights = job.weights;
  const weight_stream stream(weights, job.rows * row_bytes<Format>(columns));
  for (int row = 0; row < job.rows; ++row) {
    floats totals[Chunk][chains] = {};
    for (int column = 0; column < columns; column += group_size, weights += group_size * Format::block_bytes) {
      stream.advance<group_size * Format::block_bytes>(weights);
      MORAINE_UNROLL
      for (int i = 0; i < group_size / Isa::lanes; ++i) {
        const floats weight = Isa::template widen<Format>(weights + i * Isa::lanes * Format::block_bytes);
        MORAINE_UNROLL
        for (int t = 0; t < Chunk; ++t) {
          totals[t][i % chains] = Isa::fma(weight, load<Isa>(in[t] + column + i * Isa::lanes), totals[t][i % chains]);
        }
      }
    }
    MORAINE_UNROLL
    for (int t = 0; t < Chunk; ++t) {
      MORAINE_UNROLL
      for (int i = 1; i < chains; ++i) totals[t][0] += totals[t][i];
      job.out[at(first + t, job.out_stride) + row] = Isa::sum(totals[t][0]);
    }
  }
}

template <class Isa, float_format Format>
void multiply_floats(const product& job) {
  int first = 0;
  for (; first + 4 <= job.tokens; first += 4) multiply_floats<Isa, Format, 4>(job, first);
  for (; first < job.tokens; ++first) multiply_floats<Isa, Format, 1>(job, first);
}

}  // namespace moraine::detail::cpu
