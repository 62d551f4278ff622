// From a Hugging Face checkpoint to GGUF.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "moraine/core/tensor.hpp"
#include "moraine/os/file.hpp"

namespace moraine {

/// Converts the `llama`, `granitemoe` or `idefics3` safetensors checkpoint in `folder`, a few megabytes at a time.
/// `type` is `q8_0` or `bf16`; norms, biases and routers stay `f32`. `progress` (may be empty) gets the share done.
/// Whatever the file could not represent is refused with `unsupported`. `out` appears only once it is complete, and is
/// refused if it is one of the checkpoint's own files, by whatever path or link.
/// Returns the files written: `out`, and for a model that reads pictures its encoder, with `mmproj-` before that name.
std::vector<std::filesystem::path> convert_checkpoint(const std::filesystem::path& folder,
                                                      const std::filesystem::path& out, format_id type,
                                                      const std::function<void(double)>& progress);

/// Makes all of the converter's checks but those of the weights' values, and writes nothing.
/// Of the files in `unfinished`, only the header need be there.
void check_checkpoint(const std::filesystem::path& folder, format_id type,
                      const detail::os::file_sizes& unfinished = {});

/// Those of the checks that need only the text of config.json.
void check_checkpoint_config(std::string_view json);

}  // namespace moraine
