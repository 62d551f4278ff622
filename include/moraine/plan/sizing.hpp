// The backend that computes nothing, and what running the model's code on it tells.
#pragma once

#include "moraine/cuda/shapes.hpp"
#include "moraine/model/forward.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

/// Stands in for the CPU or for a GPU. It refuses any launch that the GPU would.
class sizing_backend {
 public:
  static constexpr bool dry = true;

  explicit sizing_backend(target processor) : processor_(processor) {}

  target processor() const { return processor_; }

  template <class Op>
  std::size_t workspace_bytes(const Op& operation) const {
    return processor_.gpu() ? cuda::workspace_bytes(operation, processor_) : 0;
  }

  template <class Op>
  void run(const Op& operation) {
    if (!processor_.gpu()) return;
    for (const auto& shape : cuda::launches_of(operation, processor_)) {
      if (!shape.fits(processor_)) {
        throw unsupported(message("this model needs a launch that is too large for the GPU: ", shape.x, " x ", shape.y,
                                  " blocks of ", shape.threads, " threads and ", shape.shared_bytes, " bytes"));
      }
      ++launches_;
    }
  }

  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
  void zero(void* /*to*/, std::size_t /*bytes*/) {}
  void wait() {}

  template <class... Branch>
  void concurrently(Branch&&... branches) {
    (branches(), ...);
  }

  template <class Body>
  void staged(int /*buffer*/, std::span<const transfer> /*transfers*/, Body&& body) {
    body();
  }

  int launches() const { return launches_; }

 private:
  target processor_;
  int launches_ = 0;
};

struct pass_needs {
  std::uint64_t scratch_bytes;
  int launches;
};

inline pass_needs measure_pass(const bound_model& model, target processor, const pass& work) {
  sizing_backend backend(processor);
  auto scratch = arena::counting();
  const pass shape{work.rows, work.batches, work.logits};
  forward_pass(backend, scratch, model, shape).run();
  return {scratch.peak(), backend.launches()};
}

/// Windows of up to this many rows are captured as graphs, which take VRAM.
inline constexpr int graph_windows = 4;

/// A window whose launches do not depend on its positions or sequences.
inline pass window_pass(int rows, int context) { return {rows, {{{0, rows}, context, false}}, {{0, rows}}}; }

/// The bytes that a model takes with given limits, whatever the prompts and the routing.
struct footprint {
  std::uint64_t dense, sequences, window_scratch, span_scratch;
  std::uint64_t host_buffers, embedding;
  std::vector<expert_layout> experts;
  int graph_launches = 0;

  std::uint64_t scratch() const { return std::max(window_scratch, span_scratch); }
};

inline footprint measure(const gguf::model& file, const model_config& config, target processor, sequence_limits lengths,
                         pass_limits limits, bool offloads) {
  auto memory = arena::counting(), host = arena::counting();
  const bound_model model(file, config, processor, lengths, limits, offloads, memory, host);
  // Batches follow one another in the same memory, so the first stands for all.
  const pass span{limits.span,
                  {{{0, std::min(limits.batch, limits.span)}, lengths.context, true}},
                  {{0, std::min(logit_batch, limits.span)}}};
  const auto window = measure_pass(model, processor, window_pass(max_window, lengths.context));
  const bool shares_head = model.weights.tied && !processor.gpu();
  return {model.dense_bytes,     memory.used() - model.dense_bytes,
          window.scratch_bytes,  measure_pass(model, processor, span).scratch_bytes,
          host.used(),           shares_head ? 0 : model.weights.embedding->bytes,
          model.weights.experts, window.launches * graph_windows};
}

/// VRAM that is left free, for the desktop and the driver.
inline std::uint64_t reserve_for(const gpu_info& gpu) { return (gpu.drives_display ? 512 : 128) * mib; }

/// Weights on their way to the GPU pass through this much pinned RAM, or one expert or eight rows if that is more.
inline constexpr std::uint64_t loading_bytes = 128 * mib;

}  // namespace moraine::detail
