// One client's requests and answers over HTTP/1.1.
#pragma once

#include <spdlog/spdlog.h>

#include <boost/asio/redirect_error.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket/rfc6455.hpp>
#include <optional>

#include "api/refusal.hpp"
#include "http/peer.hpp"
#include "http/websocket.hpp"

namespace moraine::server {

/// Its errors are exceptions that end it.
class http_connection {
 public:
  http_connection(peer& client, site& shared) : peer_(client), site_(shared) {
    buffer_.reserve(transfer_size);  // Beast reads no more at once than the buffer has room for.
  }
  http_connection(const http_connection&) = delete;
  http_connection& operator=(const http_connection&) = delete;
  ~http_connection() {
    if (watching_) spdlog::info("a client left or stopped reading, and its request was cancelled");
  }

  awaitable<void> serve() {
    while (keep_alive_ && !site_.stopping) {
      std::optional<outcome> result = co_await take_request();
      if (!result) break;
      if (auto* immediate = std::get_if<reply>(&*result)) {
        co_await send(std::move(*immediate));
      } else if (auto* pending = std::get_if<pending_reply>(&*result)) {
        co_await send_when_ready(std::move(*pending));
      } else {
        co_await relay(std::get<answer>(std::move(*result)));
      }
    }
    co_await linger();
  }

  awaitable<void> turn_away() {
    keep_alive_ = false;
    co_await send(busy(detail::message("the server has its limit of ", site_.limits.connections, " connections")));
    co_await linger();
  }

 private:
  using request_parser = http::request_parser<http::string_body>;
  static constexpr std::size_t max_early_bytes = detail::mib;        // Of the next request, sent during an answer.
  static constexpr std::size_t unchunked_bytes = 4 * transfer_size;  // A shorter reply has a Content-Length.
  static constexpr std::chrono::milliseconds pending_pause{20};

  /// Empty if there is nothing more to say on this connection.
  awaitable<std::optional<outcome>> take_request() {
    request_parser parser;
    input_share share(site_);
    peer_.awaits_request = true;
    peer_.close_after(site_.limits.timeout);
    std::optional<reply> early = co_await read(parser, share);
    peer_.awaits_request = false;
    peer_.keep_open();
    if (early || !parser.is_done()) co_return early;

    auto& message = parser.get();
    if (websocket::is_upgrade(message)) {
      auto opened = site_.api.open_socket(target_, key_);
      if (auto* refusal = std::get_if<reply>(&opened)) co_return std::move(*refusal);
      websocket_connection upgraded(peer_, site_, std::get<std::unique_ptr<socket_session>>(std::move(opened)));
      co_await upgraded.serve(parser.release());
      co_return std::nullopt;
    }

    const std::string_view method = header_only_ ? "GET" : message.method_string();
    std::optional<outcome> result = site_.watched.handle(method, target_, site_.connections);
    if (result) co_return result;
    const std::size_t bytes = message.body().size();
    std::variant<outcome, held_request> handled;
    const auto handle = [&] {
      handled = site_.api.handle(method, target_, std::move(message.body()), key_);
      give_back_memory(bytes);
    };
    if (routes::takes_time(method, target_)) {
      co_await peer_.off_thread(handle);
    } else {
      handle();
    }
    if (auto* held = std::get_if<held_request>(&handled)) co_return co_await await_turn(*held, bytes);
    co_return std::get<outcome>(std::move(handled));
  }

  awaitable<outcome> await_turn(held_request& held, std::size_t bytes) {
    watch_for_close();
    while (!held.ready(wake_) && !site_.stopping) co_await sleep_until(steady_clock::time_point::max());
    stop_watching();
    if (site_.stopping) co_return busy(stopping_reason);
    outcome result;
    co_await peer_.off_thread([&] {
      result = held.resume();
      give_back_memory(bytes);
    });
    co_return result;
  }

  /// Reads a request, but stops at a reply as soon as there is one: no body is read for a client that is refused.
  awaitable<std::optional<reply>> read(request_parser& parser, input_share& share) {
    keep_alive_ = header_only_ = false;
    shared_origin_.reset();
    target_.clear();
    parser.header_limit(connection_limits::header_bytes);
    parser.body_limit(boost::none);  // Until the header has been judged.
    beast::error_code failure;
    co_await http::async_read_header(peer_.socket(), buffer_, parser, asio::redirect_error(failure));
    const auto& message = parser.get();
    target_ = message.target();
    if (failure) co_return refusal_for(failure);

    version_ = message.version();
    header_only_ = message.method() == http::verb::head;
    if (auto verdict = judge(message)) {
      keep_alive_ = parser.is_done() && message.keep_alive();
      co_return verdict;
    }
    if (parser.content_length().value_or(0) > site_.limits.body_bytes) co_return refusal_for(http::error::body_limit);
    parser.body_limit(site_.limits.body_bytes);
    if (beast::iequals(message[http::field::expect], "100-continue")) {
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
      peer_.close_after(site_.limits.timeout);
    }
    while (!parser.is_done()) {
      co_await http::async_read_some(peer_.socket(), buffer_, parser, asio::redirect_error(failure));
      if (failure) co_return refusal_for(failure);
      if (!share.grow_to(message.body().size())) co_return busy(input_share::refusal);
    }
    keep_alive_ = message.keep_alive();
    co_return std::nullopt;
  }

  /// The reply to a request that goes no further.
  std::optional<reply> judge(const http::request_header<>& head) {
    const auto value_of = [&](std::string_view name) {  // A repeated header is a list, and so no valid host or origin.
      std::string list;
      for (auto [each, end] = head.equal_range(name); each != end; ++each) {
        list.append(list.empty() ? "" : ",").append(each->value());
      }
      return list;
    };
    const credentials sent{value_of("Host"),
                           value_of("Origin"),
                           value_of("Authorization"),
                           value_of("x-api-key"),
                           value_of("Sec-WebSocket-Protocol"),
                           value_of("Sec-Fetch-Site")};
    if (const auto reason = foreign(site_.access, sent)) {
      reply refusal = routes::refuse(403, *reason, target_);
      // To a browser that is a refusal too, since it allows no origin.
      if (head.method() == http::verb::options && site_.api.offered().like_llama) refusal.status = 200;
      return refusal;
    }
    shared_origin_ = shared_origin(site_.access, sent.origin);
    if (shared_origin_ && head.method() == http::verb::options) {  // A browser asks this without the key.
      return reply{.headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                               {"Access-Control-Allow-Headers", value_of("Access-Control-Request-Headers")},
                               {"Access-Control-Max-Age", "600"}}};
    }
    const std::string_view path = path_in(target_), method = header_only_ ? "GET" : head.method_string();
    if (auto file = site_.api.page(method, path)) return file;
    if (is_from_unnamed_site(site_.access, sent)) {
      return routes::refuse(403, "another site may link only to the page; type this address to open it", target_);
    }
    if (auto key = admitting_key(site_.access, sent)) {
      key_ = *std::move(key);
      return std::nullopt;
    }
    if (route_in(target_) == "/health" && method == "GET") return site_.watched.bare_health();
    reply refusal =
        routes::refuse(401, "the API key is missing or wrong; send it as Authorization: Bearer or x-api-key", target_);
    refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
    return refusal;
  }

  /// Empty if the client has gone.
  std::optional<reply> refusal_for(const beast::error_code& failure) const {
    const auto refuse = [&](unsigned status, const auto&... words) {
      return routes::refuse(status, detail::message(words...), target_);
    };
    if (failure == http::error::body_limit) {
      return refuse(413, "body: is larger than the limit of ", site_.limits.body_bytes, " bytes (--max-body)");
    }
    if (failure == http::error::header_limit) {
      return refuse(431, "the header is larger than the limit of ", connection_limits::header_bytes, " bytes");
    }
    const bool malformed = failure.category() == make_error_code(http::error::bad_method).category() &&
                           failure != http::error::end_of_stream && failure != http::error::partial_message;
    if (malformed) return refuse(400, "the request is not valid HTTP (", failure.message(), ")");
    return std::nullopt;
  }

  reply busy(std::string_view reason) const {
    reply refusal = routes::refuse(503, reason, target_);
    refusal.headers.emplace_back("Retry-After", "1");
    return refusal;
  }

  /// A reader may be slow, but not stuck.
  awaitable<void> write(std::string bytes) {
    for (asio::const_buffer rest = asio::buffer(bytes); rest.size() > 0;) {
      peer_.close_after(site_.limits.timeout);
      rest += co_await peer_.socket().async_write_some(rest);
    }
    peer_.keep_open();
  }

  http::response<http::empty_body> header(unsigned status, const char* type) const {
    http::response<http::empty_body> head(static_cast<http::status>(status), version_);
    head.set(http::field::content_type, type);
    head.set("X-Content-Type-Options", "nosniff");
    if (!site_.access.origins.empty()) head.set(http::field::vary, "Origin");
    if (shared_origin_) {
      head.set(http::field::access_control_allow_origin, *shared_origin_);
      head.set(http::field::access_control_expose_headers, "Retry-After");
    }
    head.keep_alive(keep_alive_ && !site_.stopping);
    return head;
  }

  awaitable<void> send(reply whole) {
    log_refusal(whole.status, path_in(target_), whole.cause);
    fill(whole, unchunked_bytes);
    const bool in_pieces = whole.rest && !header_only_;
    keep_alive_ = keep_alive_ && (!in_pieces || chunked());
    auto head = header(whole.status, "application/json");
    for (const auto& [name, value] : whole.headers) head.set(name, value);
    if (!in_pieces) {
      head.content_length(whole.body.size());
      co_return co_await write(detail::message(head.base()).append(header_only_ ? std::string_view() : whole.body));
    }
    head.chunked(chunked());
    co_await write(detail::message(head.base()));
    while (!whole.body.empty()) {
      co_await write(framed(std::exchange(whole.body, {})));
      fill(whole, transfer_size);
    }
    co_await write(last_chunk());
  }

  /// Moves the rest into the body until that has so many bytes, or the rest is gone.
  static void fill(reply& whole, std::size_t bytes) {
    while (whole.rest && whole.body.size() < bytes) {
      const std::string piece = whole.rest();
      whole.body += piece;
      if (piece.empty()) whole.rest = nullptr;
    }
  }

  awaitable<void> send_when_ready(pending_reply work) {
    watch_for_close();
    std::optional<reply> result;
    while (!(result = work()) && !site_.stopping) co_await sleep_until(steady_clock::now() + pending_pause);
    stop_watching();
    if (!result) result = busy(stopping_reason);
    co_await send(*std::move(result));
  }

  /// Throws if the client has left.
  awaitable<void> sleep_until(steady_clock::time_point time) {
    if (!peer_.socket().is_open()) throw boost::system::system_error(asio::error::eof);
    co_await peer_.sleep_until(time);
  }

  /// HTTP/1.0 has no chunks: there a stream ends with its connection.
  bool chunked() const { return version_ >= 11; }

  std::string last_chunk() const { return chunked() ? "0\r\n\r\n" : ""; }

  std::string stream_header(const header_list& extra) {
    keep_alive_ = keep_alive_ && chunked();
    auto head = header(200, "text/event-stream");
    head.set(http::field::cache_control, "no-cache");
    head.set("X-Accel-Buffering", "no");  // For nginx.
    for (const auto& [name, value] : extra) head.set(name, value);
    head.chunked(chunked());
    return detail::message(head.base());
  }

  std::string framed(const std::string& text) const {
    return chunked() && !text.empty() ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : text;
  }

  /// Sends an answer as it grows. Leaving early, for whatever reason, destroys `running` and so cancels it.
  /// No event is taken while a write is pending, so the engine pauses the answer of a reader that falls behind.
  awaitable<void> relay(answer running) {
    const bool streamed = running.writer->streamed();
    watch_for_close();
    if (streamed) {
      if (auto refusal = co_await await_load(running.choices.front())) {
        stop_watching();
        co_return co_await send(*std::move(refusal));
      }
      co_await write(stream_header(running.headers) + framed(running.writer->opening()));
    }

    reply unsent{.headers = std::move(running.headers)};
    const auto next_keep_alive = [&] {
      return steady_clock::now() + (running.writer->shows_progress() ? progress_interval : silence_limit);
    };
    auto keep_alive_due = next_keep_alive();
    std::vector<bool> ended(running.choices.size());
    while (!collect(running, ended, unsent)) {
      if (streamed && unsent.body.empty() && steady_clock::now() >= keep_alive_due) {
        const auto open = static_cast<std::size_t>(std::find(ended.begin(), ended.end(), false) - ended.begin());
        unsent.body = running.writer->keep_alive(running.choices[open].progress());
        keep_alive_due = next_keep_alive();
      }
      if (streamed && !unsent.body.empty()) {
        co_await write(framed(std::exchange(unsent.body, {})));
        keep_alive_due = next_keep_alive();
      } else {
        co_await sleep_until(streamed ? keep_alive_due : steady_clock::time_point::max());
      }
    }
    stop_watching();
    running.choices.clear();  // After one has failed, the others may still be running.
    if (streamed) {
      co_await write(framed(unsent.body) + last_chunk());
    } else {
      co_await send(std::move(unsent));
    }
  }

  /// Holds a stream's header back for a while if the model has to be loaded, so that a failure can have its status.
  awaitable<std::optional<reply>> await_load(generation& events) {
    const engine& model = site_.api.models().current()->model();
    const auto limit = steady_clock::now() + silence_limit;
    while (!is_loaded(model) && !site_.stopping && steady_clock::now() < limit) {
      if (events.ready(wake_)) co_return site_.api.load_failure(target_);
      co_await sleep_until(std::min(limit, steady_clock::now() + pending_pause));
    }
    co_return std::nullopt;
  }

  /// Adds events that are ready to `unsent`, and returns whether the answer is complete.
  /// If it is not and there is nothing to stream, the next event wakes the peer.
  bool collect(answer& running, std::vector<bool>& ended, reply& unsent) {
    const auto end_with = [&](reply refusal) {
      refusal.body.insert(0, unsent.body);
      unsent = std::move(refusal);
      return true;
    };
    try {
      for (std::size_t i = 0; i < ended.size(); ++i) {
        running.writer->turn_to(i);
        while (!ended[i] && running.choices[i].ready(wake_)) {
          unsent.body += running.writer->catch_up(running.choices[i]);
          const event next = running.choices[i].next().value();
          unsent.body += std::visit([&](const auto& each) { return running.writer->write(each); }, next);
          const auto* last = std::get_if<summary>(&next);
          if (const auto totals = last ? *last : running.writer->early_end()) {
            if (!last) unsent.body += running.writer->write(*totals);
            log_totals(*totals);
            ended[i] = true;
            const generation cancelled = std::move(running.choices[i]);
          }
          if (running.writer->streamed() && unsent.body.size() >= transfer_size) break;
        }
      }
      if (std::ranges::count(ended, false) == 0) {
        unsent.rest = running.writer->rest();
        return true;
      }
    } catch (const std::exception& failure) {
      spdlog::error("{}", failure.what());
      return end_with(running.writer->fail(failure));
    }
    if (!site_.stopping) return false;
    return end_with(running.writer->streamed() ? running.writer->fail(error(std::string(stopping_reason)))
                                               : busy(stopping_reason));
  }

  /// Notices a closed connection without writing to it. Bytes that arrive meanwhile are kept for the next request.
  void watch_for_close() {
    if (!watching_) watching_ = std::make_shared<std::monostate>();
    peer_.socket().async_wait(
        tcp::socket::wait_read, [this, watch = std::weak_ptr(watching_)](beast::error_code failure) {
          if (watch.expired()) return;
          if (!failure) buffer_.commit(peer_.socket().read_some(buffer_.prepare(transfer_size), failure));
          if ((failure && failure != asio::error::would_block) || buffer_.size() > max_early_bytes) {
            peer_.close();
          } else {
            watch_for_close();
          }
        });
  }

  void stop_watching() {
    watching_.reset();
    peer_.socket().cancel();
  }

  /// Closing with unread input resets the connection, and the client may then never see our last reply.
  awaitable<void> linger() {
    peer_.socket().shutdown(tcp::socket::shutdown_send);
    peer_.awaits_request = true;
    peer_.close_after(linger_time);
    while (!site_.stopping) co_await peer_.socket().async_read_some(buffer_.prepare(transfer_size));
  }

  peer& peer_;
  site& site_;
  std::function<void()> wake_ = peer_.waker();
  beast::flat_buffer buffer_;
  std::shared_ptr<std::monostate> watching_;  ///< Exists during an answer. A watch ends with it.

  std::string target_, key_;
  std::optional<std::string> shared_origin_;
  unsigned version_ = 11;
  bool keep_alive_ = true;
  bool header_only_ = false;
};

}  // namespace moraine::server
