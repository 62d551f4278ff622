// `moraine plan`: where every byte would go and how fast that would be, from the file's header alone.
#include <boost/json/serialize.hpp>
#include <iostream>
#include <limits>

#include "api/plan_json.hpp"
#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "hub/commands.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/vision/encoder.hpp"
#include "options/console.hpp"
#include "options/estimate.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// An engine checks the template before it plans, and this plan may be for another machine.
void check_template(const engine_options& model) try {
  const engine unloaded({.model = model.model,
                         .wishes = {.devices = {cpu_device}, .drafts = false, .pictures = false},
                         .chat_template = model.chat_template,
                         .start_unloaded = true});
} catch (const does_not_fit&) {
  return;
}

/// This machine, but for what the flags describe. `on_disk` is null for a model that is not here.
machine assumed_machine(const gguf::model* on_disk, const wishes& wanted, const other_pc& pc) {
  machine host = pc.is_described(wanted) ? pc.imagine(wanted)
                 : on_disk               ? survey_machine(*on_disk, wanted)
                                         : survey_machine(wanted);
  if (wanted.ram) {
    // With room for the system besides, so that this is the plan of `serve --ram` on a machine that has enough.
    host.free_ram_bytes = std::numeric_limits<std::int64_t>::max();
    host.commit_bytes.reset();
  }
  pc.apply_rates(host);
  return host;
}

json::object rates_json(const machine& host, const plan& chosen) {
  json::array devices;
  for (const stage_plan& stage : chosen.stages) {
    if (!stage.gpu) continue;
    devices.emplace_back(json::object{{"multiprocessors", stage.gpu->multiprocessors},
                                      {"vram_gb_s", stage.gpu->bytes_per_second / 1e9},
                                      {"link_gb_s", stage.gpu->rates.link / 1e9}});
  }
  return {{"devices", std::move(devices)},
          {"ram_gb_s", host.ram_rate / 1e9},
          {"disk_gb_s", host.disk_rate / 1e9},
          {"disk_reads_s", host.disk_reads}};
}

std::string speed_in_words(const speed_estimate& speed, const machine& host, const plan& chosen) {
  std::string text = std::format("Answers  about {} tokens a second\n", roughly(speed.decode));
  for (const prompt_speed& each : speed.prompts) {
    text += std::format("{:<8} a prompt of {} tokens in about {} s, which is {} a second\n",
                        &each == speed.prompts.data() ? "Reads" : "", each.tokens,
                        roughly(each.tokens / each.per_second), roughly(each.per_second));
  }
  text += "Given    ";
  for (const stage_plan& stage : chosen.stages) {
    if (const auto& gpu = stage.gpu) {
      text += std::format("{} multiprocessors, VRAM at {:.0f} GB/s and a link of {:.0f}; ", gpu->multiprocessors,
                          gpu->bytes_per_second / 1e9, gpu->rates.link / 1e9);
    }
  }
  return text + std::format("RAM at {:.0f} GB/s and a disk of {:.1f} GB/s\n{}. `moraine bench` measures them.\n",
                            host.ram_rate / 1e9, host.disk_rate / 1e9, estimate_caveat);
}

void show(const gguf::model& file, const wishes& wanted, const plan_options& options) {
  const gguf::model* on_disk = options.remote ? nullptr : &file;
  machine host = assumed_machine(on_disk, wanted, options.pc);
  plan chosen = make_plan(file, host, wanted);
  if (!options.pc.is_described(wanted)) {
    time_machine(host, chosen.threads, on_disk);
    options.pc.apply_rates(host);
  }
  for (stage_plan& stage : chosen.stages) {
    if (stage.gpu) assume_mid_range(*stage.gpu, options.pc, wanted);
  }
  const speed_estimate speed = estimate_speed(file, host, chosen);
  if (options.json) {
    json::object all = plan_json(chosen), estimate = estimate_json(speed);
    estimate["given"] = rates_json(host, chosen);
    all["estimate"] = std::move(estimate);
    std::cout << json::serialize(all) << '\n';
  } else {
    print_plan(std::cout, chosen);
    std::cout << '\n' + speed_in_words(speed, host, chosen);
  }
}

}  // namespace

gguf::model open_with_companions(engine_options& options) {
  gguf::model file(options.model);
  if (options.ngram_table) add_ngram_table(file, *options.ngram_table);
  std::vector<std::string> warnings;
  if (options.wishes.drafts && options.wishes.draft_head) warnings = add_draft_head(file, options.draft_head);
  std::ranges::move(check_model(file).warnings, std::back_inserter(warnings));
  if (options.wishes.pictures) {
    found_encoder found = find_encoder(file, options.mmproj);
    options.wishes.encoder = std::move(found.encoder);
    std::ranges::move(found.warnings, std::back_inserter(warnings));
  }
  for (const std::string& text : warnings) std::cerr << "warning: " + text + '\n';
  return file;
}

void show_plan(const model_settings& settings, const plan_options& options) {
  if (options.remote) {
    const engine_options& model = settings.engine;
    const bool drafts = model.wishes.drafts && model.wishes.draft_head;
    return hub::with_headers(model.model.string(), drafts && !model.draft_head, [&](gguf::model& file) {
      if (model.ngram_table) add_ngram_table(file, *model.ngram_table);
      if (drafts && model.draft_head) add_draft_head(file, model.draft_head);
      wishes wanted = model.wishes;
      if (wanted.pictures && model.mmproj) wanted.encoder = find_encoder(file, model.mmproj).encoder;
      show(file, wanted, options);
    });
  }
  engine_options model = with_given_profile(settings);
  const gguf::model file = open_with_companions(model);
  if (model.chat_template) check_template(model);
  show(file, model.wishes, options);
}

}  // namespace moraine::server
