// The factor that a file may have for all weights of a tensor, as NVFP4 and FP8 checkpoints do.
#pragma once

#include "moraine/gguf/model.hpp"

namespace moraine::detail {

/// `NAME.scale`, for `NAME.weight`. Null if there is none.
inline const gguf::tensor* find_scale(const gguf::model& file, const gguf::tensor& weights) {
  constexpr std::string_view ending = ".weight";
  if (!weights.name.ends_with(ending)) return nullptr;
  return file.find(weights.name.substr(0, weights.name.size() - ending.size()) + ".scale");
}

/// For a table whose rows the host decodes. Binding has checked that any scale is one F32.
inline float read_scale(const gguf::model& file, const gguf::tensor& table) {
  float value = 1;
  if (const auto* scale = find_scale(file, table)) file.read(*scale, 0, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

}  // namespace moraine::detail
