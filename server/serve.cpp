// `moraine serve`: answers on the port while the model loads on another thread.
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <future>
#include <iostream>

#include "commands.hpp"
#include "console.hpp"
#include "http_server.hpp"
#include "routes.hpp"

namespace moraine::server {

void serve(const engine_options& model, const serve_options& options) {
  spdlog::set_pattern("%T %^%l%$: %v");
  engine_options loading = reporting_to(std::cout, model);
  loading.on_no_chat = [](const std::string& reason) { spdlog::warn("{}", reason); };

  std::optional<engine> loaded;  // Outlives the connections, whose ends cancel their requests.
  routes api(model.model);
  http_server server(options.host, options.port, api);
  std::cout << "listening on " << server.url() << '\n' << std::flush;
  if (!server.on_loopback()) spdlog::warn("there is no API key: whoever can reach this address can use the model");

  auto loader = std::async(std::launch::async, [&] {
    try {
      api.attach(loaded.emplace(loading));
      std::cout << "ready on " << server.url() << '\n' << std::flush;
    } catch (...) {
      server.stop();
      throw;
    }
  });
  // Loading can take minutes and writes nothing, so a signal does not wait for it.
  if (server.run() == http_server::ending::signal && !api.attached()) std::_Exit(EXIT_SUCCESS);
  loader.get();
}

}  // namespace moraine::server
