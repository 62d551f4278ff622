// The backend that computes on a GPU. This header is plain C++; the definitions are compiled in kernels/cuda.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "moraine/core/patch_ops.hpp"
#include "moraine/cuda/shapes.hpp"

struct CUevent_st;
struct CUgraphExec_st;

namespace moraine::detail::cuda {

/// 0 without a driver.
int device_count();

struct device_survey {
  std::string name;
  target processor;
  std::uint64_t free_bytes, context_bytes;
  bool drives_display;
  double bytes_per_second;
};

/// Loads all kernels, then measures. Throws `unsupported` if the device does not exist or this build has no code for
/// it. Unless 0, `multiprocessors` is the most to use.
device_survey survey(int device, int multiprocessors = 0);

/// Ends the process's context on the device. No backend or memory of it may be left. The next `survey` makes another.
void release(int device);

using graph = std::shared_ptr<CUgraphExec_st>;

/// Operations are queued. A fault surfaces as `device_lost` from a later call, at the latest from `wait`.
class backend {
 public:
  /// Unless 0, `multiprocessors` is the most to use. For `plain_tokens`, see `target`.
  explicit backend(int device, int multiprocessors = 0, int plain_tokens = 0);

  /// VRAM on the device of the backend that this thread last made or activated.
  static std::shared_ptr<std::byte> allocate(std::uint64_t bytes);
  static std::uint64_t free_bytes();
  /// Zeroed, pinned RAM that has the same address on the GPU.
  static std::shared_ptr<std::byte> allocate_mapped(std::uint64_t bytes);
  /// Pins existing RAM while the result lives. The result is the GPU's address for it, or null if the system refuses.
  static std::shared_ptr<std::byte> map(std::span<std::byte> memory);

  target processor() const { return processor_; }

  template <class Op>
  std::size_t workspace_bytes(const Op& operation) const {
    return cuda::workspace_bytes(operation, processor_);
  }

  void copy(void* to, const void* from, std::size_t bytes);
  void zero(void* to, std::size_t bytes);

  /// With several GPUs, a thread must call this before it turns to another one's backend.
  void activate() const;

  /// Has a driver that gathers work start what was queued. Graphs, uploads and staged work need no such call.
  void flush() const { flush(stream()); }

  /// Until all that was queued is done.
  void wait();
  /// Does not wait. Throws if there has been a fault, or if work from `began` has outlasted the deadline.
  void check(std::chrono::steady_clock::time_point began);
  /// Waits for every stream, and ignores faults: for destructors.
  void drain() noexcept;

  /// The first branch stays on the current stream, and each other one gets its own. Branches may branch again.
  /// Outside a graph, the main stream's blocks go first.
  template <class First, class... Others>
  void concurrently(First&& first, Others&&... others) {
    const stream_scope scope(*this);
    const int side = fork(sizeof...(others));
    int next = side;
    first();
    ((current_ = next++, others()), ...);
    current_ = scope.stream;
    join(side, sizeof...(others));
  }

  template <class Body>
  void staged(int buffer, std::span<const transfer> transfers, Body&& body) {
    if (!transfers.empty()) begin_staged(buffer, transfers);
    body();
    end_staged(buffer);
  }
  void await_staged(int buffer);
  void upload(std::span<const transfer> transfers);
  template <class Body>
  void as_upload(Body&& body) {
    follow(uploads_, lanes_[current_]);
    std::swap(uploads_, lanes_[current_]);
    try {
      body();
    } catch (...) {
      std::swap(uploads_, lanes_[current_]);
      throw;
    }
    std::swap(uploads_, lanes_[current_]);
  }
  void await_uploads() { follow(lanes_[current_], uploads_); }

  /// Records what `work` queues, without running it. It must not wait, and RAM that it copies must be mapped.
  graph capture(const std::function<void()>& work);
  void launch(const graph& recorded);

  void run(const op::linear& op);
  void run(const op::linear_pair& op);
  void run(const op::expert_linear& op);
  void run(const op::expert_down& op);
  void run(const op::dense_down& op);
  void run(const op::rotate& op);
  void run(const op::turn& op);
  void run(const op::rewrite& op);
  void run(const op::widen& op);
  void run(const op::plain_linear& op);
  void run(const op::repack& op);
  void run(const op::swiglu& op);
  void run(const op::convert& op);
  void run(const op::find_peaks& op);
  void run(const op::add_norm& op);
  void run(const op::add_normed& op);
  void run(const op::soft_cap& op);
  void run(const op::mix_streams& op);
  void run(const op::read_streams& op);
  void run(const op::keep_history& op);
  void run(const op::ngram_gate& op);
  void run(const op::ngram_conv& op);
  void run(const op::delta_prepare& op);
  void run(const op::delta_scan& op);
  void run(const op::delta_step& op);
  void run(const op::delta_span& op);
  void run(const op::gated_norm& op);
  void run(const op::prepare_heads& op);
  void run(const op::select_blocks& op);
  void run(const op::cache_blocks& op);
  void run(const op::attend& op);
  void run(const op::route& op);
  void run(const op::sort_pairs& op);
  void run(const op::combine& op);
  void run(const op::post_misses& op);
  void run(const op::fetch_experts& op);
  void run(const op::order_ahead& op);
  void run(const op::fetch_ahead& op);
  void run(const op::warm_cache& op);
  void run(const op::collect_results& op);

  void run(const op::cut_patches& op);
  void run(const op::sample_positions& op);
  void run(const op::layer_norm& op);
  void run(const op::patch_linear& op);
  void run(const op::split_heads& op);
  void run(const op::attend_patches& op);

 private:
  /// A stream, with an event to mark a point in it.
  struct lane {
    std::shared_ptr<CUstream_st> stream;
    std::shared_ptr<CUevent_st> mark;
  };

  /// Side streams stay taken until the outermost branching ends, as nested branches run side by side too.
  struct stream_scope {
    backend& owner;
    int stream;

    explicit stream_scope(backend& of) : owner(of), stream(of.current_) { ++owner.depth_; }
    stream_scope(const stream_scope&) = delete;
    stream_scope& operator=(const stream_scope&) = delete;
    ~stream_scope() {
      owner.current_ = stream;
      if (--owner.depth_ == 0) owner.taken_ = 1;
    }
  };

  CUstream_st* stream() const { return lanes_[current_].stream.get(); }
  /// In a graph, a small kernel on a side stream would otherwise wait until the large ones have started their last
  /// blocks, and then hold up whatever needs both.
  queue kernels() const {
    return {stream(), capturing_ && processor_.architecture >= 90, capturing_ ? processor_.multiprocessors : 0};
  }

  /// Launch `index` of an operation, for a kernel that takes nothing else. Defined in launch_op.cuh.
  template <auto Kernel, class Op>
  void launch_op(const Op& operation, int index = 0) const;

  /// What a writer of activations leaves to do.
  void complete(const activations& written) {
    if (written.turned) run(op::turn{written});
  }

  void flush(CUstream_st* queued) const;
  static void follow(const lane& later, const lane& earlier);
  int fork(int count);
  void join(int first, int count);
  void queue_uploads(std::span<const transfer> transfers) const;
  void begin_staged(int buffer, std::span<const transfer> transfers);
  void end_staged(int buffer);

  int device_;
  target processor_;
  std::array<lane, 10> lanes_;
  lane uploads_;
  std::array<std::shared_ptr<CUevent_st>, staging_buffers> staging_read_;
  int current_ = 0, taken_ = 1, depth_ = 0;
  int cache_bytes_ = 0, warming_bytes_ = 0;  ///< Of the L2 cache.
  bool capturing_ = false;
};

static_assert(offloading_backend<backend>);

}  // namespace moraine::detail::cuda
