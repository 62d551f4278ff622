// The residual, the norms, the n-gram embedding and Gated DeltaNet.
#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

/// out = silu(the causal convolution of channels [first, first + count) at `row`).
void convolve(const kernel_table& kernels, const rows_with_history& in, int row, const float* weights, int taps,
              int dilation, int first, int count, float* out) {
  std::fill_n(out, count, 0.F);
  for (int tap = 0; tap < taps; ++tap) {
    const float* x = in.before(row, (taps - 1 - tap) * dilation) + first;
    const float* w = weights + at(first, taps) + tap;
    for (int i = 0; i < count; ++i) out[i] += w[at(i, taps)] * x[i];
  }
  kernels.silu(out, count);
}

/// Stores row * factor * gain in `out`, from flat index `start` on.
void store_normed(const kernel_table& kernels, const float* row, int width, float factor, const float* gain,
                  const activations& out, std::int64_t start) {
  for (int column = 0; column < width; column += strip) {
    const int count = std::min(strip, width - column);
    float values[strip];
    for (int i = 0; i < count; ++i) values[i] = row[column + i] * factor * gain[column + i];
    kernels.store(values, count, out, start + column);
  }
}

float softplus(float x) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

void backend::run(const op::swiglu& op) {
  for_each_strip(pool_, op.out.rows, op.out.columns, 4, [&](int row, int column, int count) {
    const std::int64_t start = at(row, op.stride) + column;
    float values[strip];
    kernels_.activate(op.form, op.gate + start, op.up ? op.up + start : nullptr, count, values);
    kernels_.store(values, count, op.out, at(row, op.out.columns) + column);
  });
}

void backend::run(const op::convert& op) {
  for_each_strip(pool_, op.out.rows, op.out.columns, 1, [&](int row, int column, int count) {
    const std::int64_t start = at(row, op.out.columns) + column;
    kernels_.store(op.in + start, count, op.out, start);
  });
}

void backend::run(const op::find_peaks& op) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const int runs = logit_view::runs(op.columns);
  for_each_item(pool_, at(op.rows, runs), logit_view::run, [&](std::int64_t item) {
    const int first = item % runs * logit_view::run;
    const std::span run(op.logits + item / runs * op.columns + first, std::min(logit_view::run, op.columns - first));
    float peak = -infinity;
    for (const float logit : run) peak = std::max(peak, std::isfinite(logit) ? logit : infinity);
    op.peaks[item] = peak;
  });
}

void backend::run(const op::add_norm& op) {
  const int width = op.width;
  for_each_item(pool_, at(op.rows, op.streams), at(width, 2), [&](std::int64_t index) {
    float* residual = op.residual + index * width;
    if (op.replace) std::fill_n(residual, width, 0.F);
    if (op.delta) {
      const float* delta = op.delta + index / op.streams * width;
      const float weight = op.inject ? 2 * sigmoid(op.inject[index] / op.streams) * op.scale : op.scale;
      for (int i = 0; i < width; ++i) residual[i] += weight * delta[i];
    }
    if (!op.gain) return;
    const float inverse = inverse_rms(residual, width, op.epsilon);
    if (op.inverse_rms) op.inverse_rms[index] = inverse;
    store_normed(kernels_, residual, width, inverse, op.gain + index % op.streams * width, op.out, index * width);
  });
}

void backend::run(const op::add_normed& op) {
  const int width = op.width;
  const float scale = op.scale ? *op.scale : 1;
  for_each_item(pool_, op.rows, at(width, 6), [&](std::int64_t row) {
    float *residual = op.residual + row * width, *delta = op.delta + row * width;
    if (op.beside) {
      const float* beside = op.beside + row * width;
      const float own = inverse_rms(delta, width, op.epsilon), other = inverse_rms(beside, width, op.epsilon);
      for (int i = 0; i < width; ++i)
        delta[i] = delta[i] * own * op.delta_gain[i] + beside[i] * other * op.beside_gain[i];
    }
    const float weight = inverse_rms(delta, width, op.epsilon);
    for (int i = 0; i < width; ++i) residual[i] = (residual[i] + delta[i] * weight * op.gain[i]) * scale;
    const float inverse = inverse_rms(residual, width, op.epsilon);
    for (const auto& [gain, factor, out] : op.reads) {
      if (gain) store_normed(kernels_, residual, width, inverse * factor, gain, out, row * width);
    }
  });
}

void backend::run(const op::soft_cap& op) {
  for_each_strip(pool_, 1, op.count, 16, [&](int /*row*/, int first, int count) {
    for (float& each : std::span(op.values + first, count))
      each = std::isfinite(each) ? op.cap * std::tanh(each / op.cap) : each;
  });
}

void backend::run(const op::mix_streams& op) {
  const int width = op.out.columns;
  for_each_strip(pool_, op.out.rows, width, 3 * op.streams, [&](int row, int column, int count) {
    float values[strip] = {}, gates[strip];
    for (int stream = 0; stream < op.streams; ++stream) {
      const std::int64_t index = at(row, op.streams) + stream, start = index * width + column;
      const float* gain = op.gain + at(stream, width) + column;
      const float weight = op.inverse_rms[index] / op.streams;
      kernels_.sigmoid(op.gate + start, count, gates);
      for (int i = 0; i < count; ++i) values[i] += gates[i] * op.residual[start + i] * weight * gain[i];
    }
    kernels_.store(values, count, op.out, at(row, width) + column);
  });
}

void backend::run(const op::keep_history& op) {
  const rows_with_history in{op.batch, op.in, op.history, op.channels, op.depth};
  for_each_strip(pool_, 1, op.channels, op.depth, [&](int /*row*/, int column, int count) {
    for (int row = 0; row < op.batch.rows; ++row) {
      const row_info& info = op.batch.info[row];
      if (info.offset != info.length - 1 || info.tentative) continue;
      // Oldest first: what stays in the history moves toward its start.
      for (int slot = 0; slot < op.depth; ++slot) {
        std::copy_n(in.before(row, op.depth - 1 - slot) + column, count,
                    op.history.of(info.sequence) + at(slot, op.channels) + column);
      }
    }
  });
}

void backend::run(const op::ngram_gate& op) {
  const int width = op.width;
  for_each_item(pool_, at(op.rows, op.streams), at(width, 4), [&](std::int64_t index) {
    float *residual = op.residual + index * width, *normed = op.normed + index * width;
    const float *key = op.key + index * width, *value = op.value + index / op.streams * width;
    const std::int64_t gains = index % op.streams * width;
    const float *key_gain = op.key_gain + gains, *query_gain = op.query_gain + gains;
    const float match = sum_of(width, [&](int i) { return key[i] * key_gain[i] * residual[i] * query_gain[i]; }) *
                        inverse_rms(key, width, op.epsilon) * inverse_rms(residual, width, op.epsilon) /
                        std::sqrt(static_cast<float>(width));
    const float sign = match > 0 ? 1.F : match < 0 ? -1.F : 0.F;
    const float gate = sigmoid(sign * std::sqrt(std::max(std::abs(match), 1e-6F)));
    for (int i = 0; i < width; ++i) normed[i] = gate * value[i];
    for (int i = 0; i < width; ++i) residual[i] += normed[i];
    const float inverse = inverse_rms(normed, width, op.epsilon);
    for (int i = 0; i < width; ++i) normed[i] *= inverse * op.conv_gain[gains + i];
  });
}

void backend::run(const op::ngram_conv& op) {
  const rows_with_history in{op.batch, op.in, op.history, op.channels, (op.taps - 1) * op.dilation};
  for_each_strip(pool_, op.batch.rows, op.channels, 2 * op.taps, [&](int row, int column, int count) {
    float values[strip];
    convolve(kernels_, in, row, op.weights, op.taps, op.dilation, column, count, values);
    float* residual = op.residual + at(row, op.channels) + column;
    for (int i = 0; i < count; ++i) residual[i] += values[i];
  });
}

void backend::run(const op::delta_prepare& op) {
  const auto& shape = op.shape;
  check_head_size(shape.size);
  const int size = shape.size, heads = 2 * shape.key_heads + shape.value_heads;
  const rows_with_history in{op.batch, op.in, op.history, shape.channels(), op.taps - 1};
  for_each_item(pool_, at(op.batch.rows, heads), at(size, 2 * op.taps), [&](std::int64_t index) {
    const int row = static_cast<int>(index / heads), head = static_cast<int>(index % heads);
    float* out = op.out + index * size;
    convolve(kernels_, in, row, op.weights, op.taps, 1, head * size, size, out);
    if (const int value_head = head - 2 * shape.key_heads; value_head >= 0) {
      const std::int64_t gate = at(row, shape.value_heads) + value_head;
      op.gates[gate] = {op.decay_rate[value_head] * softplus(op.alpha[gate] + op.alpha_bias[value_head]),
                        sigmoid(op.beta[gate])};
    } else {
      const float inverse =
          1 / std::sqrt((sum_of_squares(out, size) + op.epsilon) * (head < shape.key_heads ? size : 1));
      for (int i = 0; i < size; ++i) out[i] *= inverse;
    }
  });
}

void backend::run(const op::delta_scan& op) {
  check_head_size(op.shape.size);
  for_each_item(pool_, op.shape.value_heads, at(op.batch.rows, op.shape.size * op.shape.size),
                [&](std::int64_t head) { kernels_.delta_scan(op, static_cast<int>(head)); });
}

void backend::run(const op::gated_norm& op) {
  check_head_size(op.size);
  const int size = op.size, step = heads_per_group(size) * size;
  const std::int64_t all = at(op.out.rows, op.out.columns);
  for_each_item(pool_, ceil_div<std::int64_t>(all, step), at(step, 4), [&](std::int64_t index) {
    const std::int64_t start = index * step;
    const int count = static_cast<int>(std::min<std::int64_t>(step, all - start));
    const float *in = op.in + start, *gate = op.gate + start;
    float values[max_grouped_floats];
    kernels_.sigmoid(gate, count, values);
    if (op.silu_gate) {
      for (int i = 0; i < count; ++i) values[i] *= gate[i];
    }
    for (int head = 0; head < count; head += size) {
      const float inverse = inverse_rms(in + head, size, op.epsilon);
      for (int i = 0; i < size; ++i) values[head + i] *= in[head + i] * inverse * op.gain[i];
    }
    kernels_.store(values, count, op.out, start);
  });
}

}  // namespace moraine::detail::cpu
