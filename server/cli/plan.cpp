// `moraine plan`: where every byte would go, from the file's header alone.
#include <boost/json/serialize.hpp>
#include <iostream>
#include <limits>

#include "api/plan_json.hpp"
#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "moraine/model/summary.hpp"
#include "options/console.hpp"
#include "options/values.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr int default_architecture = 86;

/// This machine, but for the memories whose sizes are given.
machine assumed_machine(const gguf::model& file, const wishes& wanted, const std::vector<int>& architectures) {
  const bool imagined = !wanted.vram.empty() && wanted.devices != std::vector{cpu_device};
  machine host = imagined ? survey_machine({.devices = {cpu_device}}) : survey_machine(file, wanted);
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

/// As an engine with these options would see it, and with the same warnings.
gguf::model open_with_head(const engine_options& options) {
  gguf::model file(options.model);
  std::vector<std::string> warnings;
  if (options.wishes.drafts && options.wishes.draft_head) warnings = add_draft_head(file, options.draft_head);
  std::ranges::move(check_model(file).warnings, std::back_inserter(warnings));
  for (const std::string& text : warnings) std::cerr << "warning: " + text + '\n';
  return file;
}

/// An engine checks the template before it plans, and this plan may be for another machine.
void check_template(const engine_options& model) try {
  const engine unloaded({.model = model.model,
                         .wishes = {.devices = {cpu_device}, .drafts = false},
                         .chat_template = model.chat_template,
                         .start_unloaded = true});
} catch (const does_not_fit&) {
  return;
}

}  // namespace

void show_plan(const model_settings& settings, const plan_options& options) {
  const engine_options model = with_given_profile(settings);
  const gguf::model file = open_with_head(model);
  if (model.chat_template) check_template(model);
  const machine host = assumed_machine(file, model.wishes, options.architectures);
  const plan chosen = make_plan(file, host, model.wishes);
  if (options.json) {
    std::cout << json::serialize(plan_json(chosen)) << '\n';
  } else {
    print_plan(std::cout, chosen);
  }
}

}  // namespace moraine::server
