// Finds the fastest placement for one context and KV format, then the span and batch that read prompts fastest in it.
#pragma once

#include <format>

#include "moraine/memory/table_reader.hpp"
#include "moraine/model/rounding.hpp"
#include "moraine/plan/pictures.hpp"
#include "moraine/plan/placement.hpp"
#include "moraine/plan/system_limits.hpp"
#include "moraine/plan/units.hpp"

namespace moraine::detail {

class plan_search {
 public:
  /// `ram` is the budget. `batch`, unless empty, is the only one to consider.
  plan_search(const gguf::model& file, const model_config& config, const machine& host, const wishes& wanted,
              std::uint64_t ram, int context, std::optional<int> batch)
      : file_(file), c_(config), host_(host), wanted_(wanted), ram_(ram), context_(context), batch_(batch) {
    const int gpus = static_cast<int>(host.gpus.size());
    const bool sparse = std::ranges::any_of(c_.layers, &layer_config::sparse);
    std::vector<int> kv_caches{0};
    if (gpus > 0 && sparse && wanted.kv_resident) kv_caches = {std::min(*wanted.kv_resident, context)};
    if (gpus > 0 && sparse && !wanted.kv_resident && context > default_kv_cache) kv_caches.push_back(default_kv_cache);
    if (wanted.pin_limit && kv_caches.back() > 0 && !can_pin_kv(kv_caches.back())) kv_caches = {0};
    for (const bool with_cpu : {false, true}) {
      for (const int cached : kv_caches) {
        if (gpus > 0 || with_cpu) search(with_cpu, cached);
      }
    }
  }

  const placement& best() const { return *best_; }
  bool fits() const { return best_->shortfall == 0; }

  /// Only if it fits.
  plan finish() const {
    const pass_limits limits = choose_limits();
    plan p;
    for (const auto& s : best_->stages) p.stages.push_back(finish_stage(s, limits));
    p.ram = best_->ram;
    p.ram.experts = 0;
    for (std::size_t i = 0; i < p.stages.size(); ++i)
      p.ram.experts += slot_bytes(experts_of(best_->stages[i]), p.stages[i].ram_slots);
    picture_needs::of(wanted_).finish(p, wanted_, best_->ram_has_all);
    if (!wanted_.prefix_ram && !wanted_.deterministic) {
      // Half of what is left, up to four full conversations: the system's file cache has a use for the rest.
      const std::uint64_t ample = placer::ample_prefix_bytes(*best_->stages[0].costs, context_);
      p.ram.prefixes = std::min(p.ram.prefixes + (p.ram.budget - p.ram.used()) / 2, ample);
    }
    p.threads = wanted_.threads.value_or(host_.cores);
    p.only_avx2 = wanted_.only_avx2;
    p.pin_limit = wanted_.pin_limit;
    p.disk_rate = host_.disk_rate;
    p.exact_weights = wanted_.exact_weights;
    p.vocabulary = c_.vocabulary;
    p.context = context_;
    p.sequences = wanted_.sequences;
    p.batch = limits.batch;
    p.span = limits.span;
    p.kv = wanted_.kv;
    p.kv_resident = cached_tokens_;
    p.yarn_factor = wanted_.yarn_factor;
    p.deterministic = wanted_.deterministic;
    p.expert_ranking = wanted_.expert_ranking;
    p.predicted_token_ms = best_->token_ms;
    p.reasons = reasons(limits);
    p.draft_window = best_->draft_window;
    p.draft_head = c_.has_draft_head();
    return p;
  }

 private:
  static constexpr int default_kv_cache = 8192, span_step = 512, least_batch = 128;

  /// Between stages a span's residual waits in RAM, and on the CPU its scratch does too, so those spans are shorter.
  pass_limits largest_limits(bool with_cpu) const {
    const int batch = std::min(context_, batch_.value_or(with_cpu ? 512 : 4096));
    const int span = with_cpu ? (host_.gpus.empty() ? 1024 : 4096) : host_.gpus.size() > 1 ? 16384 : 65536;
    return {std::clamp(span, batch, context_), batch};
  }

  pass_limits least_limits() const {
    const int batch = std::min(context_, batch_.value_or(least_batch));
    return {std::clamp(span_step, batch, context_), batch};
  }

  /// Whether the limit has room for it beside the buffers that each GPU needs in any case.
  bool can_pin_kv(int cached) const {
    const auto& gpu = host_.gpus[0];
    const footprint size(file_, {c_,
                                 {gpu.architecture, gpu.multiprocessors},
                                 sequence_limits_for(context_, wanted_.sequences, wanted_.kv, cached),
                                 largest_limits(false),
                                 true});
    const std::uint64_t kv = layer_sums(size.model().sequences.layer_host_bytes).all();
    const std::uint64_t buffers = size.host_bytes() - kv + size.transit_bytes() + loading_bytes;
    return kv + host_.gpus.size() * buffers <= *wanted_.pin_limit;
  }

  double cpu_rate() const { return host_.gpus.empty() ? transfer_rates{}.cpu : host_.gpus[0].rates.cpu; }

  std::uint64_t vram_experts_cap() const {
    const auto layers = costs_.back().size.experts();
    const std::uint64_t largest = largest_expert(layers.first(std::min<std::size_t>(layers.size(), c_.main_layers())));
    return wanted_.vram_experts ? *wanted_.vram_experts * largest : UINT64_MAX;
  }

  /// A card that is named twice shares its memory between both.
  std::uint64_t budget_of(std::size_t index) const {
    const auto& gpu = host_.gpus[index];
    const auto same = [&](const gpu_info& other) { return other.device == gpu.device && gpu.device >= 0; };
    std::uint64_t left = gpu.free_bytes + gpu.context_bytes;
    if (wanted_.vram.empty()) return left / std::max<std::ptrdiff_t>(1, std::ranges::count_if(host_.gpus, same));
    for (std::size_t i = 0; i < index; ++i) left -= same(host_.gpus[i]) ? std::min(left, wanted_.vram[i]) : 0;
    return std::min(left, wanted_.vram[index]);
  }

  int plain_tokens(const gpu_info& gpu) const {
    if (wanted_.exact_weights || !may_round_again(file_)) return 0;
    return cuda::least_plain_tokens(gpu.multiprocessors, gpu.bytes_per_second);
  }

  void search(bool with_cpu, int cached) {
    auto lengths = sequence_limits_for(context_, wanted_.sequences, wanted_.kv, cached);
    if (wanted_.drafts && !wanted_.deterministic) lengths.draft_window = max_step_rows;
    const pass_limits largest = largest_limits(with_cpu);
    const auto costs_for = [&](target processor, bool offloads) {
      auto own = lengths;
      if (!processor.gpu()) own.cached_tokens = 0;
      stage_shape shape{c_, processor, own, largest, offloads, wanted_.deterministic};
      if (processor.gpu() || host_.gpus.empty())
        shape.picture_bytes = picture_needs::of(wanted_).scratch_bytes(processor);
      return &costs_.emplace_back(file_, shape, least_limits());
    };
    per_stage<const gpu_option*> cards;
    for (std::size_t i = 0; i < host_.gpus.size(); ++i) {
      const auto& gpu = host_.gpus[i];
      const target processor{gpu.architecture, gpu.multiprocessors, plain_tokens(gpu)};
      const std::uint64_t reserve = wanted_.vram_reserve.value_or(usual_reserve(gpu));
      cards.push_back(
          &options_.emplace_back(gpu, budget_of(i), reserve, costs_for(processor, false), costs_for(processor, true)));
    }
    // Code and threads; the header and tokenizer; the CUDA driver; and the buffer that weights are loaded through,
    // which is freed before the embedding is read.
    const std::uint64_t embedding = file_.find("token_embd.weight")->bytes;
    const std::uint64_t for_gpus = 192 * mib + loading_bytes - std::min(loading_bytes, embedding);
    std::uint64_t program = 32 * mib + 400ULL * c_.vocabulary + (cards.empty() ? 0 : for_gpus);
    auto* cpu = with_cpu ? costs_for({}, false) : nullptr;
    if (const auto* table = costs_.back().size.model().weights.ngram_table) program += table_reader::ram_bytes(*table);
    program += picture_needs::of(wanted_).least_ram_bytes();
    placer prices{c_,
                  lengths,
                  largest,
                  wanted_.deterministic,
                  ram_,
                  program,
                  embedding,
                  wanted_.deterministic ? 0 : wanted_.prefix_ram,
                  vram_experts_cap(),
                  wanted_.expert_ram.value_or(UINT64_MAX),
                  cpu_rate(),
                  host_.disk_rate};

    per_stage<placed_stage> stages;
    const int layers = c_.main_layers(), count = static_cast<int>(cards.size());
    const auto with_head = [&](int end) { return end == layers ? c_.layer_count() : end; };
    // Gives the layers from `first` on to the cards from `card` on, in every way.
    const auto split = [&](const auto& self, int card, int first) -> void {
      if (card == count) {
        if (const auto candidate = prices.price(stages); !best_ || candidate.beats(*best_)) {
          best_ = candidate;
          cached_tokens_ = cached;
          largest_ = largest;
        }
        return;
      }
      for (int end = card + 1 == count ? layers : first + 1; first < end && end <= layers - (count - 1 - card); ++end) {
        if (card < std::ssize(wanted_.layer_split) && end != wanted_.layer_split[card]) continue;
        stages.push_back(prices.on_gpu(*cards[card], first, with_head(end)));
        self(self, card + 1, end);
        stages.pop_back();
      }
    };
    // Each size of step has a graph, whose VRAM may do more in the expert cache.
    for (const int step_rows : {max_step_rows, max_step_rows / 2, 1}) {
      if (step_rows > lengths.draft_window || (step_rows == 1 && c_.has_draft_head())) continue;
      prices.lengths.draft_window = step_rows;
      if (!cpu) split(split, 0, 0);
      for (int end = count == 0 ? layers : 1; cpu && end <= layers - count; ++end) {
        const int own = with_head(end);
        stages = {{.option = nullptr, .costs = cpu, .first = 0, .end = own, .all_experts = cpu->experts(0, own)}};
        split(split, 0, end);
      }
    }
  }

  bool spans_fit(pass_limits limits) const {
    return std::ranges::all_of(best_->stages, [&](const placed_stage& s) {
      return !s.option || s.costs->size.span_bytes(limits) <= s.span_room || borrowing_span(s, limits);
    });
  }

  /// The scratch of a span that fits only if it borrows the output matrix's VRAM. That spares a pass over the experts.
  std::optional<std::uint64_t> borrowing_span(const placed_stage& s, pass_limits limits) const {
    if (!s.offloads || s.end < c_.layer_count() || s.costs->size.span_bytes(limits) <= s.span_room) return {};
    const auto bytes = s.costs->size.span_bytes_beside_output(limits);
    return bytes && *bytes <= s.span_room ? bytes : std::nullopt;
  }

  /// Seconds for each token of a long prompt, apart from the arithmetic, which no choice changes.
  double prompt_seconds(pass_limits limits) const {
    double each_span = 0, each_batch = 0;
    for (const auto& s : best_->stages) {
      const double rate = s.option ? s.option->gpu.bytes_per_second : cpu_rate();
      each_span += s.all_experts / rate;
      if (s.offloads) each_span += s.outside_vram() / s.option->gpu.rates.link;
      if (s.needs_ram()) each_span += s.outside_vram() * (1 - best_->ram_share) / host_.disk_rate;
      each_batch += s.costs->dense(s.first, s.end) / rate +
                    figures::batch_launch_seconds * s.costs->launches * (s.end - s.first) / c_.layer_count();
    }
    return each_span / limits.span + each_batch / limits.batch;
  }

  pass_limits choose_limits() const {
    pass_limits best = least_limits();
    const auto moves_experts = [&](const placed_stage& s) {  // For each span: over the link, or to rewrite them.
      return s.offloads || (s.option && c_.experts > 0 && plain_tokens(s.option->gpu) > 0);
    };
    const bool streams = std::ranges::any_of(best_->stages, moves_experts);
    const int longest = streams ? largest_.span : std::min(largest_.span, std::max(16384, largest_.batch));
    for (int batch = largest_.batch; batch >= least_limits().batch; batch = std::bit_ceil<unsigned>(batch) / 2) {
      const auto span_of = [&](int steps) { return std::clamp(steps * span_step, batch, longest); };
      const auto steps = std::views::iota(1, ceil_div(longest, span_step) + 1);
      const auto fitting =
          std::ranges::partition_point(steps, [&](int n) { return spans_fit({span_of(n), batch}); }) - steps.begin();
      if (fitting == 0) continue;
      const pass_limits candidate{span_of(static_cast<int>(fitting)), batch};
      if (prompt_seconds(candidate) < prompt_seconds(best)) best = candidate;
      if (candidate.span == longest) break;
    }
    return best;
  }

  static std::span<const expert_layout> experts_of(const placed_stage& s) {
    return s.all_experts == 0 ? s.costs->size.experts() : s.costs->size.experts().subspan(s.first, s.end - s.first);
  }

  stage_plan finish_stage(const placed_stage& s, pass_limits limits) const {
    stage_plan out{{}, s.first, std::min(s.end, c_.main_layers()) - s.first, (s.end - s.first) * c_.experts, 0,
                   0,  s.vram};
    if (s.option) {
      out.gpu = s.option->gpu;
      out.plain_tokens = plain_tokens(s.option->gpu);
      out.expert_slots = s.offloads ? slots_within(experts_of(s), out.experts - 1, s.vram.experts) : out.experts;
      out.vram.experts = slot_bytes(experts_of(s), out.expert_slots);
      const auto borrowing = borrowing_span(s, limits);
      out.lends_output = borrowing.has_value();
      const std::uint64_t span = borrowing.value_or(s.costs->size.span_bytes(limits));
      out.vram.scratch =
          s.costs->step_scratch + s.costs->other_lasting + span - (s.offloads ? std::min(span, out.vram.experts) : 0);
    }
    if (!s.needs_ram()) return out;
    double outside = 0;
    for (const auto& each : best_->stages) outside += each.needs_ram() ? each.outside_vram() + 1.0 : 0;
    const auto share = static_cast<std::uint64_t>(best_->ram.experts * ((s.outside_vram() + 1.0) / outside));
    out.ram_slots = best_->ram_has_all ? out.experts : slots_within(experts_of(s), out.experts - 1, share);
    if (s.lendable > 0 && best_->ram_has_all)  // One expert stays absent, as the stage is built for misses.
      out.lent_slots = slots_within(experts_of(s), out.experts - 1, out.vram.experts + s.lendable) - out.expert_slots;
    return out;
  }

  std::vector<std::string> reasons(pass_limits limits) const {
    std::vector<std::string> found;
    const auto& stages = best_->stages;
    if (!stages[0].option && stages.size() > 1) {
      found.push_back(std::format("VRAM is too small for all layers, so {} run on the CPU", stages[0].end));
    }
    if (host_.gpus.size() > 1 && wanted_.layer_split.empty())
      found.emplace_back("the layers are split where decoding is predicted fastest");
    if (std::ranges::any_of(stages, &placed_stage::offloads)) {
      const auto capped = [&](const placed_stage& s) { return s.offloads && s.vram.experts < s.span_room; };
      found.emplace_back(wanted_.vram_experts && std::ranges::any_of(stages, capped)
                             ? "the expert cache is as small as was wished"
                             : "VRAM limits the expert cache: it takes what all else leaves");
    }
    if (best_->ram.used() > host_.free_ram_bytes)
      found.push_back(
          std::format("--ram allows more than the {} that the system calls free", in_units(host_.free_ram_bytes)));
    if (!best_->ram_has_all) {
      found.emplace_back(best_->ram_share < 1 ? "RAM limits its experts: the rest are read from the file when needed"
                                              : "RAM has no room for all experts, so it holds only those outside VRAM");
    }
    if (best_->draft_window > 1 && best_->draft_window < max_step_rows)
      found.emplace_back("deeper drafts would gain less than their VRAM does for the weights");
    if (cached_tokens_ > 0 && !wanted_.kv_resident)
      found.emplace_back("KV is in RAM, as its VRAM does more for the weights");
    if (limits.span < largest_.span || limits.batch < largest_.batch) {
      const bool by_vram = !spans_fit({std::min(limits.span + span_step, largest_.span), largest_.batch});
      found.emplace_back(by_vram ? "VRAM limits the span and batch: these read prompts fastest of those that fit"
                                 : "no experts are uploaded, so a longer span would gain nothing");
    }
    return found;
  }

  const gguf::model& file_;
  const model_config& c_;
  const machine& host_;
  const wishes& wanted_;
  std::uint64_t ram_;
  int context_;
  std::optional<int> batch_;
  std::deque<processor_costs> costs_;
  std::deque<gpu_option> options_;
  std::optional<placement> best_;
  int cached_tokens_ = 0;
  pass_limits largest_{};
};

}  // namespace moraine::detail
