// What HTTP and WebSocket connections have in common. One thread does all the I/O, so nothing here needs a lock.
#pragma once

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <thread>

#include "api/monitoring.hpp"
#include "api/routes.hpp"
#include "moraine/os/process.hpp"
#include "options/settings.hpp"

namespace moraine::server {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;
using std::chrono::steady_clock;

inline constexpr std::chrono::seconds silence_limit{5};  // After which a client is told to keep waiting.
inline constexpr std::chrono::seconds linger_time{5};    // For a client to take notice of our last words.
inline constexpr std::chrono::milliseconds progress_interval{500};
inline constexpr std::size_t transfer_size = 64 * 1024;
inline constexpr std::string_view stopping_reason = "the server is shutting down";

/// For after a request of this size: the allocator would keep what a large one has freed.
inline void give_back_memory(std::size_t request_bytes) {
  if (request_bytes > 4 * transfer_size) detail::os::trim_heap();
}

/// What a server's connections share.
struct site {
  const routes& api;
  const monitor& watched;
  access_rules access;
  connection_limits limits;
  int connections = 0;
  std::uint64_t input_bytes = 0;  ///< Of the bodies and messages that are being read or parsed.
  bool stopping = false;
};

/// One body's or message's part of `site::input_bytes`.
class input_share {
 public:
  static constexpr std::string_view refusal = "too many large requests are arriving at once";

  explicit input_share(site& owner) : site_(owner) {}
  input_share(const input_share&) = delete;
  input_share& operator=(const input_share&) = delete;
  ~input_share() { site_.input_bytes -= bytes_; }

  /// False if there is no room for that much. Small inputs always have room, so that large ones cannot shut them out.
  bool grow_to(std::uint64_t bytes) {
    site_.input_bytes += bytes - std::exchange(bytes_, bytes);
    return bytes <= transfer_size || site_.input_bytes / connection_limits::bodies_at_once <= site_.limits.body_bytes;
  }

 private:
  site& site_;
  std::uint64_t bytes_ = 0;
};

/// A client's socket, with a deadline and a way to wake the coroutine that writes to it.
class peer : public std::enable_shared_from_this<peer> {
 public:
  explicit peer(tcp::socket accepted)
      : socket_(std::move(accepted)), deadline_(socket_.get_executor()), alarm_(socket_.get_executor()) {}

  tcp::socket& socket() { return socket_; }

  /// Makes every operation on the socket fail.
  void close() {
    boost::system::error_code ignored;
    std::ignore = socket_.cancel(ignored);  // Under Wine, closing alone does not end a write.
    std::ignore = socket_.close(ignored);
    keep_open();
    wake();
  }

  /// Replaces the earlier deadline.
  void close_after(steady_clock::duration time) {
    deadline_.expires_after(time);
    deadline_.async_wait([self = shared_from_this()](const boost::system::error_code&) {
      if (self->deadline_.expiry() <= steady_clock::now()) self->close();
    });
  }

  void keep_open() { deadline_.expires_at(steady_clock::time_point::max()); }

  /// Ends early at a `wake`. One that came before is lost, so look for work first.
  awaitable<void> sleep_until(steady_clock::time_point time = steady_clock::time_point::max()) {
    alarm_.expires_at(time);
    co_await alarm_.async_wait(asio::as_tuple);
  }

  void wake() { alarm_.cancel(); }

  /// `wake`, for any thread.
  std::function<void()> waker() {
    return [weak = weak_from_this(), executor = socket_.get_executor()] {
      asio::post(executor, [weak] {
        if (const auto self = weak.lock()) self->wake();
      });
    };
  }

  /// Runs `work` on a thread of its own. In a pool, a few slow schemas or long prompts would hold up everyone else.
  awaitable<void> off_thread(std::function<void()> work) {
    const auto executor = socket_.get_executor();
    asio::steady_timer finished(executor, steady_clock::time_point::max());
    std::packaged_task<void()> task(std::move(work));
    std::future<void> result = task.get_future();
    std::jthread worker([&] {
      task();
      asio::post(executor, [&] { finished.cancel(); });
    });
    co_await finished.async_wait(asio::as_tuple);
    worker.join();
    result.get();
  }

  bool awaits_request = false;  ///< Closing it now interrupts nothing that was accepted.

 private:
  tcp::socket socket_;
  asio::steady_timer deadline_, alarm_;
};

}  // namespace moraine::server
