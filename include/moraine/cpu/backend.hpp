// The backend that computes on the CPU. Every operation has finished when `run` returns.
#pragma once

#include <cstring>
#include <memory>

#include "moraine/core/patch_ops.hpp"
#include "moraine/cpu/worker_pool.hpp"

namespace moraine::detail::cpu {

enum class instruction_set { portable, avx2, avx_vnni, avx512_vnni };

/// Whether this CPU, and the system, can run it.
bool supported(instruction_set set);
instruction_set best_instruction_set();
const char* name_of(instruction_set set);

struct kernel_table;

/// Results do not depend on the number of threads, and no operation allocates. Matrices must have the file's layout.
class backend {
 public:
  /// `threads` includes the caller. Throws `unsupported` if the CPU lacks the instruction set.
  explicit backend(int threads, instruction_set set = best_instruction_set());

  /// Exactly `bytes` bytes, aligned to 64 and not initialized.
  static std::shared_ptr<std::byte> allocate(std::uint64_t bytes);

  static constexpr target processor() { return {}; }
  static constexpr std::size_t workspace_bytes(const op::attend& /*op*/) { return 0; }

  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }
  static void zero(void* to, std::size_t bytes) {
    if (bytes != 0) std::memset(to, 0, bytes);
  }
  static void wait() {}

  template <class... Branches>
  static void concurrently(Branches&&... branches) {
    (branches(), ...);
  }

  worker_pool& pool() { return pool_; }

  void run(const op::linear& op);
  void run(const op::swiglu& op);
  void run(const op::convert& op);
  void run(const op::find_peaks& op);
  void run(const op::add_norm& op);
  void run(const op::add_normed& op);
  void run(const op::soft_cap& op);
  void run(const op::mix_streams& op);
  void run(const op::keep_history& op);
  void run(const op::ngram_gate& op);
  void run(const op::ngram_conv& op);
  void run(const op::delta_prepare& op);
  void run(const op::delta_scan& op);
  void run(const op::gated_norm& op);
  void run(const op::prepare_heads& op);
  void run(const op::select_blocks& op);
  void run(const op::attend& op);
  void run(const op::route& op);
  void run(const op::sort_pairs& op);
  void run(const op::rotate& op);
  void run(const op::expert_linear& op);
  void run(const op::expert_swiglu& op);
  void run(const op::combine& op);

  void run(const op::cut_patches& op);
  void run(const op::sample_positions& op);
  void run(const op::layer_norm& op);
  void run(const op::patch_linear& op);
  void run(const op::split_heads& op);
  void run(const op::attend_patches& op);

 private:
  const kernel_table& kernels_;
  worker_pool pool_;
};

static_assert(detail::backend<backend>);

}  // namespace moraine::detail::cpu
