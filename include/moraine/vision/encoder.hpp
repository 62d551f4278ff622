// Finds the file that lets a model read pictures, which is also called its mmproj.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "moraine/gguf/model.hpp"

namespace moraine {

/// An open file whose header has been checked. No weight of it has been read.
class picture_encoder;

struct found_encoder {
  std::shared_ptr<const picture_encoder> encoder;  ///< For `wishes::encoder`. Null if there is none.
  std::vector<std::string> warnings;               ///< For the user, such as why none of the files suits.
};

/// Opens `named`, and throws `damaged_file` or `unsupported` unless it suits the model. Without a name, it takes a
/// `*mmproj*.gguf` that suits from the model's folder, or for a model in shards also from the folder above. Of several,
/// it takes the one whose name begins most like the model's.
found_encoder find_encoder(const gguf::model& model, const std::optional<std::filesystem::path>& named = {});

/// Throws `damaged_file` or `unsupported` unless Moraine can run this encoder. Of the files in `unfinished`, only the
/// header need be there.
void check_encoder(const std::filesystem::path& path, const detail::os::file_sizes& unfinished = {});

}  // namespace moraine
