// Errors, before they have any dialect's form.
#pragma once

#include <boost/json/object.hpp>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "api/outcome.hpp"
#include "moraine/core/error.hpp"

namespace moraine::server {

/// A `bad_request` that clients know by its code.
class coded_error : public bad_request {
 public:
  coded_error(const char* code, std::string field, const std::string& reason)
      : bad_request(std::move(field), reason), code_(code) {}

  const char* code() const noexcept { return code_; }

 private:
  const char* code_;
};

struct refusal {
  static constexpr const char* overflow = "context_length_exceeded";
  static constexpr const char* not_loaded = "load_failed";
  static constexpr const char* retry_seconds = "1";

  unsigned status;
  std::string message;  ///< Valid UTF-8.
  std::string field{};
  std::string code{};
  std::size_t prompt_tokens = 0;  ///< These two: of a prompt that is too long, if it has been tokenized.
  int context = 0;

  static refusal of(const std::exception& failure);

  reply with_body(const boost::json::object& body) const;
};

/// Many clients show their user only that something failed. So the log has the cause, if that is the request itself.
void log_refusal(unsigned status, std::string_view path, std::string_view cause);

}  // namespace moraine::server
