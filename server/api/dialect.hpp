// What the API dialects agree on: the fields that mean the same in each, the way to the engine, and its errors.
#pragma once

#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "api/fields.hpp"
#include "api/outcome.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/grammar/grammar.hpp"

namespace moraine::server {

inline constexpr std::size_t max_nesting = 64;

/// A loaded model, as the dialects see it. Any thread may call any member.
struct service {
  engine& model;
  std::string model_id;
  boost::json::object request_defaults;
  grammars formats{model.syntax()};

  /// A request's body, with the defaults for the fields that it leaves out.
  boost::json::value parse(std::string_view body) const;

  generation submit(request wanted, const answer_rules& rules) const;
};

/// Empty if `text` is not a JSON object within the limit on nesting.
std::optional<boost::json::object> parse_object(std::string_view text, std::size_t nesting = max_nesting);

/// The sampling fields, not yet checked for their ranges.
sampling read_sampling(const fields& body);

/// Those, `ignore_eos`, the limit on reasoning, and the limit on tokens, which is the first given of `limit_names`.
request read_request(const fields& body, std::initializer_list<const char*> limit_names);

std::optional<int> read_count(const fields& owner, std::string_view name);
std::optional<reasoning_effort> read_effort(const fields& owner, std::string_view name);

/// A conversation that has only `chat_template_kwargs` and `reasoning_effort` so far.
conversation read_template_settings(const fields& body);

/// The member `name`, as in `response_format`. Empty for free text.
std::optional<json_format> read_format(const fields& owner, std::string_view name);

/// llama.cpp's `prompt_progress`, for a request that sets `return_progress`.
class progress_report {
 public:
  explicit progress_report(const fields& body) : wanted_(body.optional<bool>("return_progress").value_or(false)) {}

  /// Returns whether there was anything to add.
  bool add_to(boost::json::object& data, const prompt_progress& now) const {
    if (!wanted_) return false;
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start_;
    data["prompt_progress"] = boost::json::object{{"total", now.total},
                                                  {"cache", now.cached},
                                                  {"processed", now.read},
                                                  {"time_ms", static_cast<std::int64_t>(time.count())}};
    return true;
  }

  bool wanted() const { return wanted_; }

  /// The answer has begun.
  void end() { wanted_ = false; }

 private:
  bool wanted_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A `bad_request` that clients know by its code.
class coded_error : public bad_request {
 public:
  coded_error(const char* code, std::string field, const std::string& reason)
      : bad_request(std::move(field), reason), code_(code) {}

  const char* code() const noexcept { return code_; }

 private:
  const char* code_;
};

/// An error before it has any dialect's form.
struct refusal {
  static constexpr const char* overflow = "context_length_exceeded";
  static constexpr const char* not_loaded = "load_failed";
  static constexpr const char* retry_seconds = "1";

  unsigned status;
  std::string message;  ///< Valid UTF-8.
  std::string field{};
  std::string code{};

  static refusal of(const std::exception& failure);

  reply with_body(const boost::json::object& body) const;
};

/// `prefix`, then 96 random bits in hexadecimal.
std::string random_id(std::string_view prefix);

/// An opaque string from which `unseal` recovers the reasoning, for clients that return nothing else of it.
std::string seal(std::string_view reasoning);

/// Empty for a string that `seal` did not make.
std::string unseal(std::string_view sealed);

}  // namespace moraine::server
