// Brings one file into a work folder, from this machine if it can, and proves it by its hash.
#pragma once

#include "hub/client.hpp"
#include "hub/digest.hpp"
#include "moraine/os/file.hpp"

namespace moraine::server::hub {

/// The bytes gather in NAME.ID.partial, where a later run finds them, and keep that name until `move_to`.
class download {
 public:
  /// Checks `copies` at once, so that the sizes below are exact.
  download(client& hub, terminal& user, remote_file file, const fs::path& work, const std::vector<fs::path>& copies)
      : hub_(hub),
        user_(user),
        file_(std::move(file)),
        partial_(work / message(file_.name, ".", file_.id.substr(0, 16), ".partial")) {
    if (size_of(partial_) > file_.size) remove(partial_);
    const auto sound = std::ranges::find_if(copies, [&](const fs::path& copy) { return is_sound(copy); });
    if (sound == copies.end()) return;
    source_ = canonical(*sound);
    remove(partial_);
    std::error_code refused;  // By another file system, or one without hard links. Then it is copied.
    create_hard_link(*source_, partial_, refused);
    whole_ = linked_ = !refused;
  }
  download(const download&) = delete;
  download& operator=(const download&) = delete;

  /// A link that was left here would keep the space of a file that the user deletes.
  ~download() {
    if (std::error_code ignored; linked_ || size_of(partial_) == 0U) remove(partial_, ignored);
  }

  const remote_file& file() const { return file_; }
  bool is_copy_of(const fs::path& path) const { return source_ && equivalent(*source_, path); }
  std::uint64_t bytes_to_write() const { return whole_ ? 0 : file_.size - size_of(partial_).value_or(0); }
  std::uint64_t bytes_to_fetch() const { return source_ ? 0 : bytes_to_write(); }

  /// Up to so many of its first bytes, which need not have been verified.
  std::string peek(std::uint64_t count) {
    std::string bytes;
    const auto take = [&](std::string_view part) { bytes += part; };
    count = std::min(count, file_.size);
    const fs::path& local = source_ ? *source_ : partial_;
    if (source_ || whole_) {
      read_pieces(local, count, take);
    } else {
      hub_.fetch(file_, 0, count, take);
    }
    return bytes;
  }

  void finish() {
    for (int attempts = 1; !whole_ && !gather(); ++attempts) {
      remove(partial_);
      source_.reset();
      const std::string fault = message(file_.name, " does not have the ", file_.id.size() == 40 ? "SHA-1" : "SHA-256",
                                        " that the hub lists");
      if (attempts == 2) throw damaged_file(fault + ", and was discarded");
      user_.say("note: " + fault + "; downloading it again");
    }
    whole_ = true;
  }

  /// After `finish`.
  void move_to(const fs::path& path) { detail::os::move_file(partial_, path); }

  const fs::path& path() const { return partial_; }

 private:
  bool is_sound(const fs::path& copy) {
    if (size_of(copy) != file_.size || !detail::os::is_readable(copy)) return false;
    if (id_of(copy, file_.name, file_.id, user_) == file_.id) return true;
    user_.say("note: ignored a copy of " + file_.name + " that has other contents");
    return false;
  }

  /// Completes the partial file, and says whether it is the right one.
  bool gather() {
    std::uint64_t done = size_of(partial_).value_or(0);
    digest sum(file_.id, file_.size);
    if (done > 0) sum.add_file(partial_, done, file_.name, user_);
    detail::os::growing_file out(partial_);  // Only now: Windows lets nobody write to a file that we read.
    const std::string activity = (source_ ? "copying " : "downloading ") + file_.name;
    const auto take = [&](std::string_view bytes) {
      out.append(std::as_bytes(std::span(bytes)));
      sum.add(bytes);
      user_.progress(activity, done += bytes.size(), file_.size);
    };
    source_ ? read_pieces(*source_, file_.size, take) : hub_.fetch(file_, done, file_.size, take);
    out.sync();
    return sum.finish() == file_.id;
  }

  client& hub_;
  terminal& user_;
  remote_file file_;
  fs::path partial_;
  std::optional<fs::path> source_;  ///< A verified copy. With one, the partial file starts empty or as a link to it.
  bool whole_ = false, linked_ = false;
};

}  // namespace moraine::server::hub
