// What Messages and Responses share: an answer is a row of blocks, each opened, grown and closed by named events.
#pragma once

#include <boost/json/serialize.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "api/outcome.hpp"
#include "api/progress.hpp"

namespace moraine::server {

enum class framing {
  document,     ///< No events, only the result.
  server_sent,  ///< Each event with its `event:` line.
  lines,        ///< Each event on a line, which is to become a message.
};

struct block {
  enum class kind { reasoning, text, call };

  kind type;
  std::string name{};  ///< Of a call's tool.
  std::string text{};  ///< So far. A call's is the JSON of its arguments.
};

class block_writer : public answer_writer {
 public:
  using answer_writer::write;

  bool streamed() const final { return framing_ != framing::document; }
  bool shows_progress() const final { return progress_.wanted(); }

  std::string keep_alive(const prompt_progress& now) final {
    if (!progress_.advance(now, [&] { emit_sign_of_life(); })) emit_sign_of_life();
    return flush();
  }

  std::string catch_up(const generation& source) final {
    if (!progress_.is_answering()) progress_.advance(source.progress(), [&] { emit_sign_of_life(); });
    return flush();
  }

  std::string write(const delta& piece) final {
    progress_.count_token();
    std::span<const call_piece> calls = piece.calls;
    if (!calls.empty() && calls.front().name.empty()) {  // It carries on the open call, and so comes before the text.
      write_call(calls.front());
      calls = calls.subspan(1);
    }
    if (!piece.reasoning.empty()) append(block::kind::reasoning, piece.reasoning);
    if (!piece.content.empty()) append(block::kind::text, piece.content);
    for (const call_piece& call : calls) write_call(call);
    return flush();
  }

 protected:
  block_writer(framing frames, progress_report progress) : framing_(frames), progress_(progress) {}

  /// Closes the open block, if there is one. A call that is still open was cut short.
  void end_answer(bool whole) { end(whole && open_ && open_->type != block::kind::call); }

  const progress_report& progress() const { return progress_; }
  const std::optional<block>& open_block() const { return open_; }

  void emit(std::string_view type, const boost::json::object& members) {
    if (!streamed()) return;
    boost::json::object data{{"type", type}};
    for (const auto& [name, value] : members) data[name] = value;
    stamp(data);
    if (framing_ == framing::server_sent) unsent_.append("event: ").append(type).append("\ndata: ");
    unsent_.append(boost::json::serialize(data)).append(framing_ == framing::server_sent ? "\n\n" : "\n");
  }

  /// The events since the last call.
  std::string flush() { return std::exchange(unsent_, {}); }

 private:
  virtual void emit_sign_of_life() = 0;
  virtual void open(const block& empty) = 0;
  virtual void grow(const block& grown, std::string_view added) = 0;
  virtual void close(const block& last, bool whole) = 0;

  /// Adds what every event has.
  virtual void stamp(boost::json::object& /*data*/) {}

  void write_call(const call_piece& call) {
    if (!call.name.empty()) start({block::kind::call, call.name});
    if (!call.arguments.empty()) append(block::kind::call, call.arguments);
    if (call.complete) end(true);
  }

  void start(block next) {
    end_answer(true);
    open(open_.emplace(std::move(next)));
  }

  void append(block::kind type, std::string_view text) {
    if (!open_ || open_->type != type) start({type});
    open_->text += text;
    grow(*open_, text);
  }

  void end(bool whole) {
    if (open_) close(*open_, whole);
    open_.reset();
  }

  framing framing_;
  progress_report progress_;
  std::optional<block> open_;
  std::string unsent_;
};

}  // namespace moraine::server
