// Who may use the server: keys, host names and browser origins.
#pragma once

#include <algorithm>
#include <format>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {

struct access_rules {
  std::vector<std::string> keys{};     ///< Any one admits a request. With none, the `Host` header is checked instead.
  std::vector<std::string> hosts{};    ///< Besides the local ones: a name, `.domain` or `*`. In lower case.
  std::vector<std::string> origins{};  ///< Of web pages besides the server's own, or `*`. In lower case.
};

/// A request's headers. Those that it lacks are empty.
struct credentials {
  std::string host{}, origin{}, authorization{}, api_key{}, socket_protocols{}, fetch_site{};
};

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

/// The parts between commas and line breaks, without the spaces around them. Empty ones are left out.
inline std::vector<std::string> list_items(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    std::string_view item = text.substr(0, text.find_first_of(",\r\n"));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
    item.remove_prefix(std::min(item.find_first_not_of(" \t"), item.size()));
    if (!item.empty()) items.emplace_back(item.substr(0, item.find_last_not_of(" \t") + 1));
  }
  return items;
}

inline bool made_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == text.npos;
}

/// The name or address in `host[:port]`. Empty if the text has another form.
inline std::string_view host_name(std::string_view authority) {
  const bool bracketed = authority.starts_with('[');
  const std::string_view name = authority.substr(0, bracketed ? authority.find(']') + 1 : authority.find(':'));
  const std::string_view port = authority.substr(name.size());
  if (!port.empty() && !(port.starts_with(':') && made_of(port.substr(1), "0123456789"))) return {};
  if (name.empty()) return {};
  const bool sound = bracketed ? made_of(name.substr(1, name.size() - 2), "0123456789abcdef:.")
                               : made_of(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.");
  return sound ? name : std::string_view();
}

/// Throws `error` with the name of the `source`, and never with a key.
inline std::vector<std::string> parse_keys(std::string_view text, std::string_view source) {
  std::vector<std::string> keys = list_items(text);
  if (keys.empty()) throw error(detail::message(source, ": the API key is empty"));
  for (const std::string& key : keys) {
    if (key.size() > 1024 || !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
      throw error(detail::message(source, ": an API key has up to 1024 ASCII letters, digits and signs, and no space"));
    }
  }
  return keys;
}

inline std::optional<std::vector<std::string>> parse_hosts(std::string_view text) {
  std::vector<std::string> hosts = list_items(lower_case(text));
  for (std::string& host : hosts) {
    if (host != "*") host = std::string(host_name(host));
    if (host.empty() || host == ".") return std::nullopt;
  }
  return hosts;
}

inline std::optional<std::vector<std::string>> parse_origins(std::string_view text) {
  std::vector<std::string> origins = list_items(lower_case(text));
  for (std::string& origin : origins) {
    if (origin == "*") continue;
    if (origin.ends_with('/')) origin.pop_back();
    const std::size_t scheme = origin.find("://");
    if (scheme == 0 || scheme == origin.npos || host_name(std::string_view(origin).substr(scheme + 3)).empty()) {
      return std::nullopt;
    }
  }
  return origins;
}

/// Its time depends only on the length of `offered`.
inline bool same_secret(std::string_view offered, std::string_view secret) {
  volatile std::size_t difference = offered.size() ^ secret.size();
  for (std::size_t i = 0; i < offered.size(); ++i) {
    difference = difference | static_cast<unsigned char>(offered[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

/// A page cannot set a WebSocket's headers, but it can offer this subprotocol.
inline std::string key_protocol(std::string_view key) {
  std::string protocol = "key.";
  for (const char letter : key) protocol += std::format("{:02x}", letter);
  return protocol;
}

/// The key that admits the request, which is empty if the server has none. Of several, the first in `rules`.
inline std::optional<std::string> admitting_key(const access_rules& rules, const credentials& sent) {
  if (rules.keys.empty()) return "";
  std::vector<std::string> offered = list_items(sent.api_key);
  if (lower_case(sent.authorization).starts_with("bearer ")) {
    std::ranges::move(list_items(sent.authorization.substr(7)), std::back_inserter(offered));
  }
  const std::vector<std::string> protocols = list_items(sent.socket_protocols);
  std::optional<std::string> admitting;
  for (const std::string& key : rules.keys) {
    bool found = false;
    for (const std::string& each : offered) found |= same_secret(each, key);
    for (const std::string& each : protocols) found |= same_secret(each, key_protocol(key));
    if (found && !admitting) admitting = key;
  }
  return admitting;
}

/// A site can point its own name at this machine, and is then its own origin. It cannot do that with an address.
inline bool knows_host(const access_rules& rules, std::string_view header) {
  const std::string authority = lower_case(header);
  std::string_view name = host_name(authority);
  if (name.ends_with('.')) name.remove_suffix(1);
  const auto matches = [&](std::string_view known) {
    return known == "*" || known == name ||
           (known.starts_with('.') && (name.ends_with(known) || name == known.substr(1)));
  };
  const auto is_its_host = [&](std::string_view origin) {  // A page that is trusted may have the server behind it.
    return origin != "*" && host_name(origin.substr(origin.find("://") + 3)) == name;
  };
  const bool address = name.starts_with('[') || made_of(name, "0123456789.");
  return header.empty() || address || matches(".localhost") || std::ranges::any_of(rules.hosts, matches) ||
         std::ranges::any_of(rules.origins, is_its_host);
}

/// The value of `Access-Control-Allow-Origin`, for an origin that the user has listed.
inline std::optional<std::string> shared_origin(const access_rules& rules, std::string_view origin) {
  if (origin.empty()) return std::nullopt;
  for (const std::string& wanted : {lower_case(origin), std::string("*")}) {
    if (std::ranges::find(rules.origins, wanted) != rules.origins.end()) return wanted;
  }
  return std::nullopt;
}

/// Why a request may have been made by a web page that the user does not trust.
inline std::optional<std::string> foreign(const access_rules& rules, const credentials& sent) {
  if (rules.keys.empty() && !knows_host(rules, sent.host)) {
    return "the host name " + detail::quote(sent.host) + " is not allowed; start the server with --allow-host NAME";
  }
  const std::string origin = lower_case(sent.origin), host = lower_case(sent.host);
  if (origin.empty() || origin == "http://" + host || origin == "https://" + host || shared_origin(rules, origin)) {
    return std::nullopt;
  }
  return "the origin " + detail::quote(sent.origin) + " is not allowed; start the server with --allow-origin ORIGIN";
}

/// Whether another site has had a browser send it without an origin, as for a link or a picture.
inline bool is_from_unnamed_site(const access_rules& rules, const credentials& sent) {
  return sent.origin.empty() && sent.fetch_site == "cross-site" && std::ranges::count(rules.origins, "*") == 0;
}

}  // namespace moraine::server
