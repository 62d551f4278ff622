#pragma once

#include <boost/algorithm/string/predicate.hpp>

#include "moraine/model/summary.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::detail {
namespace {

/// Returns what the user should know of it.
std::vector<std::string> join_draft_head(gguf::model& file, const model_config& config,
                                         const std::filesystem::path& path) {
  gguf::model head(path);
  const std::string block = message("blk.", config.layer_count(), ".");
  const auto whole = with_draft_head(config, head);
  if (!whole || head.meta().get<std::string>("general.architecture") != config.architecture) {
    throw unsupported(message(path.string(), ": not a draft head for ", file.path().string(),
                              ", which would have the architecture ", config.architecture, " and the tensors ", block,
                              "nextn.*"));
  }
  check_draft_weights(head, *whole);
  std::vector<std::string> notes;
  if (const auto* router = head.find(block + "ffn_gate_inp.weight"); router && router->shape[1] > config.experts) {
    notes.push_back(message(path.string(), ": the draft head has ", router->shape[1], " experts and the model ",
                            config.experts, ", so it drafts with its first ", config.experts,
                            ". Answers stay the same"));
  }
  file.join(std::move(head), block);
  return notes;
}

/// The smallest first.
std::vector<std::filesystem::path> heads_beside(const std::filesystem::path& model) {
  std::vector<std::pair<std::uintmax_t, std::filesystem::path>> found;
  const auto folder = std::filesystem::absolute(model).lexically_normal().parent_path();
  for (const auto& place : {folder, folder / "MTP", folder.parent_path() / "MTP"}) {
    std::error_code ignored;
    for (const auto& each : std::filesystem::directory_iterator(place, ignored)) {
      const std::string name = each.path().filename().string();
      if (boost::istarts_with(name, "mtp") && name.ends_with(".gguf") && each.is_regular_file(ignored) &&
          !equivalent(each.path(), model, ignored))
        found.emplace_back(each.file_size(ignored), each.path());
    }
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  const auto paths = std::views::values(found);
  return {paths.begin(), paths.end()};
}

}  // namespace
}  // namespace moraine::detail

namespace moraine {

std::vector<std::string> add_draft_head(gguf::model& file, const std::optional<std::filesystem::path>& named) {
  using namespace detail;
  const model_config config = read_config(file);
  if (named) return join_draft_head(file, config, *named);
  if (with_draft_head(config, file)) return {};
  std::vector<std::string> reasons;
  if (file.find("mtp.fc.weight"))
    reasons.push_back(message("a draft head is not used: ", file.path().string(),
                              " has it under the names mtp.*, which Moraine does not read"));
  for (const auto& path : heads_beside(file.path())) {
    try {
      return join_draft_head(file, config, path);
    } catch (const error& reason) {  // It may be another model's, or its download may not have finished.
      reasons.push_back(message("a draft head is not used: ", reason.what()));
    }
  }
  return reasons;
}

}  // namespace moraine
