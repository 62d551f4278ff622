// Names and sizes of what a GGUF file can hold.
#pragma once

#include <algorithm>
#include <bit>

#include "moraine/core/checked.hpp"
#include "moraine/format/list.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

static_assert(std::endian::native == std::endian::little, "numbers are copied to and from files as they lie");

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::uint32_t gguf_version = 3;
inline constexpr std::uint32_t gguf_default_alignment = 32;

struct gguf_kind_info {
  const char* name;
  int bytes;  ///< Of a string, its length field.
};

/// Indexed by `gguf_kind`.
inline constexpr gguf_kind_info gguf_kinds[] = {
    {"integer", 1}, {"integer", 1}, {"integer", 2}, {"integer", 2}, {"integer", 4}, {"integer", 4}, {"float", 4},
    {"boolean", 1}, {"string", 8},  {"array", 0},   {"integer", 8}, {"integer", 8}, {"float", 8}};

constexpr const gguf_kind_info& info(gguf_kind kind) { return gguf_kinds[static_cast<int>(kind)]; }

#ifndef MORAINE_LEFT_OUT_FORMATS  // A build that narrows the list defines it there.
#define MORAINE_LEFT_OUT_FORMATS
#endif

/// Null unless the build option MORAINE_FORMATS took this type out of the list.
inline const format_info* find_left_out_format(std::uint32_t id) {
  static constexpr auto left_out = []<class... Format>(std::tuple<Format...>) {
    return std::array<format_info, sizeof...(Format)>{
        format_info{Format::id, Format::name, Format::weights_per_block, Format::block_bytes}...};
  }(std::tuple<MORAINE_LEFT_OUT_FORMATS>{});
  const auto found = std::ranges::find(left_out, format_id{id}, &format_info::id);
  return found == left_out.end() ? nullptr : &*found;
}

/// Any standard type, or null. Those without kernels need only a size: a file may hold tensors that we never use.
inline const format_info* find_gguf_type(std::uint32_t id) {
  static constexpr format_info without_kernels[] = {
      {format_id{9}, "Q8_1", 32, 36},   {format_id{15}, "Q8_K", 256, 292}, {format_id{24}, "I8", 1, 1},
      {format_id{25}, "I16", 1, 2},     {format_id{26}, "I32", 1, 4},      {format_id{27}, "I64", 1, 8},
      {format_id{28}, "F64", 1, 8},     {format_id{34}, "TQ1_0", 256, 54}, {format_id{35}, "TQ2_0", 256, 66},
      {format_id{41}, "Q1_0", 128, 18}, {format_id{43}, "F8_E4M3", 1, 1}};
  if (const format_info* format = find_format(id)) return format;
  if (const format_info* format = find_left_out_format(id)) return format;
  const auto* other = std::ranges::find(without_kernels, format_id{id}, &format_info::id);
  return other == std::end(without_kernels) ? nullptr : other;
}

/// Empty unless the rows are whole blocks and both the weights and the bytes can be counted in 62 bits.
inline checked_size tensor_bytes(const gguf::tensor& tensor) {
  constexpr std::uint64_t most = std::uint64_t{1} << 62;
  const format_info& type = *find_gguf_type(static_cast<std::uint32_t>(tensor.format));
  checked_size weights = 1;
  for (const std::int64_t extent : tensor.shape) weights = checked_multiply(weights, extent);
  if (!weights || *weights > most || tensor.shape[0] % type.weights_per_block != 0) return std::nullopt;
  const checked_size bytes = checked_multiply(*weights / type.weights_per_block, type.block_bytes);
  return bytes <= most ? bytes : std::nullopt;
}

}  // namespace moraine::detail
