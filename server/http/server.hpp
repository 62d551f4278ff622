// HTTP/1.1 and WebSocket over TCP. This header keeps Beast out of the other sources.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace moraine::server {

class monitor;
class routes;
struct serve_options;

class http_server {
 public:
  enum class ending { signal, stopped };

  /// Starts listening, or throws `error`. `api` and `watched` must outlive the server.
  http_server(const serve_options& options, const routes& api, const monitor& watched);
  ~http_server();

  /// Such as "http://127.0.0.1:8080".
  const std::string& url() const;
  std::uint16_t port() const;
  bool on_loopback() const;

  /// Serves on the caller's thread until SIGINT, SIGTERM or `stop`, and then tells every client that it is over.
  ending run();

  /// For any thread, also before `run`.
  void stop();

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace moraine::server
