// Accepts connections, bounds their number, and brings them to an end. The only source that compiles Beast.
#include "http/server.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <set>

#include "http/connection.hpp"

namespace moraine::server {
namespace {

using namespace std::chrono_literals;

constexpr auto shutdown_grace = 2s;  // For the last errors and close frames to reach their clients.

/// Clients beyond the limit that are being told so. Further ones wait in the system's queue.
int max_turned_away(const connection_limits& limits) { return std::min(64, limits.connections / 4 + 1); }

/// Unless it is `alone`, an IPv6 address leaves IPv4 to the others.
tcp::acceptor listen_on(asio::io_context& io, const std::string& host, std::uint16_t port, bool alone) {
  try {
    const auto found = tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
    // Of a name with both kinds of address, such as localhost, more clients try the IPv4 one.
    const auto chosen =
        std::ranges::min_element(found, {}, [](const auto& entry) { return entry.endpoint().address().is_v6(); });
    tcp::acceptor acceptor(io, chosen->endpoint().protocol());
    detail::os::claim_port(acceptor.native_handle());
    if (chosen->endpoint().address().is_v6()) acceptor.set_option(asio::ip::v6_only(!alone));
    acceptor.bind(chosen->endpoint());
    acceptor.listen();
    return acceptor;
  } catch (const boost::system::system_error& failure) {
    const std::string cause = failure.code() == asio::error::address_in_use ? "it is in use" : failure.code().message();
    throw error(detail::message("cannot listen on --host ", host, " --port ", port, ": ", cause));
  }
}

/// All have the port of the first.
std::vector<tcp::acceptor> listen_on_all(asio::io_context& io, const serve_options& options) {
  const std::vector<std::string> hosts = list_items(options.host);
  if (hosts.empty()) throw error("--host names no address");
  std::vector<tcp::acceptor> all;
  for (const std::string& host : hosts) {
    const std::uint16_t port = all.empty() ? options.port : all.front().local_endpoint().port();
    all.push_back(listen_on(io, host, port, hosts.size() == 1));
  }
  return all;
}

}  // namespace

struct http_server::state {
  site shared;
  asio::io_context io{1};
  asio::signal_set signals{io, SIGINT, SIGTERM};
  asio::steady_timer grace{io};
  asio::steady_timer vacancy{io, steady_clock::time_point::max()};  ///< Is cancelled whenever a connection ends.
  std::vector<tcp::acceptor> acceptors;
  tcp::endpoint address = acceptors.front().local_endpoint();
  std::string url = detail::message("http://", address);
  std::set<std::shared_ptr<peer>> peers;

  state(const serve_options& options, const routes& api, const monitor& watched)
      : shared{api, watched, options.access, options.limits}, acceptors(listen_on_all(io, options)) {
    std::ranges::move(list_items(lower_case(options.host)), std::back_inserter(shared.access.hosts));
  }

  bool is_full() const {
    return shared.connections >= shared.limits.connections &&
           std::ssize(peers) - shared.connections >= max_turned_away(shared.limits);
  }

  awaitable<void> accept(tcp::acceptor& acceptor) {
    constexpr int passing_failures = 100;  // On Windows, each client that leaves before it is accepted is one.
    for (int failures = 0; !shared.stopping;) {
      if (is_full()) {
        co_await vacancy.async_wait(asio::as_tuple);
        continue;
      }
      auto [failure, socket] = co_await acceptor.async_accept(asio::as_tuple);
      if (shared.stopping) break;
      failures = failure ? failures + 1 : 0;
      if (failure && failures <= passing_failures) continue;
      if (failure) {  // Usually too many open files, which passes as connections end.
        spdlog::warn("cannot accept a connection: {}", failure.message());
        asio::steady_timer pause(io, 1s);
        co_await pause.async_wait();
      } else {
        start(std::make_shared<peer>(std::move(socket)));
      }
    }
  }

  void start(const std::shared_ptr<peer>& client) {
    const bool admitted = shared.connections < shared.limits.connections;
    shared.connections += admitted;
    peers.insert(client);
    asio::co_spawn(io, serve(client, admitted), [this, client, admitted](const std::exception_ptr&) {
      client->close();
      shared.connections -= admitted;
      peers.erase(client);
      vacancy.cancel();
      if (peers.empty()) grace.cancel();
    });
  }

  awaitable<void> serve(std::shared_ptr<peer> client, bool admitted) {
    client->socket().set_option(tcp::no_delay(true));
    // The system would otherwise hold megabytes of an answer that nobody reads.
    client->socket().set_option(tcp::socket::send_buffer_size(static_cast<int>(transfer_size)));
    client->socket().non_blocking(true);  // For the read that watches for a close.
    http_connection connection(*client, shared);
    if (admitted) {
      co_await connection.serve();
    } else {
      co_await connection.turn_away();
    }
  }

  /// Leaves `io` no work but for the connections to end.
  void wind_down() {
    if (std::exchange(shared.stopping, true)) return;
    for (tcp::acceptor& each : acceptors) each.close();
    signals.cancel();
    signals.clear();  // A second signal ends a shutdown that hangs.
    if (peers.empty()) return;
    for (const auto& client : peers) client->awaits_request ? client->close() : client->wake();
    grace.expires_after(shutdown_grace);
    grace.async_wait([this](const boost::system::error_code&) {
      for (const auto& client : peers) client->close();
    });
  }
};

http_server::http_server(const serve_options& options, const routes& api, const monitor& watched)
    : state_(std::make_unique<state>(options, api, watched)) {}

http_server::~http_server() = default;

const std::string& http_server::url() const { return state_->url; }

std::uint16_t http_server::port() const { return state_->address.port(); }

bool http_server::on_loopback() const {
  return std::ranges::all_of(state_->acceptors,
                             [](const tcp::acceptor& each) { return each.local_endpoint().address().is_loopback(); });
}

http_server::ending http_server::run() {
  ending cause = ending::stopped;
  state_->signals.async_wait([&](const boost::system::error_code& cancelled, int) {
    if (!cancelled) cause = ending::signal;
    state_->wind_down();
  });
  for (tcp::acceptor& each : state_->acceptors) {
    asio::co_spawn(state_->io, state_->accept(each), [](const std::exception_ptr& failure) {
      if (failure) std::rethrow_exception(failure);
    });
  }
  state_->io.run();
  return cause;
}

void http_server::stop() {
  asio::post(state_->io, [this] { state_->wind_down(); });
}

}  // namespace moraine::server
