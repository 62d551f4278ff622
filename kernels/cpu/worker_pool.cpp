#include "moraine/cpu/worker_pool.hpp"

#include <chrono>
#include <utility>

#include "moraine/os/topology.hpp"

namespace moraine::detail::cpu {
namespace {

/// Spans the gaps between the layers of a GPU step, and between steps.
constexpr std::chrono::microseconds spin_time{1500};

// Turns of some tens of nanoseconds between offers of the CPU to other threads. Even a pinned worker makes them, as
// the system may have put the caller on its core.
constexpr int long_spin = 2048, short_spin = 128;

/// Returns whether `ready` came true.
template <class Ready>
bool spin(int turns, Ready ready) {
  for (int turn = 0; turn < turns; ++turn) {
    if (ready()) return true;
    __builtin_ia32_pause();
  }
  return false;
}

}  // namespace

worker_pool::worker_pool(int threads) {
  if (threads <= 1) return;
  const std::vector<int> cores = os::usable_cores();
  const bool enough = std::cmp_less_equal(threads, cores.size());
  try {
    // The first core is left to the caller.
    for (int index = 1; index < threads; ++index) {
      workers_.emplace_back([this, enough, core = enough ? cores[index] : 0] {
        if (enough) os::pin_this_thread(core);
        serve(enough);
      });
    }
  } catch (...) {
    stop();
    throw;
  }
}

worker_pool::~worker_pool() { stop(); }

void worker_pool::stop() {
  stopping_ = true;
  wake();
  for (auto& worker : workers_) worker.join();
}

void worker_pool::wake() {
  ++wake_ups_;
  wake_ups_.notify_all();
}

void worker_pool::run(const job& next) {
  job_ = next;
  unfinished_.store(next.count, std::memory_order_relaxed);
  // This thread writes `unclaimed_` and then reads `any_asleep_`; a worker on its way to sleep does the reverse.
  // Both are sequentially consistent, so at least one of them sees the other.
  unclaimed_ = next.count;
  if (any_asleep_ && any_asleep_.exchange(false)) wake();
  take_pieces();
  while (!spin(short_spin, [&] { return unfinished_.load(std::memory_order_acquire) == 0; })) std::this_thread::yield();
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void worker_pool::take_pieces() {
  int taken = 0;
  for (int left = 0; (left = unclaimed_.fetch_sub(1, std::memory_order_acquire)) > 0; ++taken) {
    if (failed_.load(std::memory_order_relaxed)) continue;
    try {
      job_.call(job_.context, job_.count - left);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  if (taken > 0) unfinished_.fetch_sub(taken, std::memory_order_release);
}

void worker_pool::serve(bool own_core) {
  using clock = std::chrono::steady_clock;
  const auto called = [&] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    const auto bedtime = clock::now() + spin_time;
    while (!spin(own_core ? long_spin : short_spin, called)) {
      if (clock::now() < bedtime) {
        std::this_thread::yield();
        continue;
      }
      const std::uint32_t seen = wake_ups_;
      any_asleep_ = true;
      if (!called()) wake_ups_.wait(seen);
      break;  // Even if this job is over, the next is probably near.
    }
    take_pieces();
  }
}

}  // namespace moraine::detail::cpu
