// Makes queries, keys and values ready for attention, a warp for each head.
#pragma once

#include "moraine/cuda/warp/hadamard.cuh"
#include "moraine/cuda/warp/history.cuh"

namespace moraine::detail::cuda {

/// The warp quantizes 64 values. This lane has dimensions `first` and `first + 32`.
template <kv_element Element>
__device__ __forceinline__ void store_codes(kv_vector out, int first, const float (&y)[2]) {
  constexpr int span = scale_span(Element), per_word = codes_per_word(Element);
  MORAINE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int d = first + half * warp_size;
    const float own = y[half], other = span == hadamard_size ? y[1 - half] : own;
    const kv_quantizer quantizer(Element, -lane_max(-fminf(own, other)), lane_max(fmaxf(own, other)));
    const std::uint32_t word = lane_sum<per_word>(quantizer.code(own) << code_place(Element, d));
    if (d % per_word == 0) reinterpret_cast<std::uint32_t*>(out.codes)[d / per_word] = word;
    if (d % span == 0) out.scales[d / span] = quantizer.scale();
  }
}

/// For heads of up to `Most` values.
template <int Most>
__global__ void __launch_bounds__(128) prepare_heads_kernel(op::prepare_heads op) {
  constexpr int per_lane = Most / warp_size;
  __shared__ float of_warp[4][Most];
  __shared__ float2 turns_of_warp[4][Most / 2];
  const int row = warp_in_grid() / op.heads, head = warp_in_grid() % op.heads;
  if (row >= op.batch.rows) return ptx::await_earlier();
  const row_info info = op.batch.info[row];
  const int pooled = op.out ? 1 : 1 << op.pages.token_shift;
  if (((info.position + 1) & (pooled - 1)) != 0) return ptx::await_earlier();
  float gains[per_lane];
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i)
    gains[i] = op.gain && i * warp_size + lane_id() < op.size ? op.gain[i * warp_size + lane_id()] : 1;
  const kv_vector out = op.out ? kv_vector{reinterpret_cast<std::byte*>(op.out + at(warp_in_grid(), op.size)), nullptr}
                               : op.pages.find(info.sequence, head, info.position);
  const rope_place rope = pooled > 1 ? info.block_rope : info.rope;
  float2* turns = turns_of_warp[warp_id()];
  MORAINE_NO_UNROLL
  for (int pair = lane_id(); pair < op.turn.pairs; pair += warp_size)
    sincosf(static_cast<float>(rope.position(info.position + 1 - pooled, pair)) * op.turn.frequencies[pair],
            &turns[pair].y, &turns[pair].x);
  ptx::await_earlier();

  float x[per_lane] = {}, squares = 0;
  const float share = __fdividef(1, pooled);
  for (int back = pooled - 1; back >= 0; --back) {
    const float* in =
        earlier_row(op.in, op.history, pooled - 1, op.heads * op.head_stride, row, info, back) + head * op.head_stride;
    MORAINE_UNROLL
    for (int i = 0; i < per_lane; ++i) x[i] += share * in[min(i * warp_size + lane_id(), op.size - 1)];
  }
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) squares += i * warp_size + lane_id() < op.size ? x[i] * x[i] : 0;
  const float inverse = op.gain || op.always_norms ? rsqrtf(lane_sum(squares) / op.size + op.epsilon) : 1;
  float* values = of_warp[warp_id()];
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) values[i * warp_size + lane_id()] = x[i] * inverse * gains[i];
  __syncwarp();
  MORAINE_NO_UNROLL
  for (int pair = lane_id(); pair < op.turn.pairs; pair += warp_size) {
    const auto [cosine, sine] = turns[pair];
    const int first = op.turn.adjacent ? 2 * pair : pair, second = first + (op.turn.adjacent ? 1 : op.turn.pairs);
    const float a = values[first] * op.turn.magnitude, b = values[second] * op.turn.magnitude;
    values[first] = a * cosine - b * sine;
    values[second] = a * sine + b * cosine;
  }
  __syncwarp();
  const kv_element element = op.out ? op.meets : op.pages.element;
  if (!is_quantized(element)) {
    for (int d = lane_id(); d < op.size; d += warp_size) out.f16()[d] = to_f16(op.scale * values[d]);
    return;
  }
  for (int d = lane_id(); d < op.size; d += hadamard_size) {
    const float a = op.scale * values[d], b = op.scale * values[d + warp_size];
    const float y[2] = {lane_hadamard<warp_size>(a + b) * hadamard_gain,
                        lane_hadamard<warp_size>(a - b) * hadamard_gain};
    if (op.out) {
      out.f16()[d] = to_f16(y[0]);
      out.f16()[d + warp_size] = to_f16(y[1]);
    } else if (element == kv_element::int8) {
      store_codes<kv_element::int8>(out, d, y);
    } else {
      store_codes<kv_element::q4>(out, d, y);
    }
  }
}

}  // namespace moraine::detail::cuda
