// The types of a tool's parameters, which the XML form of a call leaves unsaid.
#pragma once

#include <boost/json/fwd.hpp>
#include <boost/json/parse_options.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::detail {

/// Arguments come back in the history, so they nest no deeper than a template can take.
inline constexpr boost::json::parse_options argument_limits{.max_depth = 48};

/// A set of JSON Schema's types.
struct json_types {
  enum : unsigned { null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64, any = 127 };
  unsigned bits = any;

  /// None for an unknown name.
  static json_types named(std::string_view name);
  static json_types of(const boost::json::value& value);

  /// The JSON for a number, or for true, false or null in JSON's or Python's spelling.
  static std::optional<std::string> literal(std::string_view word);

  bool has(unsigned some) const { return (bits & some) != 0; }

  /// The JSON for bare text that spells one of these types other than a string. Unless a string is among them, it
  /// may be untidy, in quotes or in Python's spelling.
  std::optional<std::string> convert(std::string_view text) const;

  /// False if no text that starts like this converts. Looks at a few bytes only.
  bool may_convert(std::string_view start) const;
};

struct tool_signature {
  std::string name;
  std::size_t index = 0;  ///< In the list of tools.
  std::map<std::string, json_types, std::less<>> parameters{};
  json_types others{};  ///< Of the parameters not named.
  std::vector<std::string> required{};

  json_types types_of(std::string_view parameter) const;

  /// `arguments` is the JSON of an object.
  bool has_all_required(std::string_view arguments) const;
};

/// The tool of that name, or else the only one whose name differs just in case, punctuation or a `functions.` before
/// it.
const tool_signature* find_tool(const std::vector<tool_signature>& tools, std::string_view name);

/// `tools` are those of a `conversation`. No schema is refused: what makes no sense allows any type.
std::vector<tool_signature> signatures_of(const boost::json::array& tools);

/// The part of `root` that a `$ref` points to, or null.
const boost::json::value* follow_reference(const boost::json::value& root, const boost::json::value& reference);

}  // namespace moraine::detail
