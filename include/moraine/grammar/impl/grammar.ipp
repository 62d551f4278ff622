#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <memory>
#include <utility>

#include "moraine/grammar/grammar.hpp"
#include "moraine/grammar/match/answer_cursor.hpp"
#include "moraine/grammar/match/vocabulary.hpp"
#include "moraine/os/process.hpp"

namespace moraine {
namespace detail::grammar {

class plan_constraint final : public constraint {
 public:
  plan_constraint(std::shared_ptr<const vocabulary> tokens, std::unique_ptr<answer_plan> plan)
      : tokens_(std::move(tokens)), plan_(std::move(plan)), path_{answer_cursor(*plan_)} {}

  void expect_header() override {
    if (plan_->frame.messages) path_[0].begin_with_header();
  }

  void mask(std::span<std::uint32_t> allowed) override {
    std::ranges::fill(allowed, 0);
    guarded([&] {
      if (plan_->rules && (!growth_ || growth_->spent() > max_kept_growth)) forget_states();
      const std::vector<std::uint32_t>& found = mask_after(path_);
      if (std::ranges::none_of(found, std::identity())) throw unenforceable("no token of the model fits");
      std::copy_n(found.begin(), std::min(found.size(), allowed.size()), allowed.begin());
    });
  }

  void avoid_detours(std::span<std::uint32_t> allowed, bool guessing) override {
    if (!plan_->json && plan_->tools.empty()) return;
    guarded([&] {
      std::vector path{path_[0].direct(guessing)};
      const std::vector<std::uint32_t>& found = mask_after(path);
      if (std::ranges::none_of(found, std::identity())) return;
      std::copy_n(found.begin(), std::min(found.size(), allowed.size()), allowed.begin());
    });
  }

  void accept(token drawn) override {
    if (std::ranges::count(tokens_->syntax.end_tokens, drawn) != 0) return;
    guarded([&] {
      for (const char byte : tokens_->syntax.spellings.at(drawn)) {
        if (!path_[0].push(byte)) throw unenforceable("the last token was not allowed");
      }
    });
  }

 private:
  static constexpr std::size_t max_kept_masks = 32;
  static constexpr std::size_t max_kept_growth = 24 << 20;
  static constexpr std::chrono::seconds max_mask_time{1};

  template <class Work>
  void guarded(Work work) {
    try {
      work();
    } catch (const unenforceable& fault) {
      throw bad_request(plan_->field, message("the answer cannot go on: ", fault.what()));
    }
  }

  void forget_states() {
    masks_.clear();
    path_[0].restart_rules(growth_.emplace());
  }

  /// Within a long string, the cursor stays as it is from token to token.
  const std::vector<std::uint32_t>& mask_after(std::vector<answer_cursor>& path) {
    const auto known = std::ranges::find_if(masks_, [&](const auto& each) { return each.first == path[0]; });
    if (known != masks_.end()) {
      masks_.splice(masks_.begin(), masks_, known);
      return known->second;
    }
    const auto tick = [start = os::thread_time(), earliest = std::chrono::steady_clock::now() + max_mask_time] {
      if (std::chrono::steady_clock::now() < earliest) return;  // This clock is the cheaper to read.
      if (os::thread_time() - start > max_mask_time) throw unenforceable("checking one token took over a second");
    };
    std::vector<std::uint32_t> found = tokens_->after(path, tick);
    if (masks_.size() == max_kept_masks) masks_.pop_back();
    return masks_.emplace_front(path[0], std::move(found)).second;
  }

  std::shared_ptr<const vocabulary> tokens_;
  std::unique_ptr<answer_plan> plan_;
  std::optional<budget> growth_;     // Of a grammar's network, since it last forgot its states.
  std::vector<answer_cursor> path_;  // The first is where the answer stands.
  std::list<std::pair<answer_cursor, std::vector<std::uint32_t>>> masks_;  // The last used first.
};

}  // namespace detail::grammar

struct grammars::state {
  explicit state(answer_syntax syntax) : tokens(std::move(syntax)) {}

  detail::grammar::vocabulary tokens;
  std::atomic<std::size_t> bytes_in_use = 0;
};

grammars::grammars(answer_syntax syntax) : state_(std::make_shared<state>(std::move(syntax))) {}

std::shared_ptr<constraint> grammars::constrain(answer_format format) const {
  return constrain({.format = std::move(format)}, {});
}

std::shared_ptr<constraint> grammars::constrain(const answer_rules& rules, const boost::json::array& tools) const {
  const bool limits_calls =
      !tools.empty() && (rules.allowed_tools || !rules.strict_tools.empty() || !rules.schemas.empty());
  if (!rules.format && !rules.call_required && !limits_calls) return nullptr;
  using namespace detail::grammar;
  auto plan = std::make_unique<answer_plan>(rules, tools, state_->tokens.syntax.frame,
                                            std::shared_ptr<std::atomic<std::size_t>>(state_, &state_->bytes_in_use));
  return std::make_shared<plan_constraint>(std::shared_ptr<const vocabulary>(state_, &state_->tokens), std::move(plan));
}

}  // namespace moraine
