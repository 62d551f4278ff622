// Saved prefixes in a folder. An entry is a file of tokens, from which the names of its pieces follow: one for each
// KV page, which entries share, and some for the recurrent state.
#pragma once

#include <boost/hash2/sha2.hpp>
#include <map>
#include <memory>

#include "moraine/engine/prefix/prefix_files.hpp"
#include "moraine/engine/prefix/prefix_tree.hpp"
#include "moraine/engine/status.hpp"
#include "moraine/memory/block_pool.hpp"

namespace moraine::detail {

class prefix_disk {
 public:
  using key = std::array<char, 32>;

  struct entry {
    std::vector<token> tokens;
    key name;
    std::vector<key> pieces;  ///< The pages, then the state.
    int pages;
  };

  struct match {
    std::shared_ptr<const entry> from;
    int length = 0;
  };

  /// Makes the folder, for its owner alone, or throws. Files with names unlike ours are never touched.
  prefix_disk(std::filesystem::path folder, std::uint64_t limit, const std::string& identity, sequence_bytes sizes)
      : folder_(std::move(folder)), limit_(limit), sizes_(sizes) {
    const std::string all = message(prefix_file_header::current_version, ' ', sizes.state, ' ', sizes.page, identity);
    seed_.update(all.data(), all.size());
    model_ = std::string(key_of(seed_).data(), model_digits) + '-';
    try {
      if (create_directories(folder_)) permissions(folder_, std::filesystem::perms::owner_all);
      const os::output_file writable(path_of(key_of(seed_), piece_suffix));
      scan();
    } catch (const std::filesystem::filesystem_error& fault) {
      throw error(message(folder_.string(), ": cannot hold the prefix cache: ", fault.code().message()));
    }
    trim();
  }

  prefix_store_status status() const { return {static_cast<int>(entries_.size()), bytes_}; }

  /// The longest beginning of `tokens` that can be restored.
  match find(std::span<const token> tokens) const {
    match best;
    for (const auto& each : entries_) {
      const int length = common_length(each->tokens, tokens);
      if (length > best.length && (sizes_.state == 0 || length == std::ssize(each->tokens))) best = {each, length};
    }
    return best;
  }

  void touch(const std::shared_ptr<const entry>& used) {
    if (std::erase(entries_, used) > 0) entries_.push_back(used);
  }

  /// Calls `fill(index, bytes)` for each piece that is not there yet.
  void store(std::span<const token> tokens, const std::function<void(int, std::span<std::byte>)>& fill) {
    if (const match old = find(tokens); old.length == std::ssize(tokens)) return touch(old.from);
    const auto added = describe({tokens.begin(), tokens.end()});
    std::uint64_t bytes = file_bytes(tokens.size_bytes());
    for (int i = 0; i < std::ssize(added->pieces); ++i) bytes += file_bytes(piece_bytes(*added, i));
    if (bytes > limit_) return;
    const auto missing = add(added);
    if (sizes_.state == 0)
      remove_if([&](const entry& old) { return &old != &*added && starts_with(tokens, old.tokens); });
    trim();
    for (const int index : missing) {
      std::vector<std::byte> contents(piece_bytes(*added, index));
      fill(index, contents);
      writer_.put(path_of(added->pieces[index], piece_suffix), std::move(contents));
    }
    const auto listed = std::as_bytes(tokens);
    writer_.put(path_of(added->name, entry_suffix), {listed.begin(), listed.end()});
  }

  /// Empty if the piece is missing or damaged. Every entry that needs it is then forgotten.
  std::span<const std::byte> read(const entry& from, int index) {
    writer_.drain();
    const key piece = from.pieces[index];
    buffer_.resize(piece_bytes(from, index));
    if (read_prefix_file(path_of(piece, piece_suffix), buffer_)) return buffer_;
    remove_if([&](const entry& each) { return std::ranges::count(each.pieces, piece) > 0; });
    return {};
  }

  void drain() { writer_.drain(); }

 private:
  static constexpr std::size_t most_entries = 128, most_token_bytes = 64 * mib, model_digits = 16;
  static constexpr std::string_view entry_suffix = ".entry", piece_suffix = ".piece";

  struct found_file {
    std::filesystem::file_time_type written;
    std::filesystem::path path;
    std::uint64_t bytes;
  };

  static key key_of(boost::hash2::sha2_256 hash) {
    key digits;
    std::copy_n(to_string(hash.result()).begin(), digits.size(), digits.begin());
    return digits;
  }

  static std::uint64_t file_bytes(std::uint64_t contents) { return sizeof(prefix_file_header) + contents; }

  std::uint64_t piece_bytes(const entry& of, int index) const {
    return index < of.pages ? std::max<std::uint64_t>(sizes_.page, 1) : sizes_.in_state_block(index - of.pages);
  }

  std::filesystem::path path_of(const key& name, std::string_view suffix) const {
    return folder_ / (model_ + std::string(name.data(), name.size()).append(suffix));
  }

  /// A page is named after all tokens up to its end.
  std::shared_ptr<const entry> describe(std::vector<token> tokens) const {
    auto hash = seed_;
    std::vector<key> pieces;
    for (std::size_t start = 0; start < tokens.size(); start += page_tokens) {
      hash.update(&tokens[start], std::min<std::size_t>(page_tokens, tokens.size() - start) * sizeof(token));
      pieces.push_back(key_of(hash));
    }
    const key name = pieces.back();
    const int pages = static_cast<int>(pieces.size());
    for (token mark = -1; mark >= -sizes_.state_blocks(); --mark) {
      hash.update(&mark, sizeof mark);
      pieces.push_back(key_of(hash));
    }
    return std::make_shared<entry>(std::move(tokens), name, std::move(pieces), pages);
  }

  /// Returns the pieces that no other entry has.
  std::vector<int> add(const std::shared_ptr<const entry>& added) {
    std::vector<int> missing;
    for (int i = 0; i < std::ssize(added->pieces); ++i) {
      if (users_[added->pieces[i]]++ > 0) continue;
      missing.push_back(i);
      bytes_ += file_bytes(piece_bytes(*added, i));
    }
    bytes_ += file_bytes(added->tokens.size() * sizeof(token));
    entries_.push_back(added);
    return missing;
  }

  void remove_if(const std::function<bool(const entry&)>& doomed) {
    std::erase_if(entries_, [&](const auto& each) {
      if (!doomed(*each)) return false;
      writer_.put(path_of(each->name, entry_suffix), {});
      bytes_ -= file_bytes(each->tokens.size() * sizeof(token));
      for (int i = 0; i < std::ssize(each->pieces); ++i) {
        if (--users_[each->pieces[i]] > 0) continue;
        users_.erase(each->pieces[i]);
        writer_.put(path_of(each->pieces[i], piece_suffix), {});
        bytes_ -= file_bytes(piece_bytes(*each, i));
      }
      return true;
    });
  }

  /// Other models' files go first, then our entries, each from the oldest on.
  void trim() {
    for (; bytes_ > limit_ && !foreign_.empty(); foreign_.pop_front()) {
      writer_.put(foreign_.front().path, {});
      bytes_ -= foreign_.front().bytes;
    }
    while (bytes_ > limit_ || entries_.size() > most_entries) {
      remove_if([oldest = entries_.front()](const entry& each) { return &each == &*oldest; });
    }
  }

  static bool is_ours(std::string_view name) {
    constexpr std::size_t stem = model_digits + 1 + key{}.size();
    if (name.ends_with(".partial")) name.remove_suffix(std::string_view(".partial").size());
    return name.size() > stem && name[model_digits] == '-' && name.find_first_not_of("0123456789abcdef-") == stem &&
           (name.substr(stem) == entry_suffix || name.substr(stem) == piece_suffix);
  }

  /// Takes in the sound entries, and removes those of this model's files that belong to none.
  void scan() {
    std::vector<found_file> files;
    for (const auto& each : std::filesystem::directory_iterator(folder_)) {
      if (is_ours(each.path().filename().string()) && is_regular_file(each.symlink_status()))
        files.push_back({each.last_write_time(), each.path(), each.file_size()});
    }
    std::ranges::sort(files, {}, &found_file::written);
    std::vector<std::filesystem::path> others;
    for (const found_file& file : files) {
      if (!file.path.filename().string().starts_with(model_)) {
        bytes_ += foreign_.emplace_back(file).bytes;
      } else if (file.path.extension() != entry_suffix || !take_in(file)) {
        others.push_back(file.path);
      }
    }
    for (const auto& path : others) {
      key name;
      path.filename().string().copy(name.data(), name.size(), model_.size());
      if (path.extension() != piece_suffix || !users_.contains(name)) writer_.put(path, {});
    }
  }

  bool take_in(const found_file& file) {
    if (file.bytes < file_bytes(sizeof(token)) || file.bytes > most_token_bytes) return false;
    std::vector<token> tokens((file.bytes - file_bytes(0)) / sizeof(token));
    if (!read_prefix_file(file.path, std::as_writable_bytes(std::span(tokens)))) return false;
    const auto found = describe(std::move(tokens));
    if (path_of(found->name, entry_suffix) != file.path) return false;
    add(found);
    return true;
  }

  std::filesystem::path folder_;
  std::uint64_t limit_, bytes_ = 0;
  sequence_bytes sizes_;
  boost::hash2::sha2_256 seed_;
  std::string model_;                                  ///< How the names of this model's files begin.
  std::vector<std::shared_ptr<const entry>> entries_;  ///< The latest used last.
  std::map<key, int> users_;
  std::deque<found_file> foreign_;
  std::vector<std::byte> buffer_;
  prefix_writer writer_;
};

}  // namespace moraine::detail
