// Which of a repository's files the converter needs.
#pragma once

#include <set>

#include "hub/client.hpp"
#include "moraine/convert/convert.hpp"

namespace moraine::server::hub {

class checkpoint_files {
 public:
  /// Throws `unsupported` or `damaged_file` where the configuration shows that they could not be converted.
  checkpoint_files(client& hub, const repository& from) : hub_(hub), repository_(from) {
    const std::string config = text_of(*want("config.json", true));
    check_checkpoint_config(config);
    if (json_document("config.json", config)["vision_config"]) {
      want("preprocessor_config.json", true);
      want("chat_template.json", false);
    }
    for (const char* path : {"tokenizer.json", "tokenizer_config.json"}) want(path, true);
    for (const char* path : {"generation_config.json", "chat_template.jinja"}) want(path, false);
    if (const std::string index = "model.safetensors.index.json";
        !want("model.safetensors", !repository_.find(index))) {
      const json_document text(index, text_of(*want(index, true)));
      const json_field map = text.root()["weight_map"];
      std::set<std::string> shards;
      for (const auto& entry : map.object()) {
        const std::string shard = *shards.insert(map[entry.key()].text()).first;
        if (!is_plain(shard) || !shard.ends_with(".safetensors")) map[entry.key()].refuse();
      }
      for (const std::string& shard : shards) want(shard, true);
    }
  }

  const std::vector<remote_file>& list() const { return files_; }

 private:
  /// Of a small file, unverified.
  std::string text_of(const remote_file& file) {
    std::string text;
    hub_.fetch(file, 0, file.size, [&](std::string_view bytes) { text += bytes; });
    return text;
  }

  const remote_file* want(const std::string& path, bool required) {
    const remote_file* file = repository_.find(path);
    if (!file && required) throw unsupported(message("it lacks ", detail::quote(path)));
    if (!file) return nullptr;
    if (!path.ends_with(".safetensors") && file->size > client::most_text_bytes) {
      throw unsupported(message(path, " is over ", client::most_text_bytes / detail::mib, " MiB"));
    }
    files_.push_back(*file);
    return file;
  }

  client& hub_;
  const repository& repository_;
  std::vector<remote_file> files_;
};

}  // namespace moraine::server::hub
