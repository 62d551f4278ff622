// How far one answer has come, in llama.cpp's form: for a request that sets `return_progress` or `timings_per_token`.
#pragma once

#include <chrono>

#include "api/fields.hpp"
#include "moraine/engine/generation.hpp"

namespace moraine::server {

inline boost::json::object timings_of(const summary& totals) {
  const auto milliseconds_each = [](double rate) { return rate > 0 ? 1000 / rate : 0; };
  return {{"cache_n", totals.cached_tokens},
          {"prompt_n", totals.prompt_tokens - totals.cached_tokens},
          {"prompt_ms", 1000 * totals.prompt_time.count()},
          {"prompt_per_token_ms", milliseconds_each(totals.prompt_rate())},
          {"prompt_per_second", totals.prompt_rate()},
          {"predicted_n", totals.answer_tokens},
          {"predicted_ms", 1000 * totals.answer_time.count()},
          {"predicted_per_token_ms", milliseconds_each(totals.answer_rate())},
          {"predicted_per_second", totals.answer_rate()}};
}

class progress_report {
 public:
  explicit progress_report(const fields& body)
      : shows_prompt_(body.optional<bool>("return_progress") == true),
        shows_timings_(body.optional<bool>("timings_per_token") == true) {}

  bool is_answering() const { return tokens_ > 0; }

  /// Whether the client wants to hear of the prompt, which is still being read.
  bool wanted() const { return shows_prompt_ && !is_answering(); }

  /// Moves on to `now`, by way of the state in which only the cached tokens had been read. Calls `tell` in each new
  /// state if that is `wanted`, and returns whether it has.
  template <class Tell>
  bool advance(const prompt_progress& now, const Tell& tell) {
    bool told = false;
    prompt_.total = now.total;
    for (const int read : {now.cached, now.read}) {
      if (now.queued || (!prompt_.queued && read <= prompt_.read)) continue;
      prompt_ = {now.total, now.cached, read, false};
      told = wanted();
      if (told) tell();
    }
    return told;
  }

  void count_token() {
    if (tokens_++ == 0) first_token_ = clock::now();
  }

  /// The engine's own summary comes only at the end, so the times are those at which the tokens came here.
  summary so_far() const {
    const auto now = clock::now(), prompt_end = is_answering() ? first_token_ : now;
    return {.prompt_tokens = prompt_.read,
            .cached_tokens = prompt_.cached,
            .answer_tokens = tokens_,
            .prompt_time = prompt_.read > prompt_.cached ? prompt_end - start_ : clock::duration{},
            .answer_time = now - prompt_end};
  }

  void add_prompt_to(boost::json::object& data) const {
    if (!wanted()) return;
    const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(clock::now() - start_);
    data["prompt_progress"] = boost::json::object{
        {"total", prompt_.total}, {"cache", prompt_.cached}, {"processed", prompt_.read}, {"time_ms", time.count()}};
  }

  void add_timings_to(boost::json::object& data) const {
    if (shows_timings_) data["timings"] = timings_of(so_far());
  }

 private:
  using clock = std::chrono::steady_clock;

  bool shows_prompt_, shows_timings_;
  prompt_progress prompt_{};
  int tokens_ = 0;
  clock::time_point start_ = clock::now(), first_token_{};
};

}  // namespace moraine::server
