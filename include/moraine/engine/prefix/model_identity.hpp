// What tells the prefixes that one model has saved from those of any other.
#pragma once

#include <filesystem>
#include <string>

#include "moraine/core/base.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

struct model_identity {
  /// Differs between runners that could not use each other's bytes.
  std::string exact{};

  /// What release 0.1 named its files after: the metadata and both ends of every tensor. Other weights can have the
  /// same, so it vouches only for files that are newer than `written`. Empty if 0.1 computed this model otherwise.
  std::string sampled{};
  std::filesystem::file_time_type written{};  ///< When the last of the model's files was.
};

/// A model of up to `most_read` bytes is known by its contents, so a copy of it is the same model. Reading a larger one
/// would hold up the start, so that is known by its files, and is another once anything has touched them.
model_identity identify(const gguf::model& file, const plan& chosen, std::uint64_t most_read = gib);

}  // namespace moraine::detail
