// Adds the stages' times up to the speed of an answer and of a prompt.
#pragma once

#include "moraine/memory/table_reader.hpp"
#include "moraine/model/rounding.hpp"
#include "moraine/plan/stage_time.hpp"

namespace moraine {
namespace detail {
namespace {

model_work work_of(const gguf::model& file, const plan& chosen) {
  const model_config c = read_config(file, chosen.yarn_factor);
  const auto& gpu = chosen.stages.back().gpu;
  const footprint size(file, {c,
                              gpu ? target{gpu->architecture, gpu->multiprocessors} : target{},
                              sequence_limits_for(chosen.context, 1, chosen.kv, 0),
                              {chosen.span, chosen.batch},
                              gpu && count_experts(chosen).vram < c.all_experts()});
  model_shape shape{c.layer_count(), c.width, c.vocabulary, c.experts, c.experts_used};
  for (int layer = 0; layer < c.layer_count(); ++layer) {
    const std::string prefix = message("blk.", layer, ".");
    for (const gguf::tensor& each : file.tensors()) {
      if (!each.name.starts_with(prefix)) continue;
      const auto weights = static_cast<double>(each.shape[0] * each.shape[1]);  // Of one matrix, if it is a stack.
      each.shape[2] > 1 ? shape.picked_weights += weights* c.experts_used : shape.dense_weights += weights;
    }
    shape.attention_width += c.layers[layer].attention.heads * c.layers[layer].attention.head_size;
  }
  shape.attention_reach = c.index_tokens;
  const gguf::tensor* table = size.model().weights.ngram_table;
  shape.table_rows = table && table->bytes > table_reader::cache_bytes ? c.ngrams.heads() : 0;
  shape.launches = size.step().launches;
  return {shape, size.model().dense_bytes, slot_bytes(size.experts(), c.all_experts()),
          size.model().sequences.bytes().page / page_tokens};
}

double token_seconds(const model_work& work, const machine& host, const plan& chosen) {
  const int position = std::min(4096, chosen.context);
  step_seconds step{static_cast<double>(chosen.stages.size() - 1) * figures::hand_over_seconds,
                    figures::shallow_queue * work.shape.table_rows / host.disk_reads};
  for (const stage_plan& stage : chosen.stages) {
    const step_seconds own = stage_time(work, host, chosen, stage).step(position);
    step = {step.shared + own.shared, step.misses + own.misses};
  }
  if (!chosen.draft_head) return step.alone();  // What prompt lookup gains depends on the text alone.
  const double guess = stage_time(work, host, chosen, chosen.stages.back()).guess(position);
  return step.per_token(chosen.draft_window, figures::by_head, guess + figures::hand_over_seconds);
}

double prompt_seconds(const model_work& work, const machine& host, const plan& chosen, int tokens) {
  double seconds = 0;
  for (int done = 0; done < tokens; done += chosen.span) {
    for (const stage_plan& stage : chosen.stages)
      seconds += stage_time(work, host, chosen, stage).span(done, std::min(chosen.span, tokens - done));
  }
  // The table's rows for a first piece are waited for, and the others are read meanwhile. See `span_costs`.
  const int first = std::min({tokens, chosen.span, 8192});
  const double rows = work.shape.table_rows / host.disk_reads;
  return first * rows + overlapped(seconds, (tokens - first) * rows);
}

speed_estimate estimate(const model_work& work, const machine& host, const plan& chosen) {
  speed_estimate found{1 / token_seconds(work, host, chosen), {}, count_experts(chosen)};
  for (const int usual : {256, 1024, 4096, 32768}) {
    const int tokens = std::min(usual, chosen.context);
    found.prompts.push_back({tokens, tokens / prompt_seconds(work, host, chosen, tokens)});
    if (tokens == chosen.context) break;
  }
  return found;
}

/// A card's part in a model: its share of the layers, and its bytes of weights.
struct card_part {
  double layers, bytes;
};

/// The fastest cards share the layers by their memory. A slower one gets only as many as it holds whole.
std::vector<card_part> card_parts(const std::vector<gpu_info>& gpus, double in_vram, double dense, double experts) {
  double all_vram = 0, fastest = 0, fast_vram = 0, left = std::min(1.0, in_vram / dense);
  for (const gpu_info& gpu : gpus) {
    all_vram += static_cast<double>(gpu.free_bytes + 1);
    fastest = std::max(fastest, gpu.bytes_per_second);
  }
  std::vector<card_part> parts;
  for (const gpu_info& gpu : gpus) {
    const double bytes = in_vram * static_cast<double>(gpu.free_bytes + 1) / all_vram;
    const bool slower = in_vram > dense && gpu.bytes_per_second < 0.8 * fastest;
    parts.push_back({slower ? bytes / (dense + experts) : 0, bytes});
    slower ? left -= parts.back().layers : fast_vram += bytes;
  }
  for (card_part& each : parts) {
    if (each.layers == 0 && each.bytes > 0) each.layers = left * each.bytes / fast_vram;
  }
  return parts;
}

/// About what the planner would make of these bytes.
plan rough_plan(const model_work& work, const machine& host, double in_vram, double on_ssd, int context) {
  constexpr int span_bytes = 18;  // Of a span's scratch, for each token and column.
  const model_shape& m = work.shape;
  const auto dense = static_cast<double>(work.dense_bytes), experts = std::max<double>(1, work.expert_bytes);
  const double cached = std::max(0.0, in_vram - dense);
  const double weights = m.dense_weights + m.picked_weights * m.experts / std::max(1, m.experts_used);
  const auto count = [](double share, int all) {
    return static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * all));
  };

  plan p;
  double done = 0;
  const auto add = [&](const std::optional<gpu_info>& gpu, card_part part) {
    const int first = count(done, m.layers), layers = count(done += part.layers, m.layers) - first;
    if (layers == 0) return;
    stage_plan stage{gpu, first, layers, layers * m.experts, 0, 0, {}};
    const double own_cache = (part.bytes * m.layers / layers - dense) / experts;
    stage.expert_slots = count(cached >= experts ? 1 : own_cache, stage.experts);
    if (on_ssd == 0 && experts <= static_cast<double>(host.free_ram_bytes)) {
      stage.ram_slots = stage.experts;
    } else if (on_ssd < experts - cached) {
      stage.ram_slots = count(1 - on_ssd / (experts - cached), stage.experts - stage.expert_slots);
    }
    if (gpu && 8 * (dense + experts) <= most_rounded_bits * weights)
      stage.plain_tokens = cuda::least_plain_tokens(gpu->multiprocessors, gpu->bytes_per_second);
    p.stages.push_back(stage);
  };
  add({}, {1 - std::min(1.0, in_vram / dense), 0});
  const std::vector<card_part> parts = card_parts(host.gpus, in_vram, dense, experts);
  for (std::size_t i = 0; i < parts.size(); ++i) add(host.gpus[i], parts[i]);
  p.threads = host.cores;
  p.context = context;
  // A span borrows the experts' VRAM. With the output matrix's, even the least cache gives it some 2,048 tokens.
  const double room = cached >= experts ? HUGE_VAL : cached / (span_bytes * m.width);
  p.span = static_cast<int>(std::clamp(room, 2048.0, host.gpus.size() > 1 ? 16384.0 : 65536.0));
  p.batch = std::clamp(p.span / 16, 128, 4096);
  return p;
}

}  // namespace
}  // namespace detail

expert_counts count_experts(const stage_plan& stage) {
  const int in_vram = stage.expert_slots + stage.lent_slots,
            in_ram = std::min(stage.ram_slots, stage.experts - in_vram);
  return {in_vram, in_ram, stage.experts - in_vram - in_ram};
}

expert_counts count_experts(const plan& chosen) {
  expert_counts all;
  for (const stage_plan& stage : chosen.stages) {
    const expert_counts own = count_experts(stage);
    all = {all.vram + own.vram, all.ram + own.ram, all.ssd + own.ssd};
  }
  return all;
}

speed_estimate estimate_speed(const gguf::model& file, const machine& host, const plan& chosen) {
  return detail::estimate(detail::work_of(file, chosen), host, chosen);
}

speed_estimate estimate_speed(const model_work& work, const machine& host, std::uint64_t in_vram, std::uint64_t on_ssd,
                              int context) {
  return detail::estimate(
      work, host, detail::rough_plan(work, host, static_cast<double>(in_vram), static_cast<double>(on_ssd), context));
}

}  // namespace moraine
