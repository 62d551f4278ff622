// Files that are read at any offset, that appear only once they are whole, or that outlive a failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "moraine/core/error.hpp"

namespace moraine::detail::os {

/// The system refused to open, read or write. Unlike `damaged_file`, this says nothing about the file's contents.
class file_error : public error {
 public:
  file_error(const std::string& text, std::error_code cause) : error(text), cause_(cause) {}

  std::error_code cause() const noexcept { return cause_; }

 private:
  std::error_code cause_;
};

/// An open file has been written to, so what was read of it earlier no longer goes with the rest.
class changed_file : public damaged_file {
 public:
  using damaged_file::damaged_file;
};

/// Tells one file from another, by whatever path or link it is reached, and one state of its contents from the next.
struct file_stamp {
  std::uint64_t device = 0, number = 0, size = 0;
  std::int64_t written_ns = 0;

  auto operator<=>(const file_stamp&) const = default;
};

/// The whole sizes of files of which only the start is here, by file name.
using file_sizes = std::map<std::string, std::uint64_t>;

/// Owns a file descriptor, or one of Windows's handles, which have 32 bits that count.
class descriptor {
 public:
  explicit descriptor(int number) : number_(number) {}
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// Whether a `file` reads through the system's cache. On Windows it does not: NTFS serves a file's direct reads one at
/// a time for as long as anyone has that file open for cached ones.
bool reads_are_cached();

/// A regular file, open for reading. Any number of threads may use it at once. Errors name it. Windows lets nobody
/// write to it meanwhile.
class file {
 public:
  /// One that is in `unfinished` has that size, and reads as zeros beyond what is here.
  explicit file(std::filesystem::path path, const file_sizes& unfinished = {});

  const std::filesystem::path& path() const { return path_; }

  /// In bytes, when it was opened.
  std::uint64_t size() const { return size_; }

  /// When it was opened.
  const file_stamp& stamp() const { return stamp_; }

  /// When anything about it last changed, as of its opening. No program can set this back, but a new name moves it too.
  std::int64_t touched_ns() const { return touched_ns_; }

  /// Fills all of `into`. Throws `damaged_file` if the file ends first, or as `check_unchanged` does.
  void read_at(std::uint64_t offset, std::span<std::byte> into) const;

  /// Throws `changed_file` if it has been written to since it was opened. For after a read.
  void check_unchanged() const;

  /// Whether opening the path again would give other contents: the file was written to, or another has taken its name.
  bool is_outdated() const;

  /// Has the system start to read a range into its cache, and does not wait.
  void prefetch(std::uint64_t offset, std::uint64_t size) const;

  /// Lets the system forget its cached copy of a range, so that what we hold is not in RAM twice.
  void drop_cache(std::uint64_t offset, std::uint64_t size) const;

  /// A second descriptor, whose reads must be aligned and pass the cache by. Negative if the file system has none.
  descriptor open_direct() const;

 private:
  friend class short_reader;

  std::filesystem::path path_;
  descriptor descriptor_;
  file_stamp stamp_;
  std::int64_t touched_ns_ = 0;
  std::uint64_t size_ = 0;
};

/// One thread's short reads of a file that lies in RAM, where the calls cost more than the bytes. It has a descriptor
/// of its own, since threads that share one hold each other up. The file must outlive it.
class short_reader {
 public:
  explicit short_reader(const file& of);

  /// As `file::read_at`, but the caller must call `file::check_unchanged` after its last read.
  void read_at(std::uint64_t offset, std::span<std::byte> into) const;

 private:
  const file* file_;
  descriptor own_;
};

/// All of a small file, which may be a pipe. Throws `unsupported` beyond `most_bytes`, a whole number of MiB.
/// `purpose` is for errors, as in "too large for a config".
std::string read_whole(const std::filesystem::path& path, std::uint64_t most_bytes, const std::string& purpose);

/// While one exists, every file that the process reads is an input, which no `output_file` will replace. A command that
/// writes where its user says holds one from its start, and so need not know which files its parts read.
class input_guard {
 public:
  input_guard();
  input_guard(const input_guard&) = delete;
  input_guard& operator=(const input_guard&) = delete;
  ~input_guard();
};

/// Who may read a file.
enum class readers {
  anyone,  ///< As the umask, or the file that is replaced, allows. A symbolic link is written through.
  owner,   ///< For what users have said. A symbolic link, which another user may have laid, is replaced.
};

/// Makes the folders that are missing, for their owner alone.
void create_private_folders(const std::filesystem::path& path);

/// Writes to NAME.partial, which `commit` renames to NAME. Until then an existing NAME is untouched.
/// Destruction removes an uncommitted file; the next attempt removes one that a killed process left.
class output_file {
 public:
  explicit output_file(std::filesystem::path path, readers who = readers::anyone);
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file();

  /// Bytes appended so far.
  std::uint64_t size() const { return size_; }

  void append(std::span<const std::byte> bytes);

  /// Returns once the contents are on the disk under their final name.
  void commit();

  /// Gives the file its final name without waiting for the disk. After a power cut it may lack its contents.
  void publish();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;  ///< Empty once committed.
  descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// Created if need be, and written at its end. What has been appended stays, whatever becomes of the process.
class growing_file {
 public:
  explicit growing_file(std::filesystem::path path);

  void append(std::span<const std::byte> bytes);

  /// Returns once the contents are on the disk.
  void sync();

  /// False while another process has the lock. It lasts as long as this object or its process.
  bool try_lock();

 private:
  std::filesystem::path path_;
  descriptor descriptor_;
};

/// Lets processes take turns in a folder. The lock lasts as long as this object or its process.
class folder_lock {
 public:
  explicit folder_lock(const std::filesystem::path& folder);

  /// False while another has it. True where the file system has no locks.
  bool try_lock();

 private:
  descriptor descriptor_;
};

bool is_readable(const std::filesystem::path& path);

/// Closes a regular file to all but its owner. False for a link, and for a file that this user cannot read.
bool keep_private(const std::filesystem::path& path);

/// Renames, in place of any file that has the name. On Windows it waits a moment for a virus scanner to let go.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace moraine::detail::os
