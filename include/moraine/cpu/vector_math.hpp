// Elementwise arithmetic over a policy's vectors.
//
// Sources are compiled with different -m flags, and the linker keeps any one copy of an inline function. So whatever
// these kernels call is either always inlined or a template over the policy: nothing from the standard library.
#pragma once

#include "moraine/cpu/kernel_table.hpp"

namespace moraine::detail::cpu {

template <class T>
MORAINE_INLINE constexpr T least(T a, T b) {
  return a < b ? a : b;
}

/// Yields `b` if either is NaN.
template <class T>
MORAINE_INLINE constexpr T greatest(T a, T b) {
  return a > b ? a : b;
}

template <class Isa>
MORAINE_INLINE typename Isa::floats load(const float* from) {
  return Isa::template widen<format::f32>(from);
}

template <class Isa>
MORAINE_INLINE typename Isa::floats load(const std::uint16_t* from) {
  return Isa::template widen<format::f16>(from);
}

template <class Vector>
MORAINE_INLINE void store(void* to, Vector value) {
  memcpy(to, &value, sizeof value);
}

/// e^x for x <= 0, within 2 ulp. What would be subnormal is zero, as subnormals are slow.
template <class Isa>
MORAINE_INLINE typename Isa::floats exp_of_negative(typename Isa::floats x) {
  using floats = Isa::floats;
  using ints = Isa::ints;
  constexpr float log2_e = 1.44269504F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
  constexpr float rounder = 0x1.8p23F + 127;  // Leaves the biased exponent at the bottom of the mantissa.
  const floats shifted = Isa::fma(x, Isa::all(log2_e), Isa::all(rounder)), power = shifted - rounder;
  const floats rest = Isa::fma(power, Isa::all(-ln2_low), Isa::fma(power, Isa::all(-ln2_high), x));
  constexpr float taylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1, 1};
  floats series = Isa::all(1.F / 5040);
  MORAINE_UNROLL
  for (const float coefficient : taylor) series = Isa::fma(series, rest, Isa::all(coefficient));
  return x < -87.F ? floats{} : series * same_bits<floats>((same_bits<ints>(shifted) & 255) << 23);
}

template <class Isa>
MORAINE_INLINE typename Isa::floats sigmoid_of(typename Isa::floats x) {
  const auto small = exp_of_negative<Isa>(x < 0 ? x : -x);
  return (x < 0 ? small : Isa::all(1)) / (1 + small);
}

template <class Isa>
void sigmoid(const float* in, int count, float* out) {
  int i = 0;
  for (; i + Isa::lanes <= count; i += Isa::lanes) store(out + i, sigmoid_of<Isa>(load<Isa>(in + i)));
  for (; i < count; ++i) out[i] = sigmoid_of<Isa>(Isa::all(in[i]))[0];
}

template <class Isa>
void silu(float* values, int count) {
  int i = 0;
  for (; i + Isa::lanes <= count; i += Isa::lanes) {
    const auto x = load<Isa>(values + i);
    store(values + i, x * sigmoid_of<Isa>(x));
  }
  for (; i < count; ++i) values[i] *= sigmoid_of<Isa>(Isa::all(values[i]))[0];
}

template <class Isa>
void activate(activation form, const float* gate, const float* up, int count, float* out) {
  const auto of = [form](typename Isa::floats g, typename Isa::floats u) {
    return form(g, u, [](typename Isa::floats x) { return sigmoid_of<Isa>(x); });
  };
  int i = 0;
  for (; i + Isa::lanes <= count; i += Isa::lanes)
    store(out + i, of(load<Isa>(gate + i), up ? load<Isa>(up + i) : Isa::all(1)));
  for (; i < count; ++i) out[i] = of(Isa::all(gate[i]), Isa::all(up ? up[i] : 1))[0];
}

template <class Isa>
void narrow(const float* values, int size, std::uint16_t* out) {
  for (int i = 0; i < size; i += Isa::lanes) Isa::narrow(load<Isa>(values + i), out + i);
}

template <class Isa>
void store_activations(const float* values, int count, const activations& out, std::int64_t start) {
  if (out.values) memcpy(out.values + start, values, count * sizeof(float));
  if (out.bf16) {
    for (int i = 0; i < count; ++i) out.bf16[start + i] = to_bf16(values[i]);
  }
  if (out.codes) {
    for (int i = 0; i < count; i += group_size) {
      out.scales[(start + i) / group_size] = Isa::quantize(values + i, out.codes + start + i);
    }
  }
}

}  // namespace moraine::detail::cpu
