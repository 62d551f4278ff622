// The entries about the server, its clients and their answers.
#include "api/fields.hpp"
#include "api/settings.hpp"
#include "strata/translation.hpp"

namespace moraine::server::strata {

void translation::read_serving() {
  honour("host", host_value, "--host", serving_.host);
  honour("port", port_value, "--port", serving_.port);
  if (auto name = entries_.take("model_name"); name && !name->empty() && !given("--alias"))
    serving_.model_id = std::move(name);
  constexpr value_kind<int> body_value{"", "a number above 0", parse_integer<1>};
  if (const auto size = entries_.take("STRATA_MAX_BODY_MIB", body_value); size && !given("--max-body")) {
    serving_.limits.body_bytes = *size * detail::mib;
  }
}

void translation::read_unloading() {
  model_.engine.start_unloaded = !is_off(entries_.take("lazy_load").value_or(""));
  constexpr value_kind<double> seconds_value{"", "seconds, from 0 to 1000000", parse_number<0.0, 1e6>};
  if (const auto seconds = entries_.take("idle_unload_s", seconds_value); seconds > 0 && !given("--idle-unload")) {
    serving_.idle_unload = std::chrono::ceil<std::chrono::seconds>(std::chrono::duration<double>(*seconds));
  }
  serving_.least_free_vram = take_mebibytes("min_free_vram_mib").value_or(0);
}

void translation::read_access() {
  access_rules& rules = serving_.access;
  for (const std::string name : {"STRATA_API_KEY", "api_key"}) {
    const auto keys = entries_.take(name);
    if (!keys || serving_.keyless || !rules.keys.empty() || (name == "api_key" && keys->empty())) continue;
    serving_.keyless = *keys == "none";
    if (!serving_.keyless) rules.keys = parse_keys(*keys, message(source_.file.string(), ": ", name));
  }
  const auto extend = [&](std::vector<std::string>& list, const char* name, auto kind) {
    if (auto more = entries_.take(name, kind)) std::ranges::move(*more, std::back_inserter(list));
  };
  for (const auto* name : {"STRATA_ALLOWED_HOSTS", "allowed_hosts"}) extend(rules.hosts, name, hosts_value);
  for (const auto* name : {"trusted_origins", "cors_origins"}) extend(rules.origins, name, origins_value);
}

void translation::read_answers() {
  json::object& defaults = serving_.request_defaults;
  if (const json_field given_sampling = config_["sampling"]) {
    entries_.take("sampling");
    constexpr std::array known{"temperature",
                               "top_k",
                               "top_p",
                               "min_p",
                               "presence_penalty",
                               "frequency_penalty",
                               "repeat_penalty",
                               "repetition_penalty",
                               "penalty_last_n",
                               "repeat_last_n",
                               "seed"};
    for (const auto& [name, value] : given_sampling.object()) {
      if (std::ranges::find(known, name) == known.end()) {
        warn("sampling " + quote(name), "Moraine has no such default, so answers may differ");
      } else {
        // Under either name Strata's penalty has llama.cpp's window.
        defaults[name == "penalty_last_n"       ? "repeat_last_n"
                 : name == "repetition_penalty" ? "repeat_penalty"
                                                : name] = value;
      }
    }
    const json::value chosen = defaults;
    check(read_sampling(fields(chosen, "sampling")));
  }
  for (const auto* name : {"reasoning_effort", "--reasoning-effort"}) {
    if (const auto effort = entries_.take(name, value_kind<std::string>{"", "a level such as low", parse_word})) {
      defaults["reasoning_effort"] = *effort;
      const boost::json::value alone = boost::json::object{{name, *effort}};
      read_effort(fields(alone), name);  // Or else every chat would be refused.
    }
  }
  if (const auto budget = entries_.take("reasoning_budget_tokens", amount_value); budget > 0) {
    defaults["reasoning_budget_tokens"] = *budget;
  }
  if (!is_off(entries_.take("return_progress").value_or(""))) defaults["return_progress"] = true;
  if (entries_.take("--eos-ids").value_or("248044,248046") != "248044,248046") {
    warn("--eos-ids", "answers end at the model's own end tokens");
  }
  for (const auto* name : {"--adapt-every", "--adapt-swaps", "--prompt-cache"}) {
    const auto found = entries_.remaining().find(name);
    if (found == entries_.remaining().end() || (found->second != "0" && found->second != "100000")) continue;
    entries_.take(name);
    if (!wanted_.deterministic) warn(name, "the caches stay on; --deterministic makes the text repeat");
  }
  std::error_code absent;
  if (const auto shared = fs::path(source_.file).replace_extension(".shared-settings.json"); exists(shared, absent)) {
    warn(shared.filename().string(), "its chat defaults do not apply, so answers may differ");
  }
}

}  // namespace moraine::server::strata
