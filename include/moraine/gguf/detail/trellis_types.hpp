// Tells Gyro's types from those of ik_llama.cpp, which have the same ids.
#pragma once

#include "moraine/core/quote.hpp"
#include "moraine/format/detail/trellis.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

inline constexpr std::string_view trellis_key = "agention.trellis.state_bits";

/// Refuses a tensor that has one of those ids, unless the model's keys say that it is Gyro's.
inline void check_trellis_type(const std::filesystem::path& file, const gguf::metadata& meta,
                               const gguf::tensor& tensor) {
  if (!is_trellis(tensor.format)) return;
  const std::string start = message(file.string(), ": unsupported: ");
  if (!meta.contains(trellis_key)) {
    constexpr const char* names[] = {"IQ4_KS", "IQ2_KS", "IQ4_KSS"};
    const auto id = static_cast<std::uint32_t>(tensor.format),
               index = id - static_cast<std::uint32_t>(format_id::tq2_t);
    throw unsupported(message(start, "tensor ", quote(tensor.name), " has ik_llama.cpp's type ",
                              index < std::size(names) ? message(names[index], " (id ", id, ")") : message("id ", id),
                              ". Gyro's type of that id comes with the key ", trellis_key));
  }
  if (const auto state_bits = meta.get<std::int64_t>(trellis_key); state_bits != trellis_state_bits)
    throw unsupported(message(start, trellis_key, " is ", state_bits, ", and Moraine reads only ", trellis_state_bits));
}

}  // namespace moraine::detail
