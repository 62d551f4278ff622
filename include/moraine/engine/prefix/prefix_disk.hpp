// Saves prefixes in a folder and reads them back. The folder is the truth: any number of processes may share it.
#pragma once

#include "moraine/engine/prefix/disk_index.hpp"
#include "moraine/engine/status.hpp"

namespace moraine::detail {

struct disk_setting {
  std::filesystem::path folder;
  std::uint64_t limit = 0;  ///< Bytes, of all models together.
  model_identity model{};
  digest heir{};  ///< The scope that gets the entries of release 0.1.
  std::function<void(const std::string&)> on_warning{};
  std::chrono::milliseconds patience = std::chrono::seconds(30);  ///< With another process that is writing.
};

class prefix_disk {
 public:
  using piece_filler = std::function<void(int index, std::span<std::byte> into)>;

  struct match {
    disk_index::entry from;
    int length = 0;
  };

  /// Makes the folder, or throws.
  prefix_disk(disk_setting setting, sequence_bytes sizes)
      : setting_(std::move(setting)),
        sizes_(sizes),
        folder_(setting_.folder),
        index_(folder_, setting_.model, sizes, setting_.heir) {
    try {
      const auto turn = folder_.lock({});
      index_.refresh(turn.has_value());
      if (!turn) return;
      folder_.check_writable(index_.describe({std::array<token, 1>{}})->name());
      index_.trim(setting_.limit, nullptr);
    } catch (const error& fault) {
      throw error(message(setting_.folder.string(), ": cannot hold the prefix cache: ", fault.what()));
    }
  }

  prefix_store_status status() const { return {static_cast<int>(index_.entries().size()), folder_.bytes()}; }

  /// Takes in what other processes have saved and removed.
  void look() {
    if (!folder_.seems_changed()) return;
    try {
      index_.refresh(false);
    } catch (const error&) {
      return;  // What is known stays, and the next save reports the cause.
    }
  }

  /// The longest beginning of `text` that can be restored.
  match find(const prompt_view& text) const {
    match best;
    for (const auto& each : index_.entries()) {
      const int length = common_length(each->text.view(), text);
      if (length > best.length && (sizes_.state == 0 || length == each->text.size())) best = {each, length};
    }
    return best;
  }

  void touch(const disk_entry& used) { index_.touch(used); }

  /// Calls `fill` for each piece that is not there yet. A failure is reported, and leaves the folder as it was.
  void store(const prompt_view& text, const piece_filler& fill) {
    look();
    if (const match old = find(text); old.length == text.size()) return touch(*old.from);
    try {
      save(index_.describe(text), fill);
      failing_ = false;
    } catch (const device_lost&) {
      throw;
    } catch (const error& fault) {
      if (!std::exchange(failing_, true) && setting_.on_warning)
        setting_.on_warning(message("a prefix of ", text.size(), " tokens was not saved: ", fault.what()));
    }
  }

  /// Empty if the piece cannot be had. If it is missing or damaged, every entry that needs it is forgotten.
  std::span<const std::byte> read(const disk_entry& from, int index) {
    buffer_.resize(piece_bytes(from, index));
    const auto result = folder_.read(from.files[index], buffer_);
    if (result == prefix_folder::reading::sound) return buffer_;
    if (result == prefix_folder::reading::lost) index_.lose(from.files[index]);
    return {};
  }

 private:
  std::uint64_t piece_bytes(const disk_entry& of, int index) const {
    return index < of.pages() ? std::max<std::uint64_t>(sizes_.page, 1) : sizes_.in_state_block(index - of.pages());
  }

  /// Nothing older goes until the new entry is whole.
  void save(const disk_index::entry& added, const piece_filler& fill) {
    const std::vector<token> words = prefix_words::encode(added->text.view());
    std::uint64_t bytes = added->files.size() * sizeof(prefix_file_header) + words.size() * sizeof(token);
    for (int i = 0; i + 1 < std::ssize(added->files); ++i) bytes += piece_bytes(*added, i);
    if (bytes > setting_.limit) {
      throw error(
          message(folder_.path().string(), ": it takes ", bytes, " bytes, and --prefix-disk allows ", setting_.limit));
    }

    // A process that is suspended with the lock must not hold up every save.
    const auto turn = folder_.lock(failing_ ? std::chrono::milliseconds{} : setting_.patience);
    if (!turn) throw error(message(folder_.path().string(), ": another process keeps the folder locked"));
    index_.refresh(true);
    if (find(added->text.view()).length == added->text.size()) return;
    write(*added, words, fill);
    index_.add(added);
    touch(*added);
    if (sizes_.state == 0) {
      index_.remove_if([&](const disk_entry& old) {
        return &old != added.get() && starts_with(added->text.view(), old.text.view());
      });
    }
    index_.trim(setting_.limit, added);
    folder_.settle();
  }

  /// All of its missing files, or none. The entry comes last, so that no reader finds it before its pieces.
  void write(const disk_entry& added, std::span<const token> words, const piece_filler& fill) {
    std::vector<prefix_name> written;
    try {
      for (int i = 0; i < std::ssize(added.files); ++i) {
        const prefix_name& name = added.files[i];
        if (folder_.files().contains(name)) continue;
        if (!name.is_entry()) {
          buffer_.resize(piece_bytes(added, i));
          fill(i, buffer_);
        }
        folder_.write(name, name.is_entry() ? std::as_bytes(words) : std::span<const std::byte>(buffer_));
        written.push_back(name);
      }
    } catch (const error&) {
      for (const prefix_name& name : written) folder_.remove(name);
      throw;
    }
  }

  disk_setting setting_;
  sequence_bytes sizes_;
  prefix_folder folder_;
  disk_index index_;
  std::vector<std::byte> buffer_;
  bool failing_ = false;  ///< The last save failed, so the next failure is no news.
};

}  // namespace moraine::detail
