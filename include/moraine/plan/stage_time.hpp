// The time that one stage of a plan takes for a step and for a span: bytes over rates, and operations over processors.
#pragma once

#include "moraine/plan/placement.hpp"
#include "moraine/plan/speed.hpp"

namespace moraine::detail {

/// Two things that run at once take somewhat longer than the slower, as neither always has work.
inline double overlapped(double first, double second) { return std::hypot(first, second); }

class stage_time {
 public:
  stage_time(const model_work& work, const machine& host, const plan& whole, const stage_plan& own)
      : work_(work), m_(work.shape), host_(host), whole_(whole), own_(own) {
    const expert_counts counts = count_experts(own);
    const double all = std::max(1, own.experts);
    absent_ = (counts.ram + counts.ssd) / all;
    on_disk_ = counts.ssd / all;
    if (whole.pin_limit && whole.ram.experts > 0) {
      const double left = static_cast<double>(*whole.pin_limit) - static_cast<double>(whole.ram.sequences);
      pinned_ = std::clamp(left / static_cast<double>(whole.ram.experts), 0.0, 1.0);
    }
  }

  /// Of one row at a position, through the stage's layers.
  step_seconds step(int position) const { return step(own_.layers, position, last() ? m_.vocabulary : 0); }

  /// Of one guess of the draft head, which has one layer and scores the common tokens.
  double guess(int position) const { return step(1, position, std::min(m_.vocabulary, 65536)).alone(); }

  /// Of so many tokens of a prompt from a position on.
  double span(int position, int tokens) const {
    const double layers = share_of(own_.layers);
    const double used = m_.experts == 0 ? 0 : figures::used_share(picks_each(tokens));
    const double bytes = layers * used * static_cast<double>(work_.expert_bytes);
    const double computing = layers * (own_.gpu ? span_on_gpu(position, tokens, used) : span_on_cpu(position, tokens));
    const double uploading = own_.gpu ? bytes * absent_ / upload_rate(tokens, used) : 0;
    return overlapped(computing, std::max(uploading, bytes * on_disk_ / host_.disk_rate));
  }

 private:
  bool last() const { return &own_ == &whole_.stages.back(); }
  double share_of(int layers) const { return static_cast<double>(layers) / m_.layers; }
  double picks_each(int tokens) const { return static_cast<double>(tokens) * m_.experts_used / m_.experts; }
  double vram_rate() const { return figures::vram_share * own_.gpu->bytes_per_second; }
  double cpu_weights_rate() const { return whole_.threads * host_.core_rate; }
  double picked_bytes() const { return m_.experts == 0 ? 0 : picks_each(1) * static_cast<double>(work_.expert_bytes); }
  int attended(int position) const {
    return m_.attention_reach > 0 ? std::min(position, m_.attention_reach) : position;
  }

  /// Bytes a second of a GPU's missed experts that the CPU computes, each for one token.
  double cpu_expert_rate() const {
    if (whole_.deterministic || m_.experts == 0) return 0;
    return std::min({own_.gpu->rates.cpu_beside_link, figures::most_cpu_expert_rate,
                     cpu_weights_rate() * picked_bytes() / m_.picked_weights});
  }

  /// The rate for all experts, given that for the pinned ones and that for the others.
  double by_pinning(double pinned, double unpinned) const { return 1 / (pinned_ / pinned + (1 - pinned_) / unpinned); }

  step_seconds step(int layers, int position, int logits) const {
    const double part = share_of(layers);
    const double dense_weights = part * m_.dense_weights + static_cast<double>(logits) * m_.width;
    const double dense = static_cast<double>(work_.dense_bytes) * dense_weights /
                         (m_.dense_weights + static_cast<double>(m_.vocabulary) * m_.width);
    const double picked = part * picked_bytes();
    const double kv = part * static_cast<double>(work_.kv_token_bytes) * attended(position);
    const double disk = picked * figures::miss_rate(1 - on_disk_) / host_.disk_rate;
    if (!own_.gpu) {
      const auto seconds = [&](double bytes, double weights) {
        return std::max(bytes / host_.ram_rate, weights / cpu_weights_rate());
      };
      return {seconds(dense + kv, dense_weights) + layers * figures::cpu_layer_seconds,
              seconds(picked, part * m_.picked_weights) + disk};
    }
    const transfer_rates& rates = own_.gpu->rates;
    const double reading =
        (dense + picked + kv) / std::min(vram_rate(), own_.gpu->multiprocessors * figures::unpacking_rate);
    const double fetching_kv = whole_.kv_resident > 0 ? kv * figures::kv_cache_misses / rates.link : 0;
    const double alone = reading + fetching_kv + part * m_.launches * figures::launch_seconds;
    if (absent_ == 0) return {alone};
    const double served = whole_.deterministic
                              ? by_pinning(rates.link, std::min(rates.link, figures::unpinned_rate))
                              : by_pinning(rates.link_beside_cpu + cpu_expert_rate(), cpu_expert_rate());
    const double missed = picked * figures::miss_rate(1 - absent_);
    const double early = own_.ram_slots < own_.experts ? 0
                                                       : std::min(figures::foreseen_misses * pinned_ * missed,
                                                                  figures::link_free * alone * rates.link);
    return {alone + layers * figures::mailbox_seconds, (missed - early) / served + disk};
  }

  double attention_operations(int position, int tokens) const {
    return 4.0 * m_.attention_width * attended(position + tokens / 2);
  }

  /// For all layers.
  double span_on_gpu(int position, int tokens, double used) const {
    const double processors = own_.gpu->multiprocessors * figures::prompt_pace(own_.gpu->architecture);
    // For `weights` that are each read once, and shared by so many tokens.
    const auto products = [&](double operations, double weights, double sharing) {
      const bool plain = own_.plain_tokens > 0 && sharing >= own_.plain_tokens;
      const double bytes = plain ? figures::rewriting_bytes : weight_bytes();
      return operations / (plain ? figures::plain_rate : figures::exact_rate) / processors +
             weights * std::max((plain ? figures::rewriting_seconds : figures::unpacking_seconds) / processors,
                                bytes / vram_rate());
    };
    const int batches = ceil_div(tokens, whole_.batch);
    double seconds = products(tokens * (2 * m_.dense_weights + attention_operations(position, tokens)),
                              batches * m_.dense_weights, std::min(tokens, whole_.batch));
    if (m_.experts > 0)
      seconds += products(tokens * 2 * m_.picked_weights, used * m_.picked_weights / picks_each(1), picks_each(tokens));
    return seconds + tokens * figures::activation_bytes * m_.layers * m_.width / vram_rate() +
           batches * figures::batch_launch_seconds * m_.launches;
  }

  /// Of the experts, if there are any.
  double weight_bytes() const {
    return m_.experts > 0 ? picked_bytes() / m_.picked_weights
                          : static_cast<double>(work_.dense_bytes) / m_.dense_weights;
  }

  double span_on_cpu(int position, int tokens) const {
    const double weights = m_.dense_weights + m_.picked_weights + attention_operations(position, tokens) / 2;
    return tokens * weights / (figures::cpu_prompt_gain * cpu_weights_rate());
  }

  /// In a short span the CPU takes some absent experts, unless the disk keeps it busy. See `cpu_share`.
  double upload_rate(int tokens, double used) const {
    const double link = by_pinning(own_.gpu->rates.link, std::min(own_.gpu->rates.link, figures::unpinned_rate));
    if (m_.experts == 0 || on_disk_ > 0 || tokens > whole_.batch) return link;
    return link + cpu_expert_rate() / (0.75 + 0.25 * picks_each(tokens) / used);
  }

  const model_work& work_;
  const model_shape& m_;
  const machine& host_;
  const plan& whole_;
  const stage_plan& own_;
  double absent_ = 0, on_disk_ = 0;  ///< Shares of the stage's experts: not in VRAM, and only in the file.
  double pinned_ = 1;                ///< Of those in RAM.
};

}  // namespace moraine::detail
