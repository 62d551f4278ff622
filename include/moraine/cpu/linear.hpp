// The engine's matrix product for the CPU, on the caller's buffers and thread. There is nothing to link.
#pragma once

#include <algorithm>
#include <vector>

#include "moraine/cpu/float_product.hpp"
#include "moraine/cpu/portable.hpp"
#include "moraine/format/weight_matrix.hpp"

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI2__)
#define MORAINE_HAS_AVX2
#include "moraine/cpu/x86/block_product.hpp"
#endif

namespace moraine::detail::cpu {

/// The best policy that the including source is compiled for.
#ifndef MORAINE_HAS_AVX2
using compiled_isa = portable;
#elif defined(__AVX512VNNI__) && defined(__AVX512VL__) && defined(__AVX512BW__)
using compiled_isa = avx512_vnni;
#elif defined(__AVXVNNI__)
using compiled_isa = avx_vnni;
#else
using compiled_isa = avx2;
#endif

/// Unlike `block_product::run`, this needs none of the engine's kernel tables.
template <class Isa, stored_format Format>
void multiply(const product& job) {
  if constexpr (float_format<Format>) {
    multiply_floats<Isa, Format>(job);
  } else {
#ifdef MORAINE_HAS_AVX2
    if constexpr (trellis_format<Format>) {
      return block_product<Isa, Format>::run(job);
    } else if (job.in.columns >= quad * group_size) {
      if (job.tokens >= block_product<Isa, Format>::least_panel_tokens) return multiply_panels<Isa, Format>(job);
      int first = 0;
      for (; first + 2 <= job.tokens; first += 2) dot_product<Isa, Format, 2>::run(job, first);
      if (first < job.tokens) dot_product<Isa, Format, 1>::run(job, first);
      return;
    }
#endif
    portable_product<Isa, Format>::run(job);
  }
}

}  // namespace moraine::detail::cpu

#undef MORAINE_HAS_AVX2

namespace moraine::cpu {

/// Calls `finish(token, row, value)` once with the product of each row of `weights` and each token of `in`, which is
/// (tokens, columns). Quantized weights are unpacked as they pass, and meet `in` rounded to 8 bits in groups of 32.
/// The compiler's flags, such as -march=native, choose the instructions. Throws `bad_request` for wrong sizes.
///
///     cpu::linear(weights, in, [&](int token, int row, float value) { out[token * rows + row] += value; });
template <stored_format Format, std::invocable<int, int, float> Epilogue, class Isa = detail::cpu::compiled_isa>
void linear(const weight_matrix<Format>& weights, std::span<const float> in, const Epilogue& finish) {
  const int tokens = weights.tokens_of(in);
  activations input{tokens, weights.columns()};
  std::vector<std::int8_t> codes(block_format<Format> ? in.size() : 0);
  std::vector<group_scale> scales(codes.size() / group_size);
  if constexpr (block_format<Format>) {
    input.codes = codes.data();
    input.scales = scales.data();
    detail::cpu::store_activations<Isa>(in.data(), static_cast<int>(in.size()), input, 0);
  } else {
    input.values = const_cast<float*>(in.data());
  }

  constexpr int band = 64, chunk = 128;  // Their results stay in the core's cache until the epilogue has had them.
  alignas(64) float results[chunk * band];
  for (int first = 0, count = 0; first < tokens; first += count) {
    count = std::min(chunk, tokens - first);
    for (int row = 0, height = 0; row < weights.rows(); row += height) {
      height = std::min(band, weights.rows() - row);
      const std::byte* blocks = weights.view().data + row * row_bytes<Format>(weights.columns());
      detail::cpu::multiply<Isa, Format>({blocks, height, input, nullptr, first, count, results, band});
      for (int t = 0; t < count; ++t) {
        for (int r = 0; r < height; ++r) finish(first + t, row + r, results[t * band + r]);
      }
    }
  }
}

/// The same into `out`, which is (tokens, rows).
template <stored_format Format, class Isa = detail::cpu::compiled_isa>
void linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<float> out) {
  linear<Format, detail::plain_results, Isa>(weights, in, {out, weights.tokens_of(in), weights.rows()});
}

}  // namespace moraine::cpu
