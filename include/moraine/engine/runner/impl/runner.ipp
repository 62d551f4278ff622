// Finds the machine's processors, and loads a runner with a stage for each.
#pragma once

#include <set>

#include "moraine/engine/runner/cpu_stage.hpp"
#include "moraine/engine/runner/staged_runner.hpp"
#include "moraine/memory/impl/table_reader.ipp"
#include "moraine/os/topology.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/engine/runner/gpu_stage.hpp"
#endif

namespace moraine::detail {
namespace {

#ifdef MORAINE_WITH_CUDA
bool has_gpu() { return cuda::device_count() > 0; }

gpu_info survey_gpu(int device, int multiprocessors) {
  const auto card = cuda::survey(device, multiprocessors);
  return {device,          card.name,          card.processor.architecture, card.processor.multiprocessors,
          card.free_bytes, card.context_bytes, card.drives_display,         card.bytes_per_second};
}

void release_gpu(int device) { cuda::release(device); }

std::unique_ptr<stage> make_gpu_stage(const stage_setting& setting) { return std::make_unique<gpu_stage>(setting); }
#else
[[noreturn]] void refuse_gpu() { throw unsupported("this build has no CUDA backend, so --device must be cpu"); }
bool has_gpu() { return false; }
gpu_info survey_gpu(int /*device*/, int /*multiprocessors*/) { refuse_gpu(); }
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

void check_model(const gguf::model& file) {
  auto memory = arena::counting();
  bind_weights(file, read_config(file), {}, memory);
}

machine survey_machine(const wishes& wanted) {
  machine found;
  for (const int device : gpus_for(wanted))
    found.gpus.push_back(survey_gpu(device, wanted.multiprocessors.value_or(0)));
  found.free_ram_bytes = os::free_ram_bytes();
  found.cores = static_cast<int>(os::usable_cores().size());
  return found;
}

void release_gpus(const wishes& wanted) {
  const std::vector<int> named = gpus_for(wanted);
  for (const int device : std::set(named.begin(), named.end())) release_gpu(device);
}

std::unique_ptr<runner> load_runner(const gguf::model& file, const plan& chosen,
                                    const std::function<void(double)>& progress) {
  auto loaded = std::make_unique<staged_runner>(file, chosen, progress, make_stage);
  if (progress) progress(1);
  return loaded;
}

}  // namespace moraine::detail
