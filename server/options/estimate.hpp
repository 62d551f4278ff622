// How `plan` and `models` put an estimate of speed.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <cmath>
#include <format>

#include "moraine/plan/speed.hpp"

namespace moraine::server {

inline constexpr std::string_view estimate_caveat = "Speeds are estimates, and untested on GeForce cards";

/// With two digits that count. `value` must be above 0.
inline std::string roughly(double value) {
  const int digits = static_cast<int>(std::floor(std::log10(value))) + 1;
  const double unit = std::pow(10, digits - 2);
  return std::format("{:.{}f}", std::round(value / unit) * unit, std::max(0, 2 - digits));
}

inline boost::json::object estimate_json(const speed_estimate& speed) {
  namespace json = boost::json;
  json::object prompts;
  for (const prompt_speed& each : speed.prompts) prompts[std::to_string(each.tokens)] = each.per_second;
  return {
      {"answer_per_second", speed.decode},
      {"prompt_per_second", std::move(prompts)},
      {"experts", json::object{{"vram", speed.experts.vram}, {"ram", speed.experts.ram}, {"ssd", speed.experts.ssd}}}};
}

}  // namespace moraine::server
