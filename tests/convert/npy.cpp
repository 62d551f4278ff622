#include "moraine/convert/npy.hpp"

#include <cstring>
#include <functional>
#include <numeric>

#include "support/fixtures.hpp"
#include "support/mutate.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

namespace {

std::string npy_file(const std::string& header, const std::vector<std::int64_t>& data) {
  const std::string_view bytes(reinterpret_cast<const char*>(data.data()), data.size() * sizeof data[0]);
  return message(npy_magic, '\1', '\0', static_cast<char>(header.size()), '\0', header, bytes);
}

template <class T>
void check_copy_is_identical(const std::filesystem::path& original, const std::filesystem::path& copy) {
  const auto array = read_npy<T>(original);
  npy_writer<T> writer(copy, array.shape);
  const std::size_t row = array.shape.back();
  for (std::size_t at = 0; at < array.values.size(); at += row) {
    BOOST_CHECK_THROW(writer.commit(), std::logic_error);
    writer.append(std::span(array.values).subspan(at, row));
  }
  writer.commit();
  BOOST_TEST((read_file(copy) == read_file(original)));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(npy, scratch_folder)

BOOST_AUTO_TEST_CASE(we_write_what_numpy_writes) {
  BOOST_TEST(read_npy<float>(fixture("qwen4exp-tiny/short.logits.npy")).shape == (std::vector<std::int64_t>{16, 384}));
  BOOST_TEST(read_npy<token>(fixture("qwen4exp-tiny/long.tokens.npy")).values.at(46) == 370);
  check_copy_is_identical<float>(fixture("qwen4exp-tiny/short.logits.npy"), path() / "logits.npy");
  check_copy_is_identical<token>(fixture("qwen4exp-tiny/long.tokens.npy"), path() / "tokens.npy");
}

BOOST_AUTO_TEST_CASE(int64_narrows_if_it_fits) {
  const std::string header = "{'descr': '<i8', 'fortran_order': False, 'shape': (2,), }";
  write_file(path() / "a.npy", npy_file(header, {-1, 70000}));
  BOOST_TEST(read_npy<token>(path() / "a.npy").values == (std::vector{-1, 70000}));
  check_refused<unsupported>([&] { read_npy<float>(path() / "a.npy"); }, {"a.npy", "<i8", "float32"});
  write_file(path() / "a.npy", npy_file(header, {0, 1LL << 32}));
  check_refused<unsupported>([&] { read_npy<token>(path() / "a.npy"); }, {"a.npy", "4294967296"});
}

BOOST_AUTO_TEST_CASE(bad_files_are_refused_with_the_cause) {
  const std::pair<std::string, const char*> cases[] = {
      {"1 2 3 4 5 6", "not a .npy file"},
      {npy_file("{'descr': '<i8', 'fortran_order': True, 'shape': (1, 1)}", {0}), "column-major"},
      {npy_file("{'descr': '>i8', 'fortran_order': False, 'shape': (1,)}", {0}), ">i8"},
      {npy_file("{'descr': '<i8', 'fortran_order': False, 'shape': (-1,)}", {0}), "\"-1\""},
      {npy_file("{'descr': '<i8', 'fortran_order': False, 'shape': (99999999999,)}", {0}), "truncated"},
      {npy_file("{'descr': '<i8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", {0}), "overflows"},
      {npy_file("{'descr': '<i8'}", {0}), "lacks 'shape'"}};
  for (const auto& [bytes, cause] : cases) {
    write_file(path() / "bad.npy", bytes);
    check_refused<error>([&] { read_npy<token>(path() / "bad.npy"); }, {cause, "bad.npy"});
  }
}

BOOST_AUTO_TEST_CASE(mutated_files_are_consistent_or_refused) {
  const std::string seed = read_file(fixture("qwen4exp-tiny/short.experts.npy"));
  std::mt19937_64 random(2);
  int opened = 0;
  for (int round = 0; round < 2000; ++round) {
    remove(path() / "mutant.npy");
    write_file(path() / "mutant.npy", mutate(seed, 128, random));
    try {
      const auto array = read_npy<token>(path() / "mutant.npy");
      BOOST_REQUIRE(std::reduce(array.shape.begin(), array.shape.end(), 1L, std::multiplies{}) == ssize(array.values));
      ++opened;
    } catch (const error& refusal) {
      BOOST_REQUIRE(std::string_view(refusal.what()).find("mutant.npy") != std::string_view::npos);
    }
  }
  BOOST_TEST((opened > 100 && opened < 1900));
}

BOOST_AUTO_TEST_SUITE_END()
