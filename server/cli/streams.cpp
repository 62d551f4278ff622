#include "cli/streams.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <format>
#include <functional>
#include <iostream>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/signals.hpp"
#include "moraine/os/terminal.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

using detail::os::stream;

/// Hands on what any thread writes, at once. None is ever destroyed, since a thread may print while the process exits.
class passing_buffer final : public std::streambuf {
 public:
  passing_buffer(bool exact, std::function<void(std::string_view)> sink) : exact_(exact), sink_(std::move(sink)) {}

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    const std::string_view text(bytes, count);
    const std::scoped_lock lock(mutex_);
    exact_ ? sink_(text) : sink_(inert(characters_.push(text)));
    return count;
  }

  int_type overflow(int_type letter) override {
    if (const auto byte = static_cast<char>(letter); letter != traits_type::eof()) xsputn(&byte, 1);
    return traits_type::not_eof(letter);
  }

  bool exact_;
  std::function<void(std::string_view)> sink_;
  std::mutex mutex_;
  detail::utf8_stream characters_;
};

/// Writes whole lines on a thread of its own.
class log_queue {
 public:
  log_queue() {
    std::thread([this] { write_all(); }).detach();  // It may be stuck in a write for good.
  }

  /// Waits a moment for the line to be out, so that it precedes what it announces; but only until that once fails.
  void add(std::string_view text) {
    std::unique_lock lock(mutex_);
    unfinished_ += text;
    if (!unfinished_.ends_with('\n')) return;
    const std::string lines = std::exchange(unfinished_, {});
    if (dropped_ > 0 || waiting_.size() > most_bytes) {
      dropped_ += std::ranges::count(lines, '\n');
    } else {
      waiting_ += lines;
    }
    changed_.notify_all();
    prompt_ = prompt_ && changed_.wait_for(lock, std::chrono::milliseconds(200), [this] { return is_empty(); });
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(1), [this] { return is_empty(); });
  }

 private:
  static constexpr std::size_t most_bytes = detail::mib;

  bool is_empty() const { return waiting_.empty() && !writing_; }

  [[noreturn]] void write_all() {
    bool reported = false;
    for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
      changed_.wait(lock, [this] { return !waiting_.empty(); });
      std::string lines = std::exchange(waiting_, {});
      if (const auto dropped = std::exchange(dropped_, 0)) {
        lines += std::format("note: {} lines were dropped here, while nothing read this log\n", dropped);
      }
      writing_ = true;
      lock.unlock();
      if (const auto failure = detail::os::write_to(stream::output, lines); failure && !std::exchange(reported, true)) {
        std::ignore = detail::os::write_to(
            stream::errors, "moraine: cannot write the log, and carries on: " + failure.message() + '\n');
      }
      lock.lock();
      writing_ = false;
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string unfinished_, waiting_;
  std::int64_t dropped_ = 0;
  bool writing_ = false, prompt_ = true;
};

std::atomic<int> output_failure = 0;  ///< The first, as an `errno`.
log_queue* running_log = nullptr;

}  // namespace

std::string inert(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const detail::utf8_character next = detail::first_character(text);
    if (next.code == '\t' || next.code == '\n' || (next.code >= ' ' && next.code <= '~') || next.code >= 0xA0) {
      shown += text.substr(0, next.size);
    } else if (next.code != '\r') {
      shown += std::format("\\x{:02x}", static_cast<unsigned>(next.code));
    }
    text.remove_prefix(next.size);
  }
  return shown;
}

void open_streams() {
  detail::os::reserve_standard_streams();
  detail::os::survive_failed_writes();
  std::cerr.rdbuf(new passing_buffer(
      false, [](std::string_view text) { std::ignore = detail::os::write_to(stream::errors, text); }));
  std::cout.rdbuf(new passing_buffer(!detail::os::is_terminal(stream::output), [](std::string_view text) {
    if (output_failure == 0) output_failure = detail::os::write_to(stream::output, text).value();
  }));
}

void check_output() {
  if (output_failure != 0)
    throw error("cannot write standard output: " + std::generic_category().message(output_failure));
}

void begin_log() {
  running_log = new log_queue;
  delete std::cout.rdbuf(new passing_buffer(false, [](std::string_view text) { running_log->add(text); }));
}

void drain_log() {
  if (running_log) running_log->drain();
}

}  // namespace moraine::server
