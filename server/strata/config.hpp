// Reads Strata's run config, `strata-<model>.json`. No program that it names is ever run.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "options/settings.hpp"
#include "strata/paths.hpp"

namespace moraine::server {

/// Whoever set one of these counts on it.
inline constexpr std::array strata_variables{"STRATA_API_KEY", "STRATA_ALLOWED_HOSTS", "STRATA_MAX_BODY_MIB",
                                             "STRATA_MEMORY_LIMIT_MIB"};

struct strata_source {
  std::filesystem::path file;
  std::set<std::string> given{};  ///< Our own flags on the command line, such as `--kv`. They win.
  drive_map drives{};
  std::map<std::string, std::string> environment{};  ///< Those of `strata_variables` that are set.
};

/// Fills in the settings, and returns lines for the user about what has no effect here.
/// Throws `error`, naming the file and the entry, for a bad value and for what Moraine would answer differently
/// without.
std::vector<std::string> apply_strata_config(const strata_source& source, model_settings& model,
                                             serve_options& serving);

}  // namespace moraine::server
