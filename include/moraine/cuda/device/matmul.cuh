// The combinations of layout and chunk that we ship for each format to multiply many tokens.
#pragma once

#include "moraine/cuda/device/matmul_codes.cuh"
#include "moraine/cuda/device/matmul_floats.cuh"
#include "moraine/cuda/device/matmul_rows.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

template <stored_format Format, int Chunk, class Epilogue>
void launch_chunk(const product& p, const Epilogue& finish, queue to) {
  const auto shape = matmul_launch(p);
  if constexpr (block_format<Format>) {
    if constexpr (layout::tiles::takes(Format::id)) {
      if (p.weights.layout == layout_id::tiles)
        return launch<matmul_codes<Format, layout::tiles, Chunk, Epilogue>>(shape, to, p, finish);
    }
    if constexpr (Chunk == matmul_rows_shape::tokens) {
      launch<matmul_rows<Format, Epilogue>>(shape, to, p, finish);
    } else {
      launch<matmul_codes<Format, layout::rows, Chunk, Epilogue>>(shape, to, p, finish);
    }
  } else {
    if constexpr (Format::id == format_id::bf16) {
      if (p.in.bf16) return launch<matmul_bf16<Chunk, Epilogue>>(shape, to, p, finish);
    }
    launch<matmul_floats<Format, Chunk, Epilogue>>(shape, to, p, finish);
  }
}

template <stored_format Format, class Epilogue>
void launch_matmul(const product& p, const Epilogue& finish, queue to) {
  to.overlaps = false;  // These kernels do not call `await_earlier`.
  if (p.work.chunk == 32) return launch_chunk<Format, 32>(p, finish, to);
  if (p.work.chunk == 128) return launch_chunk<Format, 128>(p, finish, to);
  throw unsupported(message("no kernel has a chunk of ", p.work.chunk));
}

}  // namespace moraine::detail::cuda
