// `moraine plan`: where every byte would go, from the file's header alone.
#include <boost/json/serialize.hpp>
#include <iostream>
#include <limits>

#include "api/plan_json.hpp"
#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/gguf/model.hpp"
#include "options/console.hpp"
#include "options/values.hpp"
#include "strata/expert_caps.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr int default_architecture = 86;

/// This machine, but for the memories whose sizes are given.
machine assumed_machine(const wishes& wanted, const std::vector<int>& architectures) {
  const bool imagined = !wanted.vram.empty() && wanted.devices != std::vector{cpu_device};
  machine host = detail::survey_machine(imagined ? wishes{.devices = {cpu_device}} : wanted);
  for (std::size_t i = 0; imagined && i < wanted.vram.size(); ++i) {
    const int architecture =
        architectures.empty() ? default_architecture : architectures[std::min(i, architectures.size() - 1)];
    const auto device_of = [&](std::size_t index) { return wanted.devices.empty() ? 0 : wanted.devices.at(index); };
    std::uint64_t bytes = 0;  // A card that is named twice has room for both.
    for (std::size_t j = 0; j < wanted.vram.size(); ++j) bytes += device_of(j) == device_of(i) ? wanted.vram[j] : 0;
    host.gpus.push_back(imagined_gpu(architecture, bytes));
    host.gpus.back().device = device_of(i);
  }
  // With room for the system besides, so that this is the plan of `serve --ram` on a machine that has enough.
  if (wanted.ram) host.free_ram_bytes = std::numeric_limits<std::int64_t>::max();
  return host;
}

}  // namespace

void show_plan(const model_settings& settings, const plan_options& options) {
  engine_options model = with_given_profile(settings);
  const gguf::model file = open_for_planning(model);
  const machine host = assumed_machine(model.wishes, options.architectures);
  if (settings.caps.any()) model.wishes = expert_capper(file, host, model.wishes).apply(settings.caps, std::cerr);
  const plan chosen = make_plan(file, host, model.wishes);
  if (options.json) {
    std::cout << json::serialize(plan_json(chosen)) << '\n';
  } else {
    print_plan(std::cout, chosen);
  }
}

}  // namespace moraine::server
