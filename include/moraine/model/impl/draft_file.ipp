#pragma once

#include <boost/algorithm/string/predicate.hpp>

#include "moraine/model/draft_file.hpp"
#include "moraine/model/impl/weights.ipp"

namespace moraine::detail {
namespace {

void join_draft_head(gguf::model& file, const model_config& config, const std::filesystem::path& path) {
  gguf::model head(path);
  const std::string block = message("blk.", config.layer_count(), ".");
  const auto whole = with_draft_head(config, head);
  if (!whole || head.meta().get<std::string>("general.architecture") != config.architecture) {
    throw unsupported(message(path.string(), ": not a draft head for ", file.path().string(),
                              ", which would have the architecture ", config.architecture, " and the tensors ", block,
                              "nextn.*"));
  }
  auto memory = arena::counting();
  weight_binder(head, *whole, {}, memory).check_draft_head();
  file.join(std::move(head), block);
}

/// The smallest first.
std::vector<std::filesystem::path> heads_beside(const std::filesystem::path& model) {
  std::vector<std::pair<std::uintmax_t, std::filesystem::path>> found;
  const auto folder = std::filesystem::absolute(model).parent_path();
  for (const auto& place : {folder, folder / "MTP"}) {
    std::error_code ignored;
    for (const auto& each : std::filesystem::directory_iterator(place, ignored)) {
      const std::string name = each.path().filename();
      if (boost::istarts_with(name, "mtp") && name.ends_with(".gguf") && each.is_regular_file(ignored))
        found.emplace_back(each.file_size(ignored), each.path());
    }
  }
  std::ranges::sort(found);
  const auto paths = std::views::values(found);
  return {paths.begin(), paths.end()};
}

}  // namespace

void add_draft_head(gguf::model& file, const std::optional<std::filesystem::path>& named) {
  const model_config config = read_config(file);
  if (named) return join_draft_head(file, config, *named);
  if (with_draft_head(config, file)) return;
  for (const auto& path : heads_beside(file.path())) {
    try {
      return join_draft_head(file, config, path);
    } catch (const std::runtime_error&) {
      continue;  // It is another model's, or its download has not finished.
    }
  }
}

}  // namespace moraine::detail
