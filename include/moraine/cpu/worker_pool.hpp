// Fork and join over threads that spin between jobs, so that a job starts within a microsecond.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace moraine::detail::cpu {

/// Threads claim a job's pieces one at a time, so fast cores take more of them, and a worker that is asleep or has
/// lost its CPU holds nothing up unless it has claimed one.
class worker_pool {
 public:
  /// `threads` includes the caller. Workers are pinned if each thread can have a physical core of its own.
  explicit worker_pool(int threads);
  ~worker_pool();
  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(index)` for each index below `count`, and returns when all have. The first exception is thrown here;
  /// pieces that have not begun by then are skipped. Any thread may call, but only one at a time, and not from `body`.
  template <class Body>
  void for_each(int count, Body&& body) {
    if (count <= 1 || workers_.empty()) {
      for (int index = 0; index < count; ++index) body(index);
      return;
    }
    auto piece = [&body](int index) { body(index); };
    run({[](void* context, int index) { (*static_cast<decltype(piece)*>(context))(index); }, &piece, count});
  }

 private:
  struct job {
    void (*call)(void* context, int index);
    void* context;
    int count;
  };

  void run(const job& next);
  void take_pieces();
  void serve(bool own_core);
  void wake();
  void stop();

  // A thread reads `job_` only after it has claimed a piece, which keeps that job from ending.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  job job_{};
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<bool> failed_ = false, stopping_ = false, any_asleep_ = false;
  std::atomic<std::uint32_t> wake_ups_ = 0;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace moraine::detail::cpu
