// The combinations of layout and chunk that we ship for each format.
#pragma once

#include "moraine/cuda/device/matmul_codes.cuh"
#include "moraine/cuda/device/matmul_floats.cuh"
#include "moraine/cuda/device/matvec.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"

namespace moraine::detail::cuda {

template <stored_format Format, int Chunk, class Epilogue>
void launch_chunk(const product& p, const Epilogue& finish, cudaStream_t stream) {
  const auto shape = shape_of(p);
  if constexpr (Chunk <= product::matvec_chunk) {
    if constexpr (block_format<Format>) {
      if (p.weights.layout == layout_id::tiles) {
        return launch<matvec_tiles<Format, Chunk, Epilogue>>(shape, stream, p, matvec_tiles_shape(p.in.columns),
                                                             finish);
      }
    }
    launch<matvec_rows<Format, Chunk, Epilogue>>(shape, stream, p, matvec_rows_shape::lanes(p.weights), finish);
  } else if constexpr (block_format<Format>) {
    if (p.weights.layout == layout_id::tiles) {
      return launch<matmul_codes<Format, layout::tiles, Chunk, Epilogue>>(shape, stream, p, finish);
    }
    launch<matmul_codes<Format, layout::rows, Chunk, Epilogue>>(shape, stream, p, finish);
  } else {
    if constexpr (Format::id == format_id::bf16) {
      if (p.in.bf16) return launch<matmul_bf16<Chunk, Epilogue>>(shape, stream, p, finish);
    }
    launch<matmul_floats<Format, Chunk, Epilogue>>(shape, stream, p, finish);
  }
}

template <stored_format Format, class Epilogue>
void launch_product(const product& p, const Epilogue& finish, cudaStream_t stream) {
  switch (p.work.chunk) {
    case 1: return launch_chunk<Format, 1>(p, finish, stream);
    case 4: return launch_chunk<Format, 4>(p, finish, stream);
    case 32: return launch_chunk<Format, 32>(p, finish, stream);
    case 128: return launch_chunk<Format, 128>(p, finish, stream);
    default: throw unsupported(message("no kernel has a chunk of ", p.work.chunk));
  }
}

template <stored_format Format>
void launch_swiglu(const op::expert_swiglu& op, cudaStream_t stream) {
  launch<matvec_swiglu<Format>>(launches_of(op, {})[0], stream, product::of(op.work, op.gate, op.in),
                                op.up.offset - op.gate.offset, op.out);
}

template <stored_format Format>
product_launchers launchers_for() {
  return {launch_product<Format, store_results>, launch_swiglu<Format>};
}

}  // namespace moraine::detail::cuda
