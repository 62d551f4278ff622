// Finds a model's draft head.
#pragma once

#include <filesystem>
#include <optional>

#include "moraine/gguf/model.hpp"

namespace moraine::detail {

/// Joins the head in `named` to the model, or throws `damaged_file` or `unsupported`. Without a name, a model that has
/// no head of its own gets the smallest `mtp*.gguf` that suits it from its folder, or from `MTP` there, if any does.
void add_draft_head(gguf::model& file, const std::optional<std::filesystem::path>& named);

}  // namespace moraine::detail
