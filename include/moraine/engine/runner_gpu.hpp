// A model on one GPU, with the experts that do not fit there in RAM.
#pragma once

#include "moraine/cuda/backend.hpp"
#include "moraine/engine/runner_core.hpp"
#include "moraine/memory/miss_service.hpp"

namespace moraine::detail {

/// VRAM is two allocations. The first has dense weights, sequences and a window's scratch. The second is made last,
/// once the driver has taken what it needs for graphs and mappings: cache slots, and the scratch of a span, which
/// lies over the first slots unless all experts are resident.
class gpu_runner final : public runner {
 public:
  gpu_runner(const gguf::model& file, const plan& chosen, const std::function<void(double)>& report)
      : backend_(chosen.gpu->device),
        cpu_(chosen.threads),
        sizes_(file, chosen, backend_.processor()),
        separately_(chosen.separate_buffers ? cuda::backend::allocate : arena::allocator{}),
        fixed_(cuda::backend::allocate(sizes_.lasting_bytes() + sizes_.bytes.window_scratch)),
        pinned_(cuda::backend::allocate_mapped(sizes_.bytes.host_buffers)),
        lasting_(fixed_.get(), sizes_.lasting_bytes(), separately_),
        scratch_(fixed_.get() + sizes_.lasting_bytes(), sizes_.bytes.window_scratch, separately_),
        host_(pinned_.get(), sizes_.bytes.host_buffers),
        core_(backend_, cpu_.pool(), file, sizes_, lasting_, host_),
        model_(core_.model()) {
    load_progress progress(report, sizes_.bytes_to_load());
    const std::uint64_t staging_bytes = sizes_.staging_bytes(model_.weights);
    const auto staging = cuda::backend::allocate_mapped(staging_bytes);
    load_dense(backend_, file, sizes_.config, model_.weights, {staging.get(), staging_bytes}, cpu_.pool(), progress);
    if (sizes_.offloads) load_to_ram(file, progress);
    // A graph cannot hold buffers that come and go.
    for (int rows = 1; rows <= graph_windows && !separately_; ++rows) {
      const pass work = window_pass(rows, sizes_.lengths.context);
      graphs_.push_back(backend_.capture([&] { forward_pass(backend_, scratch_, model_, work).run(); }));
    }
    make_cache(reserve_for(*chosen.gpu));
    if (sizes_.offloads) {
      start_service();
    } else if (cache_) {
      load_to_vram(file, {staging.get(), staging_bytes}, progress);
    }
    backend_.wait();
  }

  /// Transfers from the store may be under way.
  ~gpu_runner() override { backend_.drain(); }

  int open() override { return core_.open(); }
  void close(int sequence) override { core_.close(sequence); }

  bool step(std::span<const segment> segments, const step_hooks& hooks) override {
    pass work = core_.begin_step(segments, hooks);
    const bool window = work.rows <= max_window;
    const bool done = window ? run_window(work) : run_span(work);
    tokens_seen_ += std::min(work.rows, telling_rows);
    core_.end_step(segments);
    // The answer's first token need not wait for the borrowed slots to come back.
    if (!window && sizes_.offloads) refill();
    return done;
  }

 private:
  using clock = std::chrono::steady_clock;

  /// If the driver or another program took more than the plan expected, the cache shrinks to keep the reserve.
  void make_cache(std::uint64_t reserve) {
    const auto& layers = model_.weights.experts;
    const std::uint64_t span = sizes_.bytes.span_scratch, before_slots = sizes_.offloads ? 0 : span;
    backend_.wait();
    const std::uint64_t free = cuda::backend::free_bytes(), room = free - std::min(free, reserve);
    std::vector<std::byte*> slots(sizes_.offloads ? slots_within(layers, sizes_.slots, room) : sizes_.slots);
    const std::uint64_t bytes = slot_bytes(layers, static_cast<int>(slots.size()));
    rest_ = cuda::backend::allocate(std::max(before_slots + bytes, span));
    span_capacity_ = sizes_.offloads ? std::max(bytes, span) : span;
    slots_.emplace(rest_.get() + before_slots, bytes, separately_);
    if (layers.empty()) return;
    for (std::size_t s = 0; s < slots.size(); ++s) slots[s] = slots_->take<std::byte>(layers[s % layers.size()].bytes);
    cache_.emplace(layers, sizes_.config.experts, slots, model_.host.addresses);
  }

  void load_to_vram(const gguf::model& file, std::span<std::byte> staging, load_progress& progress) {
    const int experts = sizes_.config.experts;
    auto arrivals = cache_->fill();
    std::ranges::sort(arrivals, {}, &expert_cache::arrival::expert);
    for (int l = 0; l < sizes_.config.layer_count(); ++l) {
      const auto& layer = model_.weights.experts[l];
      const int step = static_cast<int>(staging.size() / layer.bytes);
      for (int first = 0; first < experts; first += step) {
        const int count = std::min(step, experts - first);
        cpu_.pool().for_each(count, [&](int i) { layer.read(file, first + i, &staging[i * layer.bytes]); });
        for (int i = 0; i < count; ++i) {
          backend_.copy(arrivals[l * experts + first + i].slot, &staging[i * layer.bytes], layer.bytes);
        }
        backend_.wait();
      }
      forget_file_copy(file, layer);
      progress(experts * layer.bytes);
    }
    upload_addresses();
  }

  void load_to_ram(const gguf::model& file, load_progress& progress) {
    const auto& c = sizes_.config;
    store_.emplace(file, model_.weights.experts, c.experts, cpu_.pool(), std::ref(progress));
    mapped_store_ = cuda::backend::map(store_->bytes());
    for (int l = 0; l < c.layer_count(); ++l) model_.places.in_ram[l] = store_->find(l * c.experts);
  }

  /// Filling the cache measures the link.
  void start_service() {
    const auto& c = sizes_.config;
    const auto began = clock::now();
    refill();
    backend_.wait();
    const double rate =
        std::max<double>(1, slots_->used()) / std::chrono::duration<double>(clock::now() - began).count();
    service_.emplace(miss_service::setting{model_.host.misses, model_.weights.experts, c.experts, c.experts_used,
                                           mapped_store_.get(), rate},
                     *cache_, *store_, cpu_);
  }

  void upload_addresses() {
    backend_.copy(static_cast<void*>(model_.places.addresses), static_cast<const void*>(model_.host.addresses),
                  sizes_.all_experts() * sizeof(std::byte*));
  }

  void refill() {
    for (const auto& each : cache_->fill())
      backend_.copy(each.slot, store_->find(each.expert), store_->size(each.expert));
    upload_addresses();
  }

  bool run_window(pass& work) {
    const row_range all{0, work.rows};
    const bool one_batch = work.batches.size() == 1;
    const bool by_graph = work.rows <= std::ssize(graphs_) && one_batch && work.batches[0].saves.empty() && !work.probe;
    work.cancelled = {};  // The service expects every layer.
    // From here on the service has the CPU's workers. A window's lookups do not need them.
    if (service_) service_->start(work.rows, tokens_seen_);
    try {
      if (by_graph) {
        work.load_embeddings(all);
        work.load_ngrams(all);
        backend_.launch(graphs_[work.rows - 1]);
      } else {
        if (work.take_logits)
          work.take_logits = [this, take = work.take_logits](row_range rows) { finish_window(), take(rows); };
        forward_pass(backend_, scratch_, model_, work).run();
      }
      finish_window();
    } catch (...) {
      if (service_ && !service_->finished({})) service_->abandon();
      throw;
    }
    if (by_graph) work.take_logits(all);
    return true;
  }

  /// Sleeps while the service runs, so that it can have this core.
  void finish_window() {
    const auto began = clock::now();
    while (service_ && !service_->finished(std::chrono::milliseconds(100))) backend_.check(began);
    backend_.wait();
    if (service_ && *model_.host.misses.gave_up != 0) {
      throw device_lost("the GPU gave up waiting for the CPU's share of the experts");
    }
  }

  bool run_in(std::uint64_t bytes, const pass& work) {
    arena scratch(rest_.get(), bytes, separately_);
    return forward_pass(backend_, scratch, model_, work).run();
  }

  bool run_span(const pass& work) {
    if (!sizes_.offloads) return run_in(span_capacity_, work);

    const std::uint64_t bytes = measure_pass(model_, backend_.processor(), work).scratch_bytes;
    backend_.wait();  // The last refill reads the addresses that change here.
    cache_->lend(bytes);
    const bool done = run_in(std::min(bytes, span_capacity_), work);
    backend_.wait();

    const int used = sizes_.config.experts_used;
    for (int layer = 0; done && layer < sizes_.config.layer_count(); ++layer) {
      for (int row = 0; row < std::min(work.rows, telling_rows); ++row) {
        cache_->pick(layer, std::span(model_.host.picks + at(layer * telling_rows + row, used), used),
                     tokens_seen_ + row);
      }
    }
    return done;
  }

  cuda::backend backend_;
  cpu::backend cpu_;
  planned_sizes sizes_;
  arena::allocator separately_;
  std::shared_ptr<std::byte> fixed_, rest_, pinned_;
  std::uint64_t span_capacity_ = 0;
  arena lasting_, scratch_, host_;
  std::optional<arena> slots_;
  runner_core<cuda::backend> core_;
  bound_model& model_;
  std::optional<expert_cache> cache_;
  std::optional<expert_store> store_;
  std::shared_ptr<const std::byte> mapped_store_;
  std::optional<miss_service> service_;
  std::vector<cuda::graph> graphs_;
  std::int64_t tokens_seen_ = 0;  ///< The cache's clock. A prompt counts for its telling rows only.
};

}  // namespace moraine::detail
