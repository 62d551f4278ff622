// What the prefix cache keeps in a folder, and what becomes of that when writes fail or processes share it.
#include "moraine/engine/prefix/prefix_disk.hpp"

#include "scripted_jobs.hpp"
#include "support/mutate.hpp"
#include "support/system.hpp"

namespace moraine::test {
namespace {

using namespace detail;

std::vector<std::filesystem::path> files_in(const scratch_folder& folder) {
  std::vector<std::filesystem::path> files{std::filesystem::directory_iterator(folder.path()), {}};
  std::ranges::sort(files);
  return files;
}

std::uint64_t bytes_in(const scratch_folder& folder) {
  std::uint64_t bytes = 0;
  for (const auto& file : files_in(folder)) bytes += file_size(file);
  return bytes;
}

void fill_piece(int index, std::span<std::byte> into) { std::ranges::fill(into, static_cast<std::byte>(index)); }

/// How many of the tokens the folder has, with every piece as `fill_piece` wrote it.
int restorable(prefix_disk& disk, const ids& tokens) {
  const auto [from, length] = disk.find({tokens});
  for (int i = 0; from && i + 1 < std::ssize(from->files); ++i) {
    const auto piece = disk.read(*from, i);
    if (piece.empty() || piece.back() != static_cast<std::byte>(i)) return 0;
  }
  return length;
}

struct with_folder : scratch_folder, scripted_jobs {
  const history past = chat(1, 3), next = asking(past.with_message(10, 5));

  std::vector<std::string> warnings;

  with_folder() {
    options = {.prefix_folder = path(), .prefix_disk_bytes = gib};
    options.on_warning = [this](const std::string& text) { warnings.push_back(text); };
  }
  ~with_folder() { jobs.reset(); }

  /// Another process's view of the folder. A page has 256 bytes.
  prefix_disk open(const std::string& model, std::uint64_t limit = gib, std::uint64_t state_bytes = 0) const {
    return {{path(), limit, {model}, {}, options.on_warning, std::chrono::milliseconds(20)}, {state_bytes, 256}};
  }
};

BOOST_FIXTURE_TEST_SUITE(prefixes_on_disk, with_folder)

BOOST_AUTO_TEST_CASE(what_ram_cannot_hold_comes_back_from_the_folder) {
  chosen.context = chosen.span = 512;
  chosen.ram.prefixes = 4 * block;
  for (unsigned seed = 1; seed < 6; ++seed) ask(asking(chat(seed, 3)));
  BOOST_TEST(jobs->status().prefixes_on_disk.entries > 0);
  BOOST_TEST(ask(next) == 300);
}

BOOST_AUTO_TEST_CASE(entries_outlast_a_restart_but_serve_only_their_model) {
  ask(asking(past));
  jobs.reset();
  identity.exact = "another";
  BOOST_TEST(ask(next) == 0);
  jobs.reset();
  identity.exact = "scripted";
  BOOST_TEST(ask(next) == 300);
}

BOOST_AUTO_TEST_CASE(shared_pages_are_stored_once) {
  script.state_bytes = 0;
  for (unsigned seed = 0; seed < 4; ++seed) ask(chat(1, 1, 640).with_text(62, seed));
  restart();
  BOOST_TEST(files_in(*this).size() == 10 + 4 + 4U);
  BOOST_TEST(jobs->status().prefixes_on_disk.bytes == bytes_in(*this));
}

BOOST_AUTO_TEST_CASE(the_folder_is_bounded_and_other_files_are_left_alone) {
  write_file(path() / "notes.entry", "mine");
  options.prefix_disk_bytes = 30'000;
  for (unsigned seed = 0; seed < 6; ++seed) {
    identity.exact = std::to_string(seed / 2);
    ask(asking(chat(seed, 3)));
    jobs.reset();
    BOOST_TEST(bytes_in(*this) <= 30'004U);
  }
  BOOST_TEST(ask(asking(chat(5, 3))) == 300);
  BOOST_TEST(read_file(path() / "notes.entry") == "mine");

  options.prefix_folder = path() / "notes.entry";
  check_refused<error>([&] { restart(); }, {"notes.entry", "prefix cache"});
}

BOOST_AUTO_TEST_CASE(a_damaged_missing_or_misnamed_file_is_ignored) {
  ask(asking(past), 1);
  jobs.reset();
  const auto files = files_in(*this);
  std::vector<std::string> contents(files.size());
  std::ranges::transform(files, contents.begin(), read_file);
  std::mt19937_64 random(3);
  int missed = 0;
  for (int trial = 0; trial < 100; ++trial) {
    for (const auto& file : files_in(*this)) remove(file);
    for (std::size_t i = 0; i < files.size(); ++i) write_file(files[i], contents[i]);
    const std::size_t victim = random() % files.size();
    if (trial % 5 == 0) {
      remove(files[victim]);
    } else if (trial % 5 == 1) {
      write_file(files[victim], contents[random() % files.size()]);
    } else {
      write_file(files[victim], mutate(contents[victim], trial % 2 == 0 ? 40 : 5000, random));
    }
    missed += ask(next) < 300 ? 1 : 0;
    jobs.reset();
  }
  BOOST_TEST((10 < missed && missed < 100));
  BOOST_TEST(ask(next) == 310);
}

BOOST_AUTO_TEST_CASE(scopes_and_pictures_stay_apart_after_a_restart) {
  for (const int state_bytes : {5000, 0}) {
    script.state_bytes = state_bytes;
    const auto with = [&](unsigned char picture) { return past.with_picture(70, picture).with_message(30, 2); };
    ask(asking(with(1)).of(1));
    jobs.reset();
    for (const int user : {0, 2}) BOOST_TEST(ask(asking(with(1)).of(user)) == 0);
    BOOST_TEST(ask(asking(with(2)).of(1)) == 300);
    restart();
    for (const int picture : {1, 2}) BOOST_TEST(ask(asking(with(picture).with_message(9, 7)).of(1)) == 400);
    jobs.reset();
  }
}

BOOST_AUTO_TEST_CASE(an_entrys_words_give_its_prompt_back_or_are_refused) {
  std::mt19937_64 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    history text = history{}.of(random() % 2);
    for (int part = 0; part < 3; ++part) text = text.with_text(random() % 70, trial).with_picture(10, part);
    auto words = prefix_words::encode({text.tokens, text.media, text.scope});
    const prompt_copy back = prefix_words::decode(words).value();
    BOOST_REQUIRE(back.tokens == text.tokens && back.media == text.media && back.scope == text.scope);

    words[random() % words.size()] = std::array{-1, INT32_MIN, INT32_MIN + 1, INT32_MAX}[random() % 4];
    words.resize(words.size() - random() % 20);
    const auto other = prefix_words::decode(words);
    BOOST_REQUIRE(!other || prefix_words::encode(other->view()) == words);
  }
}

BOOST_AUTO_TEST_CASE(without_ram_states_go_straight_to_the_folder) {
  for (const std::uint64_t ram : {std::uint64_t{0}, block}) {
    chosen.ram.prefixes = ram;
    const history own = chat(10 + ram, 3), answered = start(asking(own), 30).wait().text;
    BOOST_TEST(ask(asking(own.with_message(10, 5))) == 300);
    restart();
    BOOST_TEST(ask(answered.with_text(5, 1)) == answered.size());
    BOOST_TEST(ask(asking(own.with_message(10, 5).with_message(10, 6))) == 310);
    jobs.reset();
  }
}

BOOST_AUTO_TEST_CASE(a_failure_at_any_write_is_reported_once_and_costs_nothing_older) {
  const ids longer = past.with_text(200, 1).tokens;
  for (const std::uint64_t state_bytes : {0, 5000}) {
    const auto names = prefix_namer("model", {state_bytes, 256}).files_of({longer});
    const std::uint64_t limit = state_bytes + 4800;  // For one of the two.
    for (const prefix_name& victim : std::span(names).subspan(past.size() / page_tokens)) {
      for (const auto& file : files_in(*this)) remove(file);
      warnings.clear();
      prefix_disk disk = open("model", limit, state_bytes);
      disk.store({past.tokens}, fill_piece);
      const auto before = files_in(*this);

      create_directory(path() / victim.text());  // No file can take its name.
      for (int again = 0; again < 2; ++again) disk.store({longer}, fill_piece);
      remove(path() / victim.text());
      BOOST_REQUIRE(warnings.size() == 1U);
      BOOST_TEST(warnings[0].find(victim.text()) != std::string::npos);
      BOOST_TEST(files_in(*this) == before);
      BOOST_TEST(restorable(disk, longer) == 300);

      disk.store({longer}, fill_piece);
      BOOST_TEST((restorable(disk, longer) == 500 && disk.status().entries == 1 && bytes_in(*this) <= limit));
    }
  }
}

BOOST_AUTO_TEST_CASE(what_keeps_a_prefix_from_the_folder_is_reported) {
  open("model", 1000).store({past.tokens}, fill_piece);
  os::folder_lock other(path());
  BOOST_REQUIRE(other.try_lock());
  open("model").store({past.tokens}, fill_piece);
  BOOST_REQUIRE(warnings.size() == 2U);
  BOOST_TEST((warnings[0].find("--prefix-disk") != std::string::npos &&
              warnings[1].find("another process") != std::string::npos));
  BOOST_TEST(files_in(*this).empty());
}

BOOST_AUTO_TEST_CASE(a_folder_that_is_removed_is_made_again) {
  prefix_disk disk = open("model");
  disk.store({past.tokens}, fill_piece);
  remove_all(path());
  disk.store({next.tokens}, fill_piece);
  BOOST_TEST((restorable(disk, next.tokens) == next.size() && warnings.empty()));
}

BOOST_AUTO_TEST_CASE(files_are_for_their_owner_alone) {
  open_to_everyone(path());
  open("model").store({past.tokens}, fill_piece);
  BOOST_TEST((!files_in(*this).empty() && std::ranges::all_of(files_in(*this), is_private)));
  for (const auto& file : files_in(*this)) open_to_everyone(file);
  BOOST_TEST(std::ranges::none_of(files_in(*this), is_private));
  open("another");
  BOOST_TEST(std::ranges::all_of(files_in(*this), is_private));
}

BOOST_AUTO_TEST_CASE(processes_share_a_folder_within_its_limit) {
  constexpr std::uint64_t limit = 20'000;
  const auto work = [&](const std::string& model, unsigned seed) {
    for (unsigned round = 0; round < 30; ++round) {
      prefix_disk disk({path(), limit, {model}, {}, [](const std::string& text) { throw std::logic_error(text); }},
                       {0, 256});
      for (unsigned i = 0; i < 3; ++i) disk.store({past.with_text(200, seed + 3 * round + i).tokens}, fill_piece);
    }
  };
  auto first = std::async(std::launch::async, work, "one", 0),
       second = std::async(std::launch::async, work, "one", 100);
  work("two", 200);
  first.get(), second.get();
  BOOST_TEST((limit / 2 < bytes_in(*this) && bytes_in(*this) <= limit));

  prefix_disk writer = open("one", limit), reader = open("one", limit), stranger = open("two", limit);
  last_write_time(path(), std::filesystem::file_time_type{});  // Times are coarse, and the change must show.
  reader.look();
  writer.store({next.tokens}, fill_piece);
  for (unsigned seed = 0; seed < 2; ++seed) stranger.store({chat(seed + 7, 3).tokens}, fill_piece);
  reader.look();
  BOOST_TEST(restorable(reader, next.tokens) == next.size());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::test
