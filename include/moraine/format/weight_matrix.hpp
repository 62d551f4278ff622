// The operands of cpu/linear.hpp and cuda/linear.cuh, with their sizes checked.
#pragma once

#include <limits>
#include <span>

#include "moraine/core/error.hpp"
#include "moraine/format/concepts.hpp"

namespace moraine {

/// A view of weights that map `columns` inputs to `rows` outputs, stored row after row as in a GGUF file.
template <stored_format Format>
class weight_matrix {
 public:
  static constexpr int max_columns = 1 << 20;

  /// Throws `bad_request` unless rows are whole blocks and groups, and `bytes` holds exactly so many.
  weight_matrix(std::span<const std::byte> bytes, int rows, int columns)
      : view_{bytes.data(), Format::id, layout_id::rows, rows, columns} {
    using detail::message;
    constexpr int step = Format::weights_per_block > group_size ? Format::weights_per_block : group_size;
    if (rows < 1) throw bad_request("rows", message("must be at least 1, not ", rows));
    if (columns < 1 || columns > max_columns || columns % step != 0) {
      throw bad_request("columns", message("must be a multiple of ", step, " for ", Format::name, ", from ", step,
                                           " to ", max_columns, ", not ", columns));
    }
    if (const std::size_t needed = rows * row_bytes<Format>(columns); bytes.size() != needed) {
      throw bad_request("weights", message(rows, " rows of ", columns, " ", Format::name, " weights take ", needed,
                                           " bytes, not ", bytes.size()));
    }
  }

  int rows() const { return view_.rows; }
  int columns() const { return view_.columns; }
  const matrix_view& view() const { return view_; }

  /// The number of tokens in an input of (tokens, columns). Throws `bad_request` if it is no such thing.
  int tokens_of(std::span<const float> in) const {
    if (in.size() % columns() != 0 || in.size() > std::numeric_limits<int>::max()) {
      throw bad_request(
          "in", detail::message("must be whole rows of ", columns(), " floats, below 2^31 in all, not ", in.size()));
    }
    return static_cast<int>(in.size() / columns());
  }

 private:
  matrix_view view_;
};

namespace detail {

/// The epilogue that only stores.
struct plain_results {
  float* out;
  int rows;

  plain_results(std::span<float> to, int tokens, int height) : out(to.data()), rows(height) {
    if (to.size() != static_cast<std::size_t>(at(tokens, rows))) {
      throw bad_request("out", message("must be ", tokens, " rows of ", rows, " floats, not ", to.size(), " floats"));
    }
  }

  MORAINE_INLINE void operator()(int token_index, int row, float value) const {
    out[at(token_index, rows) + row] = value;
  }
};

}  // namespace detail
}  // namespace moraine
