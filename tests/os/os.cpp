// What holds on both systems.
#include <thread>

#include "moraine/core/checked.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/process.hpp"
#include "os/samples.hpp"
#include "support/system.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

namespace {

static_assert(checked_multiply(checked_add(2, 3), 7) == 35U);
static_assert(checked_multiply(1ULL << 32, (1ULL << 32) - 1) && !checked_multiply(1ULL << 32, 1ULL << 32));
static_assert(!checked_add(~0ULL, 1) && !checked_multiply(checked_add(~0ULL, 1), 0));

/// For plain reads, for a queue of two, and for a deep one.
constexpr std::uint64_t queue_buffers[]{0, mib / 2, 16 * mib};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(files, scratch_folder)

BOOST_AUTO_TEST_CASE(reads_at_offsets_beyond_4_gib) {
  write_file(path() / "sparse", "abc");
  resize_file(path() / "sparse", 5 * gib);
  const os::file file(path() / "sparse");
  BOOST_TEST(file.size() == 5 * gib);
  std::string text = "xx";
  file.read_at(4 * gib, std::as_writable_bytes(std::span(text)));
  BOOST_TEST(text == std::string(2, '\0'));
  file.drop_cache(0, 3);
  file.read_at(1, std::as_writable_bytes(std::span(text)));
  BOOST_TEST(text == "bc");
}

BOOST_AUTO_TEST_CASE(a_file_that_shrank_is_not_read_as_zeros) {
  write_file(path() / "shrinking", "0123456789");
  const os::file file(path() / "shrinking");
  resize_file(file.path(), 5);
  std::byte into[8];
  check_refused<damaged_file>([&] { file.read_at(0, into); }, {"shrinking", "truncated"});
}

BOOST_AUTO_TEST_CASE(output_replaces_the_old_file_only_on_commit) {
  const auto out = path() / "out";
  write_file(out, "old");
  os::output_file(out).append(bytes_of("abandoned"));
  BOOST_TEST(read_file(out) == "old");
  BOOST_TEST(!exists(path() / "out.partial"));

  write_file(path() / "out.partial", "left by a killed process");
  os::output_file file(out);
  file.append(bytes_of("ne"));
  check_refused<error>([&] { os::output_file{out}; }, {"another process"});
  file.append(bytes_of("w"));
  BOOST_TEST(read_file(out) == "old");
  file.commit();
  BOOST_TEST(read_file(out) == "new");
  BOOST_TEST(!exists(path() / "out.partial"));
}

BOOST_AUTO_TEST_CASE(a_file_that_was_written_to_is_not_read_on) {
  const auto name = path() / "model";
  write_file(name, "0123456789");
  last_write_time(name, last_write_time(name) - std::chrono::hours(1));
  const os::file file(name);
  std::byte into[4];
  create_hard_link(name, path() / "link");
  rename(name, path() / "moved");
  file.read_at(0, into);
  BOOST_TEST(!file.is_outdated());

  write_file(name, "9876543210");
  file.read_at(0, into);
  BOOST_TEST((file.is_outdated() && into[0] == std::byte{'0'}));
  write_file(path() / "link", "abcdefghij");
  check_refused<os::changed_file>([&] { file.read_at(0, into); }, {"model", "overwritten"});
}

BOOST_AUTO_TEST_CASE(the_start_of_a_file_stands_for_the_whole) {
  write_file(path() / "start", "abc");
  const os::file file(path() / "start", {{"start", 5 * gib}});
  std::string text = "xxxx";
  file.read_at(1, std::as_writable_bytes(std::span(text)));
  BOOST_TEST((file.size() == 5 * gib && text == std::string("bc\0\0", 4)));
  check_refused<damaged_file>([&] { file.read_at(5 * gib - 3, std::as_writable_bytes(std::span(text))); },
                              {"truncated"});
}

BOOST_AUTO_TEST_CASE(one_at_a_time_has_a_folder) {
  os::folder_lock second(path());
  {
    os::folder_lock first(path());
    BOOST_TEST((first.try_lock() && !second.try_lock()));
  }
  BOOST_TEST(second.try_lock());
}

BOOST_AUTO_TEST_CASE(a_path_may_be_long_and_in_any_script) {
  std::filesystem::path deep = path();
  for (int i = 0; i < 6; ++i) deep /= "папка 目录 \U0001F5FB " + std::string(50, 'x');
  os::create_private_folders(deep);
  replace_file(deep / "a", "text", os::readers::owner);
  os::move_file(deep / "a", deep / "β");
  const std::vector<std::filesystem::path> listed(std::filesystem::directory_iterator(deep), {});
  BOOST_TEST((listed == std::vector{deep / "β"}));
  BOOST_TEST((os::read_whole(deep / "β", mib, "a test") == "text" && os::file(deep / "β").size() == 4U));
  BOOST_TEST((is_private(deep) && is_private(deep / "β")));
  BOOST_TEST(remove_all(deep) == 2U);
}

BOOST_AUTO_TEST_CASE(times_of_writing_are_finer_than_seconds) {
  write_file(path() / "a", "");
  const auto time = last_write_time(path() / "a");
  BOOST_CHECK(abs(std::filesystem::file_time_type::clock::now() - time) < std::chrono::minutes(1));
  last_write_time(path() / "a", time - std::chrono::milliseconds(3));
  BOOST_CHECK(time - last_write_time(path() / "a") == std::chrono::milliseconds(3));
}

BOOST_AUTO_TEST_CASE(a_private_file_is_closed_to_others_and_stays_so) {
  open_to_everyone(path());
  write_file(path() / "found", "old");
  open_to_everyone(path() / "found");
  BOOST_TEST(!is_private(path() / "found"));
  BOOST_TEST((os::keep_private(path() / "found") && is_private(path() / "found")));
  replace_file(path() / "found", "new");
  BOOST_TEST(is_private(path() / "found"));
  BOOST_TEST((!os::keep_private(path()) && !os::keep_private(path() / "absent")));
}

BOOST_AUTO_TEST_CASE(one_at_a_time_has_a_growing_file) {
  os::growing_file second(path() / "log");
  {
    os::growing_file first(path() / "log");
    BOOST_TEST((first.try_lock() && first.try_lock() && !second.try_lock()));
    first.append(bytes_of("a"));
  }
  BOOST_TEST(second.try_lock());
  second.append(bytes_of("b"));
  second.sync();
  BOOST_TEST(read_file(path() / "log") == "ab");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(queued_reads, random_file)

BOOST_AUTO_TEST_CASE(any_range_arrives_at_any_address) {
  const os::file file(path() / "random");
  if (!built_for_windows) std::filesystem::remove(file.path());
  BOOST_WARN_MESSAGE(can_read_directly(file), "this system has no direct reads, so only plain ones are tested");
  for (const std::uint64_t buffer_bytes : queue_buffers) {
    os::read_queue queue(buffer_bytes);
    queue.read({});
    std::uint64_t total = check_batch(queue, file);
    std::thread([&] { total += check_batch(queue, file); }).join();
    BOOST_TEST(queue.direct_bytes() == (buffer_bytes > 0 && can_read_directly(file) ? total : 0));
  }
}

BOOST_AUTO_TEST_CASE(a_short_reader_gives_what_the_file_does) {
  const os::file file(path() / "random");
  const os::short_reader reader(file);
  for (const std::size_t size : {1, 90, 4096, 4097, 20'000}) {
    std::vector<std::byte> got(size), expected(size);
    for (const std::uint64_t offset :
         {std::uint64_t{0}, std::uint64_t{4090}, std::uint64_t{8192}, file.size() - size}) {
      reader.read_at(offset, got);
      file.read_at(offset, expected);
      BOOST_CHECK(got == expected);
    }
    check_refused<damaged_file>([&] { reader.read_at(file.size() - size + 1, got); }, {"random", "truncated"});
  }
}

BOOST_AUTO_TEST_CASE(a_short_read_throws_and_the_queue_carries_on) {
  const os::file file(path() / "random");
  const auto written = last_write_time(file.path());
  for (const std::uint64_t buffer_bytes : queue_buffers) {
    os::read_queue queue(buffer_bytes);
    for (const std::uint64_t size : {std::uint64_t{0}, mib, bytes.size() - 1}) {
      resize_file(file.path(), size);
      check_refused<damaged_file>([&] { check_batch(queue, file); }, {"random", "truncated"});
      write_file(file.path(), bytes);
      last_write_time(file.path(), written);
      check_batch(queue, file);
    }
  }
}

BOOST_AUTO_TEST_CASE(offsets_go_beyond_4_gib) {
  resize_file(path() / "random", 5 * gib);
  const os::file file(path() / "random");
  for (const std::uint64_t buffer_bytes : queue_buffers) {
    std::string text(16, 'x');
    const os::read_queue::request request{&file, 4 * gib + 1, std::as_writable_bytes(std::span(text))};
    os::read_queue(buffer_bytes).read(std::span(&request, 1));
    BOOST_TEST(text == std::string(16, '\0'));
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_CASE(pages_are_aligned_zeroed_and_movable) {
  for (const std::uint64_t size : {std::uint64_t{1}, 2 * mib, 5 * mib + 3}) {
    os::pages first(size);
    BOOST_TEST(reinterpret_cast<std::uintptr_t>(first.data()) % (2 * mib) == 0U);
    first.data()[size - 1] |= std::byte{7};
    os::pages second(64);
    second = std::move(first);
    BOOST_TEST(second.size() == size);
    BOOST_TEST(static_cast<int>(second.data()[size - 1]) == 7);
  }
  BOOST_TEST(os::pages(0).size() == 0U);
  for (const std::uint64_t size : {1ULL << 60, ~0ULL}) check_refused<does_not_fit>([&] { os::pages{size}; }, {"MiB"});
}

BOOST_AUTO_TEST_CASE(times_are_written_as_gnu_does) {
  std::tm local{};
  local.tm_year = 126, local.tm_mon = 2, local.tm_mday = 5, local.tm_hour = 14, local.tm_min = 7, local.tm_isdst = -1;
  const std::time_t time = std::mktime(&local);
  std::string all;
  for (const char* code :
       {"%d", "%-d", "%_d", "%e", "%0e", "%-S", "%-j", "%k", "%l", "%p", "%P", "%^b", "%#A", "%Y", "%F"})
    all += os::local_time_field(time, code) + ',';
  BOOST_TEST(all == "05,5, 5, 5,05,0,64,14, 2,PM,pm,MAR,THURSDAY,2026,2026-03-05,");
}
