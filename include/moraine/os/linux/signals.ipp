#pragma once

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "moraine/os/signals.hpp"

namespace moraine::detail::os {
namespace {

using signal_handler = void (*)(int);

std::atomic<bool> interrupt_seen, end_seen, resumption_seen, hangup_seen;

signal_handler handler_of(int number) {
  struct sigaction present{};
  ::sigaction(number, nullptr, &present);
  return present.sa_handler;
}

void handle(int number, signal_handler handler, int flags = 0) {
  struct sigaction wanted{};
  wanted.sa_handler = handler;
  wanted.sa_flags = flags;
  ::sigaction(number, &wanted, nullptr);
}

void note_signal(int number) {
  (number == SIGINT ? interrupt_seen : number == SIGCONT ? resumption_seen : end_seen) = true;
}

void pass_hangup_on(int /*number*/) {
  const int before = errno;
  if (!hangup_seen.exchange(true) && handler_of(SIGTERM) != SIG_DFL) ::kill(::getpid(), SIGTERM);
  errno = before;
}

}  // namespace

void survive_failed_writes() {
  for (const int number : {SIGPIPE, SIGXFSZ}) handle(number, SIG_IGN);
}

void stop_on_hangup() {
  if (handler_of(SIGHUP) != SIG_IGN) handle(SIGHUP, pass_hangup_on, SA_RESTART);
}

interrupt_watch::interrupt_watch(again second) {
  interrupt_seen = end_seen = resumption_seen = false;
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCONT}) {
    struct sigaction before{};
    ::sigaction(number, nullptr, &before);
    if (number == SIGHUP && before.sa_handler == SIG_IGN) continue;
    restorers_.emplace_back([number, before] { ::sigaction(number, &before, nullptr); });
    // Never SIGHUP: a terminal that closes sends two, one itself and one through the shell.
    const bool once = number == SIGTERM || (number == SIGINT && second == again::ends_process);
    handle(number, note_signal, static_cast<int>(SA_RESTART | (once ? SA_RESETHAND : 0)));
  }
}

interrupt_watch::~interrupt_watch() {
  for (const auto& restore : restorers_) restore();
}

bool interrupt_watch::raised() const { return interrupt_seen || end_seen; }

bool interrupt_watch::must_end() const { return end_seen; }

void interrupt_watch::carry_on() { interrupt_seen = false; }

bool interrupt_watch::was_resumed() { return resumption_seen.exchange(false); }

}  // namespace moraine::detail::os
