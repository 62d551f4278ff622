// Instantiates the model for each computing backend.
#include "moraine/engine/runner_cpu.hpp"
#include "moraine/os/topology.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/engine/runner_gpu.hpp"
#endif

namespace moraine::detail {

machine survey_machine(const wishes& wanted) {
  machine found;
  if (wanted.device != cpu_device) {
#ifdef MORAINE_WITH_CUDA
    if (wanted.device || cuda::device_count() > 0) {
      const int device = wanted.device.value_or(0);
      const auto card = cuda::survey(device);
      found.gpu = {device,          card.name,          card.processor.architecture, card.processor.multiprocessors,
                   card.free_bytes, card.context_bytes, card.drives_display};
    }
#else
    if (wanted.device) throw unsupported("this build has no CUDA backend, so --device must be cpu");
#endif
  }
  found.free_ram_bytes = os::free_ram_bytes();
  found.cores = static_cast<int>(os::usable_cores().size());
  return found;
}

std::unique_ptr<runner> load_runner(const gguf::model& file, const plan& chosen,
                                    const std::function<void(double)>& progress) {
  std::unique_ptr<runner> loaded;
  if (!chosen.gpu) {
    loaded = std::make_unique<cpu_runner>(file, chosen, progress);
  } else {
#ifdef MORAINE_WITH_CUDA
    loaded = std::make_unique<gpu_runner>(file, chosen, progress);
#else
    throw unsupported("this build has no CUDA backend, and the plan is for a GPU");
#endif
  }
  if (progress) progress(1);
  return loaded;
}

}  // namespace moraine::detail
