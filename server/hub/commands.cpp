// Compiles this folder once.
#include "hub/commands.hpp"

#include <iostream>

#include "hub/folder.hpp"
#include "hub/headers.hpp"
#include "hub/overview.hpp"
#include "hub/puller.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::hub {
namespace {

/// Nothing for a name that was never pulled.
std::optional<fs::path> find_here(const fs::path& given) {
  std::error_code absent;
  const bool is_folder = is_directory(given, absent);
  const auto name = parse_model_name(given.string());
  if (!name || (!is_folder && exists(symlink_status(given, absent)))) return given;
  if (const auto found = store().find(*name)) return found->model_path();
  if (is_folder || (!name->pinned && is_directory(given.parent_path(), absent))) return given;
  if (boost::iends_with(name->repository, ".gguf")) return given;
  return std::nullopt;
}

}  // namespace

suggestion suggest(const wishes& wanted) { return overview({wanted}).suggest(); }

bool is_model_name(std::string_view text) { return parse_model_name(text).has_value(); }

void pull(const pull_options& options) {
  const fs::path model = puller(options).run();
  std::cout << model.string() << '\n';
}

void list_models(const models_options& options) {
  const overview models(options);
  std::cout << (options.json ? models.as_json() : models.as_text());
}

void list_pulled() {
  std::vector<std::array<std::string, 3>> rows{{"NAME", "SIZE", "PATH"}};
  std::size_t width = rows[0][0].size();
  for (const stored_model& model : store().models()) {
    rows.push_back({model.name(), in_units(model.bytes()), model.model_path().string()});
    width = std::max(width, model.name().size());
  }
  for (const auto& [name, size, path] : rows) std::cout << std::format("{:{}}  {:>8}  {}\n", name, width, size, path);
}

known_model known_as(std::string_view name, const fs::path& file) {
  std::error_code absent;
  const fs::path identity = canonical(first_shard_of(file), absent);
  return {detail::to_valid_utf8(name), file, absent ? file : identity};
}

std::vector<known_model> pulled_models() try {
  std::vector<known_model> found;
  for (const stored_model& model : store().models()) found.push_back(known_as(model.name(), model.model_path()));
  return found;
} catch (const std::exception&) {  // A service may have no home, and needs none.
  return {};
}

std::vector<known_model> models_of(const fs::path& folder) {
  std::vector<known_model> found;
  for (const auto& [name, file] : models_in(folder)) found.push_back(known_as(name, file));
  return found;
}

void remove_models(const std::vector<std::string>& names) {
  const store models;
  std::map<fs::path, std::string> doomed;
  for (const std::string& text : names) {
    const auto name = parse_model_name(text);
    const auto folder = name ? models.folder_of(*name) : std::nullopt;
    if (!folder) throw error(detail::quote(text) + " is not a model that has been pulled; see `moraine list`");
    doomed.emplace(*folder, text);
  }
  for (const auto& [folder, name] : doomed) {
    detail::os::growing_file lock = models.lock_for(folder);
    if (!lock.try_lock()) throw error(name + " is being pulled; stop that first");
    const bool gone = store::remove_model(folder);
    std::cout << "deleted " << name << (gone ? "" : ", but not the other files in " + folder.string()) << '\n';
  }
}

bool needs_pull(const fs::path& given) { return !find_here(given); }

void with_headers(const std::string& name, bool with_head, const std::function<void(gguf::model&)>& use) {
  remote_model().visit(parse_model_name(name).value(), with_head, use);
}

fs::path resolve_or_pull(const pull_options& options) {
  const auto found = find_here(options.name);
  return found ? *found : puller(options).run();
}

fs::path resolve_model(const fs::path& given) {
  if (const auto found = find_here(given)) return *found;
  throw error(
      message(given.string(), ": no such file, and no downloaded model; `moraine pull ", given.string(), "` gets it"));
}

}  // namespace moraine::server::hub
