// Views of weights, activations and sequence state. They own nothing and may point into RAM or VRAM.
#pragma once

#include "moraine/core/base.hpp"

namespace moraine {

/// Storage formats, numbered as in GGUF.
enum class format_id : std::uint32_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq2_xxs = 16,
  iq2_xs = 17,
  iq3_xxs = 18,
  iq1_s = 19,
  iq4_nl = 20,
  iq3_s = 21,
  iq2_s = 22,
  iq4_xs = 23,
  iq1_m = 29,
  bf16 = 30,
  mxfp4 = 39,
  nvfp4 = 40,
  q2_0 = 42,
  f8_e4m3 = 43,  ///< Only `decode` takes it.
  // Gyro's. Other forks of ggml give these numbers to other types.
  tq2_t = 144,
  tqk6 = 145,
  tqk7 = 146,
  tqp5 = 147,
  tqp6 = 148,
  tqp7 = 149,
  tqk5 = 150,
  tqk4 = 151,
};

MORAINE_INLINE constexpr bool is_float(format_id id) {
  return id == format_id::f32 || id == format_id::f16 || id == format_id::bf16;
}

MORAINE_INLINE constexpr bool is_trellis(format_id id) { return id >= format_id::tq2_t && id <= format_id::tqk4; }

/// Where a matrix's bytes lie. See format/layout.hpp. The last is the engine's own: see core/twelve_bits.hpp.
enum class layout_id : std::uint32_t { rows, tiles, twelve_bits };

/// Weights and activations meet in groups of this many columns, so every width is a multiple of it.
inline constexpr int group_size = 32;

namespace detail {

/// The basis in which a matrix takes its input: each value is multiplied by its factor, and each block of them then by
/// Sylvester's Hadamard matrix.
struct input_rotation {
  static constexpr int longest_block = 4096;

  const float* factors = nullptr;  ///< (columns): plus or minus 1 / sqrt(block)
  int block = 0;                   ///< A power of two that divides the columns. 0: the input stays as it is.

  MORAINE_INLINE constexpr explicit operator bool() const { return block != 0; }
};

}  // namespace detail

/// Maps `columns` inputs to `rows` outputs. `data` is aligned to 16 bytes.
struct matrix_view {
  const std::byte* data = nullptr;
  format_id format = format_id::f32;
  layout_id layout = layout_id::rows;
  int rows = 0;
  int columns = 0;
  const float* scale = nullptr;       ///< One factor for all weights, in the same memory. Null counts as 1.
  detail::input_rotation rotation{};  ///< A product is given an input that has been through it.
};

/// One group of 8-bit activations is `scale * code`. With m its largest magnitude, scale = m / 127 and
/// code = nearbyint(value * (127 / m)). A group with m below `least_magnitude` has zero codes.
struct alignas(8) group_scale {
  static constexpr float least_magnitude = 1e-30F;

  float scale;
  std::int16_t sums[2];  ///< Of the codes in each half, for formats with an offset.
};

/// The columns of a turned row, which ends in zeros. See core/plain_ops.hpp.
MORAINE_INLINE constexpr int turned_width(int columns) { return detail::round_up(columns, 128); }

/// The input of matrix products, in each form that its readers need. A writer fills every form that is not null.
struct activations {
  int rows = 0;
  int columns = 0;
  float* values = nullptr;        ///< (rows, columns)
  std::uint16_t* bf16 = nullptr;  ///< (rows, columns), rounded to nearest even
  std::int8_t* codes = nullptr;   ///< (rows, columns)
  group_scale* scales = nullptr;  ///< (rows, columns / 32), present with `codes`
  /// (rows, turned_width(columns)): `bf16`, which a writer then needs too, after H and in units of its row's scale.
  std::int8_t* turned = nullptr;
  float* row_scales = nullptr;  ///< (rows), present with `turned`: the largest magnitude after H, over 127

  constexpr activations slice(int first, int count) const {
    const std::int64_t start = detail::at(first, columns);
    return {count,
            columns,
            values ? values + start : nullptr,
            bf16 ? bf16 + start : nullptr,
            codes ? codes + start : nullptr,
            scales ? scales + start / group_size : nullptr,
            turned ? turned + detail::at(first, turned_width(columns)) : nullptr,
            row_scales ? row_scales + first : nullptr};
  }
};

/// How keys or values are stored. See core/kv_codes.hpp.
enum class kv_element { f16, int8, q4 };

namespace detail {

/// Where rope puts a token, from its place in the cache. A picture's tokens have three positions: time, which they
/// share, and time plus their row and their column. Pairs take turns between the three.
struct rope_place {
  int shift = 0;  ///< Time, less the place.
  std::uint16_t row = 0, column = 0;

  MORAINE_INLINE constexpr int position(int place, int pair) const {
    return place + shift + (pair % 3 == 1 ? row : pair % 3 == 2 ? column : 0);
  }
};

/// One token of a batch. A sequence's rows are adjacent, in order of position, and called its run.
struct alignas(8) row_info {
  int position;  ///< Its place in the cache.
  int sequence;
  int offset;  ///< Of this row in its run.
  /// Of its run. When a run is replayed to keep its first rows, this is their number, and the others yield nothing.
  int length;
  bool tentative = false;  ///< The run leaves the sequence's histories and recurrent state as they were.
  rope_place rope{};
  rope_place block_rope{};  ///< Of the first token of its block, in sparse attention.
};
static_assert(sizeof(row_info) == 40, "the host writes it for the GPU, whichever compiler built each");

struct batch_view {
  const row_info* info = nullptr;  ///< (rows), in the backend's memory
  int rows = 0;
  int position_limit = 0;  ///< Above every position.
  bool one_run = false;    ///< All rows are known to belong to one sequence.
};

/// `size` floats for each sequence.
struct state_view {
  float* data = nullptr;
  std::int64_t size = 0;

  MORAINE_INLINE float* of(int sequence) const { return data + sequence * size; }
};

inline constexpr int page_tokens = 64;

/// The bits of one stored value, and how many values share an F16 scale.
MORAINE_INLINE constexpr int code_bits(kv_element element) {
  return element == kv_element::f16 ? 16 : element == kv_element::int8 ? 8 : 4;
}
MORAINE_INLINE constexpr int scale_span(kv_element element) { return element == kv_element::q4 ? 32 : 64; }

/// Where a key or a value lies. An F16 vector has no scales.
struct kv_vector {
  std::byte* codes;
  std::uint16_t* scales;

  MORAINE_INLINE std::uint16_t* f16() const { return reinterpret_cast<std::uint16_t*>(codes); }
};

/// `count` vectors of `size` values. All their codes come before their scales, so that the codes stay aligned.
struct kv_layout {
  kv_element element;
  int size, count;

  /// Of one vector.
  MORAINE_INLINE constexpr int code_bytes() const { return size * code_bits(element) / 8; }
  MORAINE_INLINE constexpr int scales() const { return element == kv_element::f16 ? 0 : size / scale_span(element); }

  MORAINE_INLINE constexpr int bytes() const { return (count * (code_bytes() + 2 * scales()) + 15) & ~15; }

  MORAINE_INLINE kv_vector find(std::byte* start, int index) const {
    return {start + index * code_bytes(),
            reinterpret_cast<std::uint16_t*>(start + count * code_bytes()) + index * scales()};
  }
};

/// Pages of (heads, entries of a page) vectors. One entry covers 2^token_shift tokens.
struct paged_view {
  std::byte* data = nullptr;            ///< (pages, page_bytes()), aligned to 16 bytes
  const std::int32_t* table = nullptr;  ///< (sequences, table_stride) page numbers
  int table_stride = 0;
  int heads = 0;
  int size = 0;
  int token_shift = 0;
  kv_element element = kv_element::f16;

  /// All heads of so many tokens.
  MORAINE_INLINE constexpr kv_layout layout(int tokens = page_tokens) const {
    return {element, size, heads * (tokens >> token_shift)};
  }

  /// A multiple of 16.
  MORAINE_INLINE constexpr std::int64_t page_bytes() const { return layout().bytes(); }

  MORAINE_INLINE int page_of(int sequence, int position) const {
    return table[at(sequence, table_stride) + static_cast<unsigned>(position) / page_tokens];
  }

  /// The vector of the entry that covers `position`.
  MORAINE_INLINE kv_vector in_page(int page, int head, int position) const {
    const unsigned entry = (head * page_tokens + static_cast<unsigned>(position) % page_tokens) >> token_shift;
    return layout().find(data + page * page_bytes(), entry);
  }
  MORAINE_INLINE kv_vector find(int sequence, int head, int position) const {
    return in_page(page_of(sequence, position), head, position);
  }
};

/// Copies in VRAM of blocks whose pages lie in RAM. A line has one block: the keys of all heads, then their values,
/// each laid out as a short page. The owner zeroes the tags, which empties the cache, whenever such a block may change.
struct block_cache {
  static constexpr int tag_words = 2;

  std::byte* data = nullptr;     ///< (lines, line_bytes), aligned to 16 bytes
  std::int32_t* tags = nullptr;  ///< (lines, tag_words)
  int lines = 0;

  /// A multiple of 16.
  MORAINE_INLINE static constexpr std::int64_t line_bytes(const paged_view& keys, const paged_view& values,
                                                          int block_shift) {
    return keys.layout(1 << block_shift).bytes() + values.layout(1 << block_shift).bytes();
  }
};

}  // namespace detail
}  // namespace moraine
