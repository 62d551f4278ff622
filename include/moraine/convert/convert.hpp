// From a Hugging Face checkpoint to GGUF.
#pragma once

#include <filesystem>
#include <functional>

#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// Converts the `llama` or `granitemoe` safetensors checkpoint in `folder`, a few megabytes at a time.
/// `type` is `q8_0` or `bf16`; norms, biases and routers stay `f32`. `progress` (may be empty) gets the share done.
/// Whatever the file could not represent is refused with `unsupported`. `out` appears only once it is complete.
void convert_checkpoint(const std::filesystem::path& folder, const std::filesystem::path& out, format_id type,
                        const std::function<void(double)>& progress);

}  // namespace moraine::detail
