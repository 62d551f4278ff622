// The typed key-value pairs of a GGUF header.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace moraine::detail {

/// Numbered as in the file.
enum class gguf_kind : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// One element or an array of them, still in the file's encoding: a vocabulary is one allocation until it is needed.
struct gguf_value {
  gguf_kind kind = gguf_kind::u8;  ///< Of the elements.
  bool is_array = false;
  std::uint64_t count = 1;
  std::string bytes;
};

using gguf_values = std::map<std::string, gguf_value, std::less<>>;

template <class T>
concept gguf_element = std::integral<T> || std::same_as<T, float> || std::same_as<T, std::string>;

template <class T>
concept gguf_array = gguf_element<typename T::value_type> && std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
concept gguf_content = gguf_element<T> || gguf_array<T>;

}  // namespace moraine::detail

namespace moraine::gguf {

/// Values are read as any integer type that holds them, `float`, `bool`, `std::string`, or a `std::vector` of those.
///
///     const int layers = meta.get<int>("llama.block_count");
class metadata {
 public:
  metadata() = default;
  /// `source` is the file's name, for messages.
  metadata(std::string source, detail::gguf_values values) : source_(std::move(source)), values_(std::move(values)) {}

  bool contains(std::string_view key) const { return values_.contains(key); }

  /// For keys that hold either one value or one a layer.
  bool is_array(std::string_view key) const { return contains(key) && values_.find(key)->second.is_array; }

  /// Throws `damaged_file` if the key is missing, of another kind, or outside the finite range of `T`.
  template <detail::gguf_content T>
  T get(std::string_view key) const {
    if constexpr (detail::gguf_array<T>) {
      return elements<typename T::value_type>(key, true);
    } else {
      return std::move(elements<T>(key, false).front());
    }
  }

  /// `fallback` stands in for a missing key, never for a wrong one.
  template <detail::gguf_content T>
  T get(std::string_view key, T fallback) const {
    return contains(key) ? get<T>(key) : std::move(fallback);
  }

  /// The elements of a number or flag of any kind, or of an array of them. Throws as `get` does.
  std::vector<double> numbers(std::string_view key) const;

  /// Everything, undecoded, for copying into another file.
  const detail::gguf_values& encoded() const { return values_; }

 private:
  template <class T>
  std::vector<T> elements(std::string_view key, bool array) const {
    if constexpr (std::same_as<T, std::string>) {
      return strings(key, array);
    } else if constexpr (std::same_as<T, float>) {
      return floats(key, array);
    } else if constexpr (std::same_as<T, bool>) {
      return booleans(key, array);
    } else {
      const auto wide = integers(key, array, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
      return std::vector<T>(wide.begin(), wide.end());
    }
  }

  std::vector<std::string> strings(std::string_view key, bool array) const;
  std::vector<float> floats(std::string_view key, bool array) const;
  std::vector<bool> booleans(std::string_view key, bool array) const;
  /// Negative values come back in two's complement.
  std::vector<std::uint64_t> integers(std::string_view key, bool array, std::int64_t least, std::uint64_t most) const;
  const detail::gguf_value& require(std::string_view key, bool array, detail::gguf_kind like) const;

  std::string source_;
  detail::gguf_values values_;
};

}  // namespace moraine::gguf
