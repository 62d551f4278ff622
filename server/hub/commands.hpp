// `moraine pull`, `models`, `list` and `rm`, and the names that they give to `--model`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "options/known_model.hpp"
#include "options/other_pc.hpp"

namespace moraine::server::hub {

struct pull_options {
  std::string name;
  bool yes = false;
  bool no_draft = false;
  bool no_encoder = false;
  bool keep_checkpoint = false;
  bool verify = false;
  bool usual_quant = false;  ///< Of several sizes, a name without one means Q4_K_M, as in llama.cpp and Ollama.
};

/// They describe another PC. What they leave out is as on this one.
struct models_options {
  wishes wanted{};
  other_pc pc{};
  bool json = false;
};

/// What `moraine` alone offers.
struct suggestion {
  std::string overview;             ///< The PC, and the catalogue on it.
  std::optional<std::string> name;  ///< Empty if nothing fits.
  bool is_here = false;             ///< Then `name` is its path.
  std::string size, licence;
  std::filesystem::path folder;
};

/// The best model that is here, or else one whose download has begun, or else the recommended one.
suggestion suggest(const wishes& wanted);

bool is_model_name(std::string_view text);

void pull(const pull_options& options);
void list_models(const models_options& options);
void list_pulled();

known_model known_as(std::string_view name, const std::filesystem::path& file);

/// These two open no model, and leave out what cannot be read.
std::vector<known_model> pulled_models();
std::vector<known_model> models_of(const std::filesystem::path& folder);

/// Deletes nothing unless every name is known.
void remove_models(const std::vector<std::string>& names);

/// `given` itself, unless it is no file but the name of a model in the store. Throws for a name that was never pulled.
std::filesystem::path resolve_model(const std::filesystem::path& given);

/// Whether `resolve_model` would throw for that reason.
bool needs_pull(const std::filesystem::path& given);

/// Calls `use` with the headers of such a model, which are fetched. Its weights read as zeros.
void with_headers(const std::string& name, bool with_head, const std::function<void(gguf::model&)>& use);

/// As `resolve_model` for `options.name`, but a name that was never pulled is pulled.
std::filesystem::path resolve_or_pull(const pull_options& options);

}  // namespace moraine::server::hub
