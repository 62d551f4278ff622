// `moraine pull` and `moraine models`, and the names that they give to `--model`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace moraine::server::hub {

struct pull_options {
  std::string name;
  bool yes = false;
  bool no_draft = false;
  bool keep_checkpoint = false;
};

/// The sizes describe another PC. What they leave out is as on this one.
struct models_options {
  std::vector<std::uint64_t> vram;
  std::optional<std::uint64_t> ram;
  bool json = false;
};

void pull(const pull_options& options);
void list_models(const models_options& options);

/// `given` itself, unless it is no file but the name of a model in the store. Throws for a name that was never pulled.
std::filesystem::path resolve_model(const std::filesystem::path& given);

}  // namespace moraine::server::hub
