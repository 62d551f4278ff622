// Carries a `socket_session` over a WebSocket: one coroutine reads while another writes.
#pragma once

#include <spdlog/spdlog.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/websocket/stream.hpp>

#include "http/peer.hpp"

namespace moraine::server {

namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;

class websocket_connection {
 public:
  using upgrade_request = http::request<http::string_body>;

  websocket_connection(peer& client, site& shared, std::unique_ptr<socket_session> session)
      : peer_(client), site_(shared), stream_(client.socket()), session_(std::move(session)) {
    stream_.read_message_max(site_.limits.body_bytes);
    stream_.auto_fragment(false);
    stream_.control_callback([this](websocket::frame_type kind, beast::string_view) {
      if (kind == websocket::frame_type::close) end();
    });
  }

  awaitable<void> serve(upgrade_request request) {
    co_await accept(std::move(request));
    reading_ = true;
    asio::co_spawn(stream_.get_executor(), read_messages(), [this](const std::exception_ptr& failure) {
      reading_ = receiving_ = false;
      if (failure) fail(failure);
      if (!farewell_) peer_.close();
      end();
    });
    try {
      co_await write_messages();
    } catch (...) {
      fail(std::current_exception());
    }
    while (receiving_) co_await peer_.sleep_until();
    try {  // Cancels its requests, but waits for those that it is still preparing.
      co_await peer_.off_thread([this] { session_.reset(); });
    } catch (...) {
      fail(std::current_exception());
    }
    peer_.close_after(linger_time);
    if (farewell_) co_await stream_.async_close(*farewell_, asio::as_tuple);
    while (reading_) co_await peer_.sleep_until();
  }

 private:
  static constexpr std::string_view protocol = "moraine";
  static constexpr std::size_t reply_bytes = 1024;  // About what even the shortest message may be answered with.

  /// A browser that offers subprotocols, as it must to send a key, insists that one of them is chosen.
  awaitable<void> accept(upgrade_request request) {
    if (std::ranges::count(list_items(request[http::field::sec_websocket_protocol]), protocol) > 0) {
      stream_.set_option(websocket::stream_base::decorator(
          [](websocket::response_type& response) { response.set(http::field::sec_websocket_protocol, protocol); }));
    }
    peer_.close_after(site_.limits.timeout);
    co_await stream_.async_accept(request);
    peer_.keep_open();
  }

  /// The first call counts. Without a `farewell` the connection is already closing, or lost.
  void end(const std::optional<websocket::close_reason>& farewell = {}) {
    if (!std::exchange(ended_, true)) farewell_ = farewell;
    peer_.wake();
  }

  void end(websocket::close_code code, std::string_view reason) { end(websocket::close_reason(code, reason)); }

  void fail(const std::exception_ptr& cause) {
    try {
      std::rethrow_exception(cause);
    } catch (const boost::system::system_error&) {
      end();
    } catch (const std::exception& failure) {
      spdlog::error("{}", failure.what());
      end(websocket::close_code::internal_error, "the server failed; its log says why");
    }
  }

  bool within_rate() {
    if (steady_clock::now() >= window_start_ + connection_limits::message_window) {
      window_start_ = steady_clock::now();
      window_messages_ = 0;
    }
    return ++window_messages_ <= connection_limits::messages_in_window;
  }

  awaitable<void> read_messages() {
    while (!ended_) {
      beast::flat_buffer message;
      input_share share(site_);
      do {
        co_await stream_.async_read_some(message, transfer_size);
        if (!share.grow_to(message.size())) end(websocket::close_code::try_again_later, input_share::refusal);
      } while (!ended_ && !stream_.is_message_done());

      if (stream_.got_binary()) end(websocket::close_code::unknown_data, "messages must be text");
      if (!within_rate()) {
        end(websocket::close_code::policy_error,
            detail::message("more than ", connection_limits::messages_in_window, " messages in ",
                            connection_limits::message_window.count(), " seconds"));
      }
      if (backlog_bytes_ / connection_limits::bodies_at_once > site_.limits.body_bytes) {
        end(websocket::close_code::policy_error, "too many messages were sent without reading the replies");
      }
      if (ended_) break;
      backlog_bytes_ += message.size() + reply_bytes;
      const std::string_view text(static_cast<const char*>(message.data().data()), message.size());
      receiving_ = true;
      co_await peer_.off_thread([&] {
        session_->receive(text);
        give_back_memory(text.size());
      });
      receiving_ = false;
      last_use_ = steady_clock::now();
      peer_.wake();
    }
  }

  /// A message is taken from the session only once the one before is on its way, so a slow reader slows its answers.
  awaitable<void> write_messages() {
    const std::function<void()> wake = peer_.waker();
    const std::chrono::milliseconds patience = std::min(silence_limit, site_.limits.socket_idle);
    auto silent_since = steady_clock::now();
    while (!ended_) {
      if (site_.stopping) {
        end(websocket::close_code::going_away, stopping_reason);
      } else if (auto message = receiving_ ? std::nullopt : session_->next(wake)) {
        co_await write(*std::move(message));
        silent_since = steady_clock::now();
      } else if (const auto due =
                     silent_since + (!receiving_ && session_->shows_progress() ? progress_interval : patience);
                 steady_clock::now() >= due) {
        co_await break_silence();
        silent_since = steady_clock::now();
      } else {
        if (!receiving_) backlog_bytes_ = 0;
        co_await peer_.sleep_until(due);
      }
    }
  }

  /// Pings need no answer, since some clients read nothing between turns. TCP finds out whether they arrive.
  awaitable<void> break_silence() {
    std::vector<std::string> messages;
    if (!receiving_) messages = session_->keep_alive();
    if (!messages.empty()) {
      for (std::string& message : messages) co_await write(std::move(message));
    } else if (!receiving_ && steady_clock::now() >= last_use_ + site_.limits.socket_idle) {
      end(websocket::close_code::normal, detail::message("idle for ", site_.limits.socket_idle.count(), " seconds"));
    } else {
      const websocket::ping_data empty;
      peer_.close_after(site_.limits.timeout);
      co_await stream_.async_ping(empty);
      peer_.keep_open();
    }
  }

  awaitable<void> write(std::string message) {
    peer_.close_after(site_.limits.timeout);
    co_await stream_.async_write(asio::buffer(message));
    peer_.keep_open();
    last_use_ = steady_clock::now();
  }

  peer& peer_;
  site& site_;
  websocket::stream<tcp::socket&, /*deflateSupported=*/false> stream_;
  std::unique_ptr<socket_session> session_;

  bool reading_ = false;
  bool receiving_ = false;  ///< Another thread has the session.
  bool ended_ = false;
  std::optional<websocket::close_reason> farewell_;
  steady_clock::time_point last_use_ = steady_clock::now(), window_start_ = last_use_;
  int window_messages_ = 0;
  std::uint64_t backlog_bytes_ = 0;  ///< Received since the session last had nothing to send. Its replies pile up.
};

}  // namespace moraine::server
