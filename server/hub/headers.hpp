// A model that has not been downloaded, as far as its headers go.
#pragma once

#include <random>

#include "hub/choices.hpp"
#include "hub/trial.hpp"

namespace moraine::server::hub {

/// Fetches the starts of the files that a pull would. They lie in temporary folders while this lasts.
class remote_model {
 public:
  /// `use` gets the model, whose weights read as zeros. No error names the folders.
  void visit(const model_name& name, bool with_head, const std::function<void(gguf::model&)>& use) try {
    const repository from = hub_.describe(name.repository, name.pinned ? name.pinned->revision : "");
    const gguf_choices choices(from);
    if (choices.empty()) {
      throw error(message(from.name,
                          " has no GGUF files, so it can be planned only once `moraine pull` has converted it",
                          name.pinned ? "; `moraine models` has an estimate" : ""));
    }
    const gguf_set& chosen = choices.usual_model(name.quant);
    gguf::model file = open(chosen.files());
    if (const model_summary summary = check_model(file); with_head && !summary.has_draft_head) {
      const std::vector<remote_file> head = head_files(hub_, choices, name.repository);
      if (!head.empty()) file.join(open(head), message("blk.", summary.layers, "."));
    }
    user_.say(message("note: ", from.name, ":", chosen.label, " is not downloaded, so this is from its headers alone"));
    use(file);
  } catch (const interrupted&) {
    throw;
  } catch (const error& failure) {
    std::string text = failure.what();
    for (const fs::path& folder : folders_) boost::replace_all(text, (folder / "").string(), "");
    throw error(text);
  }

 private:
  /// Nothing tells a header's length but reading it. The first shard has the tokenizer, which may take 11 MB.
  gguf::model open(const std::vector<remote_file>& shards) {
    constexpr std::uint64_t most = 256 * detail::mib;
    for (std::uint64_t bytes = detail::mib;; bytes *= 16) {
      const fs::path folder = fs::temp_directory_path() / std::format("moraine-{:08x}", std::random_device{}());
      folders_.push_back(folder);
      file_starts& starts = starts_.emplace_back(folder);
      file_sizes sizes;
      for (const remote_file& shard : shards) {
        download each(hub_, user_, shard, folder, {});
        starts.add(each, &shard == &shards.front() ? bytes : std::max(detail::mib, bytes / 16));
        sizes[shard.name] = shard.size;
      }
      try {
        return gguf::model(folder / shards.front().name, sizes);
      } catch (const damaged_file&) {
        if (bytes >= std::min(most, shards.front().size)) throw;
      }
    }
  }

  terminal user_;
  client hub_{user_};
  std::vector<fs::path> folders_;
  std::deque<file_starts> starts_;
};

}  // namespace moraine::server::hub
