#include "api/target.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>

namespace moraine::server {

std::string_view route_in(std::string_view target) {
  constexpr std::string_view version = "/v1/";
  std::string_view path = path_in(target);
  while (path.starts_with(version)) path.remove_prefix(version.size() - 1);
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

std::optional<std::string> query_value(std::string_view target, std::string_view name) {
  std::string query(target.substr(std::min(path_in(target).size() + 1, target.size())));
  std::ranges::replace(query, '+', ' ');
  for (const auto part : std::views::split(query, '&')) {
    const std::string_view pair(part.begin(), part.end());
    const std::size_t equals = std::min(pair.find('='), pair.size());
    if (percent_decoded(pair.substr(0, equals)) == name)
      return percent_decoded(pair.substr(std::min(equals + 1, pair.size())));
  }
  return std::nullopt;
}

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%') {
      const std::string_view digits = text.substr(at + 1, 2);
      const char* end = digits.data() + digits.size();
      if (digits.size() < 2 || std::from_chars(&digits.front(), end, byte, 16).ptr != end) return std::nullopt;
      at += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace moraine::server
