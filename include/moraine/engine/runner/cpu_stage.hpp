// Layers on the CPU.
#pragma once

#include <boost/scope/defer.hpp>

#include "moraine/engine/runner/stage.hpp"

namespace moraine::detail {

class cpu_stage final : public basic_stage<cpu::backend> {
 public:
  explicit cpu_stage(const stage_setting& setting)
      : basic_stage(setting.host, setting),
        lasting_bytes_(size_.lasting_bytes() + size_.host_bytes()),
        scratch_bytes_(std::max(size_.step().scratch_bytes, size_.span_bytes())),
        memory_(lasting_bytes_ + scratch_bytes_),
        lasting_(memory_.data(), lasting_bytes_, setting.separately(cpu::backend::allocate, false)),
        scratch_(memory_.data() + lasting_bytes_, scratch_bytes_, setting.separately(cpu::backend::allocate, true)) {
    bind(setting, lasting_, lasting_, setting.own.ram_slots);
  }

  void load(const stage_setting& setting) override {
    load_dense(backend_, setting.file, model_->weights, {}, backend_.pool(), setting.progress);
    clear_draft_pages();
    if (!tiers_) return;
    if (!tiers_->ram().has_room_for_all())
      tiers_->add_transit(cpu::backend::allocate(size_.transit_bytes()), size_.transit_bytes());
    tiers_->load_ram(backend_.pool(), std::ref(setting.progress));
  }

  double upload_seconds() const override { return disk_seconds(); }

  bool run(const pass& work, std::span<const row_info> rows) override {
    describe_rows(*model_, work, rows);
    if (tiers_ && work.rows > telling_rows) tiers_->begin_span(work.rows);
    const boost::scope::defer_guard ending([&] {
      if (tiers_) tiers_->end_span();
    });
    const bool done = forward_pass(backend_, scratch_, *model_, work).run();
    advance_clock(work);
    return done;
  }

  void keep(std::span<const row_info> rows) override {
    std::ranges::copy(rows, model_->host.kept);
    replay_pass(backend_, scratch_, *model_, static_cast<int>(rows.size()));
  }

  const float* draft(std::span<const row_info> entries, int step, const draft_hooks& hooks) override {
    prepare_draft(entries, step, hooks);
    const int limit = std::ranges::max(entries, {}, &row_info::position).position + 1;
    draft_pass(backend_, scratch_, *model_, static_cast<int>(entries.size()), limit, hooks.common_only);
    hooks.meanwhile();
    return model_->host.outputs;
  }

  bool encode(const picture_work& work) override { return tower_pass(backend_, scratch_, work).run(); }

 private:
  std::uint64_t lasting_bytes_, scratch_bytes_;
  os::pages memory_;
  arena lasting_, scratch_;
};

}  // namespace moraine::detail
