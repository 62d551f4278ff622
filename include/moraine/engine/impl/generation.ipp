#pragma once

#include "moraine/engine/generation.hpp"
#include "moraine/engine/schedule/event_queue.hpp"

namespace moraine {

generation::~generation() {
  if (events_) events_->abandon();
}

std::optional<event> generation::next() { return events_->pop(); }

bool generation::ready(std::function<void()> wake) { return events_->ready(std::move(wake)); }

prompt_progress generation::progress() const { return events_->progress(); }

}  // namespace moraine
