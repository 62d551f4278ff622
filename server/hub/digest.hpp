// The hashes by which the hub knows its files.
#pragma once

#include <openssl/evp.h>

#include <array>
#include <functional>
#include <memory>

#include "hub/terminal.hpp"
#include "moraine/os/file.hpp"

namespace moraine::server::hub {

inline void read_pieces(const fs::path& path, std::uint64_t count, const std::function<void(std::string_view)>& take) {
  const detail::os::file from(path);
  std::string piece;
  for (std::uint64_t at = 0; at < count; at += piece.size()) {
    piece.resize(std::min(detail::mib, count - at));
    from.read_at(at, std::as_writable_bytes(std::span(piece)));
    take(piece);
  }
}

/// Computes the id that the hub would give a file.
class digest {
 public:
  /// Of the kind that `like` is.
  digest(std::string_view like, std::uint64_t size) {
    const bool in_git = like.size() == 40;
    check(state_ && EVP_DigestInit_ex(state_.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr));
    if (in_git) add(message("blob ", size, '\0'));
  }

  void add(std::string_view bytes) { check(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size())); }

  /// Adds the first `count` bytes, and shows its progress under `name`.
  void add_file(const fs::path& path, std::uint64_t count, const std::string& name, terminal& user) {
    std::uint64_t done = 0;
    read_pieces(path, count, [&](std::string_view bytes) {
      add(bytes);
      user.progress("checking " + name, done += bytes.size(), count);
    });
  }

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

inline std::string id_of(const fs::path& path, const std::string& name, std::string_view like, terminal& user) {
  const std::uint64_t size = file_size(path);
  digest sum(like, size);
  sum.add_file(path, size, name, user);
  return sum.finish();
}

}  // namespace moraine::server::hub
