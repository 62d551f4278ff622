// Finds the machine's processors, and loads a runner with a stage for each.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "moraine/engine/runner/cpu_stage.hpp"
#include "moraine/engine/runner/rates.hpp"
#include "moraine/engine/runner/staged_runner.hpp"
#include "moraine/os/topology.hpp"
#include "moraine/plan/ram_budget.hpp"
#include "moraine/plan/system_limits.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/cuda/system.hpp"
#include "moraine/engine/runner/gpu_stage.hpp"
#endif

namespace moraine::detail {
namespace {

#ifdef MORAINE_WITH_CUDA
bool has_gpu() { return cuda::device_count() > 0; }

/// Measured once, so that a model that is loaded again gets the same plan.
transfer_rates rates_of(int device, int threads) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, transfer_rates> known;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find({device, threads}); found != known.end()) return found->second;
  try {
    constexpr std::uint64_t bytes = 32 * mib;
    cuda::backend gpu(device);
    const auto vram = cuda::backend::allocate(bytes), pinned = cuda::backend::allocate_mapped(4 * bytes);
    // The thread that uploads needs a core, or its wait for one would count against the link.
    ram_trial ram(std::max(1, std::min(threads, static_cast<int>(os::usable_cores().size()) - 1)));
    // From several places in turn, as some CPUs would serve one from their cache.
    const auto upload = [&, turn = 0]() mutable {
      gpu.copy(vram.get(), pinned.get() + turn++ % 4 * bytes, bytes);
      gpu.wait();
      return bytes;
    };
    return known[{device, threads}] = measure_transfers(upload, ram);
  } catch (const does_not_fit&) {
    return {};  // The planner will say what is short.
  }
}

gpu_info survey_gpu(int device, int multiprocessors, int threads) {
  const auto card = cuda::survey(device, multiprocessors);
  const auto adapter = cuda::adapter_of(device);
  const auto budgets = adapter ? std::optional(budgets_of(*adapter, card.context_bytes)) : std::nullopt;
  return {device,
          card.name,
          card.processor.architecture,
          card.processor.multiprocessors,
          card.free_bytes,
          card.context_bytes,
          card.drives_display || budgets.has_value(),  // Windows resets any card that is stuck.
          card.bytes_per_second,
          rates_of(device, threads),
          budgets};
}

void release_gpu(int device) { cuda::release(device); }

std::unique_ptr<stage> make_gpu_stage(const stage_setting& setting) { return std::make_unique<gpu_stage>(setting); }
#else
[[noreturn]] void refuse_gpu() { throw unsupported("this build has no CUDA backend, so --device must be cpu"); }
bool has_gpu() { return false; }
gpu_info survey_gpu(int /*device*/, int /*multiprocessors*/, int /*threads*/) { refuse_gpu(); }
void release_gpu(int /*device*/) {}
std::unique_ptr<stage> make_gpu_stage(const stage_setting& /*setting*/) { refuse_gpu(); }
#endif

std::unique_ptr<stage> make_stage(const stage_setting& setting) {
  return setting.own.gpu ? make_gpu_stage(setting) : std::make_unique<cpu_stage>(setting);
}

std::vector<int> gpus_for(const wishes& wanted) {
  if (wanted.devices.empty() && has_gpu()) return {0};
  return wanted.devices == std::vector{cpu_device} ? std::vector<int>{} : wanted.devices;
}

}  // namespace

void release_gpus(const wishes& wanted) {
  const std::vector<int> named = gpus_for(wanted);
  for (const int device : std::set(named.begin(), named.end())) release_gpu(device);
}

std::unique_ptr<runner> load_runner(const gguf::model& file, const plan& chosen,
                                    const std::function<void(double)>& progress, const runner_checks& checks) {
  auto loaded = std::make_unique<staged_runner>(file, chosen, progress, checks, make_stage);
  if (progress) progress(1);
  return loaded;
}

}  // namespace moraine::detail

namespace moraine {

machine survey_machine(const wishes& wanted) {
  using namespace detail;
  machine found;
  found.cores = static_cast<int>(os::usable_cores().size());
  const int threads = std::clamp(wanted.threads.value_or(found.cores), 1, found.cores);
  for (const int device : gpus_for(wanted))
    found.gpus.push_back(survey_gpu(device, wanted.multiprocessors.value_or(0), threads));
  found.free_ram_bytes = os::free_ram_bytes();
  found.most_ram_bytes = os::most_ram_bytes();
  found.system_ram_bytes = os::system_ram_bytes();
  found.commit_bytes = os::free_commit_bytes();
  return found;
}

machine survey_machine(const gguf::model& file, const wishes& wanted) {
  using namespace detail;
  machine found = survey_machine(wanted);
  auto dense = arena::counting();
  const model_config config = read_config(file);
  const auto layers = bind_weights(file, config, {}, dense).experts;
  if (config.experts == 0) return found;
  // Roughly, as the plan is not made yet.
  const std::uint64_t weights = dense.used() + slot_bytes(layers, config.all_experts());
  if (weights > ram_budget(found, wanted).usual / 10 * 9 || wanted.expert_ram)
    found.disk_rate = measure_disk(file, *layers[layers.size() / 2].sources[0].tensor);
  return found;
}

}  // namespace moraine
