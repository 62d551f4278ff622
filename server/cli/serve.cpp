// `moraine serve`: answers on the port while the model loads on another thread, and starts again after a fault.
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <boost/scope/defer.hpp>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <iostream>

#include "api/monitoring.hpp"
#include "api/routes.hpp"
#include "cli/commands.hpp"
#include "cli/model_sources.hpp"
#include "cli/streams.hpp"
#include "http/server.hpp"
#include "moraine/os/graphics.hpp"
#include "moraine/os/process.hpp"
#include "moraine/os/signals.hpp"

namespace moraine::server {
namespace {

using namespace std::chrono_literals;

constexpr auto fault_grace = 1s;  // For the errors to reach their clients, and for /health to show the cause.

void check_exposure(const http_server& server, const serve_options& options) {
  if (!options.access.keys.empty()) return;
  if (!server.on_loopback()) {
    if (!options.keyless) {
      throw error("other machines can reach --host " + options.host +
                  "; set a key with --api-key KEY (or --api-key-file, or MORAINE_API_KEY), or let everyone in with "
                  "--no-api-key");
    }
    spdlog::warn("there is no API key: whoever can reach this address can use the model");
  }
  if (std::ranges::count(options.access.origins, "*") + std::ranges::count(options.access.hosts, "*") > 0) {
    spdlog::warn("there is no API key, and * is allowed: any web page that you open can use the model");
  }
}

/// Clients must not use up the descriptors that the model's files and the saved prefixes need.
serve_options within_descriptor_limit(serve_options options) {
  constexpr int kept = 192;  // Also for the clients that are being turned away.
  const int limit = detail::os::raise_descriptor_limit(), most = std::max({limit - kept, limit / 4, 1});
  if (options.limits.connections <= most) return options;
  spdlog::warn("the system allows {} open files, so the server takes at most {} connections", limit, most);
  options.limits.connections = most;
  return options;
}

/// Returns shortly after the engine has failed, or once the server has `ended`. Either sets off the `alarm`.
void wait_for_fault(const std::stop_token& alarm, const std::future<void>& ended) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, alarm, [] { return false; });
  ended.wait_for(fault_grace);
}

/// Loads the first model and serves until a signal or a fault.
http_server::ending load_and_serve(model_set& models, std::stop_source alarm, http_server& server, bool opens_page) {
  std::future<void> supervisor;
  // These two are destroyed first, which ends the supervisor's wait also if `run` throws.
  const boost::scope::defer_guard waking([&] { alarm.request_stop(); });
  std::promise<void> ended;
  supervisor = std::async(std::launch::async, [&, end = ended.get_future()] {
    try {
      models.start();
    } catch (...) {
      server.stop();
      throw;
    }
    std::cout << "ready on " + server.url() + '\n';
    if (opens_page && !detail::os::open_in_browser(server.url()))
      std::cout << "to chat, open " + server.url() + " in a browser\n";
    wait_for_fault(alarm.get_token(), end);
    server.stop();
  });
  const http_server::ending cause = server.run();
  // Loading can take minutes and writes nothing, and a faulted GPU may never answer, so a signal waits for neither.
  if (cause == http_server::ending::signal && (models.close() || models.fault())) {
    drain_log();
    std::_Exit(EXIT_SUCCESS);
  }
  ended.set_value();
  alarm.request_stop();
  supervisor.get();
  return cause;
}

[[noreturn]] void restart(const invocation& self, std::uint16_t port, const std::string& fault) {
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now().time_since_epoch());
  const auto arguments = restart_arguments(self, port, now);
  if (!arguments) {
    throw device_lost(
        detail::message("gave up after ", max_restarts, " restarts in ", restart_window.count(), " minutes: ", fault));
  }
  spdlog::warn("restarting: {}", fault);
  drain_log();
  try {
    detail::os::replace_process(self.program, *arguments);
  } catch (const error& failure) {
    throw device_lost(detail::message(fault, "; ", failure.what()));
  }
}

}  // namespace

void serve(const model_settings& settings, const serve_options& options, const invocation& self) {
  begin_log();
  spdlog::set_default_logger(spdlog::synchronous_factory::create<spdlog::sinks::ostream_sink_mt>("moraine", std::cout));
  spdlog::set_pattern("%T %l: %v");
  std::stop_source alarm;
  // It outlives the connections. Its destructor saves what the caches hold.
  model_set models(sources_for(settings, options, [alarm]() mutable { alarm.request_stop(); }));
  routes api(models, options.offered, static_cast<int>(self.restarts.size()));
  monitor watched(api);
  std::optional<http_server> server(std::in_place, within_descriptor_limit(options), api, watched);
  detail::os::stop_on_hangup();
  check_exposure(*server, options);
  if (const auto on = detail::os::hardware_scheduling())
    spdlog::info("hardware GPU scheduling is {}", *on ? "on" : "off");
  std::cout << "listening on " + server->url() + '\n';
  if (load_and_serve(models, alarm, *server, options.opens_page) == http_server::ending::signal) return;

  const std::uint16_t port = server->port();
  server.reset();  // The next program would inherit its sockets.
  restart(self, port, models.fault().value());
}

}  // namespace moraine::server
