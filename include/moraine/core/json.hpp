// Typed access to JSON, from a file or a request. Every error gives the field's whole path. It needs Boost.JSON.
#pragma once

#include <algorithm>
#include <boost/json/parser.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <concepts>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/byte_order_mark.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"

namespace moraine {

/// A view of a place in some JSON. A null and a missing field are alike: both are false.
/// Errors are `damaged_file` or `unsupported` within a `json_document`, and `bad_request` within a request.
///
///     const int layers = config["text_config"].required<int>("num_hidden_layers");
class json_field {
 public:
  /// An object in a request. `path`, such as `messages[2]`, is empty for the body itself.
  explicit json_field(const boost::json::value& object, std::string path = {})
      : json_field(nullptr, &object, std::move(path)) {
    this->object();
  }

  explicit operator bool() const { return value_ && !value_->is_null(); }
  bool is_text() const { return value_ && value_->is_string(); }
  bool is_list() const { return value_ && value_->is_array(); }

  /// `T` is `bool`, an integer (8.0 is one), a float, `std::string`, `json_field` for an object, or a `std::vector`.
  template <class T>
  T as() const {
    return read<T>(*this ? *value_ : null(), [&] { return path_; });
  }

  std::string text() const { return as<std::string>(); }
  std::string text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }
  bool flag_or(bool fallback) const { return *this ? as<bool>() : fallback; }

  /// From `least` to `most`, inclusive.
  std::int64_t integer(std::int64_t least, std::int64_t most) const {
    const auto number = (*this ? *value_ : null()).try_to_number<std::int64_t>();
    if (!number || *number < least || *number > most)
      must_be(detail::message("a whole number from ", least, " to ", most));
    return *number;
  }

  float non_negative() const {
    const auto number = as<double>();
    if (!(number >= 0 && number <= std::numeric_limits<float>::max())) must_be("a finite number, not negative");
    return static_cast<float>(number);
  }

  float positive() const {
    if (non_negative() == 0) must_be("above 0");
    return non_negative();
  }
  float positive_or(float fallback) const { return *this ? positive() : fallback; }

  /// A missing list has none.
  std::vector<json_field> items() const {
    std::vector<json_field> result;
    if (!*this) return result;
    if (!is_list()) must_be("an array");
    for (const auto& item : value_->get_array())
      result.push_back({source_, &item, path_ + '[' + std::to_string(result.size()) + ']'});
    return result;
  }

  const boost::json::object& object() const {
    if (!*this || !value_->is_object()) must_be("an object");
    return value_->get_object();
  }

  /// A missing object lacks every member.
  json_field operator[](std::string_view name) const { return {source_, find(name), path_of(name)}; }

  const boost::json::value* find(std::string_view name) const {
    const auto* value = *this ? object().if_contains(name) : nullptr;
    return value && !value->is_null() ? value : nullptr;
  }

  template <class T>
  std::optional<T> optional(std::string_view name) const {
    const auto* value = find(name);
    if (!value) return std::nullopt;
    return read<T>(*value, [&] { return path_of(name); });
  }

  template <class T>
  T required(std::string_view name) const {
    auto value = optional<T>(name);
    if (!value) refuse(name, "is required");
    return *std::move(value);
  }

  /// For what must never be refused, such as a history: empty unless the member is a string.
  std::string_view text(std::string_view name) const {
    const auto* value = find(name);
    return value && value->is_string() ? std::string_view(value->get_string()) : std::string_view();
  }

  /// The member if it is an object, or else this: for members that one writer nests and another lays flat.
  json_field within(std::string_view name) const {
    const auto* value = find(name);
    return value && value->is_object() ? (*this)[name] : *this;
  }

  std::string path_of(std::string_view name) const {
    const std::string quoted = detail::quote(name);
    return (path_.empty() ? "" : path_ + '.') + quoted.substr(1, quoted.size() - 2);
  }

  template <class Error = damaged_file, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    if (!source_) throw bad_request(path_, detail::message(parts...));
    throw Error(detail::message(*source_, ": ", path_.empty() ? "the top level" : path_, " ", parts...));
  }

  /// For a sound value that Moraine has no way to honour.
  [[noreturn]] void refuse(std::string_view advice = {}) const {
    fail<unsupported>("is ", shown(), ", which is unsupported", advice.empty() ? "" : ": ", advice);
  }

  [[noreturn]] void refuse(std::string_view name, const std::string& reason) const { (*this)[name].fail(reason); }

 private:
  friend class json_document;

  json_field(const std::string* source, const boost::json::value* value, std::string path)
      : source_(source), value_(value), path_(std::move(path)) {}

  static const boost::json::value& null() {
    static const boost::json::value nothing;
    return nothing;
  }

  /// `path()` is called only when needed: a prompt has up to 262,144 elements.
  template <class T, class Path>
  T read(const boost::json::value& value, const Path& path) const {
    const auto here = [&] { return json_field(source_, &value, path()); };
    if constexpr (std::same_as<T, json_field>) {
      if (!value.is_object()) here().must_be("an object");
      return here();
    } else if constexpr (std::same_as<T, bool>) {
      if (!value.is_bool()) here().must_be("true or false");
      return value.get_bool();
    } else if constexpr (std::same_as<T, std::string>) {
      if (!value.is_string()) here().must_be("a string");
      return std::string(value.get_string());
    } else if constexpr (std::floating_point<T>) {
      if (!value.is_number()) here().must_be("a number");
      return value.to_number<T>();
    } else if constexpr (std::integral<T>) {
      const auto number = value.try_to_number<T>();
      if (!number) here().must_be(detail::message("an integer of at most ", 8 * sizeof(T), " bits"));
      return *number;
    } else {
      if (!value.is_array()) here().must_be("an array");
      T list;
      for (const auto& element : value.get_array()) {
        const auto element_path = [&] { return path() + '[' + std::to_string(list.size()) + ']'; };
        list.push_back(read<typename T::value_type>(element, element_path));
      }
      return list;
    }
  }

  std::string shown() const {
    if (!*this) return "missing";
    if (is_text()) return detail::quote(value_->get_string());
    if (value_->is_double()) return detail::message(value_->get_double());
    const std::string quoted = detail::quote(serialize(*value_));
    return quoted.substr(1, quoted.size() - 2);
  }

  /// A client has the value before it. The reader of a message about a file has not.
  [[noreturn]] void must_be(std::string_view what) const {
    fail(source_ ? "is " + shown() + ", but " : "", "must be ", what);
  }

  const std::string* source_;  ///< Null in a request.
  const boost::json::value* value_;
  std::string path_;
};

/// The JSON of a file or a download. It must outlive its fields.
class json_document {
 public:
  /// One in which every field is missing.
  explicit json_document(std::string source) : source_(std::move(source)) {}

  /// `source` names it in errors.
  json_document(std::string source, std::string_view text) : source_(std::move(source)) {
    text = without_bom(text);
    boost::json::parse_options options;
    options.numbers = boost::json::number_precision::precise;
    options.allow_infinity_and_nan = true;  // Python writes them.
    boost::system::error_code failure;
    boost::json::parser parser({}, options);
    const std::size_t sound = parser.write(text, failure);
    if (failure) {
      const auto line = 1 + std::ranges::count(text.substr(0, sound), '\n');
      throw damaged_file(detail::message(source_, ": not valid JSON at line ", line, ": ", failure.message()));
    }
    value_ = parser.release();
  }

  json_document(const json_document&) = delete;
  json_document& operator=(const json_document&) = delete;

  json_field root() const { return {&source_, &value_, ""}; }
  json_field operator[](std::string_view name) const { return root()[name]; }

 private:
  std::string source_;
  boost::json::value value_;
};

}  // namespace moraine
