// Parsing a request, and the limits that bound its memory.
#pragma once

#include <boost/json/value.hpp>
#include <cstddef>
#include <optional>
#include <string_view>

namespace moraine::server {

inline constexpr std::size_t max_nesting = 64;

/// Names of members count too. A value takes up to 50 bytes for the 2 of its text. A prompt of ids may be 2^20 of them.
inline constexpr std::size_t max_json_values = 1'250'000;

/// Throws `bad_request` unless `text` is a JSON object within those limits.
boost::json::value parse_body(std::string_view text);

/// What its `model` says. Empty if that is no text.
std::string_view model_named_in(const boost::json::object& body);

/// Empty unless `text` is a JSON object within the limits.
std::optional<boost::json::object> parse_object(std::string_view text, std::size_t nesting = max_nesting);

/// Rendering and tokenizing take many times a prompt's size, so one that is far past any context is refused before
/// that. The floor is for what templates leave out, such as old reasoning.
class prompt_budget {
 public:
  static constexpr std::size_t floor_bytes = std::size_t{4} << 20;
  static constexpr std::size_t token_bytes = 16;  ///< Also the least that a JSON value costs.

  prompt_budget(const char* field, int context) : field_(field), context_(context) {}

  /// A control character counts as the six bytes that it takes in JSON.
  static std::size_t cost_of_text(std::string_view text);
  static std::size_t cost_of(const boost::json::value& value);

  /// Each throws the error of a prompt that is too long.
  void spend(std::size_t bytes);
  void spend_on(const boost::json::value* value) { spend(value ? cost_of(*value) : 0); }

  /// On what the text would be once parsed.
  void spend_on_json(std::string_view text);

 private:
  const char* field_;
  int context_;
  std::size_t spent_ = 0;
};

}  // namespace moraine::server
