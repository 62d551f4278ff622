// A whole model on the CPU.
#pragma once

#include "moraine/engine/runner_core.hpp"
#include "moraine/memory/expert_store.hpp"

namespace moraine::detail {

class cpu_runner final : public runner {
 public:
  cpu_runner(const gguf::model& file, const plan& chosen, const std::function<void(double)>& report)
      : backend_(chosen.threads),
        sizes_(file, chosen, target{}),
        lasting_bytes_(sizes_.lasting_bytes() + sizes_.bytes.host_buffers),
        memory_(lasting_bytes_ + sizes_.bytes.scratch()),
        lasting_(memory_.data(), lasting_bytes_, allocator_for(chosen)),
        scratch_(memory_.data() + lasting_bytes_, sizes_.bytes.scratch(), allocator_for(chosen)),
        core_(backend_, backend_.pool(), file, sizes_, lasting_, lasting_) {
    load_progress progress(report, sizes_.bytes_to_load());
    auto& model = core_.model();
    load_dense(backend_, file, sizes_.config, model.weights, {}, backend_.pool(), progress);
    if (sizes_.all_experts() == 0) return;
    store_.emplace(file, model.weights.experts, sizes_.config.experts, backend_.pool(), std::ref(progress));
    for (int expert = 0; expert < sizes_.all_experts(); ++expert) model.host.addresses[expert] = store_->find(expert);
  }

  int open() override { return core_.open(); }
  void close(int sequence) override { core_.close(sequence); }

  bool step(std::span<const segment> segments, const step_hooks& hooks) override {
    const pass work = core_.begin_step(segments, hooks);
    if (!forward_pass(backend_, scratch_, core_.model(), work).run()) return false;
    core_.end_step(segments);
    return true;
  }

 private:
  static arena::allocator allocator_for(const plan& chosen) {
    return chosen.separate_buffers ? cpu::backend::allocate : arena::allocator{};
  }

  cpu::backend backend_;
  planned_sizes sizes_;
  std::uint64_t lasting_bytes_;
  os::pages memory_;
  arena lasting_, scratch_;
  runner_core<cpu::backend> core_;
  std::optional<expert_store> store_;
};

}  // namespace moraine::detail
