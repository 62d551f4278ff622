// Which of a repository's GGUF files belong together, and which of them a QUANT means.
#pragma once

#include <map>

#include "hub/client.hpp"

namespace moraine::server::hub {

/// One model, in one file or in shards.
struct gguf_set {
  std::string path;   ///< Without the shard's number and the extension.
  std::string stem;   ///< The plain form of its last part.
  std::string type;   ///< Such as Q4_K_XL, in the publisher's letters. Empty if the path has none.
  std::string label;  ///< The shortest name that no other has: UD-Q4_K_XL, or failing that the stem or the path.
  int count = 1;
  std::map<int, remote_file> shards;  ///< From 1.

  std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const auto& [number, file] : shards) sum += file.size;
    return sum;
  }

  std::vector<remote_file> files() const {
    std::vector<remote_file> all;
    for (int number = 1; number <= count; ++number) {
      if (!shards.contains(number)) throw error(message(stem, ": the repository lacks shard ", number, " of ", count));
      all.push_back(shards.at(number));
    }
    return all;
  }
};

/// Where the last word like Q4_K_M, IQ3_S or BF16 starts.
inline std::optional<std::size_t> find_type(const std::string& path) {
  const std::string text = lower(path);
  for (std::size_t at = text.size(); at-- > 0;) {
    if (at > 0 && std::string_view("-./_ ").find(text[at - 1]) == text.npos) continue;
    for (const std::string_view start : {"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"}) {
      if (text.compare(at, start.size(), start) != 0) continue;
      if (const char next = text[at + start.size()]; next >= '0' && next <= '9') return at;
    }
  }
  return std::nullopt;
}

class gguf_choices {
 public:
  explicit gguf_choices(const repository& from) : repository_(from.name) {
    std::map<std::pair<std::string, int>, gguf_set> sets;
    for (remote_file file : from.files) {
      if (!boost::iends_with(file.path, ".gguf")) continue;
      const auto [path, number, count] = split_shard(file.path.substr(0, file.path.size() - 5));
      gguf_set& set = sets.try_emplace({path, count}, named(path, count)).first->second;
      file.name = set.stem + (count > 1 ? std::format("-{:05}-of-{:05}.gguf", number, count) : ".gguf");
      set.shards[number] = std::move(file);
    }
    for (auto& [key, set] : sets) {
      const std::string stem = lower(set.stem);
      const bool companion = stem.find("mmproj") != stem.npos || stem.starts_with("dflash") ||
                             (set.type.empty() && stem.find("imatrix") != stem.npos);
      if (!companion) (stem.starts_with("mtp") ? heads_ : models_).push_back(std::move(set));
    }
    relabel([](const gguf_set& set) { return set.stem; });
    relabel([](const gguf_set& set) { return plain_name(set.path); });
    relabel([number = 0](const gguf_set& set) mutable { return message(set.label.substr(0, 100), "+", ++number); });
  }

  bool empty() const { return models_.empty(); }

  /// As `model`, but of several sizes an empty `quant` means Q4_K_M, as in llama.cpp and Ollama.
  const gguf_set& usual_model(const std::string& quant) const {
    const auto is_usual = [](const gguf_set& set) { return boost::iequals("Q4_K_M", set.label); };
    return model(quant.empty() && std::ranges::any_of(models_, is_usual) ? "Q4_K_M" : quant);
  }

  /// An empty `quant` stands for the only one.
  const gguf_set& model(const std::string& quant) const {
    std::vector<const gguf_set*> all, meant;
    for (const gguf_set& set : models_) {
      if (boost::iequals(quant, set.label)) return set;
      all.push_back(&set);
      const bool is_file = boost::iequals(quant, set.shards.begin()->second.name);
      if (quant.empty() || boost::iequals(quant, set.type) || boost::iequals(quant, set.stem) || is_file) {
        meant.push_back(&set);
      }
    }
    if (meant.size() == 1) return *meant.front();
    std::string list;
    for (const gguf_set* set : meant.empty() ? all : meant) {
      list += message(list.empty() ? "" : ", ", set->label, " (", in_units(set->bytes()), ")");
    }
    throw error(message(repository_, meant.empty() ? " has no " + quant : " has several models",
                        !meant.empty() && !quant.empty() ? " in " + quant : "",
                        "; after the colon, name one of: ", list));
  }

  /// The one in Q8_0 if there is such, and the smallest: it uses the model's embedding instead of bringing its own.
  const gguf_set* draft_head() const {
    const auto rank = [](const gguf_set& set) { return std::pair(lower(set.type) != "q8_0", set.bytes()); };
    return heads_.empty() ? nullptr : &*std::ranges::min_element(heads_, {}, rank);
  }

 private:
  /// PATH-00002-of-00003 is shard 2 of 3. Any other name is shard 1 of 1.
  static std::tuple<std::string, int, int> split_shard(const std::string& path) {
    const std::size_t at = path.size() - std::min(path.size(), std::string_view("-00002-of-00003").size());
    const std::string tail = lower(path.substr(at));
    const int number = number_after(tail, "-").value_or(0), count = number_after(tail, "-of-").value_or(0);
    if (number < 1 || number > count || tail != std::format("-{:05}-of-{:05}", number, count)) return {path, 1, 1};
    return {path.substr(0, at), number, count};
  }

  static gguf_set named(const std::string& path, int count) {
    const std::string stem = plain_name(path.substr(path.rfind('/') + 1, 180));  // Stays plain with its suffix.
    const auto at = find_type(path);
    if (!at) return {path, stem, "", stem, count, {}};
    const std::string type = plain_name(path.substr(*at, path.find_first_of("-./ ", *at) - *at));
    const bool dynamic = boost::iends_with(path.substr(0, *at), "UD-");
    return {path, stem, type, dynamic ? plain_name("UD-" + type) : type, count, {}};
  }

  /// Gives those that share a label another.
  template <class Label>
  void relabel(Label longer) {
    std::map<std::string, int> uses;
    for (const gguf_set& set : models_) ++uses[lower(set.label)];
    for (gguf_set& set : models_) {
      if (uses[lower(set.label)] > 1) set.label = longer(set);
    }
  }

  std::string repository_;
  std::vector<gguf_set> models_, heads_;
};

/// The repository's own draft head, or the one that the catalogue knows for it. None if there is neither.
inline std::vector<remote_file> head_files(client& hub, const gguf_choices& choices, const std::string& repository) {
  if (const gguf_set* head = choices.draft_head()) return head->files();
  const catalogue_entry* known = find_entry(&catalogue_entry::repository, repository);
  if (!known || known->draft.bytes == 0) return {};
  const gguf_choices elsewhere(hub.describe(std::string(known->draft.repository), ""));
  if (!elsewhere.draft_head()) throw error(message(known->draft.repository, " no longer has one"));
  return elsewhere.draft_head()->files();
}

}  // namespace moraine::server::hub
