// Which of a folder's files make up this model's entries, and which files go when the folder is full.
#pragma once

#include <memory>

#include "moraine/engine/prefix/model_identity.hpp"
#include "moraine/engine/prefix/prefix_folder.hpp"

namespace moraine::detail {

/// An entry is a file with a prompt, from which the names of its pieces follow: one for each KV page, which entries
/// share, and some for the recurrent state.
struct disk_entry {
  prompt_copy text;
  std::vector<prefix_name> files;  ///< As `prefix_namer::files_of` gives them.

  const prefix_name& name() const { return files.back(); }
  int pages() const { return ceil_div(text.size(), page_tokens); }
};

class disk_index {
 public:
  using entry = std::shared_ptr<const disk_entry>;

  /// Entries of release 0.1 have no scope, and are given `heir`.
  disk_index(prefix_folder& folder, const model_identity& model, sequence_bytes sizes, const digest& heir)
      : folder_(folder), own_(model.exact, sizes), model_written_(model.written), heir_(heir) {
    if (!model.sampled.empty()) inherited_.emplace(model.sampled, sizes);
  }

  const std::vector<entry>& entries() const { return entries_; }

  entry describe(const prompt_view& text) const {
    return std::make_shared<disk_entry>(prompt_copy::of(text), own_.files_of(text));
  }

  /// Takes in what other processes have done. With the lock, also removes this model's files that no whole entry needs.
  void refresh(bool locked) {
    if (!folder_.list(locked) && (tidy_ || (complete_ && !locked))) return;
    const auto known = std::exchange(entries_, {});
    users_.clear();
    complete_ = true;
    for (const auto& [name, file] : folder_.files()) {
      if (!name.is_entry()) continue;
      const auto old = std::ranges::find(known, name, &disk_entry::name);
      if (const entry found = old != known.end() ? *old : read(name, file.bytes); found && is_whole(*found)) add(found);
    }
    tidy_ = locked && complete_;
    if (!tidy_) return;
    for (const prefix_name& name : unused_files()) {
      if (name.model() == own_.model()) folder_.remove(name);
    }
  }

  /// Its files must be in the folder.
  void add(const entry& added) {
    for (const prefix_name& name : added->files) ++users_[name];
    entries_.push_back(added);
  }

  /// Also removes the files that no other entry needs. Needs the lock.
  void remove_if(const std::function<bool(const disk_entry&)>& doomed) {
    drop_if(doomed, [&](const prefix_name& unused) { folder_.remove(unused); });
  }

  /// For a piece that is missing or damaged. The rest of the entries that need it go at the next turn with the lock.
  void lose(const prefix_name& piece) {
    folder_.remove(piece);
    drop_if([&](const disk_entry& each) { return std::ranges::count(each.files, piece) > 0; }, [](const auto&) {});
    tidy_ = false;
  }

  /// Gives all of an entry's files the time of this use, so that a process that cannot tell which pieces belong to
  /// which entry still removes them in the right order. An inherited file keeps its time, which vouches for it.
  void touch(const disk_entry& used) {
    if (used.name().model() == own_.model()) folder_.touch(used.files);
  }

  /// Removes what was used longest ago, but never `spared`. Needs the lock.
  void trim(std::uint64_t limit, const entry& spared) {
    if (folder_.bytes() <= limit && entries_.size() <= most_entries) return;
    const auto used = [&](const prefix_name& name) { return folder_.files().at(name).written; };
    std::ranges::sort(entries_, {}, [&](const entry& each) { return std::pair(each == spared, used(each->name())); });
    std::multimap<prefix_folder::time, prefix_name> foreign;
    for (const prefix_name& name : unused_files()) foreign.emplace(used(name), name);

    while (folder_.bytes() > limit || entries_.size() > most_entries) {
      const entry oldest = entries_.empty() || entries_.front() == spared ? nullptr : entries_.front();
      if (!oldest && foreign.empty()) return;
      if (oldest &&
          (foreign.empty() || entries_.size() > most_entries || used(oldest->name()) < foreign.begin()->first)) {
        remove_if([&](const disk_entry& each) { return &each == oldest.get(); });
        continue;
      }
      const auto [listed, name] = *foreign.begin();
      foreign.erase(foreign.begin());
      if (const auto now = folder_.time_now(name); now > listed) {
        foreign.emplace(now, name);
      } else {
        folder_.remove(name);
      }
    }
  }

 private:
  static constexpr std::size_t most_entries = 128, most_entry_bytes = 64 * mib;

  /// Null unless it is a sound entry of this model.
  entry read(const prefix_name& name, std::uint64_t bytes) {
    const bool inherited = inherited_ && name.model() == inherited_->model();
    if ((!inherited && name.model() != own_.model()) || bytes < sizeof(prefix_file_header) || bytes > most_entry_bytes)
      return nullptr;
    std::vector<token> words((bytes - sizeof(prefix_file_header)) / sizeof(token));
    const auto result = folder_.read(name, std::as_writable_bytes(std::span(words)));
    if (result == prefix_folder::reading::refused) complete_ = false;
    auto text = result == prefix_folder::reading::sound ? prefix_words::decode(words) : std::nullopt;
    if (!text) return nullptr;
    auto files = (inherited ? *inherited_ : own_).files_of(text->view());
    if (files.back() != name) return nullptr;
    if (inherited) text->scope = heir_;
    return std::make_shared<disk_entry>(std::move(*text), std::move(files));
  }

  bool is_whole(const disk_entry& candidate) const {
    return std::ranges::all_of(candidate.files, [&](const prefix_name& name) {
      const auto found = folder_.files().find(name);
      return found != folder_.files().end() && (name.model() == own_.model() || found->second.written > model_written_);
    });
  }

  std::vector<prefix_name> unused_files() const {
    std::vector<prefix_name> unused;
    for (const auto& [name, file] : folder_.files()) {
      if (!users_.contains(name)) unused.push_back(name);
    }
    return unused;
  }

  void drop_if(const std::function<bool(const disk_entry&)>& doomed,
               const std::function<void(const prefix_name&)>& on_unused) {
    std::erase_if(entries_, [&](const entry& each) {
      if (!doomed(*each)) return false;
      for (const prefix_name& name : each->files) {
        if (--users_[name] > 0) continue;
        users_.erase(name);
        on_unused(name);
      }
      return true;
    });
  }

  prefix_folder& folder_;
  prefix_namer own_;
  std::optional<prefix_namer> inherited_;
  prefix_folder::time model_written_;
  digest heir_;
  std::vector<entry> entries_;
  std::map<prefix_name, int> users_;
  bool complete_ = false;  ///< Every entry in the folder could be opened.
  bool tidy_ = false;      ///< And this model has no files there that none of them needs.
};

}  // namespace moraine::detail
