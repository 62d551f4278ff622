// Layers on one GPU, with the experts that do not fit there in RAM and in the file.
#pragma once

#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/system.hpp"
#include "moraine/engine/runner/disk_gate.hpp"
#include "moraine/engine/runner/expert_vram.hpp"
#include "moraine/engine/runner/stage.hpp"
#include "moraine/memory/miss_service.hpp"
#include "moraine/memory/page_slots.hpp"
#include "moraine/os/graphics.hpp"

namespace moraine::detail {

using gpu_backend = disk_gate<cuda::backend>;

/// A base class, so that the backend is made before the stage that uses it.
struct gpu_owner {
  gpu_backend gpu;
};

/// VRAM is two allocations. The first has dense weights, sequences and a step's scratch. The second is made last,
/// once the driver has taken what it needs for graphs and mappings.
class gpu_stage final : gpu_owner, public basic_stage<gpu_backend> {
 public:
  explicit gpu_stage(const stage_setting& setting)
      : gpu_owner{gpu_backend(setting.own.gpu->device, setting.own.gpu->multiprocessors, setting.own.plain_tokens)},
        basic_stage(gpu, setting),
        file_(setting.file),
        card_(*setting.own.gpu),
        workers_(setting.host.pool()),
        pins_(setting.pins),
        separately_(setting.separately(cuda::backend::allocate, false)),
        scratch_separately_(setting.separately(cuda::backend::allocate, true)),
        step_bytes_(size_.step().scratch_bytes),
        fixed_(cuda::backend::allocate(size_.lasting_bytes() + step_bytes_)),
        pinned_(require_pinned(size_.host_bytes())),
        lasting_(fixed_.get(), size_.lasting_bytes(), separately_),
        step_scratch_(fixed_.get() + size_.lasting_bytes(), step_bytes_, scratch_separately_),
        host_(pinned_.get(), size_.host_bytes()) {
    bind(setting, lasting_, host_, shape_.offloads ? setting.own.ram_slots : 0);
    model_->host.misses.patience =
        std::chrono::nanoseconds(card_.drives_display ? display_patience : disk_patience).count();
    if (shape_.offloads && (!tiers_->ram().has_room_for_all() || shape_.deterministic))
      tiers_->add_transit(require_pinned(size_.transit_bytes()), size_.transit_bytes());
    // An expert that trades places with another cannot be stopped half way.
    if (shape_.offloads && !tiers_->ram().has_room_for_all()) model_->places.ahead = nullptr;
    model_->places.link_rate = card_.rates.link;
    staging_ = require_pinned(loading_room(*model_));
  }

  void load(const stage_setting& setting) override {
    activate();
    const auto& c = shape_.config;
    const std::span staging(staging_.get(), loading_room(*model_));
    load_dense(gpu, setting.file, model_->weights, staging, workers_, setting.progress);
    forget_pages();
    if (shape_.offloads) pin_experts(setting.checks.pin_limit);
    clear_draft_pages();
    if (!separately_) capture_graphs();  // A graph cannot hold buffers that come and go.
    gpu.wait();
    const std::uint64_t free = cuda::usable_bytes(card_.device), room = free - std::min(free, setting.own.vram.reserve);
    const int slots = shape_.offloads ? setting.own.expert_slots : c.all_experts();
    const std::uint64_t span_bytes =
        setting.own.lends_output ? size_.span_bytes_beside_output(shape_.limits).value() : size_.span_bytes();
    rest_.emplace(expert_vram::setting{model_->weights.experts, slots, shape_.offloads, span_bytes, room},
                  cuda::backend::allocate, separately_);
    if (tiers_) {
      std::vector<std::byte*> all(rest_->slots().begin(), rest_->slots().end());
      if (setting.own.lent_slots > 0) std::ranges::copy(borrow_pages(setting.own.lent_slots), std::back_inserter(all));
      tiers_->add_vram(all, model_->host.addresses);
      load_experts(gpu, setting.file, *tiers_, c.experts, staging, workers_, setting.progress);
      upload_addresses();
    }
    if (shape_.offloads) {
      // Not the rate beside the CPU, whose products load the RAM far less than the trial's plain reads do.
      const double link_rate = card_.rates.link;
      service_.emplace(
          miss_service::setting{model_->host.misses, c.experts, c.experts_used, link_rate, model_->landing}, *tiers_,
          setting.host);
      if (!shape_.deterministic) model_->places.cpu = &share_.emplace(setting.host, model_->host.share, link_rate);
    }
    gpu.wait();
    staging_.reset();
  }

  /// Transfers from RAM may be under way.
  ~gpu_stage() override { gpu.drain(); }

  std::uint64_t unpinned_bytes() const override { return unpinned_bytes_; }

  double upload_seconds() const override {
    return tiers_ ? std::max(tiers_->bytes_outside_vram() / card_.rates.link, disk_seconds()) : 0;
  }

  std::shared_ptr<std::byte> pin(std::span<std::byte> ram) override {
    activate();
    touch_pages(ram, workers_);
    return pins_.wish(ram, cuda::backend::map);
  }

  void page_changed(int page, bool taken) override {
    if (!borrowed_) return;
    if (!taken) return borrowed_->give_back(page, tiers_->vram());
    addresses_stale_ |= borrowed_->take(page, tiers_->vram());
  }

  bool run(const pass& work, std::span<const row_info> rows) override {
    activate();
    restore_output();
    describe_rows(*model_, work, rows);
    bool done = true;
    settled(work, [&] {
      if (work.rows <= max_step_rows) {
        run_step(work);
      } else {
        done = run_span(work);
      }
    });
    return done;
  }

  /// One graph serves every step: the rows that it lacks are runs with nothing to keep.
  void keep(std::span<const row_info> rows) override {
    activate();
    std::fill_n(model_->host.kept, max_step_rows, row_info{0, 0, 0, 0, true});
    std::ranges::copy(rows, model_->host.kept);
    replay_graph_ ? gpu.launch(replay_graph_) : queue_replay();
  }

  const float* draft(std::span<const row_info> entries, int step, const draft_hooks& hooks) override {
    activate();
    const int rows = static_cast<int>(entries.size()), layer = shape_.config.main_layers();
    restore_output();
    prepare_draft(entries, step, hooks);
    settled({}, [&] {
      const bool gated = start_step(rows, layer, layer + 1);
      !gated&& rows <= std::ssize(draft_graphs_) ? gpu.launch(draft_graphs_[rows - 1][hooks.common_only])
                                                 : queue_draft(rows, hooks.common_only);
      hooks.meanwhile();
      finish_step();
    });
    return model_->host.outputs;
  }

  bool encode(const picture_work& work) override {
    activate();
    const std::uint64_t bytes = std::min(rest_->span_capacity(), scratch_for(work, shape_.processor));
    bool done = true;
    settled({max_step_rows + 1, {}, {}}, [&] {  // As a span is.
      if (shape_.offloads) {
        gpu.wait();
        for (const auto& each : tiers_->lend(bytes)) gpu.copy(each.to, each.from, each.bytes);
      }
      arena scratch(rest_->scratch(), bytes, scratch_separately_);
      done = tower_pass(gpu, scratch, work).run();
    });
    return done;
  }

 private:
  using clock = std::chrono::steady_clock;
  using milliseconds = std::chrono::milliseconds;

  /// How long a kernel waits for the host. A card that drives a display is reset after 2 s, and never waits for the
  /// disk. Any other outlasts one that has to spin up.
  static constexpr milliseconds display_patience{1500}, disk_patience{110'000};

  void queue_step(int rows) {
    const pass work = step_pass(rows, shape_.lengths.context);
    forward_pass(gpu, step_scratch_, *model_, work).run();
  }

  void queue_replay() { replay_pass(gpu, step_scratch_, *model_, shape_.lengths.draft_window); }
  void queue_draft(int rows, bool common_only) {
    draft_pass(gpu, step_scratch_, *model_, rows, shape_.lengths.context, common_only);
  }

  void capture_graphs() {
    for (int rows = 1; rows <= graph_steps(shape_.lengths); ++rows)
      graphs_.push_back(gpu.capture([&] { queue_step(rows); }));
    if (shape_.lengths.draft_window > 1) replay_graph_ = gpu.capture([&] { queue_replay(); });
    for (int rows = 1; rows <= graph_drafts(shape_.lengths) && shape_.config.has_draft_head(); ++rows) {
      draft_graphs_.push_back(
          {gpu.capture([&] { queue_draft(rows, false); }), gpu.capture([&] { queue_draft(rows, true); })});
    }
  }

  std::shared_ptr<std::byte> require_pinned(std::uint64_t bytes) {
    return pins_.require(bytes, cuda::backend::allocate_mapped);
  }

  /// What cannot be pinned still works: the CPU takes its misses, and prompts upload it more slowly.
  void pin_experts(std::uint64_t refused_beyond) {
    std::uint64_t asked = 0;
    const auto pin = [&](std::span<std::byte> memory) {
      return (asked += memory.size()) > refused_beyond ? nullptr : pins_.wish(memory, cuda::backend::map);
    };
    unpinned_bytes_ = tiers_->store().pin_with(pin, workers_);
  }

  /// Not the draft head's pages, which must never hold NaN.
  std::span<std::byte* const> borrow_pages(int most) {
    std::vector<paged_view> parts;
    for (const layer_state& layer : std::span(model_->sequences.layers).first(shape_.config.main_layers())) {
      if (layer.keys.data && !layer.rings && layer.cache.lines == 0)
        parts.insert(parts.end(), {layer.keys, layer.values});
    }
    const int own = static_cast<int>(rest_->slots().size());
    return borrowed_.emplace(page_slots::setting{model_->weights.experts, own, most, shape_.lengths.pages()}, parts)
        .slots();
  }

  void upload_addresses() {
    addresses_stale_ = false;
    gpu.copy(static_cast<void*>(model_->places.addresses), static_cast<const void*>(model_->host.addresses),
             shape_.config.all_experts() * sizeof(std::byte*));
  }

  void run_step(const pass& work) {
    const row_range all{0, work.rows};
    const auto& host = model_->host;
    const auto& c = shape_.config;
    if (tiers_ && !service_) tiers_->traffic().in_vram += at(work.rows * c.experts_used, c.main_layers());
    const bool plain =
        work.batches.size() == 1 && work.batches[0].saves.empty() && !work.batches[0].opens && !work.probe;
    if (plain && work.rows <= std::ssize(graphs_)) {
      work.load_inputs(all, host.inputs);
      if (c.has_ngrams()) work.load_ngrams(all, host.ngrams);
      if (c.has_draft_head()) work.load_embeddings(all, host.embeddings);
      start_step(work.rows, 0, c.main_layers()) ? queue_step(work.rows) : gpu.launch(graphs_[work.rows - 1]);
      finish_step();
      work.take_outputs(all, host.outputs);
      return;
    }
    // The service now has the CPU's workers, which a step's lookups do not need. It expects every layer.
    start_step(work.rows, 0, c.main_layers());
    pass eager = work;
    eager.cancelled = {};
    eager.take_outputs = [&](row_range rows, const float* outputs) {
      finish_step();
      work.take_outputs(rows, outputs);
    };
    forward_pass(gpu, step_scratch_, *model_, eager).run();
    finish_step();
  }

  /// Returns whether the step is gated, and so cannot be a graph.
  bool start_step(int rows, int first_layer, int end_layer) {
    if (!service_) return false;
    if (addresses_stale_) upload_addresses();
    const bool gated = card_.drives_display && tiers_->any_on_disk();
    gpu.watch(gated ? &*tiers_ : nullptr);
    service_->start(rows, first_layer, end_layer);
    return gated;
  }

  std::ptrdiff_t posted_layers() const {
    return std::ranges::count_if(std::span(model_->host.misses.mailboxes, shape_.config.layer_count()),
                                 [](miss_mailbox& box) { return std::atomic_ref(box.posted).load() != 0; });
  }

  /// Sleeps while the service runs, so that it can have this core. Each layer has its own deadline: a disk may be slow.
  void finish_step() {
    gpu.flush();
    const milliseconds pause(os::delays_gpu_work() ? 2 : 100);  // Such a driver may hold back a part of a graph too.
    auto progressed = clock::now();
    for (std::ptrdiff_t posted = 0; service_ && !service_->finished(pause);) {
      if (const auto now = posted_layers(); std::exchange(posted, now) != now) progressed = clock::now();
      gpu.check(progressed);
    }
    gpu.wait();
    if (!service_) return;
    if (*model_->host.misses.gave_up != 0)
      throw device_lost("the GPU gave up waiting for experts from the CPU or the disk");
    service_->rethrow();
  }

  bool run_span(const pass& work) {
    std::uint64_t bytes = rest_->span_capacity();
    pass own = work;
    if (shape_.offloads) {
      output_lent_ = measure_pass(*model_, work).scratch_bytes > bytes;
      own.after_layers = [&] { restore_output(); };
      bytes = std::min(bytes, measure_pass(*model_, work, output_lent_).scratch_bytes);
      gpu.wait();  // The last refill reads what changes here.
      for (const auto& each : tiers_->lend(bytes)) gpu.copy(each.to, each.from, each.bytes);
      if (work.rows > telling_rows) tiers_->begin_span(work.rows);
    }
    arena scratch(rest_->scratch(), bytes, scratch_separately_);
    arena annex(output_room(*model_).data(), output_room(*model_).size(), scratch_separately_);
    if (output_lent_) scratch.set_annex(annex);
    return forward_pass(gpu, scratch, *model_, own).run();
  }

  /// After a span that was abandoned, or a read that failed, the next pass does this.
  void restore_output() {
    if (!output_lent_) return;
    const auto& what = *std::ranges::find(model_->weights.loads, output_room(*model_).data(), &tensor_load::address);
    const std::span staging(model_->host.inputs, at(std::max(shape_.limits.batch, max_step_rows), shape_.config.width));
    load_matrix(gpu, file_, what, std::as_writable_bytes(staging), workers_);
    file_.drop_cache(*what.tensor);
    output_lent_ = false;
  }

  template <class Body>
  void settled(const pass& work, Body body) {
    try {
      body();
    } catch (const device_lost&) {
      if (service_) service_->abandon();
      throw;
    } catch (...) {
      settle(work, true);
      throw;
    }
    settle(work);
  }

  /// Borrowed slots are filled again in the background, so the answer's first token need not wait for them.
  void settle(const pass& work, bool unfinished = false) {
    if (unfinished || work.rows > max_step_rows) gpu.await_uploads();
    gpu.wait();
    if (service_) service_->abandon();
    advance_clock(work);
    if (!shape_.offloads || work.rows <= max_step_rows) return;
    tiers_->end_span();
    for (const auto& each : tiers_->refill()) gpu.copy(each.to, each.from, each.bytes);
    upload_addresses();
    gpu.flush();
  }

  const gguf::model& file_;
  gpu_info card_;
  cpu::worker_pool& workers_;
  pin_budget& pins_;
  arena::allocator separately_, scratch_separately_;
  std::uint64_t step_bytes_, unpinned_bytes_ = 0;
  std::shared_ptr<std::byte> fixed_, pinned_;
  std::shared_ptr<std::byte> staging_;  ///< Until the weights are loaded.
  arena lasting_, step_scratch_, host_;
  std::optional<expert_vram> rest_;
  std::optional<page_slots> borrowed_;
  std::optional<miss_service> service_;
  std::optional<cpu_share> share_;
  std::vector<cuda::graph> graphs_;
  std::vector<std::array<cuda::graph, 2>> draft_graphs_;  ///< For all tokens, and for the common ones.
  cuda::graph replay_graph_;
  bool output_lent_ = false, addresses_stale_ = false;
};

}  // namespace moraine::detail
