// The kernels that we ship for each format to multiply a step.
#pragma once

#include "moraine/cuda/device/matvec_floats.cuh"
#include "moraine/cuda/device/matvec_rows.cuh"
#include "moraine/cuda/device/matvec_step.cuh"
#include "moraine/cuda/device/matvec_tiles.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"

namespace moraine::detail::cuda {

template <stored_format Format, class Epilogue>
void launch_matvec(const product& p, const Epilogue& finish, queue to) {
  const auto shape = matvec_launch(p);
  if constexpr (float_format<Format>) {
    const int lanes = matvec_floats_shape::lanes(p.weights);
    if (p.work.chunk == 1) return launch<matvec_floats<Format, 1, Epilogue>>(shape, to, p, lanes, finish);
    launch<matvec_floats<Format, product::matvec_chunk, Epilogue>>(shape, to, p, lanes, finish);
  } else {
    if constexpr (layout::tiles::takes(Format::id)) {
      if (p.weights.layout == layout_id::tiles) {
        if (p.in.rows > 1) return launch<matvec_step<Format, Epilogue>>(shape, to, p, finish);
        return launch<matvec_tiles<Format, Epilogue>>(shape, to, p, matvec_tiles_shape(p), finish);
      }
    }
    launch<matvec_rows<Format, Epilogue>>(shape, to, p, matvec_rows_shape(p), finish);
  }
}

}  // namespace moraine::detail::cuda
