// Attention over paged KV, and the scores that choose its blocks.
#pragma once

#include "moraine/core/kv_codes.hpp"
#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// Reads a stored key or value, a vector of floats at a time.
template <class Isa, kv_element Element>
class kv_reader {
 public:
  MORAINE_INLINE void point_at(kv_vector vector, int size) {
    codes_ = vector.codes;
    for (int i = 0; i < size / span; ++i) scales_[i] = from_f16(vector.scales[i]);
  }

  MORAINE_INLINE typename Isa::floats from(std::size_t first) const {
    const auto steps = Isa::template kv_codes<Element>(codes_, first) - code_zero(Element);
    return __builtin_convertvector(steps, typename Isa::floats) * scales_[first / span];
  }

 private:
  static constexpr int span = scale_span(Element);

  const std::byte* codes_;
  float scales_[op::max_attention_size / span];
};

template <class Isa>
class kv_reader<Isa, kv_element::f16> {
 public:
  MORAINE_INLINE void point_at(kv_vector vector, int /*size*/) { values_ = vector.f16(); }
  MORAINE_INLINE typename Isa::floats from(std::size_t first) const { return load<Isa>(values_ + first); }

 private:
  const std::uint16_t* values_;
};

/// Lane i of out[h] is query h . keys[i], summed in the same order whatever `Heads` is.
template <class Isa, int Heads, class Number, kv_element Keys>
MORAINE_INLINE void dot_keys(const Number* queries, const kv_reader<Isa, Keys>* keys, int size,
                             typename Isa::floats (&out)[Heads]) {
  constexpr int together = Heads == 1 ? Isa::lanes : Heads == 2 ? 4 : 2;  // Keys whose sums fit the registers.
  typename Isa::floats totals[Heads][Isa::lanes] = {};
  MORAINE_UNROLL
  for (int first = 0; first < Isa::lanes; first += together) {
    for (std::int64_t j = 0; j < size; j += Isa::lanes) {
      MORAINE_UNROLL
      for (int i = 0; i < together; ++i) {
        const auto key = keys[first + i].from(j);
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
    kv_reader<Isa, kv_element::f16> keys[Isa::lanes];
    for (int i = 0; i < Isa::lanes; ++i) {
      keys[i].point_at(op.keys.find(sequence, 0, least(block + i, end - 1) << op.keys.token_shift), size);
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
template <class Isa, int Heads, kv_element Keys, kv_element Values>
class running_attention {
 public:
  MORAINE_INLINE running_attention(const std::uint16_t* queries, int size, float* out) : size_(size), out_(out) {
    for (int j = 0; j < Heads * size; j += Isa::lanes) {
      store(queries_ + j, load<Isa>(queries + j));
      store(out + j, floats{});
    }
    for (float& peak : peaks_) peak = lowest;
  }

  MORAINE_INLINE void add(kv_vector key, kv_vector value) {
    keys_[count_].point_at(key, size_);
    values_[count_].point_at(value, size_);
    if (++count_ == page_tokens) absorb();
  }

  MORAINE_INLINE void finish(const attention_variant& variant, int first_head) {
    if (count_ > 0) absorb();
    for (int h = 0; h < Heads; ++h) {
      const float inverse = totals_[h] == 0 ? 0 : 1 / variant.denominator(totals_[h], peaks_[h], first_head + h);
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
        const floats value = values_[t].from(column + v * Isa::lanes);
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
  kv_reader<Isa, Keys> keys_[page_tokens];
  kv_reader<Isa, Values> values_[page_tokens];
  alignas(64) float queries_[Heads * op::max_attention_size];
  alignas(64) float weights_[Heads][page_tokens];
};

template <class Isa, kv_element Keys, kv_element Values, int Heads = max_shared_heads>
void attend_to(const op::attend& op, int row, int first_head, int heads, float* out) {
  if constexpr (Heads > 1) {
    if (heads < Heads) return attend_to<Isa, Keys, Values, Heads - 1>(op, row, first_head, heads, out);
  }
  const row_info info = op.batch.info[row];
  const int size = op.keys.size, kv_head = first_head / (op.heads / op.keys.heads);
  running_attention<Isa, Heads, Keys, Values> attention(op.queries + (at(row, op.heads) + first_head) * size, size,
                                                        out);
  const kv_layout keys = op.keys.layout(), values = op.values.layout();
  const auto add_tokens = [&](int position, int end) {
    while (position < end) {
      kv_vector key = op.keys.find(info.sequence, kv_head, position);
      kv_vector value = op.values.find(info.sequence, kv_head, position);
      for (const int stop = least(end, round_up(position + 1, page_tokens)); position < stop; ++position) {
        attention.add(key, value);
        key = {key.codes + keys.code_bytes(), key.scales + keys.scales()};
        value = {value.codes + values.code_bytes(), value.scales + values.scales()};
      }
    }
  };
  const int seen = info.position + 1;
  if (op.blocks) {
    const std::int32_t* blocks = op.blocks + at(row, op.budget);
    for (int i = 0; i < op.budget && blocks[i] >= 0; ++i) {
      add_tokens(blocks[i] << op.block_shift, (blocks[i] + 1) << op.block_shift);
    }
  }
  add_tokens(op.blocks ? seen >> op.block_shift << op.block_shift : op.variant.first_visible(seen), seen);
  attention.finish(op.variant, first_head);
}

template <class Isa>
void attend(const op::attend& op, int row, int first_head, int heads, float* out) {
  with_kv_elements(op.keys.element, op.values.element, [&]<kv_element Keys, kv_element Values>() {
    attend_to<Isa, Keys, Values>(op, row, first_head, heads, out);
  });
}

}  // namespace moraine::detail::cpu
