#include "gpu_linear.hpp"

#include "moraine/cuda/linear.cuh"
#include "moraine/cuda/shapes.hpp"
#include "q1_0.hpp"

namespace moraine::test {
namespace {

/// Whether the public launcher cuts up a product as the engine does, whose launches tests/ops checks.
template <stored_format Format>
consteval bool launches_like_the_engine() {
  using namespace detail::cuda;
  for (const int columns : {256, 2560, 6144, 20480}) {
    for (const int tokens : {1, 2, 3, 4, 5, 8, 9, 64, 65, 1000}) {
      const matrix_view weights{nullptr, Format::id, layout_id::rows, 70, columns};
      const product own = dense_product<Format>(weights, {tokens, columns});
      const product engine = product_of(detail::op::linear{weights, {tokens, columns}, nullptr}, {86});
      if (own.work.chunk != engine.work.chunk || own.work.count != engine.work.count ||
          own.row_bytes != engine.row_bytes || own.block_weights != engine.block_weights) {
        return false;
      }
    }
  }
  return true;
}

static_assert(launches_like_the_engine<format::q4_0>() && launches_like_the_engine<format::q6_k>() &&
              launches_like_the_engine<format::bf16>());

}  // namespace

template <stored_format Format>
void gpu_linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<std::byte> scratch,
                std::span<float> out) {
  gpu::linear(weights, in, scratch, out);
}

template void gpu_linear(const weight_matrix<format::q1_0>&, std::span<const float>, std::span<std::byte>,
                         std::span<float>);
template void gpu_linear(const weight_matrix<format::f16>&, std::span<const float>, std::span<std::byte>,
                         std::span<float>);

}  // namespace moraine::test
