#include "cli/check_report.hpp"

#include <format>

#include "api/plan_json.hpp"
#include "moraine/core/base.hpp"
#include "options/version.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

std::string in_gib(std::uint64_t bytes) { return std::format("{:.2f} GiB", static_cast<double>(bytes) / detail::gib); }

std::string phases_of(const part_verdict& wrong) {
  return wrong.steps_pass() ? "a prompt" : wrong.prompt_passes() ? "steps" : "a prompt and steps";
}

std::string formats_after(const part_verdict& each) { return each.formats.empty() ? "" : " (" + each.formats + ')'; }

std::string pc_in_words(const machine_report& pc) {
  const machine& host = pc.host;
  std::string text = std::format("CPU      {} cores with {}\n", host.cores, pc.instruction_set);
  text += std::format("RAM      {} free, read at {:.1f} GB/s", in_gib(host.free_ram_bytes), host.ram_rate / 1e9);
  if (host.commit_bytes) text += std::format("; Windows will commit {} more", in_gib(*host.commit_bytes));
  text +=
      std::format("\nDisk     {:.2f} GB/s, and {:.0f} small reads a second\n", host.disk_rate / 1e9, host.disk_reads);
  for (std::size_t i = 0; i < pc.gpus.size(); ++i) {
    const gpu_info& card = host.gpus[i];
    const gpu_rates& rates = pc.gpus[i];
    text += std::format("GPU {:<5}{} (sm_{}), {} multiprocessors; a driver for CUDA {}.{}{}\n", card.device, card.name,
                        card.architecture, card.multiprocessors, pc.cuda_version / 1000, pc.cuda_version % 1000 / 10,
                        card.drives_display ? ", with a watchdog" : "");
    text += std::format("VRAM     {} free, read at {:.0f} GB/s\n", in_gib(card.free_bytes), rates.vram / 1e9);
    text += std::format("Link     {:.1f} GB/s by copy, {:.1f} by a kernel, and {:.1f} beside the CPU's {:.1f}\n",
                        rates.link_by_copy / 1e9, rates.link_by_mapped_read / 1e9, card.rates.link_beside_cpu / 1e9,
                        card.rates.cpu_beside_link / 1e9);
    text += std::format("Launch   seen after {:.0f} us", rates.launch_seconds * 1e6);
    if (rates.hardware_scheduling)
      text += *rates.hardware_scheduling ? "; hardware scheduling is on" : "; hardware scheduling is off";
    text += '\n';
    if (const auto& budgets = card.budgets) {
      text += std::format("Budgets  {} of VRAM and {} of pinned RAM; {} display\n", in_gib(budgets->vram_bytes),
                          in_gib(budgets->pinned_bytes), budgets->has_display ? "with a" : "no");
    }
  }
  return text;
}

double worse(double error, double other) { return std::isnan(other) ? other : std::max(error, other); }

/// One line for each kind of part.
std::string run_in_words(const std::string& subject, const run_report& run) {
  std::string text = std::format("\n{:<37}{:>7}{:>8}{:>8}\n", subject + run.name, "checked", "prompt", "steps");
  std::vector<std::string_view> done;
  for (const part_verdict& first : run.parts) {
    if (std::ranges::count(done, first.part) > 0) continue;
    done.push_back(first.part);
    int count = 0, wrong = 0;
    double prompt = 0, steps = 0;
    for (const part_verdict& each : run.parts) {
      if (each.part != first.part) continue;
      ++count;
      wrong += !each.passes();
      prompt = worse(prompt, each.prompt_error);
      steps = worse(steps, each.step_error);
    }
    text += std::format("  {:<35}{:>7}{:>7.2f}%{:>7.2f}%  {}\n", first.part, count, 100 * prompt, 100 * steps,
                        wrong == 0 ? "ok" : std::format("{} WRONG", wrong));
  }
  if (run.in_vram + run.in_ram + run.on_ssd > 0) {
    text += std::format("  Experts came from VRAM {} times, from RAM {} and from the SSD {}.\n", run.in_vram,
                        run.in_ram, run.on_ssd);
  }
  if (run.layers_left > 0)
    text += std::format("  The last {} layers were not checked, for lack of time.\n", run.layers_left);
  return text;
}

json::object pc_json(const machine_report& pc) {
  json::array gpus;
  for (std::size_t i = 0; i < pc.gpus.size(); ++i) {
    const gpu_info& card = pc.host.gpus[i];
    const gpu_rates& rates = pc.gpus[i];
    json::object gpu{{"device", card.device},
                     {"name", card.name},
                     {"arch", "sm_" + std::to_string(card.architecture)},
                     {"multiprocessors", card.multiprocessors},
                     {"watchdog", card.drives_display},
                     {"free_bytes", card.free_bytes},
                     {"vram_gb_s", rates.vram / 1e9},
                     {"link_copy_gb_s", rates.link_by_copy / 1e9},
                     {"link_mapped_gb_s", rates.link_by_mapped_read / 1e9},
                     {"link_beside_cpu_gb_s", card.rates.link_beside_cpu / 1e9},
                     {"cpu_beside_link_gb_s", card.rates.cpu_beside_link / 1e9},
                     {"launch_us", rates.launch_seconds * 1e6}};
    if (rates.hardware_scheduling) gpu["hardware_scheduling"] = *rates.hardware_scheduling;
    if (const auto& budgets = card.budgets) {
      gpu["budgets"] = json::object{{"vram_bytes", budgets->vram_bytes},
                                    {"pinned_bytes", budgets->pinned_bytes},
                                    {"display", budgets->has_display}};
    }
    gpus.emplace_back(std::move(gpu));
  }
  json::object all{{"system", pc.system},
                   {"cores", pc.host.cores},
                   {"instruction_set", pc.instruction_set},
                   {"free_ram_bytes", pc.host.free_ram_bytes},
                   {"ram_gb_s", pc.host.ram_rate / 1e9},
                   {"disk_gb_s", pc.host.disk_rate / 1e9},
                   {"disk_reads_s", pc.host.disk_reads},
                   {"cuda_version", pc.cuda_version},
                   {"gpus", std::move(gpus)}};
  if (pc.host.commit_bytes) all["commit_bytes"] = *pc.host.commit_bytes;
  return all;
}

json::value finite_or_null(double error) { return std::isfinite(error) ? json::value(error) : json::value(); }

json::object run_json(const run_report& run) {
  json::array parts;
  for (const part_verdict& each : run.parts) {
    parts.emplace_back(json::object{{"layer", each.layer},
                                    {"part", each.part},
                                    {"formats", each.formats},
                                    {"prompt_error", finite_or_null(each.prompt_error)},
                                    {"step_error", finite_or_null(each.step_error)},
                                    {"passed", each.passes()}});
  }
  return {{"name", run.name},
          {"experts", json::object{{"vram", run.in_vram}, {"ram", run.in_ram}, {"ssd", run.on_ssd}}},
          {"layers_left", run.layers_left},
          {"parts", std::move(parts)}};
}

}  // namespace

std::vector<std::string> check_report::wrong() const {
  std::vector<std::string> names;
  for (const run_report& run : kernels) {
    for (const part_verdict& each : run.parts) {
      if (each.passes()) continue;
      std::string name = std::format("kernels of {}{} in {}", each.part, formats_after(each), phases_of(each));
      if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    }
  }
  if (encoder && !encoder->passes()) names.emplace_back("kernels of the picture encoder");
  if (!layers) return names;
  for (const part_verdict& each : layers->parts) {
    if (!each.passes())
      names.push_back(
          std::format("layer {}'s {}{} in {}", each.layer, each.part, formats_after(each), phases_of(each)));
  }
  return names;
}

std::string check_report::as_text() const {
  std::string text = std::format("Moraine {} on {}\n", version, pc->system) + pc_in_words(*pc);
  if (trouble) text += "No GPU   " + *trouble + '\n';
  if (model) {
    text += std::format("\nModel    {}, {} layers of width {}, with {} experts each\n", model->architecture,
                        model->layers, model->width, model->experts);
  }
  if (served) text += describe(*served);
  for (const run_report& run : kernels) text += run_in_words("Kernels, ", run);
  if (layers) text += run_in_words("The model, ", *layers);
  if (encoder) {
    text += std::format("\n{:<37}{:>7}{:>7.2f}%{:>8}  {}\n", "The picture encoder", 1, 100 * encoder->error, "",
                        encoder->passes() ? "ok" : "WRONG");
  }
  text += '\n';
  const std::vector<std::string> names = wrong();
  for (const std::string& name : names) text += "WRONG    " + name + '\n';
  return text + (!names.empty() ? "FAILED\n" : finished ? "Passed\n" : "Not finished\n");
}

json::object check_report::as_json() const {
  const std::vector<std::string> names = wrong();
  json::array runs;
  for (const run_report& run : kernels) runs.emplace_back(run_json(run));
  json::object all{{"version", version},
                   {"passed", finished && names.empty()},
                   {"wrong", json::array(names.begin(), names.end())},
                   {"pc", pc_json(*pc)},
                   {"kernels", std::move(runs)}};
  if (trouble) all["gpu_trouble"] = *trouble;
  if (model) {
    all["model"] = json::object{{"architecture", model->architecture},
                                {"layers", model->layers},
                                {"width", model->width},
                                {"experts", model->experts}};
  }
  if (served) all["plan"] = plan_json(*served);
  if (layers) all["layers"] = run_json(*layers);
  if (encoder) all["encoder"] = json::object{{"error", finite_or_null(encoder->error)}, {"passed", encoder->passes()}};
  return all;
}

}  // namespace moraine::server
