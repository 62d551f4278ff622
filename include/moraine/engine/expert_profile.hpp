// Expert profiles: a ranking of a model's experts, in a file of Strata's format (STRP, version 1).
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace moraine {

struct profile_shape {
  int layers = 0;
  int experts = 0;  ///< In each layer.
};

/// Gives the ranking as in `wishes::expert_ranking`. Throws `error`, naming the file, unless it is sound and has
/// `shape`.
std::vector<int> read_expert_profile(const std::filesystem::path& path, profile_shape shape);

/// Whether the file begins as a profile does, however it goes on.
bool is_expert_profile(const std::filesystem::path& path);

/// Replaces the file at once or not at all, with one that only its owner can read. `ranking` names no expert twice.
void write_expert_profile(const std::filesystem::path& path, profile_shape shape, std::span<const int> ranking);

}  // namespace moraine
