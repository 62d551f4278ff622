// POST /load and POST /unload, and the condition that a config may set for a load.
#pragma once

#include <algorithm>
#include <chrono>
#include <future>

#include "api/model_set.hpp"
#include "api/refusal.hpp"
#include "options/values.hpp"

namespace moraine::server {

/// Throws `does_not_fit` if a GPU of the plan had less free before our context was made.
inline void require_free_vram(const plan& chosen, std::uint64_t least) {
  for (const stage_plan& stage : chosen.stages) {
    const std::uint64_t free = stage.gpu ? stage.gpu->free_bytes + stage.gpu->context_bytes : least;
    if (free >= least) continue;
    throw does_not_fit(detail::message("GPU ", stage.gpu->device, " has ", free / detail::mib,
                                       " MiB free, and min_free_vram_mib asks for ", least / detail::mib));
  }
}

/// What an order's client is to hear, in its own dialect.
struct order_replies {
  reply done;
  reply (*refuse)(const refusal&);
};

/// Empty until the order has been carried out.
inline std::optional<reply> result_of(const std::shared_future<void>& order, const order_replies& replies) {
  if (order.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
  try {
    order.get();
  } catch (const std::exception& failure) {
    return replies.refuse(refusal::of(failure));
  }
  return replies.done;
}

/// `turn` lasts until the load has ended.
inline pending_reply load_model(engine& model, std::shared_ptr<model_set::ticket> turn, const order_replies& replies) {
  return [order = model.load(), turn = std::move(turn), replies] { return result_of(order, replies); };
}

/// As in Strata, `wait=1` is a switch and not a second.
inline std::chrono::steady_clock::time_point end_of_wait(const std::optional<std::string>& wait) {
  using clock = std::chrono::steady_clock;
  if (wait == "1" || wait == "true") return clock::time_point::max();
  const auto seconds = wait ? parse_number<0.0, 1e6>(*wait) : 0.0;
  if (!seconds) throw bad_request("wait", "must be 1 for no limit, or seconds from 0 to 1000000");
  return clock::now() + std::chrono::ceil<clock::duration>(std::chrono::duration<double>(*seconds));
}

/// The engine gets its order only once it is idle, so a client that stops waiting leaves none behind.
inline pending_reply unload_model(const model_set& models, const std::optional<std::string>& wait,
                                  const order_replies& replies) {
  return [&models, replies, limit = end_of_wait(wait),
          order = std::shared_future<void>()]() mutable -> std::optional<reply> {
    try {
      const bool changing = models.waiting() > 0 || models.coming();
      engine& model = models.current()->model();
      if (!order.valid() && !changing && !is_busy(model)) order = model.unload();
    } catch (const device_lost& fault) {
      return replies.refuse(refusal::of(fault));
    }
    if (order.valid()) return result_of(order, replies);
    if (std::chrono::steady_clock::now() < limit) return std::nullopt;
    return replies.refuse({409, "the model is in use; add ?wait=1 to unload it afterwards", "", "model_busy"});
  };
}

}  // namespace moraine::server
