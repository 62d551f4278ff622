// The stream of events that answers a request.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/chat/call_piece.hpp"
#include "moraine/chat/message.hpp"
#include "moraine/engine/sampling.hpp"

namespace moraine {
namespace detail {
class event_queue;
class generation_job;
}  // namespace detail

/// One generated token, and the text that became certain with it. The text is valid UTF-8 and may be empty.
struct delta {
  token id = 0;
  std::string reasoning{};
  std::string content{};
  std::optional<float> logprob{};            ///< If the request asked for `logprobs`.
  std::vector<scored_token> alternatives{};  ///< The likeliest first.
  /// A first piece without a name carries on the open call, and so precedes the text. The others follow it.
  std::vector<call_piece> calls{};
};

/// `tool_calls`: the answer ended by itself and has calls, all of them complete.
enum class finish_reason { end_token, stop_string, length, tool_calls };

struct summary {
  finish_reason reason = finish_reason::length;
  int prompt_tokens = 0;
  int cached_tokens = 0;  ///< Of the prompt's, those that did not have to be read again.
  int answer_tokens = 0;  ///< The reasoning and the end token included.
  int reasoning_tokens = 0;
  std::chrono::duration<double> prompt_time{};  ///< From leaving the queue to the first token.
  std::chrono::duration<double> answer_time{};  ///< From the first token to the last.
  bool context_full = false;                    ///< With `length`: the context was the limit, not `max_tokens`.
  std::string stop_string{};                    ///< The one that matched.

  /// Tokens a second, not counting the cached ones.
  double prompt_rate() const {
    return prompt_time.count() > 0 ? (prompt_tokens - cached_tokens) / prompt_time.count() : 0;
  }

  /// Tokens a second, not counting the first, which comes with the prompt. 0 if there is no other.
  double answer_rate() const { return answer_time.count() > 0 ? (answer_tokens - 1) / answer_time.count() : 0; }
};

struct prompt_progress {
  int total = 0;
  int cached = 0;  ///< Known once the request has left the queue.
  int read = 0;    ///< The cached tokens included. An estimate while a span is on its way through the layers.
  bool queued = true;
};

/// A `delta` for each token, then one `summary`.
using event = std::variant<delta, summary>;

/// A whole answer.
struct completion {
  std::string reasoning{};
  std::string content{};
  std::vector<tool_call> calls{};  ///< Only those that are whole.
  summary totals{};
};

/// The reading end of one answer, for one thread at a time. Destroying it cancels the request.
/// It is an input range of the deltas that have not been read yet. `begin` and `++` wait and throw as `next` does.
class generation {
 public:
  class iterator {
   public:
    using value_type = delta;
    using difference_type = std::ptrdiff_t;

    explicit iterator(generation& source) : source_(&source) { ++*this; }

    const delta& operator*() const { return piece_; }
    const delta* operator->() const { return &piece_; }
    iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return source_ == nullptr; }

   private:
    generation* source_;  ///< Null after the last delta.
    delta piece_;
  };

  generation(generation&&) noexcept = default;
  generation& operator=(generation&& other) noexcept {
    events_.swap(other.events_);
    totals_.swap(other.totals_);
    return *this;
  }
  ~generation();

  iterator begin() { return iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  /// Throws `error` unless the answer has been read to its end.
  const summary& totals() const;

  /// Waits for an event. Empty after the summary. If the request failed, throws the cause after the last good event.
  std::optional<event> next();

  /// Whether `next` would return at once. If not, the engine's thread calls `wake` as soon as it would.
  /// `wake` must be brief and must not use this object, after whose destruction it is never called.
  bool ready(std::function<void()> wake);

  /// Never waits.
  prompt_progress progress() const;

 private:
  friend detail::generation_job;

  explicit generation(std::shared_ptr<detail::event_queue> events) : events_(std::move(events)) {}

  std::shared_ptr<detail::event_queue> events_;
  std::optional<summary> totals_;
};

}  // namespace moraine
