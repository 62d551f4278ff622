#include "hub/confidential.hpp"

#include <boost/test/unit_test.hpp>

namespace moraine::server::hub {
namespace {

BOOST_AUTO_TEST_CASE(plain_http_is_confidential_only_on_this_pc) {
  for (const char* address :
       {"https://mirror.example/hub", "http://localhost:80", "http://127.0.0.1:9", "http://[::1]"})
    BOOST_TEST(is_confidential(address), address);
  for (const char* address :
       {"http://mirror.example", "http://192.0.2.1", "http://[2001:db8::1]", "http://a b", "http://localhost.example",
        "http://127.0.0.1.example", "http://127.0.0.1@mirror.example"})
    BOOST_TEST(!is_confidential(address), address);
}

}  // namespace
}  // namespace moraine::server::hub
