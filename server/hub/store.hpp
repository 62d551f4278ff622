// Downloaded models: a folder for each, which counts only once it has its record.
#pragma once

#include <boost/json/serialize.hpp>
#include <vector>

#include "hub/client.hpp"
#include "moraine/os/file.hpp"
#include "moraine/os/process.hpp"

namespace moraine::server::hub {

struct stored_file {
  std::string name;
  std::uint64_t size = 0;
  std::string id;  ///< As on the hub, or a converted file's SHA-256. That may be empty.

  bool is_checkpoint() const { return !name.ends_with(".gguf"); }
  bool is_head() const { return !is_checkpoint() && boost::istarts_with(name, "mtp"); }
};

struct stored_model {
  static constexpr int version = 1;
  static constexpr const char* record_name = "moraine.json";
  static constexpr const char* work_name = "unfinished";

  fs::path folder;
  std::string repository, revision, quant, type;
  std::string origin;              ///< The ids of the files that the model is, or was converted from.
  std::vector<stored_file> files;  ///< The first is the one to load.

  fs::path model_path() const { return folder / files.front().name; }
  std::string name() const {
    const std::string own = folder.filename().string();
    return find_entry(&catalogue_entry::name, own) ? own : repository + ':' + quant;
  }

  std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const stored_file& file : files) sum += file.size;
    return sum;
  }

  bool is_whole() const {
    return std::ranges::all_of(files, [&](const auto& file) { return size_of(folder / file.name) == file.size; });
  }

  bool has(std::string stored_file::* field, std::string_view start) const {
    return std::ranges::any_of(files, [&](const auto& file) { return boost::istarts_with(file.*field, start); });
  }

  /// Nothing for a missing or damaged record. Throws `unsupported` for one of another version.
  static std::optional<stored_model> read(const fs::path& folder) try {
    if (size_of(folder / record_name).value_or(detail::mib) >= detail::mib) return std::nullopt;
    const json_document file((folder / record_name).string(), read_text_file(folder / record_name, "a model's record"));
    if (file["version"].integer(0, 1 << 30) != version) file["version"].refuse("a newer Moraine wrote it");
    const auto plain = [](const json_field& field) {
      if (!is_plain(field.text())) field.fail("must be a plain name");
      return field.text();
    };
    stored_model model{folder,
                       file["repository"].text(),
                       plain(file["revision"]),
                       plain(file["quant"]),
                       file["type"].text(),
                       file["origin"].text(),
                       {}};
    for (const json_field& each : file["files"].items()) {
      const auto size = static_cast<std::uint64_t>(each["size"].integer(0, std::numeric_limits<std::int64_t>::max()));
      model.files.push_back({plain(each["name"]), size, each["id"].text()});
    }
    if (model.files.empty() || !parse_model_name(model.repository)) return std::nullopt;
    return model;
  } catch (const unsupported&) {
    throw;
  } catch (const error&) {
    return std::nullopt;
  }

  void write(const fs::path& path) const {
    boost::json::array list;
    for (const auto& file : files) {
      list.emplace_back(boost::json::object{{"name", file.name}, {"size", file.size}, {"id", file.id}});
    }
    const std::string text = serialize(boost::json::object{{"version", version},
                                                           {"repository", repository},
                                                           {"revision", revision},
                                                           {"quant", quant},
                                                           {"type", type},
                                                           {"origin", origin},
                                                           {"files", std::move(list)}});
    detail::os::output_file out(path);
    out.append(std::as_bytes(std::span(text)));
    out.commit();
  }
};

class store {
 public:
  const fs::path& root() const { return root_; }

  fs::path folder_for(const model_name& name, const std::string& quant) const {
    if (name.pinned) return root_ / name.pinned->name;
    return root_ / lower(boost::replace_all_copy(name.repository, "/", "--") + "--" + quant);
  }

  /// Those that can be loaded, in the order of their folders' names.
  std::vector<stored_model> models() const {
    std::vector<stored_model> found;
    for (const fs::path& folder : folders_in(root_)) {
      try {
        if (auto model = stored_model::read(folder); model && model->is_whole()) found.push_back(*std::move(model));
      } catch (const unsupported&) {
        continue;  // It is reported when it is named.
      }
    }
    return found;
  }

  std::optional<stored_model> find(const model_name& name) const {
    if (name.pinned || !name.quant.empty()) {
      if (auto own = stored_model::read(folder_for(name, name.quant)); own && own->is_whole()) return own;
      if (name.pinned) return std::nullopt;
    }
    std::optional<stored_model> found;
    for (stored_model& model : models()) {
      if (!boost::iequals(model.repository, name.repository)) continue;
      const auto is_named = [&](const std::string& way) { return boost::iequals(way, name.quant); };
      const std::string& file = model.files.front().name;
      if (!name.quant.empty() && !is_named(model.quant) && !is_named(model.type) && !is_named(file) &&
          !boost::istarts_with(file, name.quant + "-00001-of-") && !is_named(fs::path(file).stem().string())) {
        continue;
      }
      if (found && found->quant != model.quant) {
        throw error(message(name.repository, " is downloaded in several sizes, such as ", found->quant, " and ",
                            model.quant, "; name one after a colon"));
      }
      found = std::move(model);
    }
    return found;
  }

  /// Also of a model that is damaged, or whose download is unfinished.
  std::optional<fs::path> folder_of(const model_name& name) const {
    fs::path own = folder_for(name, name.quant);
    if (stored_model::read(own) || exists(own / stored_model::work_name)) return own;
    const auto found = find(name);
    return found ? std::optional(found->folder) : std::nullopt;
  }

  /// To be held while a model's folder changes.
  detail::os::growing_file lock_for(const fs::path& folder) const {
    create_directories(root_ / ".locks");
    return detail::os::growing_file(root_ / ".locks" / folder.filename());
  }

  /// Deletes what pulls have put there, the record last, so that this can be repeated. False if the folder has more.
  static bool remove_model(const fs::path& folder) {
    if (const auto model = stored_model::read(folder)) {
      for (const stored_file& file : model->files) remove(folder / file.name);
    }
    remove_all(folder / stored_model::work_name);
    remove(folder / stored_model::record_name);
    return is_empty(folder) && remove(folder);
  }

  /// Where this machine may have the file already: in other models, and in Hugging Face's cache.
  std::vector<fs::path> likely_copies(const remote_file& wanted) const {
    std::vector<fs::path> places;
    for (const stored_model& model : models()) {
      for (const stored_file& file : model.files) {
        if (file.id == wanted.id) places.push_back(model.folder / file.name);
      }
    }
    for (const fs::path& folder : folders_in(environment("HF_HUB_CACHE", (hugging_face_home() / "hub").string()))) {
      places.push_back(folder / "blobs" / wanted.id);
      places.push_back(folder / "snapshots" / wanted.revision / wanted.path);  // Where there are no symbolic links.
    }
    return places;
  }

  /// On the file system where the store is, or will be.
  std::uint64_t free_bytes() const {
    fs::path nearest = root_;
    for (std::error_code absent; !exists(nearest, absent);) nearest = nearest.parent_path();
    return space(nearest).available;
  }

 private:
  static std::vector<fs::path> folders_in(const fs::path& parent) {
    std::error_code absent;
    std::vector<fs::path> found(fs::directory_iterator(parent, absent), {});
    std::ranges::sort(found);
    return found;
  }

  fs::path find_root() const {
    if (const std::string given = environment("MORAINE_MODELS"); !given.empty()) return fs::absolute(given);
    if (!cache_) throw error("there is no folder for models: set MORAINE_MODELS, XDG_CACHE_HOME or HOME");
    return *cache_ / "moraine" / "models";
  }

  std::optional<fs::path> cache_ = detail::os::user_cache_folder();
  fs::path root_ = find_root();
};

}  // namespace moraine::server::hub
