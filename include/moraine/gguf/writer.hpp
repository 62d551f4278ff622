// Writes a GGUF v3 file front to back, holding no weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "moraine/gguf/model.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {

template <gguf_element T>
constexpr gguf_kind gguf_kind_of() {
  using enum gguf_kind;
  if constexpr (std::same_as<T, std::string>) return string;
  if constexpr (std::same_as<T, float>) return f32;
  if constexpr (std::same_as<T, bool>) return boolean;
  if constexpr (std::is_signed_v<T>) return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
}

/// Appends one element in the file's encoding.
template <class T>
void gguf_append(std::string& bytes, const T& element) {
  if constexpr (std::same_as<T, std::string>) {
    gguf_append(bytes, std::uint64_t{element.size()});
    bytes += element;
  } else {
    bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
  }
}

/// The stored kind is exactly `T`. Other readers insist on a key's usual one, which for counts is `std::uint32_t`.
template <gguf_content T>
gguf_value gguf_encode(const T& content) {
  gguf_value value;
  if constexpr (gguf_array<T>) {
    using element = typename T::value_type;
    value = {gguf_kind_of<element>(), true, content.size(), {}};
    for (const element& each : content) gguf_append(value.bytes, each);
  } else {
    value.kind = gguf_kind_of<T>();
    gguf_append(value.bytes, content);
  }
  return value;
}

class gguf_writer {
 public:
  /// Uses each tensor's name, shape and format. The alignment is 32, whatever `values` says.
  gguf_writer(const std::filesystem::path& path, gguf_values values, std::span<const gguf::tensor> tensors);

  /// Takes the tensors' bytes in order, without padding, in pieces of any size.
  void write(std::span<const std::byte> bytes);

  /// The share of those bytes that has been written.
  double progress() const { return total_ == 0 ? 1.0 : static_cast<double>(written_) / static_cast<double>(total_); }

  /// Gives the file its name, once every tensor is whole.
  void commit();

 private:
  void pad();

  os::output_file file_;
  std::vector<std::uint64_t> unwritten_;  ///< Bytes of each unfinished tensor, the current one last.
  std::uint64_t written_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace moraine::detail
