// A job that has left the queue, and how far it has come.
#pragma once

#include "moraine/engine/decode/prompt_lookup.hpp"
#include "moraine/engine/prefix/save_points.hpp"
#include "moraine/engine/prefix/seats.hpp"
#include "moraine/engine/schedule/job.hpp"

namespace moraine::detail {

struct job_state {
  std::shared_ptr<job> work;
  int prompt_length = static_cast<int>(work->tokens().size());
  seat* place = nullptr;  ///< Null until it is admitted, and while it is parked.
  int rows_done = 0;      ///< It has had all the logits that it wants of so many tokens.
  std::vector<planned_save> saves{};
  std::exception_ptr failure{};
  slot_status shown{};  ///< Busy once it has been started.

  std::optional<std::chrono::steady_clock::time_point> blocked_since{};
  std::int64_t last_turn = 0;
  const job* leader = nullptr;  ///< An earlier job that is about to read the first `shared` tokens of this one.
  int shared = 0;
  bool alone = false;        ///< A step that it shared has failed.
  bool interrupted = false;  ///< A span of it was abandoned for a newcomer.
  prompt_lookup lookup{};

  int size() const { return static_cast<int>(work->tokens().size()); }
  int left() const { return size() - place->length(); }
  int next_row() const { return std::max(rows_done, static_cast<int>(work->first_row())); }
  bool runnable() const { return place && !blocked_since; }

  /// Whether it goes on with this token, and has had all logits before that.
  bool has_drawn(int position, token id) const {
    return !failure && rows_done == position && position < size() && work->tokens()[position] == id;
  }

  /// The tokens whose logits it does not need.
  prompt_view reusable() const { return work->text().first(std::min(next_row(), size() - 1)); }

  /// What a job throws waits here, so that it never unwinds through work in flight, and harms no other job.
  template <class Call>
  void guarded(Call call) {
    try {
      if (!failure) call();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  void report_progress(int read) {
    if (std::min(read, prompt_length) <= shown.read_tokens) return;
    shown.read_tokens = std::min(read, prompt_length);
    guarded([&] { work->progress(shown.read_tokens); });
  }
};

}  // namespace moraine::detail
