// `moraine plan`: where every byte would go, from the file's header alone.
#include <boost/json/serialize.hpp>
#include <iostream>
#include <limits>

#include "commands.hpp"
#include "console.hpp"
#include "expert_caps.hpp"
#include "moraine/engine/runner.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/text/utf8.hpp"
#include "plan_json.hpp"
#include "profiles.hpp"
#include "values.hpp"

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

json::object to_json(const memory_use& use) {
  return {{"budget_bytes", use.budget},     {"used_bytes", use.used()},    {"reserve_bytes", use.reserve},
          {"overhead_bytes", use.overhead}, {"dense_bytes", use.dense},    {"sequence_bytes", use.sequences},
          {"scratch_bytes", use.scratch},   {"expert_bytes", use.experts}, {"prefix_bytes", use.prefixes}};
}

json::object to_json(const stage_plan& stage) {
  json::object entry;
  if (stage.gpu) {
    entry = to_json(stage.vram);
    entry["device"] = stage.gpu->device;
    entry["name"] = stage.gpu->name;
    entry["arch"] = "sm_" + std::to_string(stage.gpu->architecture);
    entry["expert_slots"] = stage.expert_slots;
  }
  entry["first_layer"] = stage.first_layer;
  entry["layers"] = stage.layers;
  entry["experts"] = stage.experts;
  entry["ram_slots"] = stage.ram_slots;
  return entry;
}

json::array to_json(const std::vector<std::string>& lines) {
  json::array list;
  for (const std::string& line : lines) list.emplace_back(detail::to_valid_utf8(line));
  return list;
}

}  // namespace

json::object plan_json(const plan& chosen) {
  json::array devices, cpu_stages;
  for (const stage_plan& stage : chosen.stages) (stage.gpu ? devices : cpu_stages).emplace_back(to_json(stage));
  return {{"context", chosen.context},
          {"parallel", chosen.sequences},
          {"predicted_token_ms", chosen.predicted_token_ms},
          {"batch", chosen.batch},
          {"span", chosen.span},
          {"kv", kv_names.at(static_cast<std::size_t>(chosen.kv))},
          {"kv_resident", chosen.kv_resident},
          {"threads", chosen.threads},
          {"draft_head", chosen.draft_head},
          {"draft_tokens", chosen.draft_window - 1},
          {"devices", std::move(devices)},
          {"cpu_stages", std::move(cpu_stages)},
          {"ram", to_json(chosen.ram)},
          {"reasons", to_json(chosen.reasons)},
          {"given_up", to_json(chosen.given_up)}};
}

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
