#pragma once

#include "moraine/core/error.hpp"
#include "moraine/engine/generation.hpp"
#include "moraine/engine/schedule/event_queue.hpp"

namespace moraine {

generation::~generation() {
  if (events_) events_->abandon();
}

generation::iterator& generation::iterator::operator++() {
  auto next = source_->next();
  if (auto* piece = next ? std::get_if<delta>(&*next) : nullptr) {
    piece_ = std::move(*piece);
  } else {
    source_ = nullptr;
  }
  return *this;
}

const summary& generation::totals() const {
  if (!totals_) throw error("an answer has totals only once it has been read to its end");
  return *totals_;
}

std::optional<event> generation::next() {
  auto next = events_->pop();
  if (const auto* last = next ? std::get_if<summary>(&*next) : nullptr) totals_ = *last;
  return next;
}

bool generation::ready(std::function<void()> wake) { return events_->ready(std::move(wake)); }

prompt_progress generation::progress() const { return events_->progress(); }

}  // namespace moraine
