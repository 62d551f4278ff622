// What the user wishes, what the machine has, and the memory plan made from both.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace moraine {
namespace gguf {
class model;
}
class picture_encoder;

/// As the only entry of `wishes::devices`, keeps the GPUs unused.
inline constexpr int cpu_device = -1;
inline constexpr int max_gpus = 4;

/// How keys and values are stored. `k8v4` has keys as in `int8` and values as in `q4_0`.
enum class kv_format { f16, int8, k8v4, q4_0 };

/// Whatever is left empty, the planner chooses.
struct wishes {
  /// CUDA devices in the order of their layers. One may be named twice. Default: the first GPU, if there is one.
  std::vector<int> devices{};
  std::vector<std::uint64_t> vram{};            ///< Bytes for each device, its CUDA context included.
  std::optional<std::uint64_t> vram_reserve{};  ///< Left free on each. Default: 128 MiB, or more with a display.
  std::vector<int> layer_split{};               ///< The first layer of each device but the first.
  std::optional<std::uint64_t> ram{};           ///< Bytes. Default: what is free, less 2 GiB.
  std::optional<int> context{};  ///< Tokens. Default: 65,536, or less if the model or the memory has less.
  kv_format kv = kv_format::f16;
  /// Keeps KV in RAM, behind a cache of this many tokens in VRAM. 0 keeps all of it in VRAM. For sparse attention.
  std::optional<int> kv_resident{};
  std::optional<double> yarn_factor{};  ///< Stretches the trained context.
  std::optional<int> prefill_batch{};   ///< Honoured exactly, or `plan::given_up` says why not.
  std::optional<int> threads{};
  int sequences = 1;           ///< How many may be open at once.
  bool deterministic = false;  ///< Every expert of a GPU's layers runs on that GPU, so rounding repeats.
  /// Experts to load first, the most used first, numbered layer * experts per layer + expert.
  std::vector<int> expert_ranking{};
  std::optional<std::uint64_t> prefix_ram{};  ///< Bytes of RAM for the prefix cache. 0 keeps none there.
  bool drafts = true;      ///< Guesses tokens ahead where that pays, by prompt lookup and with the file's draft head.
  bool draft_head = true;  ///< Otherwise only by prompt lookup.
  bool only_avx2 = false;  ///< The CPU kernels use no later instructions.
  /// Uses only so many of each GPU's multiprocessors, to stand in for a smaller card. The driver rounds it up.
  std::optional<int> multiprocessors{};
  /// Otherwise, in a file of up to 5 bits a weight, a GPU rounds weights to 8-bit rows where many tokens share them,
  /// and BF16 hyper-connections to 12 bits. That is faster.
  bool exact_weights = false;
  /// On each GPU, experts take no more memory than this many of the largest would.
  std::optional<int> vram_experts{};
  std::optional<std::uint64_t> expert_ram{};  ///< The most bytes of experts in RAM.
  /// The most bytes of RAM to pin, unless a GPU's transfer buffers need more. Default: what the system allows.
  std::optional<std::uint64_t> pin_limit{};
  bool pictures = true;  ///< Otherwise no encoder is used.
  /// From `find_encoder`. An engine finds its own, unless this names one.
  std::shared_ptr<const picture_encoder> encoder{};
  /// The most that one picture takes. Default: 4,096, or 1,024 on the CPU, or fewer if that would slow text down.
  std::optional<int> picture_tokens{};
};

/// How fast experts leave RAM, in bytes a second: over a GPU's link, to the CPU's threads, and to both at once.
/// The defaults are those of a mid-range PC.
struct transfer_rates {
  double link = 25e9, cpu = 35e9;
  double link_beside_cpu = 20e9, cpu_beside_link = 25e9;
};

/// What Windows grants this process on a card. Beyond the first, VRAM is paged to RAM; beyond the second, allocations
/// fail. Neither is refused in time, so both must be planned for.
struct driver_budgets {
  std::uint64_t vram_bytes = 0;    ///< DXGI's local budget, our context included.
  std::uint64_t pinned_bytes = 0;  ///< What is left of its non-local budget, which is about half of RAM.
  bool has_display = false;        ///< `gpu_info::drives_display` holds for every card there, as each has the watchdog.
};

struct gpu_info {
  int device = 0;
  std::string name;
  int architecture = 0;  ///< Of the code that will run: 86 for sm_86.
  int multiprocessors = 0;
  std::uint64_t free_bytes = 0;     ///< With our CUDA context and kernels in place.
  std::uint64_t context_bytes = 0;  ///< What those take.
  bool drives_display = false;
  double bytes_per_second = 450e9;  ///< Of its memory.
  transfer_rates rates{};
  std::optional<driver_budgets> budgets{};  ///< Only on Windows.
};

/// A stand-in for a card that is not present, with `bytes` of VRAM free before our context is made.
gpu_info imagined_gpu(int architecture, std::uint64_t bytes);

struct machine {
  std::vector<gpu_info> gpus;  ///< One for each wished device. Empty: everything runs on the CPU.
  std::uint64_t free_ram_bytes = 0;
  int cores = 1;  ///< Physical cores that this process may use.
  // These two count only where they are more than what is free.
  std::uint64_t most_ram_bytes = 0;    ///< What other programs do not hold: `wishes::ram` may go up to it.
  std::uint64_t system_ram_bytes = 0;  ///< What is free outside a container's limit too.
  double disk_rate = 2e9;              ///< Bytes a second of the model's file.
  /// On Windows, what the system would still commit: RAM and the page file. VRAM is charged to it too.
  std::optional<std::uint64_t> commit_bytes{};
  // Only estimates of speed use these. The defaults are those of a mid-range PC.
  double ram_rate = transfer_rates{}.cpu;  ///< Bytes a second that the threads read together.
  double core_rate = 10e9;                 ///< Quantized weights a second that one thread applies to one token.
  double disk_reads = 200e3;               ///< Small reads a second, from all over the model's file.
};

/// Describes this machine as far as `wanted` needs it. A process measures each GPU's rates once, in about 0.3 s.
/// Throws `unsupported` for a GPU that cannot be used.
machine survey_machine(const wishes& wanted);

/// Also measures the disk, if experts may have to stay on it.
machine survey_machine(const gguf::model& file, const wishes& wanted);

/// What a plan takes at most, unless `wishes::ram` says otherwise or the model needs more.
std::uint64_t usual_ram_bytes(const machine& host);

/// The same for a card: with our context, and without what is left free.
std::uint64_t usual_vram_bytes(const gpu_info& gpu);

/// Bytes in one memory, by purpose.
struct memory_use {
  std::uint64_t budget = 0;
  std::uint64_t reserve = 0;    ///< Left free.
  std::uint64_t overhead = 0;   ///< The CUDA context, graphs and page tables; in RAM, the program and transfer buffers.
  std::uint64_t dense = 0;      ///< Weights other than routed experts.
  std::uint64_t sequences = 0;  ///< KV pages and recurrent states.
  std::uint64_t scratch = 0;    ///< Activations, not counting what a long prompt borrows from the experts.
  std::uint64_t experts = 0;
  std::uint64_t prefixes = 0;  ///< The prefix cache.

  std::uint64_t used() const { return overhead + dense + sequences + scratch + experts + prefixes; }
  bool fits() const { return used() + reserve <= budget; }
};

/// Consecutive layers on one processor.
struct stage_plan {
  std::optional<gpu_info> gpu;  ///< Empty: the CPU.
  int first_layer = 0;
  int layers = 0;
  int experts = 0;       ///< Routed experts in these layers, and in the draft head if that follows them.
  int expert_slots = 0;  ///< How many of them fit in VRAM.
  int ram_slots = 0;     ///< And in RAM. With fewer than all, RAM holds only what VRAM does not, and the file the rest.
  memory_use vram;
  int plain_tokens = 0;  ///< Weights that so many tokens share are rounded to 8-bit rows. 0: none are.
  /// The longest spans borrow the VRAM of the output matrix, which is then read from the file again.
  bool lends_output = false;
  /// Up to so many experts more lie in the KV pages that no text uses.
  int lent_slots = 0;
};

struct plan {
  std::vector<stage_plan> stages;  ///< In the order of their layers. The last has the output head.
  memory_use ram;
  int threads = 1;
  int vocabulary = 0;
  int context = 0;
  int sequences = 1;
  int batch = 0;  ///< Rows that pass through a mixer at once.
  int span = 0;   ///< Tokens that go through a layer together.
  kv_format kv = kv_format::f16;
  int kv_resident = 0;  ///< Tokens of KV cached in VRAM; 0 if all of it is there.
  std::optional<double> yarn_factor;
  bool deterministic = false;
  std::vector<int> expert_ranking;

  /// From the machine's rates, drafts included: for comparing plans. For a given context, more memory never raises it.
  double predicted_token_ms = 0;
  std::vector<std::string> reasons;   ///< Which limit decided each choice, in words.
  std::vector<std::string> given_up;  ///< Wishes and defaults that could not be met, in words.

  int draft_window = 1;     ///< The most rows of a step that has drafts. 1: nothing is drafted.
  bool draft_head = false;  ///< Whether it is loaded, on the last stage.
  bool only_avx2 = false;
  bool exact_weights = false;
  std::optional<std::uint64_t> pin_limit{};
  double disk_rate = machine{}.disk_rate;

  std::shared_ptr<const picture_encoder> encoder{};  ///< Runs on the last stage. Null: no pictures are read.
  int picture_tokens = 0;                            ///< The most that one picture takes.
  bool encoder_in_ram = false;                       ///< Otherwise its weights are read from the file for each picture.
};

/// A pure function of the file's header. Throws `unsupported`, `damaged_file`, or `does_not_fit` with the shortfall
/// and with flags that would fit.
plan make_plan(const gguf::model& file, const machine& host, const wishes& wanted);

/// A few lines of text for a terminal.
std::string describe(const plan& chosen);

}  // namespace moraine
