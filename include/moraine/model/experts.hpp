// The routed experts of one layer, for a decode window and for a span of prompt.
#pragma once

#include <numeric>

#include "moraine/model/blocks/ffn.hpp"
#include "moraine/model/buffers.hpp"
#include "moraine/model/waves.hpp"

namespace moraine::detail {

struct expert_places {
  const std::byte** addresses = nullptr;  ///< In VRAM: a copy of `host_buffers::addresses`.
  bool offloaded = false;                 ///< Some experts are absent from the GPU.
  expert_tiers* tiers = nullptr;          ///< Null while sizing.
  cpu_share* cpu = nullptr;               ///< Null if the CPU gets no experts of a span.
};

template <backend Backend>
class routed_experts {
 public:
  /// Takes the buffers for `rows` rows from the current frame.
  routed_experts(const workbench<Backend>& bench, const model_config& config, const model_weights& weights,
                 const expert_places& places, const host_buffers& host, pass_limits limits, int layer, int rows)
      : bench_(bench),
        c_(config),
        w_(weights.layers[layer]),
        layout_(weights.experts[layer]),
        places_(places),
        host_(host),
        limits_(limits),
        layer_(layer),
        pairs_(rows * config.experts_used),
        chosen_(bench.template take<std::int32_t>(pairs_)),
        row_of_(bench.template take<std::int32_t>(pairs_)),
        weights_(bench.take(pairs_)),
        shared_gate_(w_.shared_gate ? bench.take(rows) : nullptr) {
    in_ = routed_in_ = bench.input_for(rows, c_.width, std::array{layout_.gate.format, layout_.up.format}, rows);
    if (windowed(rows)) {
      in_ = input(0, rows);
      return;
    }
    counts_ = bench.template take<std::int32_t>(c_.experts);
    sorted_places_ = bench.template take<std::int32_t>(pairs_);
    bench.backend.zero(counts_, c_.experts * sizeof(std::int32_t));
    if (places.offloaded) send_early();
  }

  /// Where the input of some rows goes. The forms that no routed expert reads last as long as the current frame.
  activations input(int first, int rows) const {
    return bench_.with_forms(in_.slice(first, rows), dense_readers(), in_.rows);
  }

  const std::int32_t* chosen() const { return chosen_; }
  float* weights() const { return weights_; }

  /// Does what can be done for some rows once their input is there. `out` is the first of those rows.
  void add_batch(int first, const activations& in, float* out) const {
    if (windowed(in_.rows)) return;
    const arena::frame frame(bench_.scratch);
    const auto pair = at(first, c_.experts_used);
    bench_.concurrently(
        [&] { shared_expert(in, first, out); },
        [&] {
          bench_.backend.run(op::route{bench_.project(w_.router, in), in.rows, c_.experts, c_.experts_used,
                                       chosen_ + pair, weights_ + pair, counts_, sorted_places_ + pair});
        });
  }

  /// Completes `out` for all rows.
  void finish(float* out) const {
    const arena::frame frame(bench_.scratch);
    if (windowed(in_.rows)) {
      run_window(out);
    } else {
      run_span(out);
    }
  }

 private:
  /// A window on the GPU never waits for the host, unless experts are missing.
  bool windowed(int rows) const { return bench_.backend.processor().gpu() && rows <= max_window; }

  std::vector<format_id> dense_readers() const {
    return bench_.formats_of({w_.router, w_.shared_gate, w_.mlp.gate, w_.mlp.up});
  }

  void shared_expert(const activations& in, int first, float* out) const {
    if (!w_.mlp.gate) return;
    bench_.concurrently([&] { mlp(bench_, w_.mlp, in, out); },
                        [&] {
                          if (shared_gate_) bench_.project(w_.shared_gate, in, shared_gate_ + first);
                        });
  }

  /// Fills the rows of `results` that the tiles name, out of `pairs`. `fetch_down` is done beside gate and up.
  void products(const op::tile_list& work, int pairs, float* results,
                const std::function<void()>& fetch_down = {}) const {
    const arena::frame frame(bench_.scratch);
    auto& backend = bench_.backend;
    const int width = c_.expert_width;
    const op::tile_list sorted{work.tiles, work.count, work.chunk, nullptr};
    const auto take_hidden = [&] {
      return bench_.input_for(pairs, width, std::array{layout_.down.format}, work.chunk);
    };
    if constexpr (requires { backend.run(op::expert_swiglu{}); }) {
      if (!backend.processor().gpu()) {
        const auto hidden = take_hidden();
        backend.run(op::expert_swiglu{work, layout_.gate, layout_.up, in_, hidden});
        backend.run(op::expert_linear{sorted, layout_.down, hidden, results, c_.width});
        return;
      }
    }
    float* both = bench_.take(pairs, 2 * width);
    auto first = layout_.gate;
    if (layout_.gate_up_adjoin()) first.rows = 2 * width;
    const auto gate_up = [&] {
      backend.run(op::expert_linear{work, first, in_, both, 2 * width});
      if (!layout_.gate_up_adjoin()) backend.run(op::expert_linear{work, layout_.up, in_, both + width, 2 * width});
    };
    fetch_down ? bench_.concurrently(fetch_down, gate_up) : gate_up();
    if (bench_.run_fused(op::expert_down{sorted, layout_.down, both, pairs, results})) return;
    const auto hidden = take_hidden();
    backend.run(op::swiglu{both, both + width, 2 * width, hidden});
    backend.run(op::expert_linear{sorted, layout_.down, hidden, results, c_.width});
  }

  void combine(float* out, const float* results, int first, int last) const {
    using from = op::combine::from;
    const auto start = first > 0 ? from::out : shared_gate_ ? from::gated_out : w_.mlp.gate ? from::out : from::zero;
    bench_.backend.run(op::combine{out, in_.rows, c_.width, c_.experts_used, start, shared_gate_, results, weights_,
                                   sorted_places_, first, last});
  }

  void run_window(float* out) const {
    float* results = bench_.take(pairs_, c_.width);
    auto* hits = bench_.template take<op::expert_tile>(pairs_);
    bench_.concurrently(
        [&] {
          bench_.backend.run(op::route{bench_.project(w_.router, in_), in_.rows, c_.experts, c_.experts_used, chosen_,
                                       weights_, nullptr, nullptr, places_.addresses + at(layer_, c_.experts), hits,
                                       row_of_});
          const auto run_hits = [&] { products({hits, pairs_, 1, row_of_}, pairs_, results); };
          // The misses take longest, and the first branch starts soonest. Even an empty branch would leave an edge in
          // the graph, which delays `combine`.
          places_.offloaded ? bench_.concurrently([&] { run_misses(hits, results); }, run_hits) : run_hits();
        },
        [&] { shared_expert(in_, 0, out); });
    combine(out, results, 0, pairs_);
  }

  void run_misses(const op::expert_tile* hits, float* results) const {
    if constexpr (offloading_backend<Backend>) {
      auto* orders = bench_.template take<expert_order>(pairs_);
      auto* fetched = bench_.template take<op::expert_tile>(pairs_);
      bench_.backend.run(op::post_misses{host_.misses, layer_, c_.experts, pairs_, chosen_, hits, routed_in_,
                                         places_.addresses, orders, fetched});
      bench_.concurrently(
          [&] {
            const auto fetch = [&](std::int64_t first, std::int64_t end) {
              bench_.backend.run(op::fetch_experts{orders, pairs_, first, end});
            };
            fetch(0, layout_.down.offset);
            products({fetched, pairs_, 1, row_of_}, pairs_, results,
                     [&] { fetch(layout_.down.offset, layout_.bytes); });
          },
          [&] { bench_.backend.run(op::collect_results{host_.misses, layer_, pairs_, c_.width, orders, results}); });
    }
  }

  /// Keeps the link busy while the mixer runs.
  void send_early() {
    if constexpr (offloading_backend<Backend>) {
      const int count = limits_.early_experts(c_, in_.rows);
      early_copies_ = bench_.template take<std::byte>(count, layout_.bytes);
      if (!places_.tiers) return;
      early_ = places_.tiers->likely_misses(layer_, count);
      std::vector<transfer> uploads;
      for (int i = 0; i < std::ssize(early_); ++i) {
        append_upload(uploads,
                      {early_copies_ + i * layout_.bytes, places_.tiers->ram().find(layer_ * c_.experts + early_[i]),
                       static_cast<std::size_t>(layout_.bytes)});
      }
      bench_.backend.upload(uploads);
    }
  }

  /// Waits for the router. The pairs that no wave has are the CPU's, and have the last places.
  std::vector<wave> plan_span(const wave_room& room) const {
    const int telling = std::min(in_.rows, telling_rows) * c_.experts_used;
    const bool shared = places_.cpu && places_.cpu->suits(layout_, in_.rows);
    bench_.copy(host_.picks, chosen_ + pairs_ - telling, telling);
    bench_.copy(host_.counts, counts_, c_.experts);
    if (shared) {
      bench_.copy(host_.share.rows.codes, in_.codes, at(in_.rows, c_.width));
      bench_.copy(host_.share.rows.scales, in_.scales, at(in_.rows, c_.width / group_size));
      bench_.copy(host_.share.chosen, chosen_, pairs_);
      bench_.copy(host_.share.places, sorted_places_, pairs_);
    }
    bench_.backend.wait();

    const std::span counts(host_.counts, c_.experts), starts(host_.starts, c_.experts);
    const auto origins = places_.tiers->locate(layer_, counts, std::span(host_.picks, telling));
    for (int i = 0; i < std::ssize(early_); ++i) origins[early_[i]].ready = early_copies_ + i * layout_.bytes;
    if (shared) places_.tiers->traffic().left_to_cpu += places_.cpu->take(counts, origins);
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    if (shared) places_.cpu->place(starts.back() + counts.back(), starts);
    return plan_waves(room, counts, origins, host_.tiles);
  }

  /// Runs each routed expert once for the whole span, while the next ones are on their way.
  void run_span(float* out) const {
    wave_room room{bench_.backend.processor(), std::min(pairs_, limits_.wave_pairs()), limits_.staged_experts(c_),
                   static_cast<std::size_t>(layout_.bytes)};
    if (places_.offloaded)
      room.staging = bench_.template take<std::byte>(at(staging_buffers, room.staged), layout_.bytes);
    const int tile_limit = most_tiles(c_, in_.rows, limits_);
    auto* starts = bench_.template take<std::int32_t>(c_.experts);
    auto* tiles = bench_.template take<op::expert_tile>(tile_limit);
    float* results = bench_.take(room.pairs, c_.width);

    std::vector<wave> waves;
    if constexpr (dry_backend<Backend>) {
      // The worst routing: a full wave in the most tiles.
      waves = {{.last = room.pairs, .tiles = tile_limit, .chunk = room.processor.expert_chunk(1)}};
    } else {
      room.transit = places_.tiers->transit();
      waves = plan_span(room);
    }
    bench_.copy(starts, host_.starts, c_.experts);
    bench_.copy(tiles, host_.tiles, waves.back().first_tile + waves.back().tiles);
    bench_.backend.run(op::sort_pairs{chosen_, starts, pairs_, c_.experts_used, sorted_places_, row_of_});
    if constexpr (offloading_backend<Backend>) bench_.backend.await_uploads();

    for (const auto& each : waves) {
      const auto multiply = [&] {
        products({tiles + each.first_tile, each.tiles, each.chunk, row_of_ + each.first}, each.last - each.first,
                 results);
      };
      if (!each.reads.empty()) {
        if constexpr (offloading_backend<Backend>) bench_.backend.await_staged(each.buffer);
        places_.tiers->read(layer_, each.reads);
      }
      if constexpr (offloading_backend<Backend>) {
        bench_.backend.staged(each.buffer, each.uploads, multiply);
      } else {
        const auto began = std::chrono::steady_clock::now();
        multiply();
        places_.tiers->traffic().cpu_seconds += seconds_since(began);
      }
      combine(out, results, each.first, each.last);
    }
    if (const int first = waves.back().last; places_.cpu && !dry_backend<Backend> && first < pairs_) {
      combine(out, places_.cpu->compute(layout_, in_.rows, c_.experts_used, first, host_.starts), first, pairs_);
    }
  }

  const workbench<Backend>& bench_;
  const model_config& c_;
  const layer_weights& w_;
  const expert_layout& layout_;
  const expert_places& places_;
  const host_buffers& host_;
  pass_limits limits_;
  int layer_, pairs_;
  std::int32_t *chosen_, *row_of_;
  float *weights_, *shared_gate_;
  std::int32_t *counts_ = nullptr, *sorted_places_ = nullptr;
  activations in_, routed_in_;         ///< In a window, the first also has the forms that only dense weights read.
  std::vector<int> early_;             ///< Experts that were sent before the router chose,
  std::byte* early_copies_ = nullptr;  ///< and where to.
};

}  // namespace moraine::detail
