// Where tests find their files. They run with the repository's root as the working directory.
#pragma once

#include <boost/test/unit_test.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace moraine::test {

/// A file that is in the repository, such as `fixture("real/text.txt")`.
inline std::filesystem::path fixture(std::string_view name) { return std::filesystem::path("tests/fixtures") / name; }

/// Reference data that stays outside the repository, such as `shared_file("data/templates/Qwen3.5.jinja")`.
inline std::filesystem::path shared_file(std::string_view name) { return std::filesystem::path("../shared") / name; }

/// Marks a case or suite that reads a file from outside the repository. Without it the run reports "skipped".
///
///     BOOST_AUTO_TEST_CASE(renders_like_jinja2, *needs_file(shared_file("data/templates"))) { ... }
class needs_file : public boost::unit_test::decorator::base {
 public:
  explicit needs_file(std::filesystem::path path) : path_(std::move(path)) {}

 private:
  void apply(boost::unit_test::test_unit& unit) override;
  boost::unit_test::decorator::base_ptr clone() const override;

  std::filesystem::path path_;
};

/// An empty folder that is removed, with its contents, at the end of the scope. Its name is not ASCII.
class scratch_folder {
 public:
  scratch_folder();
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

/// Also makes the folders above it.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Checks that `action` throws an `Error` whose message contains all of `words`.
template <class Error, class Action>
void check_refused(Action&& action, std::initializer_list<std::string_view> words) {
  try {
    action();
    BOOST_ERROR("nothing was thrown, so no message says \"" << *words.begin() << '"');
  } catch (const Error& error) {
    const std::string_view said = error.what();
    for (const auto word : words)
      BOOST_TEST((said.find(word) != said.npos), '"' << said << "\" lacks \"" << word << '"');
  }
}

}  // namespace moraine::test
