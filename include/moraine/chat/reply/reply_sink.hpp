// Collects what a syntax's reader finds, and ends the answer at a stop string or the last allowed call.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/chat/call_piece.hpp"
#include "moraine/text/string_watcher.hpp"

namespace moraine::detail {

/// New text, in valid UTF-8. Any part may be empty.
struct reply_part {
  std::string reasoning;
  std::string content;
  std::vector<call_piece> calls;
};

class reply_sink {
 public:
  /// Unless it `keeps_calls`, they are dropped.
  reply_sink(std::vector<std::string> stop_strings, std::optional<int> max_calls, bool keeps_calls)
      : stops_(std::move(stop_strings)), max_calls_(max_calls), keeps_calls_(keeps_calls) {}

  void add_reasoning(std::string_view text) {
    if (!stopped()) part_.reasoning += text;
  }

  void add_content(std::string_view text) {
    if (!stopped()) stops_.push(text, part_.content);
  }

  /// A call that is still open stays incomplete.
  void begin_call(std::string_view name) {
    if (stopped() || !keeps_calls_) return;
    end_content();
    part_.calls.push_back({.index = begun_++, .name = std::string(name)});
  }

  /// Those of one call, joined, must be a JSON object by the time it ends.
  void add_arguments(std::string_view json) {
    if (!stopped() && keeps_calls_ && !json.empty()) open_piece().arguments += json;
  }

  void end_call() {
    if (stopped() || !keeps_calls_) return;
    open_piece().complete = true;
    ++complete_;
  }

  /// Releases what might have been the start of a stop string.
  void end_content() { stops_.finish(part_.content); }

  bool stopped() const { return stops_.found() || complete_ == max_calls_; }
  bool has_only_complete_calls() const { return complete_ > 0 && complete_ == begun_; }
  std::optional<std::string_view> stop_string() const { return stops_.found(); }

  /// What has come since the last time.
  reply_part take() { return std::exchange(part_, {}); }

 private:
  call_piece& open_piece() {
    if (part_.calls.empty()) part_.calls.push_back({.index = begun_ - 1});
    return part_.calls.back();
  }

  string_watcher stops_;
  std::optional<int> max_calls_;
  bool keeps_calls_;
  int begun_ = 0;
  int complete_ = 0;
  reply_part part_;
};

}  // namespace moraine::detail
