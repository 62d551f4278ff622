// Layers on one GPU, with the experts that do not fit there in RAM and in the file.
#pragma once

#include "moraine/cuda/backend.hpp"
#include "moraine/engine/runner/stage.hpp"
#include "moraine/format/layout.hpp"
#include "moraine/memory/miss_service.hpp"

namespace moraine::detail {

/// A base class, so that the backend is made before the stage that uses it.
struct gpu_owner {
  cuda::backend gpu;
};

/// VRAM is two allocations. The first has dense weights, sequences and a window's scratch. The second is made last,
/// once the driver has taken what it needs for graphs and mappings: cache slots, and the scratch of a span, which
/// lies over the first slots unless all experts are resident.
class gpu_stage final : gpu_owner, public basic_stage<cuda::backend> {
 public:
  explicit gpu_stage(const stage_setting& setting)
      : gpu_owner{cuda::backend(setting.own.gpu->device, setting.own.gpu->multiprocessors)},
        basic_stage(gpu, setting),
        workers_(setting.host.pool()),
        separately_(setting.separately(cuda::backend::allocate, false)),
        scratch_separately_(setting.separately(cuda::backend::allocate, true)),
        window_bytes_(size_.window().scratch_bytes),
        fixed_(cuda::backend::allocate(size_.lasting_bytes() + window_bytes_)),
        pinned_(cuda::backend::allocate_mapped(size_.host_bytes())),
        lasting_(fixed_.get(), size_.lasting_bytes(), separately_),
        window_scratch_(fixed_.get() + size_.lasting_bytes(), window_bytes_, scratch_separately_),
        host_(pinned_.get(), size_.host_bytes()) {
    bind(setting, lasting_, host_, shape_.offloads ? setting.own.ram_slots : 0);
    // A card that drives a display is reset if a kernel runs for 2 s.
    model_->host.misses.patience =
        std::chrono::nanoseconds(setting.own.gpu->drives_display ? milliseconds(1500) : milliseconds(20000)).count();
    const std::uint64_t staging_bytes = loading_room();
    const auto staging = cuda::backend::allocate_mapped(staging_bytes);
    link_rate_ = measure_link({staging.get(), staging_bytes});
    load_dense(gpu, setting.file, model_->weights, {staging.get(), staging_bytes}, setting.host.pool(),
               setting.progress);
    forget_pages();
    if (shape_.offloads) pin_ram(setting);
    clear_draft_pages();
    if (!separately_) capture_graphs();  // A graph cannot hold buffers that come and go.
    make_cache(setting.own);
    if (tiers_) load_experts(setting, {staging.get(), staging_bytes});
    if (shape_.offloads) {
      const auto& c = shape_.config;
      service_.emplace(
          miss_service::setting{model_->host.misses, c.experts, c.experts_used, link_rate_, model_->landing}, *tiers_,
          setting.host);
      if (!shape_.deterministic) model_->places.cpu = &share_.emplace(setting.host, model_->host.share, link_rate_);
    }
    gpu.wait();
  }

  /// Transfers from RAM may be under way.
  ~gpu_stage() override { gpu.drain(); }

  std::uint64_t unpinned_bytes() const override { return unpinned_bytes_; }

  double upload_seconds() const override {
    return tiers_ ? std::max(tiers_->bytes_outside_vram() / link_rate_, disk_seconds()) : 0;
  }

  std::shared_ptr<std::byte> pin(std::span<std::byte> ram) override {
    activate();
    touch_pages(ram, workers_);
    return cuda::backend::map(ram);
  }

  bool run(const pass& work, std::span<const row_info> rows) override {
    activate();
    describe_rows(*model_, work, rows);
    bool done = true;
    settled(work, [&] {
      if (work.rows <= max_window) {
        run_window(work);
      } else {
        done = run_span(work);
      }
    });
    return done;
  }

  /// One graph serves every window: the rows that it lacks are runs with nothing to keep.
  void keep(std::span<const row_info> rows) override {
    activate();
    std::fill_n(model_->host.kept, max_window, row_info{0, 0, 0, 0, true});
    std::ranges::copy(rows, model_->host.kept);
    replay_graph_ ? gpu.launch(replay_graph_) : queue_replay();
  }

  const float* draft(std::span<const row_info> entries, int step, const draft_hooks& hooks) override {
    activate();
    const int rows = static_cast<int>(entries.size()), layer = shape_.config.main_layers();
    prepare_draft(entries, step, hooks);
    settled({}, [&] {
      if (service_) service_->start(rows, layer, layer + 1);
      rows <= std::ssize(draft_graphs_) ? gpu.launch(draft_graphs_[rows - 1]) : queue_draft(rows);
      hooks.meanwhile();
      finish_window();
    });
    return model_->host.outputs;
  }

 private:
  using clock = std::chrono::steady_clock;
  using milliseconds = std::chrono::milliseconds;

  void queue_replay() { replay_pass(gpu, window_scratch_, *model_, shape_.lengths.draft_window); }
  void queue_draft(int rows) { draft_pass(gpu, window_scratch_, *model_, rows, shape_.lengths.context); }

  void capture_graphs() {
    for (int rows = 1; rows <= graph_windows(shape_.lengths); ++rows) {
      const pass work = window_pass(rows, shape_.lengths.context);
      graphs_.push_back(gpu.capture([&] { forward_pass(gpu, window_scratch_, *model_, work).run(); }));
    }
    if (shape_.lengths.draft_window > 1) replay_graph_ = gpu.capture([&] { queue_replay(); });
    for (int rows = 1; rows <= graph_drafts(shape_.lengths) && shape_.config.has_draft_head(); ++rows)
      draft_graphs_.push_back(gpu.capture([&] { queue_draft(rows); }));
  }

  std::uint64_t loading_room() const {
    const auto& weights = model_->weights;
    const std::uint64_t all = model_->dense_bytes + slot_bytes(weights.experts, shape_.config.all_experts());
    std::uint64_t most = std::max(std::min(loading_bytes, all), largest_expert(weights.experts));
    for (const auto& each : weights.loads) {
      most = std::max<std::uint64_t>(most, each.tensor->bytes / each.tensor->shape[1] * layout::tiles::height);
    }
    return most;
  }

  /// Bytes a second. The first copy wakes the link from its idle speed.
  double measure_link(std::span<const std::byte> pinned) {
    const std::uint64_t bytes = std::min<std::uint64_t>(pinned.size(), size_.lasting_bytes());
    clock::time_point began;
    for (int round = 0; round < 2; ++round) {
      began = clock::now();
      gpu.copy(fixed_.get(), pinned.data(), bytes);
      gpu.wait();
    }
    return bytes / std::chrono::duration<double>(clock::now() - began).count();
  }

  /// What cannot be pinned still works: the CPU takes its misses, and prompts upload it more slowly.
  void pin_ram(const stage_setting& setting) {
    if (!tiers_->ram().has_room_for_all() || shape_.deterministic) {
      tiers_->add_transit(cuda::backend::allocate_mapped(size_.transit_bytes()));
    }
    std::uint64_t asked = 0;
    const auto pin_within_limit = [&](std::span<std::byte> memory) {
      return (asked += memory.size()) > setting.whole.checks.pin_limit ? nullptr : cuda::backend::map(memory);
    };
    unpinned_bytes_ = tiers_->store().pin_with(pin_within_limit, setting.host.pool());
  }

  /// If the driver or another program took more than the plan expected, the cache shrinks to keep the reserve.
  void make_cache(const stage_plan& own) {
    const auto& layers = model_->weights.experts;
    const std::uint64_t span = size_.span_bytes(), before_slots = shape_.offloads ? 0 : span;
    gpu.wait();
    const std::uint64_t free = cuda::backend::free_bytes(), room = free - std::min(free, own.vram.reserve);
    std::vector<std::byte*> slots(shape_.offloads ? slots_within(layers, own.expert_slots, room)
                                                  : shape_.config.all_experts());
    const std::uint64_t bytes = slot_bytes(layers, static_cast<int>(slots.size()));
    rest_ = cuda::backend::allocate(std::max(before_slots + bytes, span));
    span_capacity_ = shape_.offloads ? std::max(bytes, span) : span;
    slots_.emplace(rest_.get() + before_slots, bytes, separately_);
    for (std::size_t s = 0; s < slots.size(); ++s) slots[s] = slots_->take<std::byte>(layers[s % layers.size()].bytes);
    if (tiers_) tiers_->add_vram(slots, model_->host.addresses);
  }

  void load_experts(const stage_setting& setting, std::span<std::byte> staging) {
    const int experts = shape_.config.experts;
    const auto arrivals = tiers_->vram().fill([](int /*expert*/) { return true; });
    tiers_->load_ram(setting.host.pool(), std::ref(setting.progress));
    for (int l = 0; l < shape_.config.layer_count() && !tiers_->ram().has_room_for_all(); ++l) {
      const auto& layer = model_->weights.experts[l];
      const auto own =
          std::ranges::equal_range(arrivals, l, {}, [&](const auto& each) { return each.expert / experts; });
      const int all = static_cast<int>(own.size()), step = static_cast<int>(staging.size() / layer.bytes);
      for (int first = 0; first < all; first += step) {
        const int count = std::min(step, all - first);
        setting.host.pool().for_each(count, [&](int i) {
          layer.read(setting.file, own[first + i].expert % experts, &staging[i * layer.bytes]);
        });
        for (int i = 0; i < count; ++i) gpu.copy(own[first + i].slot, &staging[i * layer.bytes], layer.bytes);
        gpu.wait();
      }
      layer.forget_file_copy(setting.file);
      setting.progress(all * layer.bytes);
    }
    for (const auto& each : arrivals) {
      if (const auto* copy = tiers_->ram().find(each.expert)) gpu.copy(each.slot, copy, tiers_->size_of(each.expert));
    }
    upload_addresses();
  }

  void upload_addresses() {
    gpu.copy(static_cast<void*>(model_->places.addresses), static_cast<const void*>(model_->host.addresses),
             shape_.config.all_experts() * sizeof(std::byte*));
  }

  void run_window(const pass& work) {
    const row_range all{0, work.rows};
    const auto& host = model_->host;
    const auto& c = shape_.config;
    const bool plain =
        work.batches.size() == 1 && work.batches[0].saves.empty() && !work.batches[0].opens && !work.probe;
    if (plain && work.rows <= std::ssize(graphs_)) {
      work.load_inputs(all, host.inputs);
      if (c.has_ngrams()) work.load_ngrams(all, host.ngrams);
      if (c.has_draft_head()) work.load_embeddings(all, host.embeddings);
      if (service_) service_->start(work.rows, 0, c.main_layers());
      gpu.launch(graphs_[work.rows - 1]);
      finish_window();
      work.take_outputs(all, host.outputs);
      return;
    }
    // The service now has the CPU's workers, which a window's lookups do not need. It expects every layer.
    if (service_) service_->start(work.rows, 0, c.main_layers());
    pass eager = work;
    eager.cancelled = {};
    eager.take_outputs = [&](row_range rows, const float* outputs) {
      finish_window();
      work.take_outputs(rows, outputs);
    };
    forward_pass(gpu, window_scratch_, *model_, eager).run();
    finish_window();
  }

  /// Sleeps while the service runs, so that it can have this core.
  void finish_window() {
    const auto began = clock::now();
    while (service_ && !service_->finished(milliseconds(100))) gpu.check(began);
    gpu.wait();
    if (!service_) return;
    if (*model_->host.misses.gave_up != 0)
      throw device_lost("the GPU gave up waiting for experts from the CPU or the disk");
    service_->rethrow();
  }

  bool run_span(const pass& work) {
    std::uint64_t bytes = span_capacity_;
    if (shape_.offloads) {
      bytes = std::min(bytes, measure_pass(*model_, work).scratch_bytes);
      gpu.wait();  // The last refill reads what changes here.
      for (const auto& each : tiers_->lend(bytes)) gpu.copy(each.to, each.from, each.bytes);
    }
    arena scratch(rest_.get(), bytes, scratch_separately_);
    return forward_pass(gpu, scratch, *model_, work).run();
  }

  template <class Body>
  void settled(const pass& work, Body body) {
    try {
      body();
    } catch (const device_lost&) {
      if (service_) service_->abandon();
      throw;
    } catch (...) {
      settle(work);
      throw;
    }
    settle(work);
  }

  /// Borrowed slots are filled again in the background, so the answer's first token need not wait for them.
  void settle(const pass& work) {
    if (work.rows > max_window) gpu.await_uploads();  // A span that failed may have left some.
    gpu.wait();
    if (service_) service_->abandon();
    advance_clock(work);
    if (!shape_.offloads || work.rows <= max_window) return;
    for (const auto& each : tiers_->refill()) gpu.copy(each.to, each.from, each.bytes);
    upload_addresses();
  }

  cpu::worker_pool& workers_;
  arena::allocator separately_, scratch_separately_;
  std::uint64_t window_bytes_, span_capacity_ = 0, unpinned_bytes_ = 0;
  double link_rate_ = 0;  ///< Bytes a second.
  std::shared_ptr<std::byte> fixed_, rest_, pinned_;
  arena lasting_, window_scratch_, host_;
  std::optional<arena> slots_;
  std::optional<miss_service> service_;
  std::optional<cpu_share> share_;
  std::vector<cuda::graph> graphs_, draft_graphs_;
  cuda::graph replay_graph_;
};

}  // namespace moraine::detail
