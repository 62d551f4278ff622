// What a backend is, and the choices of kernel that depend on the processor alone. Computing and sizing backends
// share these, so a buffer is sized by the same rule that picks the kernel which fills it.
#pragma once

#include <concepts>
#include <span>

#include "moraine/core/mailbox.hpp"
#include "moraine/core/plain_ops.hpp"

namespace moraine::detail {

enum class input_form { values, bf16, codes, turned };

struct target {
  int architecture = 0;  ///< 86 for sm_86; 0 for the CPU.
  int multiprocessors = 0;
  /// Quantized weights that so many tokens share take the products of core/plain_ops.hpp. 0: none do.
  int plain_tokens = 0;

  constexpr bool gpu() const { return architecture != 0; }

  /// The form in which weights of this format read a pass of so many rows.
  constexpr input_form form(format_id format, int rows) const {
    if (!is_float(format)) return plain_tokens > 0 && rows >= plain_tokens ? input_form::turned : input_form::codes;
    return format == format_id::bf16 && architecture >= 80 && rows > max_step_rows ? input_form::bf16
                                                                                   : input_form::values;
  }

  /// The longest tile, for experts that have about `pairs` pairs each. The GPU also takes a chunk of 1, for steps.
  constexpr int expert_chunk(int pairs) const { return gpu() && pairs <= 48 ? 32 : 128; }
};

/// Runs operations in order, perhaps later than they are given. Besides what is checked here it has a `run` for
/// each operation, and `concurrently(branches...)`, which calls each branch and lets their operations overlap.
template <class B>
concept backend = requires(B& b, void* to, const void* from, std::size_t bytes, op::attend attend) {
  { b.processor() } -> std::same_as<target>;
  { b.workspace_bytes(attend) } -> std::same_as<std::size_t>;
  b.copy(to, from, bytes);  // Either end may be in RAM, and must stay valid until `wait`.
  b.zero(to, bytes);
  b.wait();
};

struct transfer {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

/// Buffers that experts stream through during a prompt: one fills while another is read.
inline constexpr int staging_buffers = 3;

/// A backend whose experts may lie in a slower memory. It also runs the operations of core/mailbox.hpp,
/// core/fused_ops.hpp and core/plain_ops.hpp.
/// `staged(buffer, transfers, body)` makes the transfers in the background, once the last body given for that buffer
/// is done, and runs `body`'s operations after them. `await_staged(buffer)` makes the host wait for that last body.
/// `upload(transfers)` makes them in the background once all earlier operations are done, and only the operations that
/// come after `await_uploads()` wait for them. `as_upload(body)` does the same with `body`'s operations.
template <class B>
concept offloading_backend = backend<B> && requires(B& b, std::span<const transfer> transfers, void (*body)()) {
  b.staged(0, transfers, body);
  b.await_staged(0);
  b.upload(transfers);
  b.as_upload(body);
  b.await_uploads();
};

}  // namespace moraine::detail
