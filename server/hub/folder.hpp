// The models in a folder that the user keeps.
#pragma once

#include <boost/algorithm/string/predicate.hpp>
#include <functional>
#include <vector>

#include "hub/names.hpp"

namespace moraine::server::hub {

/// "m-00002-of-00003.gguf" is shard 00002 of "m".
struct shard_name {
  static constexpr std::string_view shape = "-00000-of-00000", first = "00001";

  std::string model, number{first}, rest{};

  explicit shard_name(const fs::path& file) : model(file.stem().string()) {
    const auto fits = [](char letter, char wanted) {
      return wanted == '0' ? letter >= '0' && letter <= '9' : letter == wanted;
    };
    if (model.size() <= shape.size()) return;
    const std::string end = model.substr(model.size() - shape.size());
    if (!std::ranges::equal(end, shape, fits)) return;
    model.resize(model.size() - shape.size());
    number = end.substr(1, first.size());
    rest = end.substr(1 + first.size());
  }
};

inline fs::path first_shard_of(fs::path file) {
  const shard_name name(file);
  if (name.number == shard_name::first) return file;
  return file.replace_filename(message(name.model, '-', shard_name::first, name.rest, file.extension().string()));
}

/// In order, and without the hidden ones. None if the folder cannot be read.
inline std::vector<fs::path> visible_in(const fs::path& folder) {
  std::error_code unreadable;
  std::vector<fs::path> found;
  for (fs::directory_iterator each(folder, unreadable), end; each != end; each.increment(unreadable)) {
    if (!each->path().filename().string().starts_with('.')) found.push_back(*each);
  }
  std::ranges::sort(found);
  return found;
}

/// By its name alone: not a later shard, a draft head or a vision encoder.
inline bool is_model_file(const fs::path& file) {
  const std::string name = lower(file.filename().string());
  return name.ends_with(".gguf") && !name.starts_with("mtp") && name.find("mmproj") == name.npos &&
         shard_name(file).number == shard_name::first && size_of(file);
}

/// Each with its name: that of its file, or of its subfolder if it is the only model there.
inline std::vector<std::pair<std::string, fs::path>> models_in(const fs::path& folder) {
  std::vector<std::pair<std::string, fs::path>> found;
  for (const fs::path& entry : visible_in(folder)) {
    if (is_model_file(entry)) found.emplace_back(shard_name(entry).model, entry);
    std::vector<fs::path> inner = visible_in(entry);
    std::erase_if(inner, std::not_fn(is_model_file));
    for (const fs::path& file : inner) {
      const std::string own = entry.filename().string();
      found.emplace_back(inner.size() == 1 ? own : own + '/' + shard_name(file).model, file);
    }
  }
  return found;
}

}  // namespace moraine::server::hub
