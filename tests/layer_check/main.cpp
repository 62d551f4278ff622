// The layer check of `moraine check`, with a prompt of any length, and with every layer's figures.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "moraine/check/layers.hpp"
#include "moraine/model/summary.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

constexpr int skipped_exit_code = 77;

/// The verdicts on one kind of part.
struct tally {
  int layers = 0, wrong = 0, faults = 0, seen = 0;
};

bool check(const gguf::model& file, const machine& host, const wishes& wanted, const layer_trial& trial) {
  const int layers = check_model(file).layers;
  if (std::ranges::any_of(trial.layers, [&](int layer) { return layer >= layers; }))
    throw error(message("--layers: the last layer is ", layers - 1));
  const plan chosen = make_plan(file, host, wanted);
  std::printf("%sError in %% of the last %d prompt rows, and of the decoded rows", describe(chosen).c_str(),
              layer_trial::checked_prompt_rows);
  std::fflush(stdout);
  const trial_report report = run_trial(file, chosen, trial, [](const char*, double) {});

  std::map<std::string, tally> tallies;
  for (std::size_t i = 0; i < report.parts.size(); ++i) {
    const part_verdict& each = report.parts[i];
    if (i == 0 || each.layer != report.parts[i - 1].layer) std::printf("\n%2d", each.layer);
    std::printf("  %s %.2f %.2f%s", each.part.c_str(), 100 * each.prompt_error, 100 * each.step_error,
                each.passes() ? "" : " WRONG");
    tally& own = tallies[each.part];
    own = {own.layers + 1, own.wrong + !each.passes(), own.faults + report.sees_fault[i].has_value(),
           own.seen + report.sees_fault[i].value_or(false)};
  }
  bool passed = true;
  for (const auto& [part, each] : tallies) {
    std::printf("\n%s: %d of %d wrong", part.c_str(), each.wrong, each.layers);
    if (each.faults > 0) std::printf("; a fault in the reference fails the check in %d", each.seen);
    passed &= each.wrong == 0 && (each.faults == 0 || each.seen > 0);
  }
  std::puts(passed ? "\nPassed" : "\nFAILED");
  return passed;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, kv_format> kv_formats{
      {"f16", kv_format::f16}, {"int8", kv_format::int8}, {"k8v4", kv_format::k8v4}, {"q4_0", kv_format::q4_0}};
  std::string path, kv = "f16";
  std::vector<std::string> devices;
  std::vector<double> vram;
  std::optional<double> ram;
  std::optional<std::uint64_t> reserve;
  wishes wanted;
  layer_trial trial{.prompt = 2300, .repeats = false};
  CLI::App app("Compares each layer of a run with a plain reference, within 3% relative RMS.");
  app.add_option("-m,--model", path, "A GGUF file")->required();
  app.add_option("--device", devices, "cpu, or GPUs' numbers (default: the first GPU, if there is one)")
      ->delimiter(',')
      ->check(CLI::IsMember({"cpu"}) | CLI::NonNegativeNumber);
  app.add_option("--vram", vram, "GiB that the engine may use on each")->delimiter(',')->check(CLI::PositiveNumber);
  app.add_option("--vram-reserve", reserve, "MiB to leave free on each");
  app.add_option("--ram", ram, "GiB that the engine may use")->check(CLI::PositiveNumber);
  app.add_option("--kv", kv, "How keys and values are stored")->check(CLI::IsMember(kv_formats))->capture_default_str();
  app.add_option("--kv-resident", wanted.kv_resident, "Tokens of KV in VRAM, with all of it in RAM");
  app.add_option("--prefill-batch", wanted.prefill_batch, "Rows that pass through a mixer at once");
  app.add_option("--context", wanted.context, "Tokens to plan for (default: those of the run)");
  app.add_option("--prompt", trial.prompt, "Consecutive token ids; blocks are dropped from position 2,051")
      ->check(CLI::Range(2 * page_tokens + layer_trial::checked_prompt_rows, 1 << 20))
      ->capture_default_str();
  app.add_option("--decode", trial.decode, "Tokens after them, in steps")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  app.add_option("--layers", trial.layers, "Check only these, as each takes time and RAM in proportion to the prompt")
      ->delimiter(',')
      ->check(CLI::NonNegativeNumber);
  CLI11_PARSE(app, argc, argv);

  wanted.context = wanted.context.value_or(trial.prompt + trial.decode);
  wanted.kv = kv_formats.at(kv);
  for (const auto& each : devices) wanted.devices.push_back(each == "cpu" ? cpu_device : std::stoi(each));
  for (const double each : vram) wanted.vram.push_back(static_cast<std::uint64_t>(each * gib));
  if (reserve) wanted.vram_reserve = *reserve * mib;
  if (ram) wanted.ram = static_cast<std::uint64_t>(*ram * gib);
  if (!devices.empty() && devices[0] != "cpu" && survey_machine({}).gpus.empty()) {
    std::puts("skipped: no GPU");
    return skipped_exit_code;
  }
  return check(gguf::model(path), survey_machine(wanted), wanted, trial) ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "layer_check: %s\n", failure.what());
  return 1;
}
