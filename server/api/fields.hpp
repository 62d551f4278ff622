// Typed access to a request's JSON. Every error is a `bad_request` with the field's whole path.
#pragma once

#include <boost/json/value.hpp>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"

namespace moraine::server {

/// A view of a JSON object, in which null means absent and unknown members are ignored.
class fields {
 public:
  /// `path`, such as `messages[2]`, is empty for the body itself.
  explicit fields(const boost::json::value& value, std::string path = {})
      : object_(value.if_object()), path_(std::move(path)) {
    if (!object_) throw bad_request(path_, "must be an object");
  }

  const boost::json::object& object() const { return *object_; }

  const boost::json::value* find(std::string_view name) const {
    const auto* value = object_->if_contains(name);
    return value && !value->is_null() ? value : nullptr;
  }

  /// `T` is `bool`, an integer, `float`, `std::string`, `fields`, or a `std::vector` of those.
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

  /// The member if it is an object, or else this. Chat Completions nests what Responses lays flat.
  fields within(std::string_view name) const {
    const auto* value = find(name);
    return value && value->is_object() ? fields(*value, path_of(name)) : *this;
  }

  /// For a feature that we lack: accepts only the value that does not use it.
  void only_default(std::string_view name, const boost::json::value& unused) const {
    if (const auto* value = find(name); value && *value != unused) refuse(name, "is not supported");
  }

  [[noreturn]] void refuse(std::string_view name, const std::string& reason) const {
    throw bad_request(path_of(name), reason);
  }

  std::string path_of(std::string_view name) const { return (path_.empty() ? "" : path_ + '.') + std::string(name); }

 private:
  /// `path()` is called only when needed: a prompt has up to 262,144 elements.
  template <class T, class Path>
  static T read(const boost::json::value& value, const Path& path) {
    if constexpr (std::same_as<T, fields>) {
      return fields(value, path());
    } else if constexpr (std::same_as<T, bool>) {
      if (!value.is_bool()) throw bad_request(path(), "must be true or false");
      return value.get_bool();
    } else if constexpr (std::same_as<T, std::string>) {
      if (!value.is_string()) throw bad_request(path(), "must be a string");
      return std::string(value.get_string());
    } else if constexpr (std::same_as<T, float>) {
      if (!value.is_number()) throw bad_request(path(), "must be a number");
      return value.to_number<float>();
    } else if constexpr (std::integral<T>) {
      const auto number = value.try_to_number<T>();
      if (!number) throw bad_request(path(), detail::message("must be an integer of at most ", 8 * sizeof(T), " bits"));
      return *number;
    } else {
      if (!value.is_array()) throw bad_request(path(), "must be an array");
      T list;
      for (const auto& element : value.get_array()) {
        const auto element_path = [&] { return path() + '[' + std::to_string(list.size()) + ']'; };
        list.push_back(read<typename T::value_type>(element, element_path));
      }
      return list;
    }
  }

  const boost::json::object* object_;
  std::string path_;
};

}  // namespace moraine::server
