// What a backend is, and the choices of kernel that depend on the processor alone. Computing and sizing backends
// share these, so a buffer is sized by the same rule that picks the kernel which fills it.
#pragma once

#include <concepts>

#include "moraine/core/ops.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail {

/// Up to this many rows are a window, as in decoding: on the GPU they take the kernels that are bound by memory.
inline constexpr int max_window = 8;

enum class input_form { values, bf16, codes };

struct target {
  int architecture = 0;  ///< 86 for sm_86; 0 for the CPU.
  int multiprocessors = 0;

  constexpr bool gpu() const { return architecture != 0; }

  constexpr layout_id dense_layout(const matrix_view& matrix) const {
    return gpu() && layout::tiles::suits(matrix) ? layout_id::tiles : layout_id::rows;
  }

  /// The form in which weights of this format read a pass of so many rows.
  constexpr input_form form(format_id format, int rows) const {
    if (!is_float(format)) return input_form::codes;
    return format == format_id::bf16 && architecture >= 80 && rows > max_window ? input_form::bf16 : input_form::values;
  }

  /// The longest tile, for experts that have about `pairs` pairs each. The GPU also takes a chunk of 1, for windows.
  constexpr int expert_chunk(int pairs) const { return gpu() && pairs <= 48 ? 32 : 128; }

  /// Whether `op::expert_swiglu` is available.
  constexpr bool fuses(format_id gate, format_id up, int chunk) const { return !gpu() || (gate == up && chunk == 1); }
};

/// Runs operations in order, perhaps later than they are given. Besides what is checked here it has a `run` for
/// each operation, and `concurrently(branches...)`, which calls each branch and lets their operations overlap.
template <class B>
concept backend =
    requires(B& b, void* to, const void* from, std::size_t bytes, op::attend attend, op::delta_scan scan) {
      { b.processor() } -> std::same_as<target>;
      { b.workspace_bytes(attend) } -> std::same_as<std::size_t>;
      { b.workspace_bytes(scan) } -> std::same_as<std::size_t>;
      b.copy(to, from, bytes);  // Either end may be in RAM, and must stay valid until `wait`.
      b.zero(to, bytes);
      b.wait();
    };

}  // namespace moraine::detail
