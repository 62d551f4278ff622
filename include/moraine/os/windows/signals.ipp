#pragma once

#include <atomic>
#include <csignal>

#include "moraine/os/signals.hpp"
#include "moraine/os/windows/api.hpp"

// Ctrl-Break stands for SIGTERM. Windows calls a handler on a thread of its own, and the latest handler first.
namespace moraine::detail::os {
namespace {

std::atomic<bool> interrupt_seen, end_seen, interrupt_had, break_had, interrupts_count;

/// Windows ends the process when the handler of a closing window returns, or else after five seconds.
BOOL handled(DWORD event) {
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) ::Sleep(INFINITE);
  return TRUE;
}

/// A service hears of every user who logs off.
bool concerns_us(DWORD event) { return event != CTRL_LOGOFF_EVENT; }

BOOL WINAPI note_event(DWORD event) {
  if (!concerns_us(event)) return TRUE;
  if (event == CTRL_C_EVENT && interrupt_had.exchange(true) && !interrupts_count) return FALSE;
  if (event == CTRL_BREAK_EVENT && break_had.exchange(true)) return FALSE;
  (event == CTRL_C_EVENT ? interrupt_seen : end_seen) = true;
  return handled(event);
}

BOOL WINAPI pass_end_on(DWORD event) {
  if (event == CTRL_C_EVENT) return FALSE;
  if (!concerns_us(event)) return TRUE;
  const auto handler = std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGTERM, handler);
  if (handler == SIG_DFL && event == CTRL_BREAK_EVENT) return FALSE;
  if (handler != SIG_DFL) std::raise(SIGTERM);
  return handled(event);
}

}  // namespace

void survive_failed_writes() {}

void stop_on_hangup() { ::SetConsoleCtrlHandler(pass_end_on, TRUE); }

interrupt_watch::interrupt_watch(again second) {
  interrupt_seen = end_seen = interrupt_had = break_had = false;
  interrupts_count = second == again::counts;
  ::SetConsoleCtrlHandler(note_event, TRUE);
}

interrupt_watch::~interrupt_watch() { ::SetConsoleCtrlHandler(note_event, FALSE); }

bool interrupt_watch::raised() const { return interrupt_seen || end_seen; }

bool interrupt_watch::must_end() const { return end_seen; }

void interrupt_watch::carry_on() { interrupt_seen = false; }

bool interrupt_watch::was_resumed() { return false; }

}  // namespace moraine::detail::os
