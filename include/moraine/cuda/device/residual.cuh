// Kernels that work row by row: the residual, its norms and gates, and the n-gram term.
#pragma once

#include "moraine/cuda/block/sum.cuh"
#include "moraine/cuda/warp/history.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

MORAINE_KERNEL void convert_kernel(op::convert op) {
  ptx::await_earlier();
  const own_quad own(op.out.columns);
  if (own.row < op.out.rows) store_activations(op.out, own.index, quad::load(op.in + own.index));
}

MORAINE_KERNEL void swiglu_kernel(op::swiglu op) {
  ptx::await_earlier();
  const own_quad own(op.out.columns);
  if (own.row >= op.out.rows) return;
  const std::int64_t from = at(own.row, op.stride) + own.column;
  const quad up = op.up ? quad::load(op.up + from) : quad{1, 1, 1, 1};
  store_activations(op.out, own.index, activate(op.form, quad::load(op.gate + from), up));
}

MORAINE_KERNEL void __launch_bounds__(1024) add_norm_kernel(op::add_norm op) {
  ptx::await_earlier();
  const std::int64_t start = at(blockIdx.x, op.width);
  const int own = 4 * threadIdx.x, step = 4 * blockDim.x;
  const float* gain = op.gain ? op.gain + at(blockIdx.x % op.streams, op.width) : nullptr;
  const quad first_gain = gain && own < op.width ? quad::load(gain + own) : quad{};
  const float inject = op.delta && op.inject ? op.inject[blockIdx.x] : 0;  // Zero makes a gate of one.
  quad first{};
  float squares[1] = {};
  for (int column = own; column < op.width; column += step) {
    quad x = op.replace ? quad{} : quad::load(op.residual + start + column);
    if (op.delta) {
      const quad delta = quad::load(op.delta + at(blockIdx.x / op.streams, op.width) + column);
      x = x + delta * (2 * sigmoid(inject / op.streams) * op.scale);
    }
    if (op.delta || op.replace) x.store(op.residual + start + column);
    if (column == own) first = x;
    squares[0] += (x * x).sum();
  }
  if (!gain) return;
  block_sum(squares);
  const float inverse = rsqrtf(squares[0] / op.width + op.epsilon);
  if (op.inverse_rms && threadIdx.x == 0) op.inverse_rms[blockIdx.x] = inverse;
  if (own < op.width) store_activations(op.out, start + own, first * inverse * first_gain);
  for (int column = own + step; column < op.width; column += step) {
    store_activations(op.out, start + column,
                      quad::load(op.residual + start + column) * inverse * quad::load(gain + column));
  }
}

/// A block takes a row. A thread reads back only what it has written itself.
MORAINE_KERNEL void __launch_bounds__(1024) add_normed_kernel(op::add_normed op) {
  ptx::await_earlier();
  const std::int64_t start = at(blockIdx.x, op.width);
  const int own = 4 * threadIdx.x, step = 4 * blockDim.x;
  float *residual = op.residual + start, *delta = op.delta + start;
  const float scale = op.scale ? *op.scale : 1;
  const auto inverse_rms = [&](float squares) { return rsqrtf(squares / op.width + op.epsilon); };

  float of_parts[2] = {};
  if (op.beside) {
    for (int column = own; column < op.width; column += step) {
      const quad x = quad::load(delta + column), y = quad::load(op.beside + start + column);
      of_parts[0] += (x * x).sum();
      of_parts[1] += (y * y).sum();
    }
    block_sum(of_parts);
  }
  float of_delta[1] = {};
  for (int column = own; column < op.width; column += step) {
    quad x = quad::load(delta + column);
    if (op.beside) {
      x = x * inverse_rms(of_parts[0]) * quad::load(op.delta_gain + column) +
          quad::load(op.beside + start + column) * inverse_rms(of_parts[1]) * quad::load(op.beside_gain + column);
      x.store(delta + column);
    }
    of_delta[0] += (x * x).sum();
  }
  block_sum(of_delta);
  float of_residual[1] = {};
  for (int column = own; column < op.width; column += step) {
    const quad normed = quad::load(delta + column) * inverse_rms(of_delta[0]) * quad::load(op.gain + column);
    const quad x = (quad::load(residual + column) + normed) * scale;
    x.store(residual + column);
    of_residual[0] += (x * x).sum();
  }
  if (!op.reads[0].gain) return;
  __syncthreads();  // The next sum takes the last one's shared memory.
  block_sum(of_residual);
  for (int column = own; column < op.width; column += step) {
    const quad x = quad::load(residual + column) * inverse_rms(of_residual[0]);
    MORAINE_UNROLL
    for (int i = 0; i < op::add_normed::most_reads; ++i) {
      if (op.reads[i].gain)
        store_activations(op.reads[i].out, start + column,
                          x * op.reads[i].factor * quad::load(op.reads[i].gain + column));
    }
  }
}

MORAINE_KERNEL void soft_cap_kernel(op::soft_cap op) {
  ptx::await_earlier();
  const std::int64_t index = thread_in_grid();
  if (index >= op.count) return;
  const float value = op.values[index], capped = isfinite(value) ? op.cap * tanhf(value / op.cap) : value;
  op.values[index] = capped;
  if (op.mirror) op.mirror[index] = capped;
}

MORAINE_KERNEL void mix_streams_kernel(op::mix_streams op) {
  ptx::await_earlier();
  const int width = op.out.columns;
  const own_quad own(width);
  if (own.row >= op.out.rows) return;
  quad sum{};
  MORAINE_UNROLL_4
  for (int s = 0; s < op.streams; ++s) {
    const std::int64_t stream = at(own.row, op.streams) + s, from = stream * width + own.column;
    sum = sum + sigmoid(quad::load(op.gate + from)) * quad::load(op.residual + from) * op.inverse_rms[stream] *
                    quad::load(op.gain + at(s, width) + own.column);
  }
  store_activations(op.out, own.index, sum * (1.0F / op.streams));
}

MORAINE_KERNEL void keep_history_kernel(op::keep_history op) {
  ptx::await_earlier();
  const int channel = thread_in_grid(), first = blockIdx.y;
  const row_info info = op.batch.info[first];
  if (channel >= op.channels || info.offset != 0 || info.tentative) return;
  float* history = op.history.of(info.sequence) + channel;
  for (int i = 0; i < op.depth; ++i) {
    const int from = info.length - op.depth + i;
    const std::int64_t index = at(first + from, op.channels) + channel;
    history[at(i, op.channels)] = from < 0     ? history[at(i + info.length, op.channels)]
                                  : op.bf16_in ? from_bf16(op.bf16_in[index])
                                               : op.in[index];
  }
}

MORAINE_KERNEL void __launch_bounds__(1024) ngram_gate_kernel(op::ngram_gate op) {
  ptx::await_earlier();
  const std::int64_t start = at(blockIdx.x, op.width), gains = at(blockIdx.x % op.streams, op.width);
  const float* value = op.value + at(blockIdx.x / op.streams, op.width);
  float sums[4] = {};  // Squares of key, residual and value; then key . residual with both gains.
  for (int column = 4 * threadIdx.x; column < op.width; column += 4 * blockDim.x) {
    const quad key = quad::load(op.key + start + column), query = quad::load(op.residual + start + column);
    const quad v = quad::load(value + column);
    sums[0] += (key * key).sum();
    sums[1] += (query * query).sum();
    sums[2] += (v * v).sum();
    sums[3] +=
        (key * quad::load(op.key_gain + gains + column) * query * quad::load(op.query_gain + gains + column)).sum();
  }
  block_sum(sums);
  const auto inverse_rms = [&](float squares) { return rsqrtf(squares / op.width + op.epsilon); };
  const float d = sums[3] * inverse_rms(sums[0]) * inverse_rms(sums[1]) * rsqrtf(op.width);
  const float gate = sigmoid(d == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(d), 1e-6F)), d));
  const float inverse = inverse_rms(gate * gate * sums[2]);
  for (int column = 4 * threadIdx.x; column < op.width; column += 4 * blockDim.x) {
    const quad gated = quad::load(value + column) * gate;
    (quad::load(op.residual + start + column) + gated).store(op.residual + start + column);
    (gated * inverse * quad::load(op.conv_gain + gains + column)).store(op.normed + start + column);
  }
}

MORAINE_KERNEL void ngram_conv_kernel(op::ngram_conv op) {
  ptx::await_earlier();
  const own_quad own(op.channels);
  if (own.row >= op.batch.rows) return;
  const quad sum = convolve(op.in, op.history, op.weights, op.channels, op.taps, op.dilation, own.row,
                            op.batch.info[own.row], own.column);
  (quad::load(op.residual + own.index) + silu(sum)).store(op.residual + own.index);
}

}  // namespace moraine::detail::cuda
