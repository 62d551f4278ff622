// What it costs, in memory and in time, to put a model's layers on the processors in one particular way.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cmath>
#include <deque>

#include "moraine/plan/figures.hpp"
#include "moraine/plan/sizing.hpp"

namespace moraine::detail {

template <class T>
using per_stage = boost::container::static_vector<T, max_gpus + 1>;

/// Sums of per-layer bytes over any run of layers.
class layer_sums {
 public:
  layer_sums() = default;
  explicit layer_sums(const std::vector<std::uint64_t>& bytes) : before_(bytes.size() + 1) {
    std::inclusive_scan(bytes.begin(), bytes.end(), before_.begin() + 1);
  }

  std::uint64_t operator()(int first, int end) const { return before_[end] - before_[first]; }
  std::uint64_t all() const { return before_.back(); }

 private:
  std::vector<std::uint64_t> before_;
};

/// The whole model measured for one processor. What is not by layer bounds the need of any stage from above.
struct processor_costs {
  footprint size;
  layer_sums dense, sequences, host_sequences, experts;
  std::uint64_t head, other_lasting, host_buffers, transit, step_scratch, least_span_scratch;
  int launches, draft_launches = size.draft().launches, replay_launches = size.replay().launches;
  sequence_bytes saved = size.model().sequences.bytes();

  /// `shape.limits` are the largest that may be chosen later. RAM is charged for those, so that choosing the limits
  /// cannot change how many experts it holds.
  processor_costs(const gguf::model& file, const stage_shape& shape, pass_limits least)
      : size(file, shape),
        dense(size.model().weights.layer_bytes),
        sequences(size.model().sequences.layer_bytes),
        host_sequences(size.model().sequences.layer_host_bytes),
        head(size.model().dense_bytes - dense.all()),
        other_lasting(size.lasting_bytes() - size.model().dense_bytes - sequences.all()),
        host_buffers(size.host_bytes() - host_sequences.all()),
        transit(size.transit_bytes()),
        least_span_scratch(size.span_bytes(shape.processor.gpu() ? least : shape.limits)) {
    const auto step = size.step();
    step_scratch = step.scratch_bytes;
    launches = step.launches;
    std::vector<std::uint64_t> bytes(shape.config.layers.size());
    std::ranges::transform(size.experts(), bytes.begin(),
                           [&](const auto& layer) { return layer.bytes * shape.config.experts; });
    experts = layer_sums(bytes);
  }
};

struct gpu_option {
  gpu_info gpu;
  std::uint64_t budget, reserve;
  processor_costs *resident, *offloading;
};

struct placed_stage {
  const gpu_option* option;  ///< Null: the CPU.
  processor_costs* costs;
  int first, end;
  memory_use vram{};  ///< With the least scratch, and `experts` not yet rounded to slots.
  bool offloads = false;
  std::uint64_t all_experts = 0;
  std::uint64_t span_room = 0;  ///< The most that a span's scratch could take.
  std::uint64_t lendable = 0;   ///< KV in VRAM whose free pages can hold experts, if RAM has them all.

  std::uint64_t outside_vram() const { return all_experts - vram.experts; }
  bool needs_ram() const { return offloads || (!option && all_experts > 0); }
};

struct placement {
  per_stage<placed_stage> stages;
  memory_use ram;
  bool ram_has_all = true;
  double ram_share = 1;  ///< Of the experts outside VRAM, how many RAM holds.
  std::uint64_t shortfall = 0;
  double token_ms = 0;
  int draft_window = 1;

  std::uint64_t least_room() const {
    std::uint64_t least = ~std::uint64_t{0};
    for (const auto& each : stages) least = each.option ? std::min(least, each.span_room) : least;
    return least;
  }

  /// Fitting comes first, then the speed of decoding, then room for prompts on the tightest card.
  bool beats(const placement& other) const {
    if (shortfall != other.shortfall) return shortfall < other.shortfall;
    return token_ms != other.token_ms ? token_ms < other.token_ms : least_room() > other.least_room();
  }
};

inline std::uint64_t shortfall_of(const memory_use& use) {
  return use.fits() ? 0 : use.used() + use.reserve - use.budget;
}

/// The time of a step for one row, split by how it grows with more.
struct step_seconds {
  double shared = 0, misses = 0;

  double alone() const { return shared + misses; }

  /// For each token, at the best depth, if a draft takes `drafting` seconds.
  double per_token(int step_rows, figures::draft_source source, double drafting) const {
    const double each_draft = figures::further_row * shared + source.misses * misses + drafting;
    double least = alone(), tokens = 1, all_right = 1;
    for (int drafts = 1; drafts < step_rows; ++drafts) {
      tokens += all_right *= source.chance;
      least = std::min(least, (alone() + figures::replay * shared + drafts * each_draft) / tokens);
    }
    return least;
  }
};

/// Prices placements. Every term of the time falls or stays as a budget grows, and so does the least over a fixed set.
struct placer {
  // Measured on an H100 with driver 580.
  static constexpr std::uint64_t graph_bytes_per_launch = 18 << 10, mapped_bytes_per_table_byte = 512;

  const model_config& config;
  sequence_limits lengths;
  pass_limits largest;
  bool deterministic;
  std::uint64_t ram_budget, ram_overhead, embedding_bytes;
  std::optional<std::uint64_t> prefix_ram;
  std::uint64_t vram_experts_cap, ram_experts_cap;  ///< Bytes.
  double cpu_rate, disk_rate;

  /// RAM for so many saved states and tokens of KV.
  static std::uint64_t prefix_bytes(const processor_costs& costs, int states, int tokens) {
    const sequence_bytes each = costs.saved;
    return (at(states, each.state_blocks()) + ceil_div(tokens, page_tokens)) * each.block();
  }

  /// What the prefix cache takes at most, unless its size is wished: four full conversations. Whoever runs a small
  /// model expects a small program, and its prompts are soon read again.
  static std::uint64_t ample_prefix_bytes(const processor_costs& costs, int context) {
    const std::uint64_t weights = costs.dense.all() + costs.head + costs.experts.all();
    return std::min(4 * prefix_bytes(costs, 8, context), std::clamp(weights / 2, 512 * mib, 16 * gib));
  }

  placed_stage on_gpu(const gpu_option& option, int first, int end) const {
    const auto placed = [&](processor_costs& costs, bool offloads) {
      placed_stage s{&option, &costs, first, end, {}, offloads, costs.experts(first, end)};
      const int in_layers =
          costs.launches * graph_steps(lengths) + (lengths.draft_window > 1 ? costs.replay_launches : 0);
      const std::uint64_t launches =
          ceil_div(in_layers * (std::min(end, config.main_layers()) - first), config.main_layers()) +
          (end > config.main_layers() ? 2 * costs.draft_launches * graph_drafts(lengths) : 0);
      // The prefix cache counts at its largest, or more RAM would cost slots in VRAM.
      const std::uint64_t prefixes =
          end == config.layer_count() ? prefix_ram.value_or(ample_prefix_bytes(costs, lengths.context)) : 0;
      const std::uint64_t mapped =
          costs.host_sequences(first, end) + costs.host_buffers + prefixes + (offloads ? s.all_experts : 0);
      s.vram = {.budget = option.budget,
                .reserve = option.reserve,
                .overhead =
                    option.gpu.context_bytes + launches * graph_bytes_per_launch + mapped / mapped_bytes_per_table_byte,
                .dense = costs.dense(first, end) + (end == config.layer_count() ? costs.head : arena::alignment * 4),
                .sequences = costs.sequences(first, end),
                .scratch = costs.step_scratch + costs.other_lasting,
                .experts = offloads ? 0 : s.all_experts};
      s.span_room = option.budget - std::min(option.budget, s.vram.used() + option.reserve);
      if (offloads) s.vram.experts = std::min({s.span_room, s.all_experts, vram_experts_cap});
      if (offloads && vram_experts_cap == UINT64_MAX && costs.host_sequences.all() == 0)
        s.lendable = costs.saved.page * lengths.pages() * (end - first) / config.layer_count();
      s.vram.scratch += costs.least_span_scratch - (offloads ? std::min(costs.least_span_scratch, s.vram.experts) : 0);
      return s;
    };
    const auto resident = placed(*option.resident, false);
    const bool stays = resident.vram.fits() && resident.all_experts <= vram_experts_cap;
    return stays || config.experts == 0 ? resident : placed(*option.offloading, true);
  }

  placement price(const per_stage<placed_stage>& stages) const {
    placement p{stages, {.budget = ram_budget, .overhead = ram_overhead, .dense = embedding_bytes}};
    const std::uint64_t residual_row = sizeof(float) * config.streams * config.width;
    if (stages.size() > 1)
      p.ram.overhead +=
          residual_row * (largest.span + 2 * (stages.size() - 1) * std::max(largest.batch, max_step_rows));
    std::uint64_t all = 0, outside_vram = 0, when_short = 0;
    for (const auto& s : stages) {
      const auto& costs = *s.costs;
      p.ram.overhead += costs.host_buffers;
      p.ram.sequences += costs.host_sequences(s.first, s.end);
      if (s.option) {
        p.shortfall += shortfall_of(s.vram);
      } else {
        p.ram.dense += costs.dense(s.first, s.end) + (s.end == config.layer_count() ? costs.head : 0);
        p.ram.sequences += costs.sequences(s.first, s.end);
        p.ram.scratch += costs.other_lasting + std::max(costs.step_scratch, costs.least_span_scratch);
      }
      if (!s.needs_ram()) continue;
      all += s.all_experts;
      outside_vram += s.outside_vram();
      p.ram.overhead +=
          (s.end - s.first) * expert_store::region_overhead + (s.option && deterministic ? costs.transit : 0);
      when_short += background_reader::buffer_bytes + (s.option && deterministic ? 0 : costs.transit);
    }
    // Unless its size is wished, the prefix cache takes a little from the experts, and is never why a plan fails.
    const auto room = [&] { return ram_budget - std::min(ram_budget, p.ram.used()); };
    p.ram.prefixes = prefix_ram.value_or(0);
    const std::uint64_t least_prefixes =
        prefix_ram ? 0 : std::min(prefix_bytes(*stages[0].costs, 4, 4096), room() / 16);
    p.ram_has_all = all <= ram_experts_cap && (p.ram.used() + all + least_prefixes <= ram_budget || all <= when_short);
    if (!p.ram_has_all) p.ram.overhead += when_short;
    p.ram.prefixes += std::min(least_prefixes, room() - std::min(room(), p.ram_has_all ? all : 0));
    p.ram.experts = p.ram_has_all ? all : std::min(room(), ram_experts_cap);
    p.ram_share = outside_vram <= p.ram.experts ? 1 : static_cast<double>(p.ram.experts) / outside_vram;
    p.shortfall += shortfall_of(p.ram);

    p.draft_window = lengths.draft_window;
    p.token_ms = std::round(token_seconds(p) * 1e6) / 1e3;
    return p;
  }

 private:
  double token_seconds(const placement& p) const {
    const int layers = config.main_layers();
    step_seconds step{(p.stages.size() - 1) * figures::hand_over_seconds};
    for (const auto& s : p.stages) {
      const auto own = seconds_in(s, s.first, std::min(s.end, layers), p);
      step = {step.shared + own.shared, step.misses + own.misses};
    }
    double usual = step.alone();
    if (config.has_draft_head()) {
      const double drafting = seconds_in(p.stages.back(), layers, layers + 1, p).alone() + figures::hand_over_seconds;
      usual = step.per_token(p.draft_window, figures::by_head, drafting);
    }
    const double looked_up = std::min(usual, step.per_token(p.draft_window, figures::by_lookup, 0));
    return std::lerp(usual, looked_up, figures::lookup_share) * (config.has_draft_head() ? figures::head_margin : 1);
  }

  /// Of some layers of a stage, with the output matrix if the stage has it.
  step_seconds seconds_in(const placed_stage& s, int first, int end, const placement& p) const {
    const auto& costs = *s.costs;
    const double layers = end - first, all = std::max<double>(1, s.all_experts);
    const double dense = costs.dense(first, end) + (s.end == config.layer_count() ? costs.head : 0);
    const double picked = costs.experts(first, end) * config.experts_used / std::max<double>(1, config.experts);
    const double disk =
        s.needs_ram() ? picked * figures::miss_rate(1 - s.outside_vram() / all * (1 - p.ram_share)) / disk_rate : 0;
    if (!s.option) return {dense / cpu_rate + layers * figures::cpu_layer_seconds, picked / cpu_rate + disk};

    const transfer_rates& rates = s.option->gpu.rates;
    const double by_cpu = std::min(rates.cpu_beside_link, figures::most_cpu_expert_rate);
    const double served = deterministic ? rates.link : rates.link_beside_cpu + by_cpu;
    const double attended = std::min(1.0, static_cast<double>(config.index_tokens) / lengths.context);
    const double kv = costs.host_sequences(first, end) * attended * figures::kv_cache_misses / rates.link;
    // On its way to the full context, a conversation leaves half of the pages free. But a small cache must not rest on
    // those, since a long prompt takes them, and needs the cache's own VRAM for its spans.
    const std::uint64_t lent = p.ram_has_all ? std::min(s.lendable / 2, s.vram.experts / 4) : 0;
    const double misses = picked * figures::miss_rate(std::min(1.0, (s.vram.experts + lent) / all)) / served;
    return {(dense + picked) /
                    std::min(s.option->gpu.bytes_per_second, s.option->gpu.multiprocessors * figures::unpacking_rate) +
                costs.launches * layers / config.main_layers() * figures::launch_seconds + kv +
                (s.offloads ? layers * figures::mailbox_seconds : 0),
            s.offloads ? misses + disk : 0};
  }
};

}  // namespace moraine::detail
