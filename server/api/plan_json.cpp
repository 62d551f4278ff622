#include "api/plan_json.hpp"

#include "moraine/text/utf8.hpp"
#include "options/values.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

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
          {"image_max_tokens", chosen.picture_tokens},
          {"devices", std::move(devices)},
          {"cpu_stages", std::move(cpu_stages)},
          {"ram", to_json(chosen.ram)},
          {"reasons", to_json(chosen.reasons)},
          {"given_up", to_json(chosen.given_up)}};
}

}  // namespace moraine::server
