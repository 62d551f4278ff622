#include "moraine/cpu/worker_pool.hpp"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <chrono>
#include <stdexcept>
#include "support/system.hpp"

namespace {

using moraine::detail::cpu::worker_pool;
using namespace std::chrono_literals;

/// Whether every thread of the pool is inside one job at the same time. A worker that missed its call never arrives.
bool all_threads_meet(worker_pool& pool) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  std::atomic<int> arrived = 0;
  std::atomic<bool> late = false;
  pool.for_each(pool.threads(), [&](int /*index*/) {
    ++arrived;
    while (arrived < pool.threads() && !late) {
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() > deadline) late = true;
    }
  });
  return !late;
}

/// Plain integers, so that a thread sanitizer checks the ordering between jobs too.
bool runs_each_piece_once(worker_pool& pool, int count) {
  std::vector<int> calls(count);
  pool.for_each(count, [&](int index) { ++calls.at(index); });
  return std::ranges::count(calls, 1) == count;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(worker_pools)

BOOST_AUTO_TEST_CASE(every_piece_runs_once) {
  for (const int threads : {1, 2, 5}) {
    worker_pool pool(threads);
    BOOST_TEST(pool.threads() == threads);
    int wrong = 0;
    for (int job = 0; job < 20000; ++job) wrong += !runs_each_piece_once(pool, job % 37);
    BOOST_TEST(wrong == 0);
    BOOST_TEST(runs_each_piece_once(pool, 100000));
  }
}

BOOST_AUTO_TEST_CASE(a_single_piece_stays_on_the_calling_thread) {
  worker_pool pool(3);
  std::thread::id runner;
  pool.for_each(1, [&](int /*index*/) { runner = std::this_thread::get_id(); });
  BOOST_TEST((runner == std::this_thread::get_id()));
}

BOOST_AUTO_TEST_CASE(workers_answer_whenever_they_fell_asleep) {
  for (const int threads : {2, 4}) {
    worker_pool pool(threads);
    // The pauses sweep across the moment at which workers stop spinning.
    for (auto pause = 0us; pause < 3ms; pause += 20us) {
      std::this_thread::sleep_for(pause);
      BOOST_REQUIRE(all_threads_meet(pool));
    }
  }
}

BOOST_AUTO_TEST_CASE(idle_workers_use_no_processor_time) {
  worker_pool pool(4);
  BOOST_REQUIRE(all_threads_meet(pool));
  const auto start = moraine::test::processor_time();
  std::this_thread::sleep_for(300ms);
  BOOST_TEST((moraine::test::processor_time() - start < 50ms));
}

BOOST_AUTO_TEST_CASE(a_slow_piece_does_not_hold_up_the_others) {
  worker_pool pool(2);
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  std::atomic<int> done = 0;
  int done_meanwhile = 0;
  pool.for_each(100, [&](int index) {
    if (index == 0) {
      while (done < 99 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
      done_meanwhile = done;
    }
    ++done;
  });
  BOOST_TEST(done_meanwhile == 99);
}

BOOST_AUTO_TEST_CASE(a_workers_exception_reaches_the_caller_and_the_pool_lives_on) {
  worker_pool pool(3);
  const auto caller = std::this_thread::get_id();
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  for (int round = 0; round < 20; ++round) {
    std::atomic<bool> thrown = false;
    const auto body = [&](int /*index*/) {
      if (std::this_thread::get_id() != caller) {
        thrown = true;
        throw std::range_error("from a worker");
      }
      while (!thrown && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    };
    BOOST_CHECK_THROW(pool.for_each(50, body), std::range_error);
    BOOST_TEST(runs_each_piece_once(pool, 50));
  }
}

BOOST_AUTO_TEST_CASE(the_calling_thread_may_change) {
  worker_pool pool(3);
  int right = 0;
  for (int job = 0; job < 50; ++job) std::thread([&] { right += runs_each_piece_once(pool, 64); }).join();
  BOOST_TEST(right == 50);
}

BOOST_AUTO_TEST_SUITE_END()
