// Attention over F16 pages, and the scores that choose its blocks.
#pragma once

#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// Lane i of out[h] is query h . keys[i], summed in the same order whatever `Heads` is.
template <class Isa, int Heads, class Number>
MORAINE_INLINE void dot_keys(const Number* queries, const std::uint16_t* const* keys, int size,
                             typename Isa::floats (&out)[Heads]) {
  constexpr int together = Heads == 1 ? Isa::lanes : Heads == 2 ? 4 : 2;  // Keys whose sums fit the registers.
  typename Isa::floats totals[Heads][Isa::lanes] = {};
  MORAINE_UNROLL
  for (int first = 0; first < Isa::lanes; first += together) {
    for (std::int64_t j = 0; j < size; j += Isa::lanes) {
      MORAINE_UNROLL
      for (int i = 0; i < together; ++i) {
        const auto key = load<Isa>(keys[first + i] + j);
        MORAINE_UNROLL
        for (int h = 0; h < Heads; ++h) {
          totals[h][first + i] = Isa::fma(load<Isa>(queries + at(h, size) + j), key, totals[h][first + i]);
        }
      }
    }
  }
  MORAINE_UNROLL
  for (int h = 0; h < Heads; ++h) out[h] = Isa::sums(totals[h]);
}

template <class Isa>
void score_blocks(const op::select_blocks& op, int row, int first, int count) {
  const int sequence = op.batch.info[row].sequence, size = op.keys.size;
  for (int block = first, end = first + count; block < end; block += Isa::lanes) {
    const std::uint16_t* keys[Isa::lanes];
    for (int i = 0; i < Isa::lanes; ++i) {
      keys[i] = op.keys.find(sequence, 0, least(block + i, end - 1) << op.keys.token_shift);
    }
    typename Isa::floats scores{};
    for (int head = 0; head < op.heads; ++head) {
      typename Isa::floats products[1];
      dot_keys<Isa>(op.queries + (at(row, op.heads) + head) * size, keys, size, products);
      scores += greatest(products[0], Isa::all(0));
    }
    store(op.scores + at(row, op.score_stride()) + block, scores);  // The stride leaves room for a whole vector.
  }
}

/// A softmax-weighted sum of values for `Heads` heads, fed a token at a time and computed a page's worth at a time.
template <class Isa, int Heads>
class running_attention {
 public:
  MORAINE_INLINE running_attention(const std::uint16_t* queries, int size, float* out) : size_(size), out_(out) {
    for (int j = 0; j < Heads * size; j += Isa::lanes) {
      store(queries_ + j, load<Isa>(queries + j));
      store(out + j, floats{});
    }
    for (float& peak : peaks_) peak = lowest;
  }

  MORAINE_INLINE void add(const std::uint16_t* key, const std::uint16_t* value) {
    keys_[count_] = key;
    values_[count_] = value;
    if (++count_ == page_tokens) absorb();
  }

  MORAINE_INLINE void finish() {
    if (count_ > 0) absorb();
    for (int h = 0; h < Heads; ++h) {
      const float inverse = totals_[h] == 0 ? 0 : 1 / totals_[h];
      for (int j = 0; j < size_; ++j) out_[h * size_ + j] *= inverse;
    }
  }

 private:
  using floats = Isa::floats;
  static constexpr float lowest = -0x1p127F;

  void absorb() {
    const int padded = round_up(count_, Isa::lanes);
    for (int t = count_; t < padded; ++t) keys_[t] = keys_[0];
    for (int t = 0; t < padded; t += Isa::lanes) {
      floats scores[Heads];
      dot_keys<Isa>(queries_, keys_ + t, size_, scores);
      for (int h = 0; h < Heads; ++h) store(weights_[h] + t, scores[h]);
    }
    for (int h = 0; h < Heads; ++h) weigh(h, padded);
    constexpr int wide = Heads == 1 ? 8 : Heads == 2 ? 4 : 2;
    int j = 0;
    for (; j + wide * Isa::lanes <= size_; j += wide * Isa::lanes) add_values<wide>(j);
    for (; j < size_; j += Isa::lanes) add_values<1>(j);
    count_ = 0;
  }

  /// Turns a head's scores into weights relative to its highest score so far.
  MORAINE_INLINE void weigh(int h, int padded) {
    float* weights = weights_[h];
    for (int t = count_; t < padded; ++t) weights[t] = lowest;
    floats peaks = Isa::all(peaks_[h]), total{};
    for (int t = 0; t < padded; t += Isa::lanes) peaks = greatest(load<Isa>(weights + t), peaks);
    float peak = peaks[0];
    for (int i = 1; i < Isa::lanes; ++i) peak = greatest(peaks[i], peak);
    for (int t = 0; t < padded; t += Isa::lanes) {
      const floats weight = exp_of_negative<Isa>(load<Isa>(weights + t) - peak);
      store(weights + t, weight);
      total += weight;
    }
    fades_[h] = exp_of_negative<Isa>(Isa::all(peaks_[h] - peak))[0];
    totals_[h] = totals_[h] * fades_[h] + Isa::sum(total);
    peaks_[h] = peak;
  }

  template <int Vectors>
  MORAINE_INLINE void add_values(int column) {
    floats sums[Heads][Vectors] = {};
    for (int t = 0; t < count_; ++t) {
      MORAINE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const floats value = load<Isa>(values_[t] + column + v * Isa::lanes);
        MORAINE_UNROLL
        for (int h = 0; h < Heads; ++h) sums[h][v] = Isa::fma(Isa::all(weights_[h][t]), value, sums[h][v]);
      }
    }
    MORAINE_UNROLL
    for (int h = 0; h < Heads; ++h) {
      MORAINE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        float* out = out_ + h * size_ + column + v * Isa::lanes;
        store(out, Isa::fma(load<Isa>(out), Isa::all(fades_[h]), sums[h][v]));
      }
    }
  }

  int size_, count_ = 0;
  float* out_;  // (Heads, size), not yet divided by `totals_`
  float peaks_[Heads], fades_[Heads], totals_[Heads] = {};
  const std::uint16_t *keys_[page_tokens], *values_[page_tokens];
  alignas(64) float queries_[Heads * op::max_head_size];
  alignas(64) float weights_[Heads][page_tokens];
};

template <class Isa, int Heads = max_shared_heads>
void attend(const op::attend& op, int row, int first_head, int heads, float* out) {
  if constexpr (Heads > 1) {
    if (heads < Heads) return attend<Isa, Heads - 1>(op, row, first_head, heads, out);
  }
  const row_info info = op.batch.info[row];
  const int size = op.keys.size, kv_head = first_head / (op.heads / op.keys.heads);
  running_attention<Isa, Heads> attention(op.queries + (at(row, op.heads) + first_head) * size, size, out);
  const auto add_tokens = [&](int position, int end) {
    while (position < end) {
      const std::uint16_t* key = op.keys.find(info.sequence, kv_head, position);
      const std::uint16_t* value = op.values.find(info.sequence, kv_head, position);
      const int stop = least(end, round_up(position + 1, page_tokens));
      for (; position < stop; ++position, key += size, value += size) attention.add(key, value);
    }
  };
  const int seen = info.position + 1;
  if (op.blocks) {
    const std::int32_t* blocks = op.blocks + at(row, op.budget);
    for (int i = 0; i < op.budget && blocks[i] >= 0; ++i) {
      add_tokens(blocks[i] << op.block_shift, (blocks[i] + 1) << op.block_shift);
    }
  }
  add_tokens(op.blocks ? seen >> op.block_shift << op.block_shift : 0, seen);
  attention.finish();
}

}  // namespace moraine::detail::cpu
