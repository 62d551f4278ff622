// Reads a fixed list of tokens and hands on the logits.
#pragma once

#include <functional>
#include <future>
#include <span>
#include <utility>

#include "moraine/engine/schedule/scheduler.hpp"

namespace moraine::detail {

class logits_job final : public job {
 public:
  using row_handler = std::function<void(std::span<const float>)>;

  /// `tokens` must stay valid until `done` is ready. `row` gets the logits after each of the `last` tokens.
  logits_job(std::span<const token> tokens, std::size_t last, row_handler row)
      : tokens_(tokens), first_row_(tokens.size() - last), row_(std::move(row)) {}

  std::future<void> done() { return done_.get_future(); }

  std::span<const token> tokens() const override { return tokens_; }
  std::size_t first_row() const override { return first_row_; }
  void accept(logit_view logits) override { row_(logits); }
  void end(std::exception_ptr failure) override { failure ? done_.set_exception(failure) : done_.set_value(); }

 private:
  std::span<const token> tokens_;
  std::size_t first_row_;
  row_handler row_;
  std::promise<void> done_;
};

}  // namespace moraine::detail
