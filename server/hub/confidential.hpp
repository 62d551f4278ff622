// Whether what is sent to an address stays unread on the way.
#pragma once

#include <boost/url/parse.hpp>
#include <string_view>

namespace moraine::server::hub {

/// True of HTTPS, and of this PC.
inline bool is_confidential(std::string_view address) {
  const auto url = boost::urls::parse_uri(address);
  if (!url) return false;
  return url->scheme_id() == boost::urls::scheme::https || url->host() == "localhost" ||
         url->host_ipv4_address().is_loopback() ||
         (url->host_type() == boost::urls::host_type::ipv6 && url->host_ipv6_address().is_loopback());
}

}  // namespace moraine::server::hub
