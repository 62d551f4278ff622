#include "cli/restart.hpp"

#include <boost/test/unit_test.hpp>

namespace moraine::server {
namespace {

using namespace std::chrono_literals;
using words = std::vector<std::string>;

BOOST_AUTO_TEST_CASE(three_restarts_are_allowed_in_any_ten_minutes) {
  invocation self{.arguments = {"moraine", "serve", "--port", "0"}};
  self.arguments = restart_arguments(self, 5000, 100s).value();
  BOOST_TEST(self.arguments == (words{"moraine", "serve", "--port", "0", "--port=5000", "--restarted-at=100"}));

  self.restarts = {100, 200, 300};
  BOOST_TEST(!restart_arguments(self, 5000, 699s));
  BOOST_TEST(restart_arguments(self, 5000, 700s).value() ==
             (words{"moraine", "serve", "--port", "0", "--port=5000", "--restarted-at=200,300,700"}));
}

}  // namespace
}  // namespace moraine::server
