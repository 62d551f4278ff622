#include "options/access.hpp"

#include <array>
#include <boost/test/unit_test.hpp>
#include <regex>

#include "support/mutate.hpp"

namespace moraine::server {
namespace {

BOOST_AUTO_TEST_SUITE(access_tests)

BOOST_AUTO_TEST_CASE(only_the_whole_key_admits) {
  const access_rules rules{.keys = {"abab", "other-key"}};
  BOOST_TEST(admitting_key(rules, {.api_key = "abab"}).value() == "abab");
  BOOST_TEST(admitting_key(rules, {.authorization = "BEARER other-key"}).value() == "other-key");
  for (const char* near : {"", "ab", "ababab", "abaB"})
    BOOST_TEST(!admitting_key(rules, {.api_key = near}).has_value(), near);

  std::mt19937_64 random(5);
  for (int round = 0; round < 5000; ++round) {
    const std::string header = test::mutate("Bearer other-key", 16, random);
    const auto admitted =
        admitting_key(rules, {.authorization = header, .api_key = header, .socket_protocols = header});
    BOOST_REQUIRE(!admitted || header.find("other-key") != header.npos);
  }
}

BOOST_AUTO_TEST_CASE(no_change_to_a_local_host_admits_a_name_that_a_site_could_own) {
  const std::regex local(R"(([\w.-]*\.)?localhost\.?(:\d+)?|[\d.]+(:\d+)?|\[[\da-f:.]+\](:\d+)?|)", std::regex::icase);
  constexpr std::string_view signs = "ax1.:[]@/, ";
  std::mt19937_64 random(6);
  int admitted = 0;
  for (int round = 0; round < 6000; ++round) {
    std::string host = std::array{"app.localhost:8080", "127.0.0.1", "[::1]:80"}[round % 3];
    host.insert(random() % (host.size() + 1), 1, signs[random() % signs.size()]);
    if (round % 2) host = test::mutate(host, host.size(), random);
    if (foreign({}, {.host = host})) continue;
    BOOST_REQUIRE_MESSAGE(std::regex_match(host, local), host);
    ++admitted;
  }
  BOOST_TEST((admitted > 500 && admitted < 5000), admitted);
}

BOOST_AUTO_TEST_CASE(an_origin_is_shared_only_as_listed) {
  const access_rules rules{.origins = parse_origins("HTTP://localhost:3000/, app://obsidian.md").value()};
  BOOST_TEST(shared_origin(rules, "app://obsidian.md").value() == "app://obsidian.md");
  BOOST_TEST(shared_origin({.origins = {"*"}}, "https://site.example").value() == "*");
  std::mt19937_64 random(7);
  for (int round = 0; round < 5000; ++round) {
    const std::string origin = test::mutate("http://localhost:3000", 21, random);
    const bool listed = lower_case(origin) == "http://localhost:3000";
    BOOST_REQUIRE(shared_origin(rules, origin).has_value() == listed);
    BOOST_REQUIRE(!foreign(rules, {.host = "127.0.0.1", .origin = origin}) == (listed || origin.empty()));
    for (const std::string& each : parse_origins(origin).value_or(std::vector<std::string>{})) {
      BOOST_REQUIRE(parse_origins(each) == std::vector{each});
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::server
