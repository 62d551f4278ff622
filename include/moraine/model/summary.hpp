// What can be learned of a model from its headers, before any weight is read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "moraine/gguf/model.hpp"

namespace moraine {

struct model_summary {
  std::string architecture;
  int layers = 0;  ///< Without the draft head.
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;
  int experts = 0;  ///< Of each layer; 0 for a dense model.
  int experts_used = 0;
  std::uint64_t largest_expert_bytes = 0;
  bool has_draft_head = false;
  std::vector<std::string> warnings;  ///< For the user: keys of other programs that Moraine does not know.
};

/// Throws `damaged_file` or `unsupported`, naming the key or tensor, unless Moraine can compute the model as it is
/// meant. Its n-gram table may still be missing: `make_plan` asks for that.
model_summary check_model(const gguf::model& file);

/// Joins the draft head in `named` to the model, or throws `damaged_file` or `unsupported`. Without a name, a model
/// that has no head of its own gets the smallest `mtp*.gguf` that suits it from its folder, or from `MTP` in or beside
/// that folder. It returns warnings for the user, such as why none of those files suits.
std::vector<std::string> add_draft_head(gguf::model& file, const std::optional<std::filesystem::path>& named = {});

/// Joins the n-gram table in `named` to the model, in place of any of its own. Throws `damaged_file` or `unsupported`.
void add_ngram_table(gguf::model& file, const std::filesystem::path& named);

}  // namespace moraine
