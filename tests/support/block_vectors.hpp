// Blocks of every format beside the values that ggml decodes them to, or for Gyro's types their specification.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "moraine/format/layout.hpp"
#include "moraine/format/list.hpp"
#include "moraine/gguf/model.hpp"
#include "support/fixtures.hpp"
#include "support/trellis.hpp"

namespace moraine::test {

struct block_vectors {
  int rows = 0, columns = 0;
  std::vector<std::byte> blocks;  ///< In the file's layout.
  std::vector<float> values;      ///< (rows, columns)
};

/// Random blocks with finite scales.
inline block_vectors draw_trellis_vectors(const format_info& format, bool exact) {
  constexpr int rows = 32, columns = 512;
  block_vectors vectors{rows, columns, std::vector<std::byte>(rows * format.row_bytes(columns)),
                        std::vector<float>(detail::at(rows, columns))};
  std::mt19937 random(1);
  for (std::size_t i = 0; i < vectors.blocks.size(); ++i)
    vectors.blocks[i] = static_cast<std::byte>(random() & (i % format.block_bytes == 1 ? 0xbf : 0xff));
  decode_trellis(format, vectors.blocks.data(), vectors.values, !exact);
  return vectors;
}

/// The random bit patterns, then the quantized samples. Throws for a format that has no vectors. Unless `exact`, the
/// values are those of products, which round Gyro's codebook.
inline block_vectors read_block_vectors(const format_info& format, bool exact = false) {
  if (is_trellis(format.id)) return draw_trellis_vectors(format, exact);
  static const gguf::model file(fixture("quant-vectors/quant-vectors.gguf"));
  const auto append = [](const std::string& name, auto& to) -> const gguf::tensor& {
    const gguf::tensor* found = file.find(name);
    if (!found) throw std::runtime_error("the block vectors lack " + name);
    const std::size_t start = to.size();
    to.resize(start + found->bytes / sizeof to[0]);
    file.read(*found, 0, std::as_writable_bytes(std::span(to).subspan(start)));
    return *found;
  };
  block_vectors vectors;
  for (const std::string kind : {".sweep", ".quantized"}) {
    const bool plain = format.id == format_id::f32;  // Any decoded tensor is its own F32 vector.
    const std::string name = (plain ? "Q6_K" : format.name) + kind;
    const gguf::tensor& stored = append(plain ? name + ".f32" : name, vectors.blocks);
    if (stored.format != format.id) throw std::runtime_error(name + " has another type id than the format list says");
    append(name + ".f32", vectors.values);
    vectors.columns = stored.shape[0];
    vectors.rows += stored.shape[1];
  }
  return vectors;
}

/// A whole matrix in the tile layout, which must suit it.
inline std::vector<std::byte> packed_in_tiles(const format_info& format, const std::byte* blocks, int rows,
                                              int columns) {
  using layout::tiles;
  std::vector<std::byte> packed(rows * format.row_bytes(columns));
  for (int row = 0; row < rows; row += tiles::height) {
    const std::int64_t start = row * format.row_bytes(columns);
    tiles::pack(blocks + start, columns / tiles::width, format.row_bytes(tiles::width), packed.data() + start);
  }
  return packed;
}

}  // namespace moraine::test
