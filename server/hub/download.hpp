// Brings one file into a work folder, from this machine if it can, and proves it by its hash.
#pragma once

#include <openssl/evp.h>

#include "hub/client.hpp"
#include "moraine/os/file.hpp"

namespace moraine::server::hub {

/// Computes the id that the hub would give a file.
class digest {
 public:
  explicit digest(const remote_file& file) {
    const bool in_git = file.id.size() == 40;
    check(state_ && EVP_DigestInit_ex(state_.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr));
    if (in_git) add(message("blob ", file.size, '\0'));
  }

  void add(std::string_view bytes) { check(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size())); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    check(EVP_DigestFinal_ex(state_.get(), bytes.data(), &size));
    std::string hex;
    for (const unsigned byte : std::span(bytes).first(size)) hex += std::format("{:02x}", byte);
    return hex;
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw error("OpenSSL failed to compute a hash");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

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
  std::uint64_t bytes_to_write() const { return whole_ ? 0 : file_.size - size_of(partial_).value_or(0); }
  std::uint64_t bytes_to_fetch() const { return source_ ? 0 : bytes_to_write(); }

  /// Up to so many of its first bytes, which need not have been verified.
  std::string peek(std::uint64_t count) {
    std::string bytes;
    const auto take = [&](std::string_view part) { bytes += part; };
    count = std::min(count, file_.size);
    const fs::path& local = source_ ? *source_ : partial_;
    if (source_ || whole_) {
      read(local, count, take);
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
  void move_to(const fs::path& path) { rename(partial_, path); }

  const fs::path& path() const { return partial_; }

 private:
  static void read(const fs::path& path, std::uint64_t count, const std::function<void(std::string_view)>& take) {
    const detail::os::file from(path);
    std::string piece;
    for (std::uint64_t at = 0; at < count; at += piece.size()) {
      piece.resize(std::min(detail::mib, count - at));
      from.read_at(at, std::as_writable_bytes(std::span(piece)));
      take(piece);
    }
  }

  void add_to(digest& sum, const fs::path& path, std::uint64_t count) {
    std::uint64_t done = 0;
    read(path, count, [&](std::string_view bytes) {
      sum.add(bytes);
      user_.progress("checking " + file_.name, done += bytes.size(), count);
    });
  }

  bool is_sound(const fs::path& copy) {
    if (size_of(copy) != file_.size || !detail::os::is_readable(copy)) return false;
    digest sum(file_);
    add_to(sum, copy, file_.size);
    if (sum.finish() == file_.id) return true;
    user_.say("note: ignored a copy of " + file_.name + " that has other contents");
    return false;
  }

  /// Completes the partial file, and says whether it is the right one.
  bool gather() {
    detail::os::growing_file out(partial_);
    std::uint64_t done = file_size(partial_);
    digest sum(file_);
    add_to(sum, partial_, done);
    const std::string activity = (source_ ? "copying " : "downloading ") + file_.name;
    const auto take = [&](std::string_view bytes) {
      out.append(std::as_bytes(std::span(bytes)));
      sum.add(bytes);
      user_.progress(activity, done += bytes.size(), file_.size);
    };
    source_ ? read(*source_, file_.size, take) : hub_.fetch(file_, done, file_.size, take);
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
