// The path and the query of a request.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moraine::server {

inline std::string_view path_in(std::string_view target) { return target.substr(0, target.find('?')); }

inline bool has_version(std::string_view target) { return target.starts_with("/v1"); }

/// The path without a last slash, and without `/v1`. A base URL may lack that, or have it where the client adds its
/// own.
std::string_view route_in(std::string_view target);

/// Empty also if the value has a malformed escape.
std::optional<std::string> query_value(std::string_view target, std::string_view name);

/// Empty for a malformed escape.
std::optional<std::string> percent_decoded(std::string_view text);

}  // namespace moraine::server
