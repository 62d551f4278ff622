// Layouts say where the bytes of a matrix lie. Both take the same space, and neither changes a value.
#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine {

/// `block(matrix, columns, row, index)` yields the bytes of one block of a row.
template <class L, class Format>
concept layout_for = requires(const std::byte* matrix, int number) {
  { L::id } -> std::same_as<const layout_id&>;
  { L::template block<Format>(matrix, number, number, number) } -> byte_source;
};

namespace layout {

/// As in the file: row after row. Experts keep it, so that a copy is all it takes to move one between tiers.
struct rows {
  static constexpr layout_id id = layout_id::rows;

  template <stored_format Format>
  MORAINE_INLINE static auto block(const std::byte* matrix, int columns, int row, int index) {
    return adjacent_bytes<detail::alignment_of(Format::block_bytes)>{matrix + row * row_bytes<Format>(columns) +
                                                                     index * Format::block_bytes};
  }
};

/// A piece is 256 weights of one row, and a tile is the same piece of 8 rows. Within a tile the rows take turns, 16
/// bytes at a time (then 8, 4 and 2 for what is left). Eight threads with a piece each thus make aligned 16-byte loads
/// that are adjacent, whatever the size of a block.
struct tiles {
  static constexpr layout_id id = layout_id::tiles;
  static constexpr int height = 8, width = 256;

  /// Published files have trellis codes only in experts, so those go without these kernels, which halves their build.
  static constexpr bool takes(format_id format) { return !is_float(format) && !is_trellis(format); }

  static constexpr bool suits(const matrix_view& matrix) {
    return takes(matrix.format) && matrix.rows % height == 0 && matrix.columns % width == 0;
  }

  /// The size of the turn that holds byte `offset` of a piece.
  MORAINE_INLINE static constexpr int turn_bytes(int piece_bytes, int offset) {
    const int differ = piece_bytes ^ offset;
    return piece_bytes % 16 == 0 || offset < piece_bytes / 16 * 16 ? 16 : differ >= 8 ? 8 : differ >= 4 ? 4 : 2;
  }

  /// Where in its tile byte `offset` of a row's piece lies.
  MORAINE_INLINE static constexpr int place(int piece_bytes, int row, int offset) {
    const int turn = turn_bytes(piece_bytes, offset), within = offset & (turn - 1);
    return (offset - within) * height + row * turn + within;
  }

  template <block_format Format>
  struct block_bytes {
    static constexpr int piece_bytes = row_bytes<Format>(width);
    static constexpr int alignment =
        Format::weights_per_block == width ? 16 : detail::alignment_of(Format::block_bytes);
    const std::byte* tile;
    int row, start;

    template <int Bytes>
    MORAINE_INLINE packed_bytes<Bytes> load(int offset) const {
      return detail::load_bytes<Bytes>(tile + place(piece_bytes, row, start + offset));
    }
  };

  template <block_format Format>
  MORAINE_INLINE static auto block(const std::byte* matrix, unsigned columns, unsigned row, unsigned index) {
    constexpr unsigned blocks = width / Format::weights_per_block;
    const std::int64_t tile = detail::at(row / height, columns / width) + index / blocks;
    return block_bytes<Format>{matrix + tile * height * row_bytes<Format>(width), static_cast<int>(row % height),
                               static_cast<int>(index % blocks * Format::block_bytes)};
  }

  /// Rearranges 8 rows of `pieces` pieces each from the file's layout.
  static void pack(const std::byte* rows, int pieces, int piece_bytes, std::byte* out) {
    for (int piece = 0; piece < pieces; ++piece, out += detail::at(height, piece_bytes)) {
      for (int row = 0; row < height; ++row) {
        const std::byte* from = rows + detail::at(row * pieces + piece, piece_bytes);
        for (int offset = 0, turn = 0; offset < piece_bytes; offset += turn) {
          turn = turn_bytes(piece_bytes, offset);
          memcpy(out + place(piece_bytes, row, offset), from + offset, turn);
        }
      }
    }
  }
};

}  // namespace layout
}  // namespace moraine
