// Typed access to a checkpoint's JSON files. Every error names the file and the field.
#pragma once

#include <algorithm>
#include <boost/json/parser.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <cmath>
#include <limits>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail::convert {

/// Ten times the largest tokenizer.json in common use.
inline constexpr std::uint64_t most_text_bytes = 256 * mib;

inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));  // A dangling link is reported when it is opened.
}

/// A part of a file, less any byte order mark.
inline std::string read_text(const os::file& file, std::uint64_t offset, std::uint64_t size) {
  if (size > most_text_bytes)
    throw damaged_file(message(file.path().string(), ": ", size, " bytes of text is too much"));
  std::string text(size, '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

/// A place in a `json_file`, which must outlive it. A null and a missing field are alike: both are false.
class json_field {
 public:
  json_field(const std::string& file, const boost::json::value* value, std::string name)
      : file_(&file), value_(value), name_(std::move(name)) {}

  explicit operator bool() const { return value_ && !value_->is_null(); }
  bool is_text() const { return value_ && value_->is_string(); }
  bool is_list() const { return value_ && value_->is_array(); }

  json_field operator[](std::string_view key) const {
    std::string name = quote(key);
    name = (name_.empty() ? "" : name_ + ".") + name.substr(1, name.size() - 2);
    return {*file_, *this ? object().if_contains(key) : nullptr, std::move(name)};
  }

  const boost::json::object& object() const { return expect(*this && value_->is_object(), "an object").get_object(); }

  /// A missing list has none.
  std::vector<json_field> items() const {
    std::vector<json_field> result;
    if (!*this) return result;
    for (const auto& item : expect(is_list(), "a list").get_array()) {
      result.emplace_back(*file_, &item, name_ + "[" + std::to_string(result.size()) + "]");
    }
    return result;
  }

  std::string text() const { return std::string(expect(is_text(), "a string").get_string()); }
  std::string text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }

  bool flag_or(bool fallback) const { return *this ? expect(value_->is_bool(), "true or false").get_bool() : fallback; }

  /// From `least` to `most`, inclusive. 8.0 counts as a whole number.
  std::int64_t integer(std::int64_t least, std::int64_t most) const {
    const auto number = *this ? value_->try_to_number<std::int64_t>() : std::int64_t{0};
    if (!*this || !number || *number < least || *number > most) {
      expect(false, message("a whole number from ", least, " to ", most));
    }
    return *number;
  }

  float non_negative() const {
    const double number = expect(*this && value_->is_number(), "a number").to_number<double>();
    expect(number >= 0 && number <= std::numeric_limits<float>::max(), "a finite number, not negative");
    return static_cast<float>(number);
  }

  float positive() const {
    expect(non_negative() > 0, "above 0");
    return non_negative();
  }
  float positive_or(float fallback) const { return *this ? positive() : fallback; }

  template <class Error = damaged_file, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(message(*file_, ": ", name_.empty() ? "the top level" : name_, " ", parts...));
  }

  /// For a sound value that GGUF cannot express.
  [[noreturn]] void refuse(std::string_view advice = {}) const {
    fail<unsupported>("is ", shown(), ", which is unsupported", advice.empty() ? "" : ": ", advice);
  }

 private:
  std::string shown() const {
    if (!*this) return "missing";
    if (is_text()) return quote(value_->get_string());
    if (value_->is_double()) return message(value_->get_double());
    const std::string quoted = quote(serialize(*value_));
    return quoted.substr(1, quoted.size() - 2);
  }

  const boost::json::value& expect(bool holds, std::string_view what) const {
    if (!holds) fail("is ", shown(), ", but must be ", what);
    return *value_;
  }

  const std::string* file_;
  const boost::json::value* value_;
  std::string name_;
};

class json_file {
 public:
  enum presence { required, optional };

  /// A missing optional file reads as one in which every field is missing.
  json_file(const std::filesystem::path& path, presence need) : name_(path.string()) {
    if (need == optional && !is_present(path)) return;
    const os::file file(path);
    parse(read_text(file, 0, file.size()));
  }

  json_file(const os::file& file, std::uint64_t offset, std::uint64_t size) : name_(file.path().string()) {
    parse(read_text(file, offset, size));
  }

  json_file(const json_file&) = delete;
  json_file& operator=(const json_file&) = delete;

  json_field root() const { return {name_, &value_, ""}; }
  json_field operator[](std::string_view key) const { return root()[key]; }

 private:
  void parse(std::string_view text) {
    boost::json::parse_options options;
    options.numbers = boost::json::number_precision::precise;
    options.allow_infinity_and_nan = true;  // Python writes them.
    boost::system::error_code failure;
    boost::json::parser parser({}, options);
    const std::size_t sound = parser.write(text, failure);
    if (failure) {
      const auto line = 1 + std::ranges::count(text.substr(0, sound), '\n');
      throw damaged_file(message(name_, ": not valid UTF-8 JSON at line ", line, ": ", failure.message()));
    }
    value_ = parser.release();
    root().object();
  }

  std::string name_;
  boost::json::value value_;
};

}  // namespace moraine::detail::convert
