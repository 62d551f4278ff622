// The routed experts of one layer, for a decode step and for a span of prompt.
#pragma once

#include <numeric>

#include "moraine/core/twelve_bits.hpp"
#include "moraine/format/list.hpp"
#include "moraine/memory/expert_ffn.hpp"
#include "moraine/model/blocks/ffn.hpp"
#include "moraine/model/buffers.hpp"
#include "moraine/model/waves.hpp"

namespace moraine::detail {

struct expert_places {
  const std::byte** addresses = nullptr;  ///< In VRAM: a copy of `host_buffers::addresses`.
  bool offloaded = false;                 ///< Some experts are absent from the GPU.
  ahead_list* ahead = nullptr;            ///< In VRAM. Null if no experts are fetched ahead.
  double link_rate = 0;                   ///< Bytes a second.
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
        weights_of_all_(weights),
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
    in_ = routed_in_ = take_input(rows);
    if (decoding(rows)) {
      in_ = take_other_forms(0, rows);
      return;
    }
    counts_ = bench.template take<std::int32_t>(c_.experts);
    sorted_places_ = bench.template take<std::int32_t>(pairs_);
    bench.backend.zero(counts_, c_.experts * sizeof(std::int32_t));
    if (places.offloaded) send_early();
  }

  /// Where the input of some rows goes. The forms that no routed expert reads last as long as the current frame.
  activations input(int first, int rows) const {
    return decoding(in_.rows) ? in_.slice(first, rows) : take_other_forms(first, rows);
  }

  const std::int32_t* chosen() const { return chosen_; }
  float* weights() const { return weights_; }

  /// Does what can be done for some rows once their input is there. `out` is the first of those rows. The router
  /// reads `router_in`, if that has rows.
  void add_batch(int first, const activations& in, float* out, const activations& router_in = {}) const {
    if (layout_.rotation) rotate(first, in);
    if (decoding(in_.rows)) return;
    const arena::frame frame(bench_.scratch);
    const auto pair = at(first, c_.experts_used);
    bench_.concurrently([&] { shared_expert(in, first, out); },
                        [&] {
                          const float* logits = bench_.project(w_.router, router_in.rows > 0 ? router_in : in);
                          bench_.backend.run(op::route{logits, in.rows, c_.experts, c_.experts_used, chosen_ + pair,
                                                       weights_ + pair, counts_, sorted_places_ + pair});
                          send_telling_logits(logits, first, in.rows);
                        });
  }

  /// Completes `out` for all rows. `router_in` is as for `add_batch`, and only a step needs it.
  void finish(float* out, const activations& router_in = {}) const {
    const arena::frame frame(bench_.scratch);
    if (decoding(in_.rows)) return run_step(out, router_in.rows > 0 ? router_in : in_);
    // The room that is measured for a span must also do for a shorter one.
    if (dry_backend<Backend> && in_.turned) run_span(out, least_plain_rows() * c_.experts_used, false);
    run_span(out, pairs_, in_.turned);
  }

 private:
  /// A step on the GPU never waits for the host, unless experts are missing.
  bool decoding(int rows) const { return bench_.backend.processor().gpu() && rows <= max_step_rows; }

  std::vector<format_id> dense_readers() const {
    return bench_.formats_of({w_.router, w_.shared_gate, w_.mlp.gate, w_.mlp.up});
  }

  /// If the routed experts' input is rotated, it shares no form with that of the others, and is made from their floats.
  activations take_other_forms(int first, int rows) const {
    const activations start = layout_.rotation ? with_form(bench_.scratch, {rows, c_.width}, input_form::values)
                                               : routed_in_.slice(first, rows);
    return bench_.with_forms(start, dense_readers(), routed_in_.rows);
  }

  void rotate(int first, const activations& in) const {
    const arena::frame frame(bench_.scratch);
    const activations out = bench_.with_forms(routed_in_.slice(first, in.rows), {}, in.rows);
    bench_.backend.run(op::rotate{in, layout_.rotation, out});
  }

  void shared_expert(const activations& in, int first, float* out) const {
    if (!w_.mlp.gate) return;
    bench_.concurrently([&] { mlp(bench_, w_.mlp, in, out); },
                        [&] {
                          if (shared_gate_) bench_.project(w_.shared_gate, in, shared_gate_ + first);
                        });
  }

  void products(const expert_work& work) const { run_experts(bench_.backend, bench_.scratch, layout_, work); }

  /// The fewest rows of a span that takes plain products. 0 if none does.
  int least_plain_rows() const {
    const bool floats = is_float(layout_.gate.format) || is_float(layout_.up.format) || is_float(layout_.down.format);
    return floats ? 0 : bench_.backend.processor().plain_tokens * c_.experts / c_.experts_used;
  }

  /// The forms that the routed experts read. A span with plain products also has the room of any shorter one, whose
  /// codes serve the CPU if there is room for all rows.
  activations take_input(int rows) const {
    const target exact{bench_.backend.processor().architecture};
    const std::array formats{layout_.gate.format, layout_.up.format};
    if (least_plain_rows() == 0 || rows < least_plain_rows())
      return with_forms(bench_.scratch, {rows, c_.width}, exact, formats, rows);
    const int coded = std::min(rows, std::max(least_plain_rows(), host_.share.rows.rows));
    const activations codes = with_form(bench_.scratch, {coded, c_.width}, input_form::codes);
    const bool shared = places_.offloaded && rows <= host_.share.rows.rows;
    return with_form(bench_.scratch, shared ? codes : activations{rows, c_.width}, input_form::turned);
  }

  void combine(float* out, const float* results, int first, int last, const std::uint16_t* in_bf16 = nullptr) const {
    using from = op::combine::from;
    const auto start = first > 0 ? from::out : shared_gate_ ? from::gated_out : w_.mlp.gate ? from::out : from::zero;
    bench_.backend.run(op::combine{out, in_.rows, c_.width, c_.experts_used, start, shared_gate_, results, weights_,
                                   sorted_places_, first, last, in_bf16});
  }

  struct step_logits {
    float *own, *early;
  };

  /// Whether experts are fetched ahead for the layer after this one, whose router must be able to read the same input.
  bool foresees(int layer) const {
    if (!places_.ahead || layer < 0 || layer + 1 >= c_.main_layers()) return false;
    const matrix_view &own = weights_of_all_.layers[layer].router.matrix,
                      &next = weights_of_all_.layers[layer + 1].router.matrix;
    return own.format == next.format && !next.rotation;
  }

  /// What the next layer reads first. VRAM delivers eight or more experts' bytes while the link brings one.
  op::warm_cache warming(const expert_order* orders) const {
    const layer_weights& next = weights_of_all_.layers[layer_ + 1];
    const auto range = [](const projection& each) {
      const matrix_view& m = each.matrix;
      return op::warm_cache::range{m.data, m.layout == layout_id::twelve_bits
                                               ? twelve_bits::bytes(m.rows, m.columns)
                                               : at(m.rows, info_of(m.format).row_bytes(m.columns))};
    };
    const bool recurrent = c_.layers[layer_ + 1].recurrent();
    return {orders,
            pairs_,
            8 * layout_.bytes,
            {range(next.mixer_read.down), range(next.mixer_read.up),
             range(recurrent ? next.delta.gate : next.attention.query),
             range(recurrent ? next.delta.qkv : next.attention.output)}};
  }

  void run_step(float* out, const activations& router_in) const {
    float* results = bench_.take(pairs_, c_.width);
    auto* hits = bench_.template take<op::expert_tile>(pairs_);
    bench_.concurrently(
        [&] {
          step_logits logits{};
          const auto route = [&] {
            logits.own = bench_.project(w_.router, router_in);
            bench_.backend.run(op::route{logits.own, in_.rows, c_.experts, c_.experts_used, chosen_, weights_, nullptr,
                                         nullptr, places_.addresses + at(layer_, c_.experts), hits, row_of_});
          };
          const auto foresee = [&] {
            logits.early = bench_.project(weights_of_all_.layers[layer_ + 1].router, router_in);
          };
          foresees(layer_) ? bench_.concurrently(route, foresee) : route();
          const auto run_hits = [&] { products({{hits, pairs_, 1, row_of_}, pairs_, routed_in_, results}); };
          // The misses take longest, and the first branch starts soonest. Even an empty branch would leave an edge in
          // the graph, which delays `combine`.
          places_.offloaded ? bench_.concurrently([&] { run_misses(logits, hits, results); }, run_hits) : run_hits();
        },
        [&] { shared_expert(in_, 0, out); });
    combine(out, results, 0, pairs_);
  }

  void run_misses(step_logits logits, const op::expert_tile* hits, float* results) const {
    if constexpr (offloading_backend<Backend>) {
      auto* orders = bench_.template take<expert_order>(pairs_);
      auto* fetched = bench_.template take<op::expert_tile>(pairs_);
      auto& gpu = bench_.backend;
      const bool foreseen = foresees(layer_ - 1);
      gpu.run(op::post_misses{host_.misses, layer_, c_.experts, pairs_, chosen_, hits, routed_in_, places_.addresses,
                              orders, fetched, logits.own, logits.early, foreseen ? places_.ahead : nullptr});
      if (foreseen) gpu.await_uploads();
      const auto order_ahead = [&] {
        gpu.run(op::order_ahead{host_.misses, layer_, places_.addresses, places_.ahead});
      };
      const auto fetch_ahead = [&] {
        const auto bytes = static_cast<int>(weights_of_all_.experts[layer_ + 1].bytes);
        gpu.run(op::fetch_ahead{places_.ahead, bytes, places_.addresses, places_.link_rate});
      };
      const auto fetch = [&](std::int64_t first, std::int64_t end) {
        gpu.run(op::fetch_experts{orders, pairs_, first, end});
      };
      const auto fetch_down = [&] {
        fetch(layout_.down.offset, layout_.bytes);
        if (!logits.early) return;
        gpu.await_uploads();  // The next router must not find the experts that the orders evict.
        gpu.as_upload(fetch_ahead);
      };
      bench_.concurrently(
          [&] {
            if (logits.early) gpu.as_upload(order_ahead);
            fetch(0, layout_.down.offset);
            products({{fetched, pairs_, 1, row_of_}, pairs_, routed_in_, results, fetch_down});
          },
          [&] {
            if (layer_ + 1 < c_.main_layers()) gpu.run(warming(orders));
            gpu.run(op::collect_results{host_.misses, layer_, pairs_, c_.width, orders, results});
          });
    }
  }

  bool tells_logits() const { return places_.tiers && places_.tiers->wants_logits(); }

  /// Copies those of a batch's logits that are of the span's last rows.
  void send_telling_logits(const float* logits, int first, int rows) const {
    const int start = std::max(in_.rows - telling_rows, 0), from = std::max(first, start), count = first + rows - from;
    if (!tells_logits() || count <= 0) return;
    bench_.copy(host_.router_logits + at(from - start, c_.experts), logits + at(from - first, c_.experts),
                at(count, c_.experts));
  }

  /// Keeps the link busy while the mixer runs.
  void send_early() {
    if constexpr (offloading_backend<Backend>) {
      const int count = limits_.early_experts(c_, bench_.backend.processor(), in_.rows, layout_.bytes);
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
    const auto origins = places_.tiers->locate(layer_, counts, std::span(host_.picks, telling),
                                               tells_logits() ? host_.router_logits : nullptr);
    for (int i = 0; i < std::ssize(early_); ++i) origins[early_[i]].ready = early_copies_ + i * layout_.bytes;
    if (shared) places_.tiers->traffic().left_to_cpu += places_.cpu->take(counts, origins);
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    if (shared) places_.cpu->place(starts.back() + counts.back(), starts);
    return plan_waves(room, counts, origins, host_.tiles);
  }

  /// Runs each routed expert once for the whole span, while the next ones are on their way.
  void run_span(float* out, int pairs, bool plain) const {
    const arena::frame frame(bench_.scratch);
    wave_room room{bench_.backend.processor(), std::min(pairs, limits_.wave_pairs()), limits_.staged_experts(c_),
                   static_cast<std::size_t>(layout_.bytes)};
    if (places_.offloaded)
      room.staging = bench_.template take<std::byte>(at(staging_buffers, room.staged), layout_.bytes);
    room.copy_bytes = plain_expert(layout_).bytes();
    if (plain) room.copies = bench_.template take<std::byte>(room.staged, room.copy_bytes);
    const int tile_limit = most_tiles(c_, in_.rows, limits_);
    const int held = room.processor.gpu() ? std::min(pairs, limits_.held_pairs(plain)) : room.pairs;
    auto* starts = bench_.template take<std::int32_t>(c_.experts);
    auto* tiles = bench_.template take<op::expert_tile>(tile_limit);
    float* results = plain ? nullptr : bench_.take(held, c_.width);
    auto* in_bf16 = plain ? bench_.template take<std::uint16_t>(held, c_.width) : nullptr;

    std::vector<wave> waves;
    if constexpr (dry_backend<Backend>) {
      // The worst routing: a full wave in the most tiles.
      waves = {
          {.last = room.pairs, .tiles = tile_limit, .chunk = room.processor.expert_chunk(1), .originals = room.staged}};
    } else {
      room.transit = places_.tiers->transit();
      waves = plan_span(room);
    }
    bench_.copy(starts, host_.starts, c_.experts);
    bench_.copy(tiles, host_.tiles, waves.back().end_tile());
    bench_.backend.run(op::sort_pairs{chosen_, starts, pairs_, c_.experts_used, sorted_places_, row_of_});
    if constexpr (offloading_backend<Backend>) bench_.backend.await_uploads();

    int summed = 0;
    for (const auto& each : waves) {
      if (each.last - summed > held) combine(out, results, std::exchange(summed, each.first), each.first, in_bf16);
      const std::int64_t start = at(each.first - summed, c_.width);
      run_wave(each, {.tiles = {tiles + each.first_tile, each.tiles, each.chunk, row_of_ + each.first},
                      .pairs = each.last - each.first,
                      .in = in_,
                      .results = plain ? nullptr : results + start,
                      .originals = tiles + each.first_tile + each.tiles,
                      .copy_count = each.originals,
                      .copies = room.copies,
                      .bf16_results = plain ? in_bf16 + start : nullptr});
    }
    const int end = waves.back().last;
    combine(out, results, summed, end, in_bf16);
    if (places_.cpu && !dry_backend<Backend> && end < pairs_)
      combine(out, places_.cpu->compute(layout_, in_.rows, c_.experts_used, end, host_.starts), end, pairs_);
  }

  void run_wave(const wave& each, const expert_work& work) const {
    if (!each.reads.empty()) {
      if constexpr (offloading_backend<Backend>) bench_.backend.await_staged(each.buffer);
      places_.tiers->read(layer_, each.reads);
    }
    if constexpr (offloading_backend<Backend>) {
      bench_.backend.staged(each.buffer, each.uploads, [&] { products(work); });
    } else {
      const auto began = std::chrono::steady_clock::now();
      products(work);
      places_.tiers->traffic().cpu_seconds += seconds_since(began);
    }
  }

  const workbench<Backend>& bench_;
  const model_config& c_;
  const layer_weights& w_;
  const model_weights& weights_of_all_;
  const expert_layout& layout_;
  const expert_places& places_;
  const host_buffers& host_;
  pass_limits limits_;
  int layer_, pairs_;
  std::int32_t *chosen_, *row_of_;
  float *weights_, *shared_gate_;
  std::int32_t *counts_ = nullptr, *sorted_places_ = nullptr;
  activations in_, routed_in_;         ///< In a step, the first is what dense weights read.
  std::vector<int> early_;             ///< Experts that were sent before the router chose,
  std::byte* early_copies_ = nullptr;  ///< and where to.
};

}  // namespace moraine::detail
