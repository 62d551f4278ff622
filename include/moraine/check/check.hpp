// Whether this machine computes rightly, and how fast it moves bytes. No result holds a path or a text of the user's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "moraine/plan/plan.hpp"

namespace moraine {

/// Why this PC's NVIDIA card cannot be used, and what to do about it. Nothing if it can, or if there is none.
std::optional<std::string> gpu_trouble();

/// Rates are in bytes a second, and 0 if there was no memory to measure them with.
struct gpu_rates {
  double vram = 0, link_by_copy = 0, link_by_mapped_read = 0;
  double launch_seconds = 0;  ///< From launching a graph until the host sees its first result.
  std::optional<bool> hardware_scheduling{};
};

struct machine_report {
  std::string system, instruction_set;
  int cuda_version = 0;  ///< The latest that the driver runs: 13000 for 13.0. 0 without one.
  machine host;          ///< With the rates of its RAM and its disk.
  std::vector<gpu_rates> gpus;
};

/// Times the disk with `file`. If that is null, it writes 128 MiB to `folder` for a moment.
machine_report measure_machine(const wishes& wanted, const gguf::model* file, const std::filesystem::path& folder);

/// How far one part of a layer is from a plain F32 reference that gets the same input: as relative RMS, or for a choice
/// as the score that it gave away.
struct part_verdict {
  int layer = 0;
  std::string part;     ///< Such as "attention" or "routing".
  std::string formats;  ///< Of its matrices.
  double prompt_error = 0, step_error = 0;
  double prompt_limit = 0, step_limit = 0;

  bool prompt_passes() const { return prompt_error <= prompt_limit; }
  bool steps_pass() const { return step_error <= step_limit; }
  bool passes() const { return prompt_passes() && steps_pass(); }
};

struct run_report {
  std::string name;  ///< Such as "through every tier".
  std::vector<part_verdict> parts;
  int layers_left = 0;  ///< For which there was no time.
  // Where the run found its experts.
  std::uint64_t in_vram = 0, in_ram = 0, on_ssd = 0;
};

/// The same for the rows that an encoder makes of a picture.
struct encoder_verdict {
  double error = 0, limit = 0;

  bool passes() const { return error <= limit; }
};

/// Gets what is being done and the share of it that is done. It may throw to end the check.
using check_progress = std::function<void(const char* activity, double share)>;

/// Runs a small model with random weights, which lies in `folder` meanwhile. It has a layer for each format of `file`,
/// or for each that there is. The first run has all experts in the fastest tier, and the second has some in each.
/// With a GPU, two more leave no expert to the CPU, so that graphs which fetch experts can be held to a plain run.
std::vector<run_report> check_kernels(const wishes& wanted, const gguf::model* file,
                                      const std::filesystem::path& folder, const check_progress& progress);

/// Loads the model as planned, but with some of its experts in each tier, and runs a made-up prompt and some steps.
run_report check_layers(const gguf::model& file, const machine& host, const wishes& wanted,
                        const check_progress& progress);

/// Compares the plan's encoder on its processor with the CPU's plainest kernels, on a made-up picture.
encoder_verdict check_pictures(const plan& chosen);

}  // namespace moraine
