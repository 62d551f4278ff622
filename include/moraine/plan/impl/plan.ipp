#pragma once

#include <bit>
#include <format>

#include "moraine/plan/plan.hpp"
#include "moraine/plan/sizing.hpp"

namespace moraine {
namespace detail {

inline std::string in_units(std::uint64_t bytes) {
  if (bytes >= gib) return std::format("{:.2f} GiB", static_cast<double>(bytes) / gib);
  return std::format("{} MiB", ceil_div(bytes, mib));
}

class planner {
 public:
  planner(const gguf::model& file, const machine& host, const wishes& wanted)
      : file_(file), host_(host), wanted_(wanted), config_(read_config(file)) {
    if (wanted.device != cpu_device) gpu_ = host.gpu;
    if (gpu_) {
      processor_ = {gpu_->architecture, gpu_->multiprocessors};
      check_gpu_kernels();
    }
  }

  plan choose() const {
    if (wanted_.context && (*wanted_.context < 1 || *wanted_.context > config_.trained_context)) {
      throw unsupported(std::format("--context {} is outside this model's range of 1 to {} tokens", *wanted_.context,
                                    config_.trained_context));
    }
    if (wanted_.threads.value_or(1) < 1 || wanted_.sequences < 1)
      throw error("threads and sequences must be at least 1");
    const int asked = wanted_.context.value_or(std::min(default_context, config_.trained_context));
    plan best = fastest(asked);
    if (fits(best)) return best;

    for (int context = asked / 2; context >= least_context; context /= 2) {
      plan smaller = fastest(context);
      if (!fits(smaller)) continue;
      if (wanted_.context) refuse(best, std::format(", or --context {}", context));
      smaller.given_up.push_back(std::format("a context of {} tokens, which needs {}", asked, shortfall(best)));
      return smaller;
    }
    refuse(wanted_.context || asked < 2 * least_context ? best : fastest(least_context), "");
  }

 private:
  static constexpr int default_context = 65536, least_context = 2048;
  static constexpr int longest_span = 65536, longest_gpu_batch = 4096, longest_cpu_batch = 512, shortest_batch = 128;
  static constexpr std::uint64_t graph_bytes_per_launch = 18 << 10;  // Measured on an H100 with driver 580.
  static constexpr std::uint64_t program_bytes = 128 * mib;          // Code, the file's header and the tokenizer.
  static constexpr std::uint64_t system_ram = 512 * mib;             // Left free for the rest of the machine.

  void check_gpu_kernels() const {
    const auto require = [&](bool holds, const std::string& what) {
      if (holds) return;
      throw unsupported(
          std::format("{}: unsupported: the GPU kernels need {}; use --device cpu", file_.path().string(), what));
    };
    const auto& c = config_;
    require(c.head_size == 64 || c.head_size == 128 || c.head_size == 256,
            std::format("attention heads of 64, 128 or 256, not {}", c.head_size));
    require(c.heads / c.kv_heads <= 16, "at most 16 query heads for each KV head");
    require(c.delta.size == 0 || c.delta.size == cuda::delta_size,
            std::format("DeltaNet heads of 128, not {}", c.delta.size));
  }

  static bool fits(const plan& p) { return p.vram.used() <= p.vram.budget && p.ram.used() <= p.ram.budget; }

  static std::uint64_t excess(const memory_use& use) { return use.used() - std::min(use.used(), use.budget); }

  static std::string shortfall(const plan& p) {
    std::string text;
    for (const auto& [use, name] : {std::pair{p.vram, "VRAM"}, std::pair{p.ram, "RAM"}}) {
      if (excess(use) == 0) continue;
      text += std::format("{}{} more {} than the {} it may use", text.empty() ? "" : " and ", in_units(excess(use)),
                          name, in_units(use.budget));
    }
    return text;
  }

  [[noreturn]] void refuse(const plan& nearest, const std::string& alternative) const {
    std::string advice = "Free that much memory";
    if (wanted_.vram && excess(nearest.vram) > 0)
      advice += std::format(", allow --vram {}MiB", ceil_div(nearest.vram.used(), mib));
    if (wanted_.ram && excess(nearest.ram) > 0)
      advice += std::format(", allow --ram {}MiB", ceil_div(nearest.ram.used(), mib));
    throw does_not_fit(std::format("{} does not fit: with a context of {} tokens it needs {}. {}{}",
                                   file_.path().string(), nearest.context, shortfall(nearest), advice, alternative));
  }

  /// Seconds for each token of a long prompt, apart from the arithmetic, which no plan changes. Only the order of
  /// these figures matters, so the rates are simply those of a mid-range PC.
  static double prompt_cost(const plan& p, const footprint& size) {
    constexpr double link_rate = 25e9, vram_rate = 400e9;
    const double experts = slot_bytes(size.experts, p.experts);
    const double streamed = experts - static_cast<double>(p.vram.experts);
    return (streamed / link_rate + experts / vram_rate) / p.span + size.dense / vram_rate / p.batch;
  }

  /// Of the plans that fit, one that holds all experts in VRAM, since that decides the speed of decoding; then the one
  /// that reads prompts fastest. If none fits, the one that comes closest.
  plan fastest(int context) const {
    std::optional<plan> best, closest;
    double best_cost = 0;
    for (const bool offloads : {false, true}) {
      if (best || (offloads && (!gpu_ || config_.experts == 0))) break;
      for (int span = std::min(context, gpu_ ? longest_span : longest_cpu_batch);;
           span = std::bit_ceil<unsigned>(span) / 2) {
        for (int batch = std::min(span, longest_gpu_batch);; batch = std::bit_ceil<unsigned>(batch) / 2) {
          const auto size = measure(file_, config_, processor_, {context, wanted_.sequences}, {span, batch}, offloads);
          const plan candidate = account(context, {span, batch}, size, offloads);
          const auto over = [](const plan& p) { return excess(p.vram) + excess(p.ram); };
          if (!closest || over(candidate) < over(*closest)) closest = candidate;
          if (fits(candidate) && (!best || prompt_cost(candidate, size) < best_cost)) {
            best = candidate;
            best_cost = prompt_cost(candidate, size);
          }
          if (fits(candidate) || batch <= shortest_batch) break;
        }
        if ((best && best->batch == std::min(best->span, longest_gpu_batch)) || span <= shortest_batch) break;
      }
    }
    return best ? *best : *closest;
  }

  plan account(int context, pass_limits limits, const footprint& size, bool offloads) const {
    plan p;
    p.gpu = gpu_;
    p.threads = wanted_.threads.value_or(host_.cores);
    p.vocabulary = config_.vocabulary;
    p.context = context;
    p.sequences = wanted_.sequences;
    p.batch = limits.batch;
    p.span = limits.span;
    p.experts = config_.layer_count() * config_.experts;
    const std::uint64_t all_experts = slot_bytes(size.experts, p.experts);
    const std::uint64_t free_ram = host_.free_ram_bytes - std::min(host_.free_ram_bytes, system_ram);
    p.ram = {.budget = std::min(wanted_.ram.value_or(free_ram), free_ram),
             .overhead = program_bytes + size.host_buffers + (gpu_ ? loading_bytes : 0),
             .dense = size.embedding};
    auto& home = gpu_ ? p.vram : p.ram;
    home.dense += size.dense;
    home.sequences = size.sequences;
    home.scratch = gpu_ ? size.window_scratch + size.span_scratch : size.scratch();
    home.experts = all_experts;
    if (!gpu_) return p;

    const std::uint64_t free_vram = gpu_->free_bytes + gpu_->context_bytes;
    p.vram.budget = std::min(wanted_.vram.value_or(free_vram), free_vram);
    p.vram.overhead = gpu_->context_bytes + size.graph_launches * graph_bytes_per_launch + reserve_for(*gpu_);
    p.expert_slots = p.experts;
    if (!offloads) return p;

    // The cache takes what a window leaves. A span borrows from it, and needs more only if the cache is too small.
    p.ram.experts = all_experts;
    p.vram.overhead += all_experts / 512;  // The GPU's page tables for mapped RAM.
    p.vram.scratch = size.window_scratch;
    p.vram.experts = 0;
    const std::uint64_t room = p.vram.budget - std::min(p.vram.budget, p.vram.used());
    p.expert_slots = slots_within(size.experts, p.experts - 1, room);
    p.vram.experts = slot_bytes(size.experts, p.expert_slots);
    p.vram.scratch += size.span_scratch - std::min(size.span_scratch, p.vram.experts);
    return p;
  }

  const gguf::model& file_;
  const machine& host_;
  const wishes& wanted_;
  model_config config_;
  std::optional<gpu_info> gpu_;
  target processor_;
};

}  // namespace detail

plan make_plan(const gguf::model& file, const machine& host, const wishes& wanted) {
  return detail::planner(file, host, wanted).choose();
}

std::string describe(const plan& chosen) {
  using detail::in_units;
  std::string text = chosen.gpu ? std::format("Device   {} (sm_{}), and {} CPU threads\n", chosen.gpu->name,
                                              chosen.gpu->architecture, chosen.threads)
                                : std::format("Device   CPU, {} threads\n", chosen.threads);
  text += std::format("Context  {} tokens; prompts in spans of {} and batches of {}\n", chosen.context, chosen.span,
                      chosen.batch);
  if (chosen.gpu && chosen.experts > 0) {
    text += std::format("Experts  {} of {} in VRAM ({:.0f}%)\n", chosen.expert_slots, chosen.experts,
                        100.0 * chosen.expert_slots / chosen.experts);
  }
  const auto add = [&](const char* name, const memory_use& use) {
    text += std::format("{:<8} {} of {}:", name, in_units(use.used()), in_units(use.budget));
    for (const auto& [what, bytes] : {std::pair{"experts", use.experts},
                                      {"other weights", use.dense},
                                      {"context", use.sequences},
                                      {"scratch", use.scratch}}) {
      if (bytes > 0) text += std::format(" {} {},", what, in_units(bytes));
    }
    text += std::format(" overhead {}\n", in_units(use.overhead));
  };
  if (chosen.gpu) add("VRAM", chosen.vram);
  add("RAM", chosen.ram);
  for (const auto& each : chosen.given_up) text += std::format("Gave up  {}\n", each);
  return text;
}

}  // namespace moraine
