// Whether what is sent to an address stays unread on the way.
#pragma once

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

namespace moraine::server::hub {

/// True of HTTPS, and of this PC. The address is read as libcurl will, which spells each IP address in one way.
inline bool is_confidential(std::string_view address) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, std::string(address).c_str(), 0) != CURLUE_OK) return false;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, 0);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return std::string(text ? text : "");
  };
  const std::string host = part(CURLUPART_HOST);
  const bool is_loopback = host.starts_with("127.") && host.find_first_not_of("0123456789.") == host.npos &&
                           std::ranges::count(host, '.') == 3;
  return part(CURLUPART_SCHEME) == "https" || host == "localhost" || host == "[::1]" || is_loopback;
}

}  // namespace moraine::server::hub
