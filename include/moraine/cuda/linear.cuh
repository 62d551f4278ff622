// The engine's matrix product for the GPU, on the caller's buffers and stream. It needs only the CUDA runtime.
#pragma once

#include "moraine/cuda/device/matmul_codes.cuh"
#include "moraine/cuda/device/matmul_floats.cuh"
#include "moraine/cuda/device/matmul_rows.cuh"
#include "moraine/cuda/device/matvec_floats.cuh"
#include "moraine/cuda/device/matvec_rows.cuh"
#include "moraine/cuda/device/residual.cuh"
#include "moraine/cuda/runtime.cuh"
#include "moraine/format/layout.hpp"
#include "moraine/format/weight_matrix.hpp"

namespace moraine::detail::cuda {

/// The thread's current device, as the code that was compiled for it sees it.
static inline target current_gpu() {
  cudaFuncAttributes compiled{};
  int device = 0, multiprocessors = 0;
  check(cudaFuncGetAttributes(&compiled, convert_kernel), "loading a kernel");
  check(cudaGetDevice(&device), "describing itself");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "describing itself");
  return {compiled.ptxVersion, multiprocessors};
}

inline void check_aligned(const char* name, const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0) throw bad_request(name, "must be aligned to 16 bytes");
}

inline void check_reachable(const char* name, const void* address) {
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, address), "looking at a buffer");
  if (memory.devicePointer != address) throw bad_request(name, "must be in memory that the GPU can reach");
}

/// Launches a kernel that no backend has prepared.
template <class... Args>
void launch_alone(void (*kernel)(Args...), const launch_shape& shape, cudaStream_t stream, Args... args) {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel), "loading a kernel");
  const int room = shared_limit(compiled.ptxVersion) - static_cast<int>(compiled.sharedSizeBytes);
  if (shape.shared_bytes > room) {
    throw unsupported(message("rows of this length need ", shape.shared_bytes, " bytes of shared memory, and sm_",
                              compiled.ptxVersion, " has ", room));
  }
  if (shape.shared_bytes > compiled.maxDynamicSharedSizeBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room), "loading a kernel");
  }
  void* arguments[] = {&args...};
  check(cudaLaunchKernel(kernel, dim3(shape.x, shape.y), dim3(shape.threads), arguments, shape.shared_bytes, stream),
        "launching a kernel");
}

template <stored_format Format, class Epilogue>
void launch_dense(const product& p, const Epilogue& finish, cudaStream_t stream) {
  const bool few = p.work.chunk == 32;
  if constexpr (block_format<Format>) {
    if (p.decoding()) {
      return launch_alone(matvec_rows<Format, Epilogue>, matvec_launch(p), stream, p, matvec_rows_shape(p), finish);
    }
    const auto narrow = matmul_rows<Format, Epilogue>;
    const auto wide = matmul_codes<Format, layout::rows, 128, Epilogue>;
    launch_alone(few ? narrow : wide, matmul_launch(p), stream, p, finish);
  } else {
    if (p.decoding()) {
      const auto one = matvec_floats<Format, 1, Epilogue>;
      const auto several = matvec_floats<Format, product::matvec_chunk, Epilogue>;
      return launch_alone(p.work.chunk == 1 ? one : several, matvec_launch(p), stream, p,
                          matvec_floats_shape::lanes(p.weights), finish);
    }
    const auto narrow = matmul_floats<Format, 32, Epilogue>;
    const auto wide = matmul_floats<Format, 128, Epilogue>;
    launch_alone(few ? narrow : wide, matmul_launch(p), stream, p, finish);
  }
}

}  // namespace moraine::detail::cuda

namespace moraine::gpu {

inline constexpr int max_tokens = 1 << 22;

/// The scratch memory that `linear` needs for so many tokens. Float formats need none.
template <stored_format Format>
std::size_t scratch_bytes(const weight_matrix<Format>& weights, std::size_t tokens) {
  return block_format<Format> ? tokens * (weights.columns() / group_size) * (group_size + sizeof(group_scale)) : 0;
}

/// Queues on `stream` a kernel that calls `finish(token, row, value)` with the product of each row of `weights` and
/// each token of `in`, which is (tokens, columns). Quantized weights are unpacked as they pass, and meet `in` rounded
/// to 8 bits in groups of 32, which a first kernel writes to `scratch`. It allocates nothing and does not wait.
///
/// All buffers are in the GPU's memory, aligned to 16 bytes. `finish` is copied there, and its call operator is a
/// `__device__` function. Throws `bad_request` for wrong arguments, `unsupported` for rows too long for the card's
/// shared memory, and `device_lost` for whatever CUDA reports.
template <stored_format Format, class Epilogue>
  requires(!std::convertible_to<Epilogue&, std::span<float>>)  // The host cannot ask a device lambda for more.
void linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<std::byte> scratch,
            const Epilogue& finish, cudaStream_t stream = nullptr) {
  using namespace detail::cuda;
  const int tokens = weights.tokens_of(in);
  if (tokens == 0) return;
  if (tokens > max_tokens) throw bad_request("in", detail::message("has ", tokens, " tokens, more than ", max_tokens));
  const std::size_t needed = scratch_bytes(weights, tokens);
  if (scratch.size() < needed) {
    throw bad_request("scratch", detail::message("needs ", needed, " bytes, and has ", scratch.size()));
  }
  for (const auto check_buffer : {check_aligned, check_reachable}) {
    check_buffer("weights", weights.view().data);
    check_buffer("in", in.data());
    if (needed > 0) check_buffer("scratch", scratch.data());
  }
  if constexpr (std::same_as<Epilogue, detail::plain_results>) check_reachable("out", finish.out);

  activations input{tokens, weights.columns()};
  if constexpr (block_format<Format>) {
    input.codes = reinterpret_cast<std::int8_t*>(scratch.data());
    input.scales = reinterpret_cast<group_scale*>(scratch.data() + in.size());
    launch_alone(convert_kernel, by_fours(tokens, input.columns), stream, detail::op::convert{in.data(), input});
  } else {
    input.values = const_cast<float*>(in.data());
  }
  launch_dense<Format>(product{weights.view(), format_sizes::of<Format>(), input, current_gpu()}, finish, stream);
}

/// The same into `out`, which is (tokens, rows).
template <stored_format Format>
void linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<std::byte> scratch,
            std::span<float> out, cudaStream_t stream = nullptr) {
  linear(weights, in, scratch, detail::plain_results(out, weights.tokens_of(in), weights.rows()), stream);
}

}  // namespace moraine::gpu
