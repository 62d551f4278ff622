#pragma once

#include "moraine/check/ceilings.hpp"
#include "moraine/check/driver_advice.hpp"
#include "moraine/check/layers.hpp"
#include "moraine/check/sample_model.hpp"
#include "moraine/model/weights.hpp"
#include "moraine/os/graphics.hpp"
#include "moraine/os/process.hpp"
#include "moraine/plan/speed.hpp"

namespace moraine {
namespace detail {
namespace {

/// The name of a file that goes when this does.
class passing_file {
 public:
  explicit passing_file(const std::filesystem::path& folder)
      : path_(folder / message("check-", std::random_device{}(), ".gguf")) {
    os::create_private_folders(folder);
  }
  passing_file(const passing_file&) = delete;
  passing_file& operator=(const passing_file&) = delete;
  ~passing_file() {
    std::error_code ignored;
    remove(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Random, as a file system may compress.
void write_noise(const std::filesystem::path& path) {
  constexpr int pieces = 128, words = mib / sizeof(float);
  gguf_writer out(path, {}, std::array{gguf::tensor{"noise", {words, pieces, 1, 1}, format_id::f32}});
  std::vector<std::uint32_t> piece(words);
  std::ranges::generate(piece, std::mt19937(std::random_device{}()));
  for (int i = 0; i < pieces; ++i) out.write(std::as_bytes(std::span(piece)));
  out.commit();
}

std::vector<format_id> formats_in(const gguf::model* file) {
  std::vector<format_id> found;
  for (const format_info& format : format_table) {
    const auto has = [&](const gguf::tensor& each) { return each.format == format.id && each.shape[1] > 1; };
    if (!file || std::ranges::any_of(file->tensors(), has)) found.push_back(format.id);
  }
  return found;
}

/// Narrows the wishes until a quarter of the experts or more are outside VRAM.
plan plan_beyond_vram(const gguf::model& file, const machine& host, wishes& wanted) {
  plan chosen = make_plan(file, host, wanted);
  wanted.context = chosen.context;
  const model_config c = read_config(file, wanted.yarn_factor);
  if (count_experts(chosen).vram <= c.all_experts() / 4 * 3) return chosen;
  int on_card = 0;
  for (const stage_plan& stage : chosen.stages) on_card = std::max(on_card, stage.expert_slots);
  auto memory = arena::counting();
  const auto layers = bind_weights(file, c, {}, memory).experts;
  wanted.vram_experts = static_cast<int>(slot_bytes(layers, on_card) / 3 / largest_expert(layers));
  return make_plan(file, host, wanted);
}

/// The same, with a sixteenth or more on the disk.
plan plan_with_every_tier(const gguf::model& file, const machine& host, wishes wanted) {
  plan chosen = plan_beyond_vram(file, host, wanted);
  const expert_counts counts = count_experts(chosen);
  if (counts.ssd >= (counts.vram + counts.ram + counts.ssd) / 16) return chosen;
  double slots = 0;
  for (const stage_plan& stage : chosen.stages) slots += stage.ram_slots;
  wanted.expert_ram = static_cast<std::uint64_t>(0.75 * counts.ram / slots * static_cast<double>(chosen.ram.experts));
  return make_plan(file, host, wanted);
}

}  // namespace
}  // namespace detail

std::optional<std::string> gpu_trouble() {
  using namespace detail;
  if (!os::has_nvidia_card()) return std::nullopt;
#ifdef MORAINE_WITH_CUDA
  const cuda::versions installed = cuda::installed_versions();
  if (auto advice = driver_advice(installed.driver, installed.runtime)) return advice;
  try {
    cuda::survey(0);
    return std::nullopt;
  } catch (const unsupported& refusal) {
    return refusal.what();
  }
#else
  return "this build has no CUDA backend, so it cannot use this PC's NVIDIA card";
#endif
}

machine_report measure_machine(const wishes& wanted, const gguf::model* file, const std::filesystem::path& folder) {
  using namespace detail;
  const auto set = std::min(cpu::best_instruction_set(),
                            wanted.only_avx2 ? cpu::instruction_set::avx2 : cpu::instruction_set::avx512_vnni);
  machine_report report{os::system_name(), cpu::name_of(set), 0, survey_machine(wanted), {}};
  machine& host = report.host;
  {
    cpu::worker_pool workers(std::min(wanted.threads.value_or(host.cores), host.cores));
    const os::pages pool = touched_pool(workers, std::clamp(host.free_ram_bytes / 4 / mib * mib, mib, 512 * mib));
    host.ram_rate = ram_read_rate(workers, pool);
#ifdef MORAINE_WITH_CUDA
    report.cuda_version = cuda::installed_versions().driver;
    for (const gpu_info& card : host.gpus) report.gpus.push_back(measure_gpu(card.device, pool));
#endif
  }
  if (file) {
    measure_disk_rates(host, *file);
  } else {
    const passing_file noise(folder);
    write_noise(noise.path());
    measure_disk_rates(host, gguf::model(noise.path()));
  }
  return report;
}

std::vector<run_report> check_kernels(const wishes& wanted, const gguf::model* file,
                                      const std::filesystem::path& folder, const check_progress& progress) {
  using namespace detail;
  const passing_file written(folder);
  sample_model(formats_in(file)).write(written.path());
  const gguf::model sample(written.path());
  wishes own{.devices = wanted.devices, .context = 512, .kv = wanted.kv, .threads = wanted.threads, .prefix_ram = 0};
  own.deterministic = wanted.deterministic;
  own.only_avx2 = wanted.only_avx2;
  own.multiprocessors = wanted.multiprocessors;
  const machine host = survey_machine(own);
  std::vector<run_report> runs;
  const auto run = [&](const char* name, const plan& chosen, const layer_trial& trial) {
    const auto share_of_all = [&](std::string_view activity, double share) {
      const double done = static_cast<double>(runs.size()) + (activity == "loading" ? 0 : share);
      progress("checking kernels", done / (host.gpus.empty() ? 2 : 4));
    };
    runs.push_back(run_trial(sample, chosen, trial, share_of_all));
    runs.back().name = name;
  };

  // Exact products take the short prompts. The long one is long enough for plain products, even of the experts.
  own.exact_weights = true;
  run("in the fastest tier", make_plan(sample, host, own), {.prompt = 150});
  if (!host.gpus.empty()) own.kv_resident = 128;
  plan tiered = plan_with_every_tier(sample, host, own);
  tiered.exact_weights = wanted.exact_weights;
  for (stage_plan& stage : tiered.stages) stage.plain_tokens = stage.gpu && !wanted.exact_weights ? 64 : 0;
  run("through every tier", tiered, {.prompt = 320});
  if (host.gpus.empty()) return runs;
  // With no expert left to the CPU, graphs that fetch experts must give what a run without graphs does.
  own.deterministic = true;
  run("without the CPU", plan_with_every_tier(sample, host, own), {.prompt = 150, .layers = {0}});
  run("with experts fetched ahead", plan_beyond_vram(sample, host, own), {.prompt = 150});  // Only if RAM has all.
  return runs;
}

run_report check_layers(const gguf::model& file, const machine& host, const wishes& wanted,
                        const check_progress& progress) {
  const detail::layer_trial trial{.seconds = 80};
  wishes own = wanted;
  own.pictures = false;
  if (own.context) own.context = std::max(*own.context, trial.prompt + trial.decode);
  const plan chosen = detail::plan_with_every_tier(file, host, own);
  run_report report = detail::run_trial(file, chosen, trial, progress);
  report.name = chosen.stages.back().experts > 0 ? "through every tier" : "as planned";
  return report;
}

}  // namespace moraine
