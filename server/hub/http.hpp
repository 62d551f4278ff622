// One GET at a time, through libcurl.
#pragma once

#include <curl/curl.h>

#include <array>
#include <charconv>
#include <exception>
#include <functional>
#include <memory>

#include "hub/terminal.hpp"
#include "moraine/os/process.hpp"

namespace moraine::server::hub {

/// An empty variable counts as unset.
inline std::string environment(const char* name, std::string_view otherwise = {}) {
  const std::string value = detail::os::environment_variable(name).value_or("");
  return value.empty() ? std::string(otherwise) : value;
}

/// The whole number that follows `marker`.
inline std::optional<std::uint64_t> number_after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  if (at == text.npos) return std::nullopt;
  std::uint64_t number = 0;
  const bool read =
      std::from_chars(text.data() + at + marker.size(), text.data() + text.size(), number).ec == std::errc{};
  return read ? std::optional(number) : std::nullopt;
}

struct http_reply {
  long status = 0;      ///< 0 if none came.
  std::string trouble;  ///< Why the transfer broke off, if it did.
};

class http_client {
 public:
  /// Gets a part of the body and where that lies in the file. False ends the transfer.
  using receiver = std::function<bool(std::uint64_t offset, std::string_view bytes)>;

  /// `patience` is how long the server may stay silent. With `only_https`, no redirect leads to plain HTTP.
  http_client(const terminal& user, const std::string& token, seconds patience, bool only_https)
      : user_(user), patience_(patience) {
    if (!handle_) throw error("cannot start libcurl");
    set(CURLOPT_USERAGENT, "moraine");
    set(CURLOPT_PROTOCOLS_STR, only_https ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_ERRORBUFFER, trouble_.data());
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_WRITEFUNCTION, on_bytes);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, on_tick);
    set(CURLOPT_XFERINFODATA, this);
    if (!token.empty()) {  // libcurl drops it when a redirect changes the host, the port or the scheme.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
    trust_system();
  }
  http_client(const http_client&) = delete;
  http_client& operator=(const http_client&) = delete;

  /// `range` is empty, or such as "100-199". Only the body of a 200 or 206 reaches `receive`.
  http_reply get(const std::string& url, const std::string& range, const receiver& receive) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
    receive_ = &receive;
    offset_.reset();
    heard_ = clock::now();
    const CURLcode code = curl_easy_perform(handle_.get());
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    if (code == CURLE_OK || code == CURLE_WRITE_ERROR) return {status(), ""};
    if (code == CURLE_ABORTED_BY_CALLBACK) return {status(), message("nothing arrived for ", patience_.count(), " s")};
    return {status(), trouble_[0] ? trouble_.data() : curl_easy_strerror(code)};
  }

  /// Of the last reply. Empty if it had none.
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  static std::string escape(std::string_view text) {
    const std::unique_ptr<char, decltype(&curl_free)> escaped(
        curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
    return escaped.get();
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode code = curl_easy_setopt(handle_.get(), option, value); code != CURLE_OK) {
      throw error(message("libcurl: ", curl_easy_strerror(code)));
    }
  }

  /// The path that was compiled into libcurl is that of the machine that built it.
  void trust_system() {
    const std::string file = environment("SSL_CERT_FILE", detail::os::certificate_file().value_or("").string());
    if (file.empty()) return;
    set(CURLOPT_CAINFO, file.c_str());
    set(CURLOPT_PROXY_CAINFO, file.c_str());
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool take(std::string_view bytes) {
    if (!offset_ && status() == 200) offset_ = 0;
    if (!offset_ && status() == 206) offset_ = number_after(header("Content-Range"), "bytes ");
    const bool wanted = offset_ && (*receive_)(std::exchange(*offset_, *offset_ + bytes.size()), bytes);
    heard_ = clock::now();  // Only now, as a slow disk is not a silent server.
    return wanted;
  }

  /// No exception may pass through libcurl.
  template <class Step>
  bool guarded(const Step& step) {
    try {
      return step();
    } catch (...) {
      thrown_ = std::current_exception();
      return false;
    }
  }

  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t count, void* client) {
    auto& self = *static_cast<http_client*>(client);
    return self.guarded([&] { return self.take({bytes, count}); }) ? count : CURL_WRITEFUNC_ERROR;
  }

  static int on_tick(void* client, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<http_client*>(client);
    return !self.guarded([&] {
      self.user_.check_interrupt();
      return clock::now() - self.heard_ < self.patience_;
    });
  }

  const terminal& user_;
  seconds patience_;
  std::array<char, CURL_ERROR_SIZE> trouble_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
  const receiver* receive_ = nullptr;
  std::optional<std::uint64_t> offset_;
  clock::time_point heard_;
  std::exception_ptr thrown_;
};

}  // namespace moraine::server::hub
