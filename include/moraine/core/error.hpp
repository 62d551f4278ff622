// The exceptions that the library throws. Every message names the cause in words a user can act on.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace moraine {

/// The base of everything that Moraine throws on purpose.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file is truncated, inconsistent or not what it claims to be.
class damaged_file : public error {
 public:
  using error::error;
};

/// The input is sound, but this build or this machine cannot run it.
class unsupported : public error {
 public:
  using error::error;
};

/// The model and the wishes do not fit the memory. The message gives the shortfall.
class does_not_fit : public error {
 public:
  using error::error;
};

/// The GPU faulted or stopped answering. The process cannot use it again.
class device_lost : public error {
 public:
  using error::error;
};

/// One request is wrong; the engine carries on.
class bad_request : public error {
 public:
  bad_request(std::string field, const std::string& reason) : error(field + ": " + reason), field_(std::move(field)) {}

  const std::string& field() const noexcept { return field_; }

 private:
  std::string field_;
};

namespace detail {

/// Joins the parts of a message. Unlike `std::format`, this also compiles in CUDA sources.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace detail
}  // namespace moraine
