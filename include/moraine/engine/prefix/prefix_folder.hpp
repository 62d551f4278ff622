// The files in the prefix cache's folder, which other processes may use too. Files with other names are never touched.
#pragma once

#include <chrono>
#include <map>
#include <thread>

#include "moraine/engine/prefix/prefix_format.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {

class prefix_folder {
 public:
  using time = std::filesystem::file_time_type;

  struct listed {
    std::uint64_t bytes;
    time written;
  };

  enum class reading {
    sound,
    lost,     ///< The file is missing or damaged.
    refused,  ///< It could not be opened now, such as for want of a descriptor.
  };

  explicit prefix_folder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  const std::map<prefix_name, listed>& files() const { return files_; }
  std::uint64_t bytes() const { return bytes_; }

  /// Needed to write, and to remove a file that is sound. Empty if another process keeps it for longer than `patience`.
  /// Makes the folder if it is missing, or throws.
  std::optional<os::folder_lock> lock(std::chrono::milliseconds patience) const {
    os::create_private_folders(path_);
    os::folder_lock turn(path_);
    for (const auto end = std::chrono::steady_clock::now() + patience; !turn.try_lock();) {
      if (std::chrono::steady_clock::now() >= end) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return turn;
  }

  /// Throws unless a file can be made. Needs the lock.
  void check_writable(const prefix_name& any) const { const os::output_file trial(path_of(any), os::readers::owner); }

  /// A quick guess at whether `list` would find news.
  bool seems_changed() const { return changed_at() != listed_at_; }

  /// Says that whatever has changed since `list` was done through this object.
  void settle() { listed_at_ = changed_at(); }

  /// Brings `files` up to date, and returns whether any came or went. With the lock, it also removes what a killed
  /// writer has left. Throws if the folder cannot be read.
  bool list(bool locked) {
    settle();
    std::vector<prefix_name> names;
    std::error_code fault, ignored;
    for (std::filesystem::directory_iterator each(path_, fault), end; each != end; each.increment(fault)) {
      const std::filesystem::path leaf = each->path().filename();
      if (const auto name = prefix_name::parse(leaf.string())) {
        names.push_back(*name);
      } else if (locked && leaf.extension() == ".partial" && prefix_name::parse(leaf.stem().string())) {
        std::filesystem::remove(each->path(), ignored);
      }
    }
    if (fault) throw error(message(path_.string(), ": cannot list the folder: ", fault.message()));

    // A name stands for its contents, so a known piece needs no second look. An entry's time is that of its last use.
    auto known = std::exchange(files_, {});
    bool news = false;
    bytes_ = 0;
    for (const prefix_name& name : names) {
      const auto old = known.extract(name);
      const auto now = old && !name.is_entry() ? old.mapped() : examine(name);
      if (now) note(name, *now);
      news |= now.has_value() == old.empty();
    }
    return news || !known.empty();
  }

  /// `contents` must have the size that is expected.
  reading read(const prefix_name& name, std::span<std::byte> contents) const {
    std::optional<os::file> file;
    try {
      file.emplace(path_of(name));
      prefix_file_header header;
      if (file->size() != sizeof header + contents.size()) return reading::lost;
      file->read_at(0, std::as_writable_bytes(std::span(&header, 1)));
      file->read_at(sizeof header, contents);
      return header == prefix_file_header::of(name, contents) ? reading::sound : reading::lost;
    } catch (const os::file_error& fault) {
      return file || fault.cause() == std::errc::no_such_file_or_directory ? reading::lost : reading::refused;
    } catch (const error&) {
      return reading::lost;
    }
  }

  /// Throws, and then leaves nothing. The checksum catches what a power cut leaves, so this does not wait for the disk.
  void write(const prefix_name& name, std::span<const std::byte> contents) {
    const auto header = prefix_file_header::of(name, contents);
    os::output_file file(path_of(name), os::readers::owner);
    file.append(std::as_bytes(std::span(&header, 1)));
    file.append(contents);
    file.publish();
    note(name, {file.size(), time::clock::now()});
  }

  /// Marks files as just used, for every process.
  void touch(std::span<const prefix_name> names) {
    const time now = time::clock::now();
    for (const prefix_name& name : names) {
      std::error_code ignored;
      if (const auto found = files_.find(name); found != files_.end())
        last_write_time(path_of(name), found->second.written = now, ignored);
    }
  }

  /// Of a listed file. Another process may have touched it since.
  time time_now(const prefix_name& name) {
    std::error_code ignored;
    return files_.at(name).written = last_write_time(path_of(name), ignored);
  }

  void remove(const prefix_name& name) {
    std::error_code ignored;
    std::filesystem::remove(path_of(name), ignored);
    if (const auto old = files_.extract(name)) bytes_ -= old.mapped().bytes;
  }

 private:
  std::filesystem::path path_of(const prefix_name& name) const { return path_ / name.text(); }

  time changed_at() const {
    std::error_code ignored;
    return last_write_time(path_, ignored);
  }

  void note(const prefix_name& name, listed file) {
    files_.emplace(name, file);
    bytes_ += file.bytes;
  }

  /// Empty for a link, and for another user's file. One that others can read is closed to them.
  std::optional<listed> examine(const prefix_name& name) const {
    const std::filesystem::path file = path_of(name);
    if (!os::keep_private(file)) return std::nullopt;
    std::error_code fault;
    const time written = last_write_time(file, fault);
    const std::uint64_t bytes = fault ? 0 : file_size(file, fault);
    return fault ? std::nullopt : std::optional(listed{bytes, written});
  }

  std::filesystem::path path_;
  std::map<prefix_name, listed> files_;
  std::uint64_t bytes_ = 0;
  time listed_at_;
};

}  // namespace moraine::detail
