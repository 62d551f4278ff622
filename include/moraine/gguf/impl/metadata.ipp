#pragma once

#include <cmath>
#include <cstring>

#include "moraine/core/error.hpp"
#include "moraine/gguf/detail/types.hpp"
#include "moraine/gguf/metadata.hpp"

namespace moraine::gguf {
namespace {

using detail::gguf_kind;

/// The `index`th element of a value whose elements are `T`.
template <class T>
T element(const detail::gguf_value& value, std::size_t index) {
  T stored;
  std::memcpy(&stored, value.bytes.data() + index * sizeof stored, sizeof stored);
  return stored;
}

/// Calls `use` with an integer element in its stored type.
template <class Use>
void with_integer(const detail::gguf_value& value, std::size_t index, Use use) {
  switch (value.kind) {
    case gguf_kind::u8: return use(element<std::uint8_t>(value, index));
    case gguf_kind::i8: return use(element<std::int8_t>(value, index));
    case gguf_kind::u16: return use(element<std::uint16_t>(value, index));
    case gguf_kind::i16: return use(element<std::int16_t>(value, index));
    case gguf_kind::u32: return use(element<std::uint32_t>(value, index));
    case gguf_kind::i32: return use(element<std::int32_t>(value, index));
    case gguf_kind::u64: return use(element<std::uint64_t>(value, index));
    default: return use(element<std::int64_t>(value, index));
  }
}

}  // namespace

const detail::gguf_value& metadata::require(std::string_view key, bool array, gguf_kind like) const {
  const auto found = values_.find(key);
  if (found == values_.end()) throw damaged_file(detail::message(source_, ": the key ", key, " is missing"));

  const auto describe = [](bool is_array, gguf_kind kind) {
    return is_array ? std::string("an array of ") + info(kind).name + "s" : std::string("one ") + info(kind).name;
  };
  const std::string stored = describe(found->second.is_array, found->second.kind);
  const std::string wanted = describe(array, like);
  if (stored != wanted) throw damaged_file(detail::message(source_, ": ", key, " holds ", stored, ", not ", wanted));
  return found->second;
}

std::vector<std::string> metadata::strings(std::string_view key, bool array) const {
  const auto& value = require(key, array, gguf_kind::string);
  std::vector<std::string> result;
  result.reserve(value.count);
  for (const char* next = value.bytes.data(); result.size() < value.count;) {
    std::uint64_t length = 0;
    std::memcpy(&length, next, sizeof length);
    result.emplace_back(next + sizeof length, length);
    next += sizeof length + length;
  }
  return result;
}

std::vector<float> metadata::floats(std::string_view key, bool array) const {
  const auto& value = require(key, array, gguf_kind::f32);
  std::vector<float> result(value.count);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const double number = value.kind == gguf_kind::f32 ? element<float>(value, i) : element<double>(value, i);
    if (!(std::abs(number) <= std::numeric_limits<float>::max())) {
      throw damaged_file(detail::message(source_, ": ", key, " holds ", number, ", which is out of range"));
    }
    result[i] = static_cast<float>(number);
  }
  return result;
}

std::vector<double> metadata::numbers(std::string_view key) const {
  const auto found = values_.find(key);
  const gguf_kind kind = found == values_.end() ? gguf_kind::i64 : found->second.kind;
  const auto widen = [](const auto& values) { return std::vector<double>(values.begin(), values.end()); };
  if (kind == gguf_kind::f32 || kind == gguf_kind::f64) return widen(floats(key, is_array(key)));
  if (kind == gguf_kind::boolean) return widen(booleans(key, is_array(key)));
  const auto& value = require(key, is_array(key), gguf_kind::i64);
  std::vector<double> result(value.count);
  for (std::size_t i = 0; i < result.size(); ++i)
    with_integer(value, i, [&](auto number) { result[i] = static_cast<double>(number); });
  return result;
}

std::vector<bool> metadata::booleans(std::string_view key, bool array) const {
  const auto& value = require(key, array, gguf_kind::boolean);
  return {value.bytes.begin(), value.bytes.end()};
}

std::vector<std::uint64_t> metadata::integers(std::string_view key, bool array, std::int64_t least,
                                              std::uint64_t most) const {
  const auto& value = require(key, array, gguf_kind::i64);
  std::vector<std::uint64_t> result(value.count);
  for (std::size_t i = 0; i < result.size(); ++i) {
    with_integer(value, i, [&](auto number) {
      if (std::cmp_less(number, least) || std::cmp_greater(number, most)) {
        throw damaged_file(detail::message(source_, ": ", key, " holds ", +number, ", which is out of range"));
      }
      result[i] = static_cast<std::uint64_t>(+number);
    });
  }
  return result;
}

}  // namespace moraine::gguf
