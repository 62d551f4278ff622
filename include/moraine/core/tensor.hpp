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
  q2_0 = 42,
};

MORAINE_INLINE constexpr bool is_float(format_id id) {
  return id == format_id::f32 || id == format_id::f16 || id == format_id::bf16;
}

/// Where a matrix's bytes lie. See format/layout.hpp.
enum class layout_id : std::uint32_t { rows, tiles };

/// Weights and activations meet in groups of this many columns, so every width is a multiple of it.
inline constexpr int group_size = 32;

/// Maps `columns` inputs to `rows` outputs. `data` is aligned to 16 bytes.
struct matrix_view {
  const std::byte* data = nullptr;
  format_id format = format_id::f32;
  layout_id layout = layout_id::rows;
  int rows = 0;
  int columns = 0;
};

/// One group of 8-bit activations is `scale * code`. With m its largest magnitude, scale = m / 127 and
/// code = nearbyint(value * (127 / m)). A group with m below `least_magnitude` has zero codes.
struct alignas(8) group_scale {
  static constexpr float least_magnitude = 1e-30F;

  float scale;
  std::int16_t sums[2];  ///< Of the codes in each half, for formats with an offset.
};

/// The input of matrix products, in each form that its readers need. A writer fills every form that is not null.
struct activations {
  int rows = 0;
  int columns = 0;
  float* values = nullptr;        ///< (rows, columns)
  std::uint16_t* bf16 = nullptr;  ///< (rows, columns), rounded to nearest even
  std::int8_t* codes = nullptr;   ///< (rows, columns)
  group_scale* scales = nullptr;  ///< (rows, columns / 32), present with `codes`

  constexpr activations slice(int first, int count) const {
    const std::int64_t start = detail::at(first, columns);
    return {count,
            columns,
            values ? values + start : nullptr,
            bf16 ? bf16 + start : nullptr,
            codes ? codes + start : nullptr,
            scales ? scales + start / group_size : nullptr};
  }
};

namespace detail {

/// One token of a batch. A sequence's rows are adjacent, in order of position, and called its run.
struct alignas(16) row_info {
  int position;
  int sequence;
  int offset;  ///< Of this row in its run.
  int length;  ///< Of its run.
};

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

/// F16 vectors, laid out as (pages, heads, entries of a page, size). One entry covers 2^token_shift tokens.
struct paged_view {
  std::uint16_t* data = nullptr;
  const std::int32_t* table = nullptr;  ///< (sequences, table_stride) page numbers
  int table_stride = 0;
  int heads = 0;
  int size = 0;
  int token_shift = 0;

  MORAINE_INLINE std::int64_t page_elements() const { return at(heads, size) * (page_tokens >> token_shift); }

  /// The vector of the entry that covers `position`.
  MORAINE_INLINE std::uint16_t* find(int sequence, int head, int position) const {
    const auto unsigned_position = static_cast<unsigned>(position);
    const int page = table[at(sequence, table_stride) + unsigned_position / page_tokens];
    const unsigned entry = (head * page_tokens + unsigned_position % page_tokens) >> token_shift;
    return data + page * page_elements() + at(entry, size);
  }
};

}  // namespace detail
}  // namespace moraine
