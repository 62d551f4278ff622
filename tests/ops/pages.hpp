// Pages of keys and values on the host. Their layout is worked out here again, so that kernels are held to it.
#pragma once

#include <bit>

#include "moraine/format/bytes.hpp"
#include "ops/operands.hpp"

namespace moraine::test {

/// `span` values of `bits` bits share a scale.
struct kv_format {
  const char* name;
  kv_element element;
  int bits, span;

  bool quantized() const { return bits < 16; }
  int zero() const { return 1 << (bits - 1); }
  double largest_scale() const { return 8 * 65504.0 / zero(); }
};

inline constexpr kv_format kv_f16{"f16", kv_element::f16, 16, 0}, kv_int8{"int8", kv_element::int8, 8, 64},
    kv_q4{"q4", kv_element::q4, 4, 32};

struct kv_formats {
  kv_format keys = kv_f16, values = kv_f16;

  friend std::ostream& operator<<(std::ostream& out, const kv_formats& f) {
    return out << ' ' << f.keys.name << '/' << f.values.name;
  }
};

inline constexpr std::array<kv_formats, 4> all_kv_formats{
    {{kv_f16, kv_f16}, {kv_int8, kv_int8}, {kv_int8, kv_q4}, {kv_q4, kv_q4}}};

/// Shuffled pages. Everything starts as NaN, and table entries that no row needs name a spare page.
/// Values are numbered as (pages, heads, entries, size), whatever their format.
class page_pool {
 public:
  /// With `whole`, a sequence has all its pages from position 0; otherwise only those that its run touches.
  page_pool(dice& random, const batch& rows, int heads, int size, int token_shift, bool whole,
            kv_format format = kv_f16)
      : view_{nullptr, nullptr, ceil_div(rows.position_limit, page_tokens), heads, size, token_shift} {
    std::vector<int> needed;
    for (const run& each : rows.runs) {
      const int end = ceil_div(each.position + each.length, page_tokens);
      for (int page = whole ? 0 : each.position / page_tokens; page < end; ++page) {
        needed.push_back(each.sequence * view_.table_stride + page);
      }
    }
    pages_ = static_cast<int>(needed.size()) + 1;
    const auto order = random.distinct(pages_, pages_);
    table_.assign(at(batch::sequences, view_.table_stride), order.back());
    for (std::size_t i = 0; i < needed.size(); ++i) table_[needed[i]] = order[i];
    reset(format);
  }

  /// Empty pages with the table of `other`.
  page_pool(const page_pool& other, kv_format format) : view_(other.view_), table_(other.table_), pages_(other.pages_) {
    reset(format);
  }

  std::int64_t size() const { return pages_ * page_values(); }
  int page(int sequence, int position) const { return table_[sequence * view_.table_stride + position / page_tokens]; }

  std::int64_t index(int sequence, int head, int position) const {
    const int entry = position % page_tokens >> view_.token_shift;
    return at(at(page(sequence, position) * view_.heads + head, page_tokens >> view_.token_shift) + entry, view_.size);
  }

  /// Writes every complete entry up to the end of each run. `value` gets the index within the vector.
  template <class Value>
  void fill(const batch& rows, Value value) {
    const int step = 1 << view_.token_shift;
    std::vector<float> vector(view_.size);
    for (const run& each : rows.runs) {
      for (int position = 0; position + step <= each.position + each.length; position += step) {
        for (int head = 0; head < view_.heads; ++head) {
          for (int i = 0; i < view_.size; ++i) vector[i] = value(i);
          write(index(each.sequence, head, position), vector);
        }
      }
    }
  }

  /// Makes all heads of a token NaN again.
  void erase(int sequence, int position) {
    for (int head = 0; head < view_.heads; ++head) {
      for (std::int64_t first = index(sequence, head, position), i = first; i < first + view_.size; ++i) {
        data_[code_bit(i) / 16] = trial::poison;
        if (format_.quantized()) data_[scale_word(i)] = trial::poison;
      }
    }
  }

  float scale(std::int64_t index) const { return from_f16(data_[scale_word(index)]); }

  /// NaN where nothing was written.
  float value(std::int64_t index) const {
    const std::int64_t bit = code_bit(index);
    const auto code_in = [&](std::uint16_t word) { return static_cast<int>(bits(word, bit % 16, format_.bits)); };
    const int code = code_in(data_[bit / 16]);
    if (!format_.quantized()) return from_f16(code);
    if (std::isnan(scale(index)) && code != code_in(trial::poison)) return code;
    return scale(index) * (code - format_.zero());
  }

  /// One vector as attention sees it. The GPU rounds an eighth of each quantized value to F16.
  std::vector<float> read(const device& on, std::int64_t first) const {
    const bool rounds = on.gpu() && format_.quantized();
    std::vector<float> vector(view_.size);
    for (int i = 0; i < view_.size; ++i) {
      vector[i] = rounds ? 8 * from_f16(to_f16(value(first + i) / 8)) : value(first + i);
    }
    return vector;
  }

  paged_view on(trial& test) const {
    paged_view view = view_;
    view.data = reinterpret_cast<std::byte*>(test.put(data_));
    view.table = test.put(table_);
    return view;
  }

  /// Takes over what an operation left in a view from `on`.
  void fetch(trial& test, const paged_view& view) { data_ = test.get(reinterpret_cast<std::uint16_t*>(view.data)); }

 private:
  std::int64_t page_values() const { return at(view_.heads, view_.size) * (page_tokens >> view_.token_shift); }
  std::int64_t code_words() const { return page_values() * format_.bits / 16; }
  std::int64_t page_words() const { return code_words() + (format_.quantized() ? page_values() / format_.span : 0); }

  std::int64_t code_bit(std::int64_t index) const {
    constexpr std::array nibbles{0, 4, 1, 5, 2, 6, 3, 7};
    const std::int64_t i = index % page_values(), place = format_.bits == 4 ? i / 8 * 8 + nibbles[i % 8] : i;
    return index / page_values() * page_words() * 16 + place * format_.bits;
  }

  std::int64_t scale_word(std::int64_t index) const {
    return index / page_values() * page_words() + code_words() + index % page_values() / format_.span;
  }

  void reset(kv_format format) {
    format_ = format;
    view_.element = format.element;
    data_.assign(pages_ * page_words(), trial::poison);
  }

  /// Scales take the sign of their first value, so that both signs and every code occur.
  void write(std::int64_t first, std::span<const float> vector) {
    if (!format_.quantized()) {
      for (const float each : vector) data_[first++] = to_f16(each);
      return;
    }
    const int zero = format_.zero();
    for (; !vector.empty(); vector = vector.subspan(format_.span), first += format_.span) {
      const auto [lowest, highest] = std::ranges::minmax(vector.first(format_.span));
      data_[scale_word(first)] = to_f16(std::copysign(std::max(-lowest, highest) / zero, vector[0]));
      const float step = scale(first);
      for (int i = 0; i < format_.span; ++i) {
        const int code = zero + std::clamp<int>(std::lrint(vector[i] / step), -zero, zero - 1);
        const std::int64_t bit = code_bit(first + i);
        std::uint16_t& word = data_[bit / 16];
        word = (word & ~((2 * zero - 1) << bit % 16)) | code << bit % 16;
      }
    }
  }

  paged_view view_;
  std::vector<std::int32_t> table_;
  int pages_ = 0;
  kv_format format_ = kv_f16;
  std::vector<std::uint16_t> data_;
};

/// What `op::select_blocks` might write.
inline std::vector<std::int32_t> random_blocks(dice& random, const batch& rows, int budget, int block_shift) {
  std::vector<std::int32_t> blocks;
  for (const row_info& row : rows.info) {
    const int seen = (row.position + 1) >> block_shift;
    auto own = random.distinct(std::min(seen, budget), seen);
    std::ranges::sort(own);
    own.resize(budget, -1);
    blocks.insert(blocks.end(), own.begin(), own.end());
  }
  return blocks;
}

/// H of core/kv_codes.hpp, as a product with its matrix.
inline expectation hadamard(const expectation& x) {
  expectation y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    sum total;
    for (std::size_t j = 0; j < 64; ++j) {
      const approx term = x[i / 64 * 64 + j];
      total += approx(std::popcount(i & j) % 2 == 0 ? term.value : -term.value, term.error);
    }
    y[i] = total.total() * 0.125;
  }
  return y;
}

inline approx dot(device& on, const std::uint16_t* query, const std::vector<float>& key) {
  const int size = static_cast<int>(key.size());
  double value = 0, magnitude = 0;
  for (int i = 0; i < size; ++i) {
    const double term = static_cast<double>(from_f16(query[i])) * key[i];
    value += term;
    magnitude += std::abs(term);
  }
  return {value, magnitude * (on.gpu() ? summing_on_tensor_cores(size) : summing(size))};
}

}  // namespace moraine::test
