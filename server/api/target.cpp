#include "api/target.hpp"

#include <algorithm>
#include <boost/url/params_view.hpp>
#include <boost/url/parse_query.hpp>
#include <boost/url/pct_string_view.hpp>

namespace moraine::server {

std::string_view route_in(std::string_view target) {
  constexpr std::string_view version = "/v1/";
  std::string_view path = path_in(target);
  while (path.starts_with(version)) path.remove_prefix(version.size() - 1);
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

std::optional<std::string> query_value(std::string_view target, std::string_view name) {
  const auto query = boost::urls::parse_query(target.substr(std::min(path_in(target).size() + 1, target.size())));
  if (!query) return std::nullopt;
  const boost::urls::params_view decoded = *query;
  const auto found = decoded.find(name);
  return found == decoded.end() ? std::nullopt : std::optional((*found).value);
}

std::optional<std::string> percent_decoded(std::string_view text) {
  const auto checked = boost::urls::make_pct_string_view(text);
  return checked ? std::optional(checked->decode()) : std::nullopt;
}

}  // namespace moraine::server
