// Reads Strata's run config, `strata-<model>.json`. No program that it names is ever run.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "settings.hpp"
#include "strata_paths.hpp"

namespace moraine::server {

struct strata_source {
  std::filesystem::path file;
  std::set<std::string> given{};  ///< Our own flags on the command line, such as `--kv`. They win.
  drive_map drives{};
};

/// Fills in the settings, and returns lines for the user about what has no effect here.
/// Throws `error`, naming the file and the entry, for a bad value and for what Moraine would answer differently
/// without.
std::vector<std::string> apply_strata_config(const strata_source& source, model_settings& model,
                                             serve_options& serving);

}  // namespace moraine::server
