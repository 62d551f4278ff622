// Compiles this folder once.
#include "hub/commands.hpp"

#include <iostream>

#include "hub/overview.hpp"
#include "hub/puller.hpp"

namespace moraine::server::hub {

void pull(const pull_options& options) {
  const fs::path model = puller(options).run();
  std::cout << model.string() << '\n';
}

void list_models(const models_options& options) {
  const overview models(options);
  std::cout << (options.json ? models.as_json() : models.as_text());
}

fs::path resolve_model(const fs::path& given) {
  std::error_code absent;
  const bool is_folder = is_directory(given, absent);
  const auto name = parse_model_name(given.string());
  if (!name || (!is_folder && exists(symlink_status(given, absent)))) return given;
  if (const auto found = store().find(*name)) return found->model_path();
  if (is_folder || (!name->pinned && is_directory(given.parent_path(), absent))) return given;
  if (boost::iends_with(name->repository, ".gguf")) return given;
  throw error(
      message(given.string(), ": no such file, and no downloaded model; `moraine pull ", given.string(), "` gets it"));
}

}  // namespace moraine::server::hub
