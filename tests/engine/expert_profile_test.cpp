#include "moraine/engine/expert_profile.hpp"

#include <set>

#include "moraine/core/error.hpp"
#include "support/fixtures.hpp"
#include "support/mutate.hpp"

namespace moraine::detail {
namespace {

using namespace std::string_literals;

constexpr profile_shape shape{.layers = 2, .experts = 3};
const std::vector<int> ranking{5, 0};
const std::string sound =
    "STRP\1\0\0\0\2\0\0\0\3\0\0\0\6\0\0\0\2\0\0\0"
    "\1\0\2\0\0\0\0\0"
    "\1\0\0\0"s +
    std::string(16, '\xff') + "\0\0\0\0"s;

struct profile_file {
  test::scratch_folder folder;
  std::filesystem::path path = folder / "profile.bin";

  std::vector<int> read(const std::string& bytes) const {
    test::write_file(path, bytes);
    return read_expert_profile(path, shape);
  }
};

BOOST_FIXTURE_TEST_SUITE(expert_profile_tests, profile_file)

BOOST_AUTO_TEST_CASE(the_bytes_are_those_of_strata) {
  write_expert_profile(path, shape, ranking);
  BOOST_TEST((test::read_file(path) == sound));
  BOOST_TEST(read(sound) == ranking);
}

BOOST_AUTO_TEST_CASE(each_kind_of_damage_is_named) {
  const auto refused = [&](std::size_t at, const std::string& bytes, std::string_view words) {
    test::check_refused<error>([&] { read(std::string(sound).replace(at, bytes.size(), bytes)); },
                               {"profile.bin", words});
  };
  refused(0, "GGUF", "STRP");
  refused(4, "\2", "version 2");
  refused(12, "\4", "2 layers of 4");
  refused(16, "\1", "1 slots");
  refused(26, "\3", "does not exist");
  refused(28, "\1\0\2"s, "twice");
  test::check_refused<damaged_file>([&] { read(sound.substr(0, 30)); }, {"truncated"});
}

BOOST_AUTO_TEST_CASE(whatever_is_accepted_names_real_experts_once) {
  std::mt19937_64 random(3);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    try {
      const auto ids = read(test::mutate(sound, sound.size(), random));
      BOOST_REQUIRE(std::set(ids.begin(), ids.end()).size() == ids.size());
      BOOST_REQUIRE(std::ranges::all_of(ids, [](int id) { return id >= 0 && id < 6; }));
      ++accepted;
    } catch (const error& refusal) {
      BOOST_REQUIRE(std::string_view(refusal.what()).starts_with(path.string()));
    }
  }
  BOOST_TEST((accepted > 100 && accepted < 1900), accepted);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
