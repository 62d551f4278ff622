// One config on its way into our settings. Each `read_` takes the entries that it honours.
#pragma once

#include "moraine/core/json.hpp"
#include "strata/config.hpp"
#include "strata/entries.hpp"

namespace moraine::server::strata {

namespace fs = std::filesystem;
namespace json = boost::json;
using detail::message;
using detail::quote;

/// The values with which a key asks for nothing.
inline bool is_off(std::string_view value) {
  return value.empty() || value == "false" || value == "0" || value == "{}";
}

class translation {
 public:
  translation(const strata_source& source, const json::value& document, model_settings& model, serve_options& serving);

  /// Returns the lines for the user. Throws `bad_request` with the entry's name.
  std::vector<std::string> run();

 private:
  // In config.cpp.
  void add_key(std::string_view name, const json::value& value);
  void refuse_other_models();
  void report_the_rest();

  // In model_entries.cpp.
  void read_files();
  void read_vision();
  void read_profiles();
  void read_devices();
  void read_memory();
  void read_rope();
  void read_sequences();
  void read_drafts();

  // In serving_entries.cpp.
  void read_serving();
  void read_unloading();
  void read_access();
  void read_answers();

  bool given(const std::string& our_flag) const { return source_.given.contains(our_flag); }

  /// Sets `target` from the entry `name`, unless the command line has `our_flag`.
  template <class Target, class T>
  void honour(const std::string& name, value_kind<T> kind, const std::string& our_flag, Target& target) {
    if (given(our_flag)) {
      entries_.take(name);
    } else if (const auto value = entries_.take(name, kind)) {
      const T& chosen = *value;
      target = chosen;
    }
  }

  std::optional<std::uint64_t> take_mebibytes(const std::string& name) {
    const auto amount = entries_.take(name, amount_value);
    return amount ? std::optional(*amount * detail::mib) : std::nullopt;
  }

  void warn(const std::string& name, std::string_view consequence) {
    notes_.push_back(message("warning: ignored ", name, ": ", consequence));
  }

  fs::path resolve(const std::string& written) const {
    const fs::path path = local_path(written, source_.drives);
    return path.is_absolute() ? path : source_.file.parent_path() / local_path(folder_, source_.drives) / path;
  }

  /// For a file that Moraine can do without.
  std::optional<fs::path> take_optional_path(const std::string& name) {
    const auto written = entries_.take(name);
    try {
      if (written && !is_off(*written)) return resolve(*written);
    } catch (const unsupported& failure) {
      notes_.push_back(message("note: ignored ", name, ": ", failure.what()));
    }
    return std::nullopt;
  }

  const strata_source& source_;
  json_field config_;
  model_settings& model_;
  wishes& wanted_;
  serve_options& serving_;
  strata_entries entries_;
  std::string folder_;  ///< Where relative paths start, itself relative to the config's folder.
  std::vector<std::string> notes_;
};

}  // namespace moraine::server::strata
