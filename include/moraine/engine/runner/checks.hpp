// What tests of the engine itself can change about a runner.
#pragma once

#include <cstdint>

namespace moraine::detail {

struct runner_checks {
  bool separate_buffers = false;  ///< Gives each buffer its own allocation, so that sanitizers see overruns.
  std::uint64_t undersize = 0;    ///< With that, makes each scratch buffer this many bytes too short.
  std::uint64_t pin_limit = ~std::uint64_t{0};  ///< Pinning experts fails beyond this many bytes a stage.
  int drafts = 0;         ///< Unless 0, an answer takes this many drafts a step wherever it can, whatever they cost.
  int common_tokens = 0;  ///< Unless 0, in place of `stage_shape::common_tokens`.
  int patch_batch = 0;    ///< Unless 0, in place of `picture_work::batch`.
};

}  // namespace moraine::detail
