// One thread does all the I/O, so connections need no locks. Parsing and tokenizing happen on a small pool.
#include "http_server.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <chrono>
#include <csignal>
#include <optional>

#include "routes.hpp"

namespace moraine::server {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::awaitable;
using asio::ip::tcp;
using namespace std::chrono_literals;

constexpr std::uint32_t max_header_bytes = 32 * 1024;
constexpr std::uint64_t max_body_bytes = 16 * detail::mib;
constexpr auto io_timeout = 120s;   // For a whole request to arrive, and for each write.
constexpr auto linger_time = 5s;    // For a refused client to finish sending.
constexpr auto silence_limit = 5s;  // After which a stream gets a comment, so that its client keeps waiting.
constexpr std::size_t read_size = 64 * 1024;
constexpr int pool_threads = 2;

void log_summary(const summary& totals) {
  spdlog::info("prompt of {} tokens ({} cached) at {:.0f} a second, answer of {} at {:.1f}", totals.prompt_tokens,
               totals.cached_tokens, totals.prompt_rate(), totals.answer_tokens, totals.answer_rate());
}

/// A connection's errors are exceptions that end it.
class connection : public std::enable_shared_from_this<connection> {
 public:
  connection(tcp::socket socket, const routes& api, asio::thread_pool& pool)
      : stream_(std::move(socket)), wakeup_(stream_.get_executor()), api_(api), pool_(pool) {
    buffer_.reserve(read_size);  // Beast reads no more at once than the buffer has room for.
  }

  static awaitable<void> serve(std::shared_ptr<connection> self) {
    self->stream_.socket().set_option(tcp::no_delay(true));
    self->stream_.socket().non_blocking(true);  // For the read in `watch_for_close`.
    while (self->keep_alive_) co_await self->exchange();
    co_await self->linger();
  }

  void close() {
    if (answering_) spdlog::info("a client left, and its request was cancelled");
    stream_.close();
  }

 private:
  using request_parser = http::request_parser<http::string_body>;

  awaitable<void> exchange() {
    request_parser parser;
    parser.header_limit(max_header_bytes);
    parser.body_limit(max_body_bytes);
    if (const beast::error_code failure = co_await read(parser)) {
      keep_alive_ = false;
      header_only_ = false;
      if (auto refusal = refusal_for(failure)) co_await send(*std::move(refusal));
      co_return;
    }
    const auto& message = parser.get();
    version_ = message.version();
    keep_alive_ = message.keep_alive();
    header_only_ = message.method() == http::verb::head;

    std::optional<outcome> result;
    const auto handle = [&] {
      result = api_.handle(header_only_ ? "GET" : message.method_string(), message.target(), message.body());
    };
    if (message.method() == http::verb::post) {
      co_await asio::co_spawn(pool_, call(handle));
    } else {
      handle();
    }
    if (auto* immediate = std::get_if<reply>(&*result)) {
      co_await send(std::move(*immediate));
    } else {
      co_await relay(std::get<answer>(std::move(*result)));
    }
  }

  static awaitable<void> call(std::function<void()> work) {
    work();
    co_return;
  }

  awaitable<beast::error_code> read(request_parser& parser) {
    beast::error_code failure;
    stream_.expires_after(io_timeout);
    co_await http::async_read_header(stream_, buffer_, parser, asio::redirect_error(failure));
    if (failure) co_return failure;
    if (beast::iequals(parser.get()[http::field::expect], "100-continue"))
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    co_await http::async_read(stream_, buffer_, parser, asio::redirect_error(failure));
    co_return failure;
  }

  /// Empty if the client has gone.
  static std::optional<reply> refusal_for(const beast::error_code& failure) {
    if (failure == http::error::body_limit) {
      return routes::refuse(413, detail::message("body: is larger than the limit of ", max_body_bytes, " bytes"));
    }
    if (failure == http::error::header_limit) {
      return routes::refuse(431,
                            detail::message("the header is larger than the limit of ", max_header_bytes, " bytes"));
    }
    const bool malformed = failure.category() == make_error_code(http::error::bad_method).category() &&
                           failure != http::error::end_of_stream && failure != http::error::partial_message;
    if (malformed) return routes::refuse(400, "the request is not valid HTTP (" + failure.message() + ")");
    return std::nullopt;
  }

  awaitable<void> write(std::string bytes) {
    stream_.expires_after(io_timeout);
    co_await asio::async_write(stream_, asio::buffer(bytes));
  }

  http::response<http::empty_body> header(unsigned status, const char* type) const {
    http::response<http::empty_body> head(static_cast<http::status>(status), version_);
    head.set(http::field::content_type, type);
    head.keep_alive(keep_alive_);
    return head;
  }

  awaitable<void> send(reply whole) {
    auto head = header(whole.status, "application/json");
    for (const auto& [name, value] : whole.headers) head.set(name, value);
    head.content_length(whole.body.size());
    co_await write(detail::message(head.base(), header_only_ ? "" : whole.body));
  }

  /// HTTP/1.0 has no chunks: there a stream ends with its connection.
  bool chunked() const { return version_ >= 11; }

  std::string stream_header() {
    keep_alive_ = keep_alive_ && chunked();
    auto head = header(200, "text/event-stream");
    head.set(http::field::cache_control, "no-cache");
    head.chunked(chunked());
    return detail::message(head.base());
  }

  std::string framed(const std::string& text) const {
    return chunked() && !text.empty() ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : text;
  }

  /// Sends an answer as it grows. Leaving early, for whatever reason, destroys `running` and so cancels it.
  awaitable<void> relay(answer running) {
    const bool streamed = running.writer->streamed();
    answering_ = true;
    watch_for_close();
    if (streamed) co_await write(stream_header() + framed(running.writer->opening()));

    reply unsent;
    auto keep_alive_due = std::chrono::steady_clock::now() + silence_limit;
    while (!collect(running, unsent)) {
      if (client_gone_) {
        keep_alive_ = false;
        co_return;
      }
      if (streamed && unsent.body.empty() && std::chrono::steady_clock::now() >= keep_alive_due) unsent.body = ":\n\n";
      if (streamed && !unsent.body.empty()) {
        co_await write(framed(std::exchange(unsent.body, {})));
        keep_alive_due = std::chrono::steady_clock::now() + silence_limit;
      } else {
        wakeup_.expires_at(streamed ? keep_alive_due : asio::steady_timer::time_point::max());
        co_await wakeup_.async_wait(asio::as_tuple);
      }
    }
    answering_ = false;
    ++answers_;
    stream_.socket().cancel();
    if (streamed) {
      co_await write(framed(unsent.body) + (chunked() ? "0\r\n\r\n" : ""));
    } else {
      co_await send(std::move(unsent));
    }
  }

  /// Adds the events that are ready to `unsent`, and returns whether the answer is complete.
  /// If it is not, the next event interrupts a wait on `wakeup_`.
  bool collect(answer& running, reply& unsent) {
    const auto wake = [weak = weak_from_this(), executor = stream_.get_executor()] {
      asio::post(executor, [weak] {
        if (const auto self = weak.lock()) self->wakeup_.cancel();
      });
    };
    try {
      while (running.events.ready(wake)) {
        const event next = running.events.next().value();
        unsent.body += std::visit([&](const auto& each) { return running.writer->write(each); }, next);
        if (const auto* totals = std::get_if<summary>(&next)) {
          log_summary(*totals);
          return true;
        }
      }
      return false;
    } catch (const std::exception& failure) {
      spdlog::error("{}", failure.what());
      reply refusal = running.writer->fail(failure);
      refusal.body.insert(0, unsent.body);
      unsent = std::move(refusal);
      return true;
    }
  }

  /// Notices a closed connection without writing to it. Bytes that arrive meanwhile are kept for the next request.
  void watch_for_close() {
    stream_.socket().async_wait(
        tcp::socket::wait_read, [self = shared_from_this(), answer = answers_](beast::error_code failure) {
          if (answer != self->answers_) return;
          auto& socket = self->stream_.socket();
          if (!failure) self->buffer_.commit(socket.read_some(self->buffer_.prepare(read_size), failure));
          if ((failure && failure != asio::error::would_block) || self->buffer_.size() > max_body_bytes) {
            self->client_gone_ = true;
            self->wakeup_.cancel();
          } else {
            self->watch_for_close();
          }
        });
  }

  /// Closing with unread input resets the connection, and the client may then never see our last reply.
  awaitable<void> linger() {
    stream_.socket().shutdown(tcp::socket::shutdown_send);
    stream_.expires_after(linger_time);
    for (;;) co_await stream_.async_read_some(buffer_.prepare(read_size));
  }

  beast::tcp_stream stream_;
  beast::flat_buffer buffer_;
  asio::steady_timer wakeup_;
  const routes& api_;
  asio::thread_pool& pool_;

  unsigned version_ = 11;
  bool keep_alive_ = true;
  bool header_only_ = false;
  bool answering_ = false;
  bool client_gone_ = false;
  std::uint64_t answers_ = 0;  ///< Completed so far. A watch ends with the answer that started it.
};

tcp::acceptor listen_on(asio::io_context& io, const std::string& host, std::uint16_t port) {
  try {
    const auto found = tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
    // Of a name with both kinds of address, such as localhost, more clients try the IPv4 one.
    const auto chosen =
        std::ranges::min_element(found, {}, [](const auto& entry) { return entry.endpoint().address().is_v6(); });
    return {io, chosen->endpoint()};
  } catch (const boost::system::system_error& failure) {
    throw error(detail::message("cannot listen on --host ", host, " --port ", port, ": ", failure.code().message()));
  }
}

}  // namespace

struct http_server::state {
  asio::io_context io{1};
  asio::thread_pool pool{pool_threads};  // After `io`: its work ends by posting there.
  asio::signal_set signals{io, SIGINT, SIGTERM};
  tcp::acceptor acceptor;
  tcp::endpoint address = acceptor.local_endpoint();
  std::string url = detail::message("http://", address);
  const routes& api;

  state(const std::string& host, std::uint16_t port, const routes& served)
      : acceptor(listen_on(io, host, port)), api(served) {}

  awaitable<void> accept() {
    for (;;) {
      auto [failure, socket] = co_await acceptor.async_accept(asio::as_tuple);
      if (failure) {  // Usually too many open files, which passes as connections end.
        spdlog::warn("cannot accept a connection: {}", failure.message());
        asio::steady_timer pause(io, 1s);
        co_await pause.async_wait();
        continue;
      }
      const auto client = std::make_shared<connection>(std::move(socket), api, pool);
      asio::co_spawn(io, connection::serve(client), [client](const std::exception_ptr&) { client->close(); });
    }
  }
};

http_server::http_server(const std::string& host, std::uint16_t port, const routes& api)
    : state_(std::make_unique<state>(host, port, api)) {}

http_server::~http_server() = default;

const std::string& http_server::url() const { return state_->url; }

std::uint16_t http_server::port() const { return state_->address.port(); }

bool http_server::on_loopback() const { return state_->address.address().is_loopback(); }

http_server::ending http_server::run() {
  ending cause = ending::stopped;
  state_->signals.async_wait([&](const beast::error_code&, int) {
    cause = ending::signal;
    stop();
  });
  asio::co_spawn(state_->io, state_->accept(),
                 [](const std::exception_ptr& failure) { std::rethrow_exception(failure); });
  state_->io.run();
  state_->signals.clear();  // A second signal ends a shutdown that hangs.
  return cause;
}

void http_server::stop() { state_->io.stop(); }

}  // namespace moraine::server
