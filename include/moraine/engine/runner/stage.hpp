// Consecutive layers on one processor, and what the CPU's and the GPU's versions share.
#pragma once

#include "moraine/cpu/backend.hpp"
#include "moraine/engine/runner/checks.hpp"
#include "moraine/engine/runner/stage_loading.hpp"
#include "moraine/plan/pictures.hpp"

namespace moraine::detail {

/// What a stage is made from. All of it but `progress` must outlast the stage. A stage derives its sizes from the
/// plan's choices, and does not rely on its byte counts.
struct stage_setting {
  const gguf::model& file;
  const plan& whole;
  const stage_plan& own;
  const model_config& config;  ///< Of the whole model.
  cpu::backend& host;
  load_progress& progress;
  pin_budget& pins;
  const runner_checks& checks;

  stage_shape shape(target processor) const {
    auto part = config.slice(own.first_layer, own.layers);
    const bool offloads = processor.gpu() && own.expert_slots < part.all_experts();
    auto lengths =
        sequence_limits_for(whole.context, whole.sequences, whole.kv, processor.gpu() ? whole.kv_resident : 0);
    lengths.draft_window = whole.draft_window;
    const std::uint64_t picture_bytes = part.has_head ? picture_needs::of(whole).scratch_bytes(processor) : 0;
    return {std::move(part),      processor,    lengths, {whole.span, whole.batch}, offloads, whole.deterministic,
            checks.common_tokens, picture_bytes};
  }

  /// The plan's ranking, as far as it is about this stage and in its numbers.
  std::vector<int> ranking() const {
    std::vector<int> part;
    for (const int expert : whole.expert_ranking) {
      const std::int64_t number = expert - at(own.first_layer, config.experts);
      if (number >= 0 && number < at(own.layers, config.experts)) part.push_back(static_cast<int>(number));
    }
    return part;
  }

  /// Empty unless a test asks for separate buffers.
  arena::allocator separately(std::shared_ptr<std::byte> (*allocate)(std::uint64_t), bool scratch) const {
    if (!checks.separate_buffers) return {};
    return [allocate, cut = scratch ? checks.undersize : 0](std::uint64_t bytes) {
      return allocate(bytes - std::min(bytes, cut));
    };
  }
};

struct draft_hooks {
  std::function<void(float*)> load_embeddings;
  std::function<void()> meanwhile;  ///< Work for the host while a GPU computes.
  bool common_only;                 ///< Logits are wanted only for `stage_shape::common_tokens`.
};

class stage {
 public:
  virtual ~stage() = default;

  /// Reads the weights, and takes the memory that it could do without. All stages are made before any does this.
  virtual void load(const stage_setting& setting) = 0;

  virtual const stage_shape& shape() const = 0;
  const model_config& config() const { return shape().config; }
  /// Null for a model without experts.
  virtual expert_tiers* tiers() = 0;
  virtual std::uint64_t unpinned_bytes() const { return 0; }
  /// What a span needs to bring every absent expert to the processor.
  virtual double upload_seconds() const = 0;

  /// Zeroes a sequence's recurrent state.
  virtual void clear(int sequence) = 0;
  /// Pages have been freed, so whatever is cached of them is stale.
  virtual void forget_pages() = 0;
  /// A free page is about to be written, or one has been freed.
  virtual void page_changed(int /*page*/, bool /*taken*/) {}
  virtual void set_pages(int sequence, int first, std::span<const std::int32_t> pages) = 0;
  virtual void copy_page(int from, int to) = 0;

  /// Where its layers keep sequences, and copies between there and RAM, which may be made as late as `wait`.
  virtual const sequence_buffers& sequences() const = 0;
  virtual void copy(std::span<const transfer> transfers) = 0;
  virtual void wait() = 0;
  /// As `sequence_memory::pin`.
  virtual std::shared_ptr<std::byte> pin(std::span<std::byte> /*ram*/) { return {}; }

  /// Returns false if cancelled. Either way, and if it throws, the stage is ready for another.
  virtual bool run(const pass& work, std::span<const row_info> rows) = 0;

  /// Follows a step with tentative runs. `rows` are its rows as they are replayed. It need not wait.
  virtual void keep(std::span<const row_info> rows) = 0;

  /// Step `step` of the draft head, for one entry of each of some sequences. Returns their logits.
  virtual const float* draft(std::span<const row_info> entries, int step, const draft_hooks& hooks) = 0;

  /// Runs the encoder, on the last stage. It returns, and leaves the stage, as `run` does.
  virtual bool encode(const picture_work& /*work*/) { throw unsupported("this processor cannot encode pictures"); }
};

template <backend Backend>
class basic_stage : public stage {
 public:
  const stage_shape& shape() const override { return shape_; }
  expert_tiers* tiers() override { return tiers_ ? &*tiers_ : nullptr; }

  void clear(int sequence) override {
    activate();
    for (const auto& layer : model_->sequences.layers) {
      for (const auto& part : layer.recurrent()) backend_.zero(part.of(sequence), part.size * sizeof(float));
    }
  }

  void forget_pages() override {
    activate();
    for (const auto& layer : model_->sequences.layers) {
      backend_.zero(layer.cache.tags, at(layer.cache.lines, block_cache::tag_words) * sizeof(std::int32_t));
    }
  }

  void set_pages(int sequence, int first, std::span<const std::int32_t> pages) override {
    activate();
    const auto start = at(sequence, shape_.lengths.table_stride()) + first;
    cpu::backend::copy(model_->host.page_table + start, pages.data(), pages.size_bytes());
    backend_.copy(model_->sequences.page_table + start, model_->host.page_table + start, pages.size_bytes());
  }

  void copy_page(int from, int to) override {
    activate();
    for (const auto& layer : model_->sequences.layers) {
      for (const auto& part : layer.paged()) {
        if (part.data)
          backend_.copy(part.data + to * part.page_bytes(), part.data + from * part.page_bytes(), part.page_bytes());
      }
    }
  }

  const sequence_buffers& sequences() const override { return model_->sequences; }

  void copy(std::span<const transfer> transfers) override {
    activate();
    for (const auto& each : transfers) backend_.copy(each.to, each.from, each.bytes);
  }

  void wait() override {
    activate();
    backend_.wait();
  }

 protected:
  basic_stage(Backend& backend, const stage_setting& setting)
      : backend_(backend),
        shape_(setting.shape(backend.processor())),
        size_(setting.file, shape_),
        disk_rate_(setting.whole.disk_rate) {}

  /// Lays the model out in memory that the derived class keeps.
  void bind(const stage_setting& setting, arena& memory, arena& host_memory, int ram_slots) {
    model_.emplace(setting.file, shape_, memory, host_memory);
    if (const window_rings& rings = model_->sequences.rings) {
      const auto tables = rings.tables();
      backend_.copy(rings.table_address(), tables.data(), std::span(tables).size_bytes());
      backend_.wait();
    }
    const auto& c = shape_.config;
    if (c.experts == 0) return;
    const auto ranking = setting.ranking();
    model_->places.tiers = &tiers_.emplace(
        setting.file, expert_tiers::setting{model_->weights.experts, c.experts, c.experts_used, ram_slots, ranking});
  }

  void activate() {
    if constexpr (offloading_backend<Backend>) backend_.activate();
  }

  /// Pages may be shared and saved before the head has made their last entry, which must then not be NaN.
  void clear_draft_pages() {
    if (!shape_.config.has_draft_head()) return;
    const layer_state& head = model_->sequences.layers.back();
    for (const auto& part : head.paged()) {
      const std::uint64_t bytes = part.data ? part.page_bytes() * shape_.lengths.pages() : 0;
      if (head.cache.lines == 0 || part.data == head.block_keys.data) backend_.zero(part.data, bytes);
    }
  }

  void prepare_draft(std::span<const row_info> entries, int step, const draft_hooks& hooks) {
    const layer_state& own = model_->sequences.layers.back();
    const draft_buffers& drafts = model_->drafts;
    hooks.load_embeddings(model_->host.embeddings);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      model_->host.rows[i] = model_->host.rows[entries.size() + i] = entries[i];
      model_->host.rows[entries.size() + i].offset = step;
      if (step > 0) continue;
      const auto take = [&](float* to, state_view from) {
        backend_.copy(to, from.of(entries[i].sequence), from.size * sizeof(float));
      };
      take(drafts.left + i * own.last_left.size, own.last_left);
      take(drafts.index_history.of(entries[i].sequence), own.index_history);
    }
  }

  double disk_seconds() const { return tiers_ ? tiers_->bytes_on_disk() / disk_rate_ : 0; }

  void advance_clock(const pass& work) {
    if (tiers_) tiers_->advance_clock(std::min(work.rows, telling_rows));
  }

  Backend& backend_;
  stage_shape shape_;
  footprint size_;
  double disk_rate_;
  std::optional<bound_model> model_;
  std::optional<expert_tiers> tiers_;
};

}  // namespace moraine::detail
