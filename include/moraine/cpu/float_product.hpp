// Products of F32, F16 and BF16 weights with F32 activations.
#pragma once

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// Rows [row, row + Rows) times `Chunk` tokens. Each result is summed in an order that only `Chunk` decides.
template <class Isa, float_format Format, int Rows, int Chunk>
MORAINE_INLINE void multiply_rows(const product& job, const weight_stream& stream, int row,
                                  const float* const (&in)[Chunk], float* out) {
  using floats = Isa::floats;
  constexpr int chains = Chunk == 1 ? 4 : 1;  // Of additions for each result, to hide their latency.
  const std::int64_t stride = row_bytes<Format>(job.in.columns);
  const std::byte* weights = job.weights + row * stride;
  floats totals[Rows][Chunk][chains] = {};
  for (std::int64_t column = 0; column < job.in.columns; column += group_size) {
    stream.advance<Rows * group_size * Format::block_bytes>(weights + Rows * column * Format::block_bytes);
    MORAINE_UNROLL
    for (std::int64_t i = 0; i < group_size / Isa::lanes; ++i) {
      const std::int64_t j = column + i * Isa::lanes;
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const floats weight = Isa::template widen<Format>(weights + r * stride + j * Format::block_bytes);
        MORAINE_UNROLL
        for (int t = 0; t < Chunk; ++t) {
          floats& total = totals[r][t][i % chains];
          total = Isa::fma(weight, load<Isa>(in[t] + j), total);
        }
      }
    }
  }
  MORAINE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    MORAINE_UNROLL
    for (int t = 0; t < Chunk; ++t) {
      MORAINE_UNROLL
      for (int i = 1; i < chains; ++i) totals[r][t][0] += totals[r][t][i];
      out[at(t, job.out_stride) + row + r] = Isa::sum(totals[r][t][0]);
    }
  }
}

/// Every row, for tokens [first, first + Chunk).
template <class Isa, float_format Format, int Chunk>
void multiply_chunk(const product& job, int first) {
  const float* in[Chunk];
  for (int t = 0; t < Chunk; ++t) in[t] = job.in.values + at(job.input_row(first + t), job.in.columns);
  float* out = job.out + at(first, job.out_stride);
  const weight_stream stream(job.weights, job.rows * row_bytes<Format>(job.in.columns));
  int row = 0;
  if constexpr (Chunk > 1) {
    for (; row + 2 <= job.rows; row += 2) multiply_rows<Isa, Format, 2>(job, stream, row, in, out);
  }
  for (; row < job.rows; ++row) multiply_rows<Isa, Format, 1>(job, stream, row, in, out);
}

template <class Isa, float_format Format>
void multiply_floats(const product& job) {
  int first = 0;
  for (; first + 4 <= job.tokens; first += 4) multiply_chunk<Isa, Format, 4>(job, first);
  for (; first < job.tokens; ++first) multiply_chunk<Isa, Format, 1>(job, first);
}

}  // namespace moraine::detail::cpu
