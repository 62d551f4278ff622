// The runner: takes each step through the plan's stages in turn, and does the lookups that need no processor's memory.
#pragma once

#include <boost/container/static_vector.hpp>
#include <boost/scope/defer.hpp>

#include "moraine/engine/runner/ngram_rows.hpp"
#include "moraine/engine/runner/picture_rows.hpp"
#include "moraine/engine/runner/staged_memory.hpp"
#include "moraine/gguf/detail/scales.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::detail {

class staged_runner final : public runner {
 public:
  using stage_maker = std::unique_ptr<stage> (*)(const stage_setting&);

  staged_runner(const gguf::model& file, plan chosen, const std::function<void(double)>& report,
                const runner_checks& checks, stage_maker make_stage)
      : file_(file),
        plan_(std::move(chosen)),
        checks_(checks),
        c_(config_for(file, plan_)),
        cpu_(plan_.threads, plan_.only_avx2 ? cpu::instruction_set::avx2 : cpu::best_instruction_set()),
        sequences_(c_, {.context = plan_.context, .sequences = plan_.sequences, .draft_window = plan_.draft_window},
                   {plan_.span, plan_.batch}) {
    auto counting = arena::counting();
    const auto weights = bind_weights(file, c_, {}, counting);
    embedding_ = weights.embedding;
    embedding_scale_ = read_scale(file, *embedding_);

    std::uint64_t bytes = counting.used();
    for (const auto& each : plan_.stages) {
      if (each.experts == 0) continue;
      const auto layers = std::span(weights.experts).subspan(each.first_layer, each.experts / c_.experts);
      bytes += slot_bytes(layers, std::min(each.experts, each.expert_slots + each.ram_slots));
    }
    if (plan_.encoder_in_ram) bytes += plan_.encoder->tower().ram_bytes(true);
    load_progress progress(report, bytes);
    const auto setting = [&](std::size_t s) {
      return stage_setting{file, plan_, plan_.stages[s], c_, cpu_, progress, pins_, checks_};
    };
    for (std::size_t s = 0; s < plan_.stages.size(); ++s) stages_.push_back(make_stage(setting(s)));
    for (std::size_t s = 0; s < stages_.size(); ++s) stages_[s]->load(setting(s));
    sequences_.pages().watch([this](int page, bool taken) {
      for (const auto& each : stages_) each->page_changed(page, taken);
    });
    if (plan_.encoder) pictures_.emplace(plan_, *stages_.back(), cpu_.pool(), progress, checks_.patch_batch);
    if (weights.ngram_table) ngrams_.emplace(file, *weights.ngram_table, c_.ngrams, expected_costs());

    embedding_rows_ = os::pages(embedding_->bytes);
    read_rows(file, *embedding_, layout_id::rows, 0, c_.vocabulary, embedding_rows_.data(), cpu_.pool());
    file.drop_cache(*embedding_);
    if (stages_.size() > 1)
      residual_ = os::pages(at(std::max(plan_.span, max_step_rows), residual_width()) * sizeof(float));
  }

  int open() override {
    pins_.give_headroom();  // The prefix cache has pinned its RAM by now.
    const int sequence = sequences_.open();
    for (const auto& each : stages_) each->clear(sequence);
    return sequence;
  }

  void close(int sequence) override { sequences_.close(sequence); }

  sequence_memory* memory() override { return &memory_; }

  bool step(std::span<const segment> segments, const step_hooks& hooks) override {
    if (!pictures_) return read(segments, hooks);
    return pictures_->step(segments, hooks, sequences_, std::bind_front(&staged_runner::read, this));
  }

  draft_support drafting() const override { return {plan_.draft_window, plan_.draft_head, checks_.drafts}; }

  void draft(std::span<const int> sequences, std::span<const token> tokens, int most,
             const draft_chooser& choose) override {
    check_draft(sequences, tokens, most);
    const int rows = static_cast<int>(sequences.size());
    stage& last = *stages_.back();
    page_pool& pages = sequences_.pages();
    if (pages.take_freed()) forget_pages();
    std::array<row_info, max_drafting> entries{};
    std::array<token, max_drafting> guesses{};
    boost::container::static_vector<ngram_window, max_drafting> windows;
    for (int i = 0; i < rows; ++i) {
      const int own = sequences[i], length = sequences_.length_of(own), held = ceil_div(length, page_tokens);
      entries[i] = {length - 1, own, 0, 1};
      guesses[i] = tokens[i];
      windows.push_back(sequences_.window_of(own));
      pages.grow(own, length + most - 1);
      last.set_pages(own, held, pages.pages_of(own).subspan(held));
    }
    const boost::scope::defer_guard give_back([&] {
      for (const int own : sequences) pages.shrink(own, sequences_.length_of(own));
    });
    const auto embed = [&](float* out) {
      for (int i = 0; i < rows; ++i) load_embedding(guesses[i], out + at(i, c_.width));
    };
    // The step will start with these tokens.
    const auto read_ngrams = [&] {
      if (ngrams_) ngrams_->read_early({windows.data(), windows.size()}, guesses);
    };
    const bool common_only = std::ranges::all_of(sequences, [&](int own) { return std::popcount(rare_[own]) <= 2; });
    const int vocabulary = common_only ? last.shape().common_tokens() : c_.vocabulary;
    for (int step = 0; step < most; ++step) {
      for (row_info& each : std::span(entries).first(rows)) sequences_.place(each);
      const float* logits =
          last.draft(std::span(entries).first(rows), step, {std::cref(embed), std::cref(read_ngrams), common_only});
      if (!choose(logit_view(logits, rows, vocabulary), std::span(guesses).first(rows))) break;
      for (row_info& each : entries) ++each.position;
    }
  }

  std::vector<int> expert_ranking() const override {
    std::vector<std::pair<double, int>> known;
    for (const auto& each : stages_) {
      for (int expert = 0; expert < each->config().main_layers() * c_.experts; ++expert) {
        const auto& worth = each->tiers()->worth();
        if (worth.known(expert))
          known.emplace_back(-worth.of(expert), each->config().first_layer * c_.experts + expert);
      }
    }
    std::ranges::sort(known);
    const auto experts = std::views::values(known);
    return {experts.begin(), experts.end()};
  }

  /// Between steps no miss service has the tiers.
  expert_map experts() const override {
    if (c_.experts == 0) return {};
    expert_map map{c_.main_layers(), c_.experts};
    map.tiers.reserve(at(map.layers, map.per_layer));
    for (std::size_t s = 0; s < stages_.size(); ++s) {
      expert_tiers& tiers = *stages_[s]->tiers();
      const bool has_vram = plan_.stages[s].gpu.has_value();
      for (int expert = 0, all = stages_[s]->config().main_layers() * c_.experts; expert < all; ++expert) {
        map.tiers.push_back(has_vram && tiers.vram().holds(expert) ? expert_tier::vram
                            : tiers.ram().holds(expert)            ? expert_tier::ram
                                                                   : expert_tier::disk);
      }
    }
    return map;
  }

  expert_traffic traffic() const override {
    expert_traffic sum;
    for (const auto& each : stages_) {
      if (!each->tiers()) continue;
      const auto& own = each->tiers()->traffic();
      sum = {sum.in_vram + own.in_vram,          sum.in_ram + own.in_ram,           sum.on_disk + own.on_disk,
             sum.left_to_cpu + own.left_to_cpu,  sum.cpu_seconds + own.cpu_seconds, sum.link_seconds + own.link_seconds,
             sum.disk_seconds + own.disk_seconds};
    }
    return sum;
  }

  std::vector<std::string> warnings() const override {
    std::uint64_t unpinned = 0;
    for (const auto& each : stages_) unpinned += each->unpinned_bytes();
    std::vector<std::string> found;
    if (unpinned > 0) {
      found.push_back(
          message(ceil_div(unpinned, mib), " MiB of experts could not be pinned. Answers are the same, but slower"));
    }
    std::uint64_t bytes = 0;
    for (const auto& each : file_.tensors()) bytes += each.bytes;
    // A small model is soon read from anywhere.
    if (const auto name = os::slow_file_system(file_.path()); !name.empty() && bytes > gib) {
      found.push_back(message(file_.path().string(), " is on a ", name, " file system, which is slow to read. ",
                              "Move it to a Linux one, such as your home folder under WSL2"));
    }
    return found;
  }

 private:
  static model_config config_for(const gguf::model& file, const plan& chosen) {
    const model_config plain = read_config(file, chosen.yarn_factor);
    return chosen.draft_head ? with_draft_head(plain, file).value() : plain;
  }

  /// Until a span has been timed. Flash-Next takes 0.12 ms a token on 48 multiprocessors.
  span_costs expected_costs() const {
    constexpr double multiprocessor_seconds = 6e-3, core_seconds = 50e-3;
    span_costs costs{0, 0};
    for (std::size_t s = 0; s < stages_.size(); ++s) {
      const stage_plan& own = plan_.stages[s];
      const double whole = own.gpu ? multiprocessor_seconds / own.gpu->multiprocessors : core_seconds / plan_.threads;
      costs.token_seconds += whole * own.layers / c_.main_layers();
      costs.upload_seconds += stages_[s]->upload_seconds();
    }
    return costs;
  }

  /// A step whose pictures have been encoded.
  bool read(std::span<const segment> segments, const step_hooks& hooks) {
    if (!ngrams_ || sequences_.check(segments) <= max_step_rows) return run(segments, hooks);
    // Rounding depends on where a prompt is cut, and a probe counts a step's rows.
    return ngrams_->step(segments, hooks, sequences_, !plan_.deterministic && !hooks.probe,
                         [&](std::span<const segment> span, const step_hooks& own) { return run(span, own); });
  }

  bool run(std::span<const segment> segments, const step_hooks& hooks) {
    const step_layout layout = sequences_.advance(segments);
    for (const segment& each : segments) {
      for (const token id : each.tokens)
        rare_[each.sequence] = rare_[each.sequence] << 1 | (id >= stages_.back()->shape().common_tokens() ? 1 : 0);
    }
    if (sequences_.pages().take_freed()) forget_pages();
    std::uint64_t state_offset = 0;
    for (const auto& each : stages_) {
      for (const auto [sequence, first] : layout.grown)
        each->set_pages(sequence, first, sequences_.pages_of(sequence).subspan(first));
      pass work = pass_for(each->config(), layout, segments, hooks);
      work.state_offset = state_offset;
      state_offset += each->sequences().bytes().state;
      if (!each->run(work, layout.rows)) return false;
      for (const auto [from, to] : layout.copies) each->copy_page(from, to);
    }
    if (layout.tentative) keep(segments, layout, hooks);
    return true;
  }

  void forget_pages() {
    for (const auto& each : stages_) each->forget_pages();
  }

  void keep(std::span<const segment> segments, const step_layout& layout, const step_hooks& hooks) {
    std::array<row_info, max_step_rows> rows{};
    int row = 0;
    for (int s = 0; s < std::ssize(segments); ++s) {
      const segment& own = segments[s];
      const int all = static_cast<int>(own.tokens.size()), kept = own.tentative ? std::clamp(hooks.kept(s), 1, all) : 0;
      if (own.tentative) sequences_.keep(own, kept);
      for (int i = 0; i < all; ++i, ++row) rows[row] = {layout.rows[row].position, own.sequence, i, kept, kept == 0};
    }
    for (const auto& each : stages_) each->keep(std::span(rows).first(row));
  }

  void check_draft(std::span<const int> sequences, std::span<const token> tokens, int most) {
    bool sound = plan_.draft_head && most > 0 && !sequences.empty() && sequences.size() == tokens.size() &&
                 2 * std::ssize(sequences) <= plan_.draft_window;
    int new_pages = 0;
    for (std::size_t i = 0; sound && i < sequences.size(); ++i) {
      const int length = sequences_.length_of(sequences[i]);
      sound = length > 0 && length + most <= plan_.context && tokens[i] >= 0 && tokens[i] < c_.vocabulary;
      new_pages += sequences_.pages().missing(sequences[i], length + most);
    }
    if (!sound || new_pages > sequences_.pages().free_pages()) throw error("these sequences cannot draft");
  }

  void load_embedding(token id, float* out) const {
    decode_row(embedding_->format, embedding_rows_.data(), id, std::span(out, c_.width));
    for (float& each : std::span(out, c_.width)) each *= embedding_scale_;
  }

  /// What enters the model for a row of a step: the encoder's row, or else the token's embedding.
  void load_row(const step_layout& layout, std::span<const segment> segments, int row, float* out) const {
    const float* encoded = pictures_ ? pictures_->find(segments, layout.rows[row]) : nullptr;
    if (!encoded) return load_embedding(layout.tokens[row], out);
    std::copy_n(encoded, c_.width, out);
  }

  int residual_width() const { return c_.streams * c_.width; }
  float* residual_of(int row) const { return reinterpret_cast<float*>(residual_.data()) + at(row, residual_width()); }

  pass pass_for(const model_config& part, const step_layout& layout, std::span<const segment> segments,
                const step_hooks& hooks) {
    pass work{static_cast<int>(layout.rows.size()), layout.batches, layout.logits, layout.pages};
    work.cancelled = [this, &hooks, layer = part.first_layer]() mutable {
      if (hooks.progress) hooks.progress(static_cast<double>(layer++) / c_.main_layers());
      return hooks.cancelled && hooks.cancelled();
    };
    work.probe = hooks.probe;
    work.place = [this](row_info& row) { sequences_.place(row); };
    work.load_ngrams = [this, &layout, &hooks](row_range rows, float* out) {
      ngrams_->load(layout, rows, out, cpu_.pool(), hooks);
    };
    work.load_inputs = [this, &layout, &part, segments](row_range rows, float* out) {
      for_each_row(rows.count, [&](int row) {
        const std::span to(out + at(row, part.input_width()), part.input_width());
        if (part.first_layer == 0) {
          load_row(layout, segments, rows.first + row, to.data());
        } else {
          std::copy_n(residual_of(rows.first + row), to.size(), to.begin());
        }
      });
    };
    if (part.has_head) {
      const int first_read = layout.logits.empty() ? work.rows : layout.logits[0].first;
      work.only_tail =
          work.rows > 2 * tail_rows && first_read >= work.rows - tail_rows && !part.has_draft_head() && !hooks.probe;
      work.load_embeddings = [this, &layout, segments](row_range rows, float* out) {
        for_each_row(rows.count,
                     [&](int row) { load_row(layout, segments, rows.first + row, out + at(row, c_.width)); });
      };
      work.take_outputs = [this, segments, &hooks](row_range rows, const float* logits) {
        hand_out(rows, {logits, rows.count, c_.vocabulary}, segments, hooks);
      };
      return work;
    }
    work.outputs.clear();
    for (const auto& batch : layout.batches) work.outputs.push_back(batch.rows);
    work.take_outputs = [this](row_range rows, const float* from) {
      for_each_row(rows.count, [&](int row) {
        std::copy_n(from + at(row, residual_width()), residual_width(), residual_of(rows.first + row));
      });
    };
    return work;
  }

  /// Calls `body(row)` for each. A step is done here, as waking the workers would take longer.
  template <class Body>
  void for_each_row(int rows, Body body) {
    cpu_.pool().for_each(ceil_div(rows, max_step_rows), [&](int piece) {
      for (int row = piece * max_step_rows; row < std::min(rows, (piece + 1) * max_step_rows); ++row) body(row);
    });
  }

  void hand_out(row_range rows, logit_view logits, std::span<const segment> segments, const step_hooks& hooks) const {
    int start = 0;
    for (int s = 0; s < std::ssize(segments) && hooks.logits; ++s) {
      const int end = start + static_cast<int>(segments[s].tokens.size());
      for (int row = std::max(rows.first, end - segments[s].logit_rows); row < std::min(end, rows.first + rows.count);
           ++row) {
        hooks.logits(s, row - start, logits.row(row - rows.first, rows.count));
      }
      start = end;
    }
  }

  const gguf::model& file_;
  plan plan_;
  runner_checks checks_;
  model_config c_;
  cpu::backend cpu_;
  sequence_set sequences_;
  /// For each sequence, which of its last 32 tokens were not common ones.
  std::vector<std::uint32_t> rare_ = std::vector<std::uint32_t>(plan_.sequences);
  const gguf::tensor* embedding_ = nullptr;
  float embedding_scale_ = 1;  ///< The file's, for the tensor.
  std::optional<ngram_rows> ngrams_;
  os::pages embedding_rows_;
  os::pages residual_;  ///< (span, streams, width), on its way from one stage to the next
  pin_budget pins_{plan_.pin_limit.value_or(UINT64_MAX)};
  std::vector<std::unique_ptr<stage>> stages_;
  std::optional<picture_rows> pictures_;
  staged_memory memory_{sequences_, stages_};
};

}  // namespace moraine::detail
