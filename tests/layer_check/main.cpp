// Checks a run of any size layer by layer. The twin's logits barely notice a wrong expert, so each mixer's and each
// expert block's output is compared with a reference that gets the same input and the same choices.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>

#include "moraine/check/reference.hpp"
#include "moraine/cpu/worker_pool.hpp"
#include "moraine/engine/runner/runner.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

constexpr double limit = 0.03;  // Relative RMS. Rounding the activations to 8 bits costs about a third of it.
constexpr int checked_prompt_rows = 8;
constexpr int first_token = 1000;
constexpr int skipped_exit_code = 77;

/// Relative RMS errors, for the two kinds of rows.
struct distance {
  double prompt, decode;

  distance(const table& got, const table& expected, checked_rows rows)
      : prompt(between(got, expected, 0, rows.decoded - rows.first)),
        decode(between(got, expected, rows.decoded - rows.first, rows.count())) {}

  /// The errors of 4-bit codes cannot be reproduced, as the least difference changes a code. Their size can.
  bool passes(const distance& rounding) const {
    return prompt <= limit + rounding.prompt && decode <= limit + rounding.decode;
  }

 private:
  static double between(const table& got, const table& expected, int first, int end) {
    double errors = 0, squares = 0;
    for (std::int64_t i = at(first, got.width); i < at(end, got.width); ++i) {
      errors += std::pow(got.values[i] - expected.values[i], 2);
      squares += std::pow(expected.values[i], 2);
    }
    return std::sqrt(errors / squares);
  }
};

/// How far the engine's output of one block is from the reference, and from the reference with its fault.
struct verdict {
  distance right, faulty, rounding;

  verdict(const table& got, const block_outputs& expected, checked_rows rows)
      : right(got, expected.right, rows),
        faulty(got, expected.faulty, rows),
        rounding(expected.rounded.value_or(expected.right), expected.right, rows) {}
};

struct layer_verdicts {
  bool recurrent, has_experts;
  verdict mixer, feed_forward;
};

layer_verdicts judge(const reference_layer& layer, kv_format kv, checked_rows rows) {
  return {layer.recurrent(),
          layer.has_experts(),
          {layer.input(probed::mixer_out, rows.first), layer.mixer(kv), rows},
          {layer.input(probed::ffn_out, rows.first), layer.feed_forward(), rows}};
}

/// The verdicts on one kind of block.
struct tally {
  const char *block, *fault;
  int layers = 0, wrong = 0, caught = 0;

  void add(const verdict& v) {
    ++layers;
    wrong += !v.right.passes(v.rounding);
    caught += !v.faulty.passes(v.rounding);
    std::printf("  %-9s %5.2f %5.2f (%5.1f) %s", block, 100 * v.right.prompt, 100 * v.right.decode,
                100 * std::max(v.faulty.prompt, v.faulty.decode), v.right.passes(v.rounding) ? "   ok" : "WRONG");
    if (v.rounding.prompt == 0) return;
    std::printf(" [4 bits cost %.2f %.2f]", 100 * v.rounding.prompt, 100 * v.rounding.decode);
  }

  bool report() const {
    std::printf("%s: %d of %d layers wrong; %s fails the check in %d\n", block, wrong, layers, fault, caught);
    return wrong == 0 && caught > 0;
  }
};

layer_record run_engine(const gguf::model& file, const plan& chosen, checked_rows rows,
                        const std::vector<int>& layers) {
  std::vector<token> tokens(rows.end);
  for (int t = 0; t < rows.end; ++t) tokens[t] = (first_token + t) % chosen.vocabulary;
  const auto engine = load_runner(file, chosen, {});
  const int sequence = engine->open();
  layer_record record;
  record.kept_from = rows.first;
  for (int l = 0; l < chosen.stages.back().first_layer + chosen.stages.back().layers; ++l) {
    if (std::ranges::count(layers, l) == 0) record.skipped_layers.insert(l);
  }
  for (int count = 0; record.position < rows.end; record.position += count) {
    count = std::clamp(rows.decoded - record.position, 1, chosen.span);
    engine->step(std::array{segment{sequence, std::span(tokens).subspan(record.position, count)}}, {.probe = &record});
  }
  return record;
}

bool check(const gguf::model& file, const machine& host, const wishes& wanted, checked_rows rows,
           std::vector<int> layers) {
  const int all_layers = read_config(file).layer_count();
  if (layers.empty()) {
    layers.resize(all_layers);
    std::iota(layers.begin(), layers.end(), 0);
  }
  if (std::ranges::max(layers) >= all_layers) throw error(message("--layers: the last layer is ", all_layers - 1));
  const plan chosen = make_plan(file, host, wanted);
  std::printf("%s", describe(chosen).c_str());
  std::fflush(stdout);
  const auto seconds = [start = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const layer_record record = run_engine(file, chosen, rows, layers);
  const double engine_seconds = seconds();

  std::printf("Error in %% of the last %d prompt rows, of the decoded rows, (and with a fault in the reference)\n",
              checked_prompt_rows);
  std::fflush(stdout);
  cpu::worker_pool pool(host.cores);
  tally delta{"DeltaNet", "a zeroed state"}, attention{"attention", "a swapped KV page"},
      moe{"MoE", "a swapped expert"}, dense{"FFN", "swapping gate and up"};
  for (const int l : layers) {
    std::printf("%2d", l);
    const auto verdicts = judge(reference_layer(file, l, record.layers.at(l), rows, pool), chosen.kv, rows);
    (verdicts.recurrent ? delta : attention).add(verdicts.mixer);
    (verdicts.has_experts ? moe : dense).add(verdicts.feed_forward);
    std::puts("");
  }
  bool passed = true;
  for (const tally& each : {delta, attention, moe, dense}) passed &= each.layers == 0 || each.report();
  std::printf("%s. Engine %.1f s, reference %.1f s\n", passed ? "Passed" : "FAILED", engine_seconds,
              seconds() - engine_seconds);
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
  std::vector<int> layers;
  wishes wanted;
  int prompt = 2300, decode = 4;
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
  app.add_option("--prompt", prompt, "Consecutive token ids; blocks are dropped from position 2,051")
      ->check(CLI::Range(2 * page_tokens + checked_prompt_rows, 1 << 20))
      ->capture_default_str();
  app.add_option("--decode", decode, "Single-token steps after them")->check(CLI::Range(1, 256))->capture_default_str();
  app.add_option("--layers", layers, "Check only these, as each takes time and RAM in proportion to the prompt")
      ->delimiter(',')
      ->check(CLI::NonNegativeNumber);
  CLI11_PARSE(app, argc, argv);

  wanted.context = wanted.context.value_or(prompt + decode);
  wanted.kv = kv_formats.at(kv);
  for (const auto& each : devices) wanted.devices.push_back(each == "cpu" ? cpu_device : std::stoi(each));
  for (const double each : vram) wanted.vram.push_back(static_cast<std::uint64_t>(each * gib));
  if (reserve) wanted.vram_reserve = *reserve * mib;
  if (ram) wanted.ram = static_cast<std::uint64_t>(*ram * gib);
  if (!devices.empty() && devices[0] != "cpu" && survey_machine({}).gpus.empty()) {
    std::puts("skipped: no GPU");
    return skipped_exit_code;
  }
  const checked_rows rows{prompt - checked_prompt_rows, prompt, prompt + decode};
  return check(gguf::model(path), survey_machine(wanted), wanted, rows, layers) ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "layer_check: %s\n", failure.what());
  return 1;
}
