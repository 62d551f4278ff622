// Preparing heads, choosing blocks, and attending to them.
#include <array>

#include "moraine/core/kv_codes.hpp"
#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

/// The turns of one position, which all its heads share.
class rotation {
 public:
  rotation(const op::rotary& turn, int place, rope_place rope) : turn_(turn) {
    for (int i = 0; i < turn.pairs; ++i) {
      const float angle = static_cast<float>(rope.position(place, i)) * turn.frequencies[i];
      cosines_[i] = turn.magnitude * std::cos(angle);
      sines_[i] = turn.magnitude * std::sin(angle);
    }
  }

  void apply(float* head) const {
    for (int i = 0; i < turn_.pairs; ++i) {
      const int first = turn_.adjacent ? 2 * i : i, second = first + (turn_.adjacent ? 1 : turn_.pairs);
      const float x = head[first], y = head[second];
      head[first] = x * cosines_[i] - y * sines_[i];
      head[second] = x * sines_[i] + y * cosines_[i];
    }
  }

 private:
  const op::rotary& turn_;
  float cosines_[op::max_attention_size / 2], sines_[op::max_attention_size / 2];
};

/// Applies H in place. Six identical rounds, each from neighbours to halves, give the usual order and vectorize.
void hadamard(float* values, int count) {
  constexpr int half = hadamard_size / 2;
  for (float* x = values; x < values + count; x += hadamard_size) {
    for (int round = 1; round < hadamard_size; round *= 2) {
      float y[hadamard_size];
      for (int i = 0; i < half; ++i) {
        y[i] = x[2 * i] + x[2 * i + 1];
        y[half + i] = x[2 * i] - x[2 * i + 1];
      }
      std::ranges::copy(y, x);
    }
    for (int i = 0; i < hadamard_size; ++i) x[i] *= hadamard_gain;
  }
}

void store_codes(kv_element element, const float* values, int size, kv_vector out) {
  const int span = scale_span(element), per_word = codes_per_word(element);
  for (int first = 0; first < size; first += span) {
    const auto [lowest, highest] = std::ranges::minmax(std::span(values + first, span));
    const kv_quantizer quantizer(element, lowest, highest);
    *out.scales++ = quantizer.scale();
    for (int start = first; start < first + span; start += per_word, out.codes += sizeof(std::uint32_t)) {
      std::uint32_t word = 0;
      for (int i = 0; i < per_word; ++i) word |= quantizer.code(values[start + i]) << code_place(element, i);
      std::memcpy(out.codes, &word, sizeof word);
    }
  }
}

/// Writes the indices of the `budget` best of more scores than that, in ascending order. Scores are not negative, so
/// their bits have their order, and the least chosen one is found a byte at a time.
void choose_best(const float* scores, int count, int budget, std::int32_t* chosen) {
  std::uint32_t threshold = 0, known = 0;
  int ties = budget;  // How many are still to be chosen among those that match `threshold` so far.
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::array<int, 256> histogram{};
    for (int i = 0; i < count; ++i) {
      const auto score = same_bits<std::uint32_t>(scores[i]);
      if ((score & known) == threshold) ++histogram[bits(score, shift, 8)];
    }
    std::uint32_t digit = 255;
    for (; histogram[digit] < ties; --digit) ties -= histogram[digit];
    threshold |= digit << shift;
    known |= 255U << shift;
  }
  for (int i = 0; i < count; ++i) {
    const auto score = same_bits<std::uint32_t>(scores[i]);
    if (score > threshold || (score == threshold && ties-- > 0)) *chosen++ = i;
  }
}

/// Turns `values` (heads, size) back, gates them, and writes them out.
void store_heads(const kernel_table& kernels, const op::attend& op, int row, int first, int heads, float* values) {
  const int size = op.keys.size;
  if (is_quantized(op.values.element)) hadamard(values, heads * size);
  for (int h = 0; op.gate && h < heads; ++h) {
    float gates[op::max_attention_size];
    kernels.sigmoid(op.gate + (at(row, op.heads) + first + h) * op.gate_stride, size, gates);
    for (int i = 0; i < size; ++i) values[h * size + i] *= gates[i];
  }
  kernels.store(values, heads * size, op.out, (at(row, op.heads) + first) * size);
}

/// Fewer rows would leave threads idle.
bool suits_runs(const op::attend& op) {
  constexpr int least_rows = 32;
  const int family = op.heads / op.keys.heads;
  return !op.blocks && op.batch.rows >= least_rows && family <= max_run_queries &&
         family % heads_per_group(op.keys.size) == 0;
}

void attend_in_runs(worker_pool& pool, const kernel_table& kernels, const op::attend& op) {
  const int size = op.keys.size, family = op.heads / op.keys.heads;
  const int step = max_run_queries / family, pieces = ceil_div(op.batch.rows, step);
  // Neighbouring items read the same keys and values.
  for_each_item(pool, at(op.keys.heads, pieces), at(op.most_tokens(), max_run_queries * size), [&](std::int64_t index) {
    const int kv_head = static_cast<int>(index / pieces), first = static_cast<int>(index % pieces) * step;
    alignas(64) float values[max_run_queries * op::max_attention_size];
    for (int end = std::min(first + step, op.batch.rows), rows = 0; end > first; end -= rows) {
      rows = std::min(end - first, op.batch.info[end - 1].offset + 1);
      kernels.attend_run(op, end - rows, rows, kv_head, values);
      for (int r = 0; r < rows; ++r)
        store_heads(kernels, op, end - rows + r, kv_head * family, family, values + at(r * family, size));
    }
  });
}

}  // namespace

void backend::run(const op::prepare_heads& op) {
  const kv_element element = op.out ? op.meets : op.pages.element;
  check_head_size(op.size, op::max_attention_size);
  check_kv_size(element, op.size);
  const int size = op.size, tokens = op.out ? 1 : 1 << op.pages.token_shift;
  const float share = 1.F / tokens;
  const rows_with_history in{op.batch, op.in, op.history, op.heads * op.head_stride, tokens - 1};
  for_each_item(pool_, op.batch.rows, at(op.heads, 4 * size), [&](std::int64_t index) {
    const int row = static_cast<int>(index);
    const row_info& info = op.batch.info[row];
    if ((info.position + 1) % tokens != 0) return;
    const rotation turn(op.turn, info.position + 1 - tokens, tokens > 1 ? info.block_rope : info.rope);
    for (int head = 0; head < op.heads; ++head) {
      float values[op::max_attention_size];
      std::fill_n(values, size, 0.F);
      for (int back = tokens - 1; back >= 0; --back) {
        const float* x = in.before(row, back) + at(head, op.head_stride);
        for (int i = 0; i < size; ++i) values[i] += x[i] * share;
      }
      if (op.gain || op.always_norms) {
        const float inverse = inverse_rms(values, size, op.epsilon);
        for (int i = 0; i < size; ++i) values[i] = values[i] * inverse * (op.gain ? op.gain[i] : 1);
      }
      turn.apply(values);
      for (int i = 0; i < size; ++i) values[i] *= op.scale;
      if (is_quantized(element)) hadamard(values, size);
      if (op.out) {
        kernels_.narrow(values, size, op.out + (at(row, op.heads) + head) * size);
      } else if (is_quantized(element)) {
        store_codes(element, values, size, op.pages.find(info.sequence, head, info.position));
      } else {
        kernels_.narrow(values, size, op.pages.find(info.sequence, head, info.position).f16());
      }
    }
  });
}

void backend::run(const op::select_blocks& op) {
  check_head_size(op.keys.size);
  const auto visible = [&](std::int64_t row) { return (op.batch.info[row].position + 1) >> op.keys.token_shift; };
  int most = 0;
  for (int row = 0; row < op.batch.rows; ++row) most = std::max(most, visible(row));
  if (most > op.budget) {
    for_each_strip(pool_, op.batch.rows, most, op.heads * op.keys.size / 4, [&](int row, int first, int count) {
      if (visible(row) > op.budget) kernels_.score_blocks(op, row, first, std::min(count, visible(row) - first));
    });
  }
  for_each_item(pool_, op.batch.rows, at(most, 8) + op.budget, [&](std::int64_t row) {
    std::int32_t* blocks = op.blocks + row * op.budget;
    if (visible(row) > op.budget)
      return choose_best(op.scores + row * op.score_stride(), visible(row), op.budget, blocks);
    for (int i = 0; i < op.budget; ++i) blocks[i] = i < visible(row) ? i : -1;
  });
}

void backend::run(const op::attend& op) {
  const int size = op.keys.size, rows = op.batch.rows, family = op.heads / op.keys.heads;
  check_head_size(size, op::max_attention_size);
  check_kv_elements(op.keys, op.values);
  if (suits_runs(op)) return attend_in_runs(pool_, kernels_, op);
  // Heads share a pass over their KV head, unless that leaves threads idle. A head's result is the same either way.
  int shared = max_shared_heads;
  while (shared > 1 && (family % shared != 0 || at(rows, op.heads / shared) < pool_.threads())) --shared;
  const int step = std::lcm(shared, heads_per_group(size));
  // Neighbouring items read the same keys and values.
  for_each_item(pool_, at(ceil_div(op.heads, step), rows), at(op.most_tokens(), step * size), [&](std::int64_t index) {
    const int row = static_cast<int>(index % rows), first = static_cast<int>(index / rows) * step;
    const int heads = std::min(step, op.heads - first);
    alignas(64) float values[max_shared_heads * heads_per_group(head_step) * op::max_attention_size];
    for (int h = 0; h < heads; h += shared) kernels_.attend(op, row, first + h, shared, values + at(h, size));
    store_heads(kernels_, op, row, first, heads, values);
  });
}

}  // namespace moraine::detail::cpu
