// The backend that computes nothing, and what running the model's code on it tells.
#pragma once

#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/tuning/patches.hpp"
#include "moraine/model/speculation.hpp"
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

  /// Only the CPU is given this.
  void run(const op::expert_swiglu& /*operation*/) {}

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

  void await_staged(int /*buffer*/) {}
  void upload(std::span<const transfer> /*transfers*/) {}
  void await_uploads() {}

  template <class Body>
  void as_upload(Body&& body) {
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
  std::uint64_t annex_bytes = 0;
};

/// Of `body(backend, scratch)`.
inline pass_needs measure(target processor, const auto& body, bool with_annex = false) {
  sizing_backend backend(processor);
  auto scratch = arena::counting(), annex = arena::counting();
  if (with_annex) scratch.set_annex(annex);
  body(backend, scratch);
  return {scratch.peak(), backend.launches(), annex.peak()};
}

inline pass_needs measure_pass(const bound_model& model, const pass& work, bool with_annex = false) {
  const pass outline{work.rows, work.batches, work.outputs, work.pages, work.only_tail};
  return measure(
      model.shape.processor,
      [&](auto& backend, arena& scratch) { forward_pass(backend, scratch, model, outline).run(); }, with_annex);
}

/// Where the output matrix lies. Empty for a stage without it.
inline std::span<std::byte> output_room(const bound_model& model) {
  const matrix_view& output = model.weights.output.matrix;
  return {const_cast<std::byte*>(output.data),
          static_cast<std::size_t>(at(output.rows, info_of(output.format).row_bytes(output.columns)))};
}

/// A step whose launches do not depend on its positions or sequences.
inline pass step_pass(int rows, int context) { return {rows, {{{0, rows}, context, false}}, {{0, rows}}}; }

/// Steps of up to this many rows are captured as graphs, which take VRAM.
inline int graph_steps(const sequence_limits& lengths) {
  return std::clamp(lengths.sequences, lengths.draft_window, max_step_rows);
}

/// The same for steps of the draft head.
inline int graph_drafts(const sequence_limits& lengths) {
  return std::min(lengths.sequences, lengths.draft_window / 2);
}

/// Weights on their way to the GPU pass through this much pinned RAM, or one expert or eight rows if that is more.
inline constexpr std::uint64_t loading_bytes = 128 * mib;

/// The bytes that a stage takes, whatever the prompts and the routing.
class footprint {
 public:
  footprint(const gguf::model& file, stage_shape shape)
      : shape_(std::move(shape)), model_(file, shape_, memory_, host_) {}
  footprint(const footprint&) = delete;
  footprint& operator=(const footprint&) = delete;

  const bound_model& model() const { return model_; }
  std::span<const expert_layout> experts() const { return model_.weights.experts; }

  std::uint64_t lasting_bytes() const { return memory_.used(); }
  std::uint64_t host_bytes() const { return host_.used(); }

  /// The launches of a step, and scratch for that and for the passes around it.
  pass_needs step() const {
    const auto needs = measure_pass(model_, step_pass(max_step_rows, shape_.lengths.context));
    return {std::max({needs.scratch_bytes, draft().scratch_bytes, replay().scratch_bytes}), needs.launches};
  }

  pass_needs draft() const {
    return measure(shape_.processor, [&](auto& backend, arena& scratch) {
      if (shape_.config.has_draft_head()) draft_pass(backend, scratch, model_, max_drafting, shape_.lengths.context);
    });
  }

  pass_needs replay() const {
    return measure(shape_.processor, [&](auto& backend, arena& scratch) {
      if (shape_.lengths.draft_window > 1) replay_pass(backend, scratch, model_, max_step_rows);
    });
  }

  std::uint64_t span_bytes() { return span_bytes(shape_.limits); }

  /// The scratch of a span, had the stage these limits. Batches follow one another in the same memory.
  std::uint64_t span_bytes(pass_limits limits) {
    return std::max(span_needs(limits, false).scratch_bytes, shape_.picture_bytes);
  }

  /// The same beside the room of the output matrix, which a span does not need until its layers are done. Empty if
  /// that room is too small for the buffers of a batch.
  std::optional<std::uint64_t> span_bytes_beside_output(pass_limits limits) {
    const pass_needs needs = span_needs(limits, true);
    if (needs.annex_bytes > output_room(model_).size()) return {};
    return std::max(needs.scratch_bytes, shape_.picture_bytes);
  }

  /// RAM for experts that pass through without a slot there: those of a step, or those of a span's staging buffers
  /// and two more, which the disk fills while a mixer runs.
  std::uint64_t transit_bytes() const {
    const auto& c = shape_.config;
    const int staged = (staging_buffers + 2) * shape_.limits.staged_experts(c);
    return std::max(staged, shape_.processor.gpu() ? step_experts(c) : 0) * largest_expert(experts());
  }

 private:
  pass_needs span_needs(pass_limits limits, bool with_annex) {
    const auto own = std::exchange(shape_.limits, limits);
    const int pages = shape_.lengths.pages();
    const pass longest{limits.span,
                       {{{0, std::min(limits.batch, limits.span)}, shape_.lengths.context, true}},
                       {{0, std::min(logit_batch, limits.span)}},
                       {pages}};
    const auto needs = measure_pass(model_, longest, with_annex);
    shape_.limits = own;
    return needs;
  }

  stage_shape shape_;
  arena memory_ = arena::counting(), host_ = arena::counting();
  bound_model model_;
};

inline sequence_limits sequence_limits_for(int context, int sequences, kv_format kv, int cached_tokens) {
  using enum kv_element;
  constexpr std::array<std::array<kv_element, 2>, 4> elements{{{f16, f16}, {int8, int8}, {int8, q4}, {q4, q4}}};
  const auto [keys, values] = elements.at(static_cast<int>(kv));
  return {context, sequences, keys, values, cached_tokens};
}

}  // namespace moraine::detail
