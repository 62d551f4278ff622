// What the user wishes, what the machine has, and the memory plan made from both.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace moraine {
namespace gguf {
class model;
}

/// The value of `wishes::device` that keeps the GPU unused.
inline constexpr int cpu_device = -1;

enum class kv_format { f16 };

/// Whatever is left empty, the planner chooses.
struct wishes {
  std::optional<int> device{};          ///< A CUDA device or `cpu_device`. Default: the first GPU, if there is one.
  std::optional<std::uint64_t> vram{};  ///< Bytes, the CUDA context included.
  std::optional<std::uint64_t> ram{};   ///< Bytes.
  std::optional<int> context{};         ///< Tokens. Default: 65,536, or less if the model or the memory has less.
  kv_format kv = kv_format::f16;
  std::optional<int> threads{};
  int sequences = 1;  ///< How many may be open at once.
};

struct gpu_info {
  int device = 0;
  std::string name;
  int architecture = 0;  ///< Of the code that will run: 86 for sm_86.
  int multiprocessors = 0;
  std::uint64_t free_bytes = 0;     ///< With our CUDA context and kernels in place.
  std::uint64_t context_bytes = 0;  ///< What those take.
  bool drives_display = false;
};

struct machine {
  std::optional<gpu_info> gpu;  ///< Empty: everything runs on the CPU.
  std::uint64_t free_ram_bytes = 0;
  int cores = 1;  ///< Physical cores that this process may use.
};

/// Bytes in one memory, by purpose.
struct memory_use {
  std::uint64_t budget = 0;
  std::uint64_t overhead = 0;   ///< The CUDA context, graphs and the reserve; in RAM, buffers for transfers.
  std::uint64_t dense = 0;      ///< Weights other than routed experts.
  std::uint64_t sequences = 0;  ///< KV pages and recurrent states.
  std::uint64_t scratch = 0;    ///< Activations, not counting what a long prompt borrows from the experts.
  std::uint64_t experts = 0;

  std::uint64_t used() const { return overhead + dense + sequences + scratch + experts; }
};

struct plan {
  std::optional<gpu_info> gpu;
  int threads = 1;
  int vocabulary = 0;
  int context = 0;
  int sequences = 1;
  int batch = 0;         ///< Rows that pass through a mixer at once.
  int span = 0;          ///< Tokens that go through a layer together.
  int experts = 0;       ///< Routed experts in all layers.
  int expert_slots = 0;  ///< How many of them fit in VRAM.
  memory_use vram;
  memory_use ram;
  std::vector<std::string> given_up;  ///< Defaults that had to shrink, in words.
  bool separate_buffers = false;      ///< Gives each buffer its own allocation, so that sanitizers see overruns.
};

/// A pure function of the file's header. Throws `unsupported`, `damaged_file`, or `does_not_fit` with the shortfall.
plan make_plan(const gguf::model& file, const machine& host, const wishes& wanted);

/// A few lines of text for a terminal.
std::string describe(const plan& chosen);

}  // namespace moraine
