// A window on the values inside the layers, for checks against a reference.
#pragma once

#include <cstdint>
#include <span>

namespace moraine::detail {

/// Outputs are shown before any norm of theirs. `router_in` and `dense_in` are shown where they differ from `ffn_in`.
enum class probed { mixer_in, mixer_out, ffn_in, ffn_out, expert_weights, router_in, dense_in };

/// Rows count from the start of the step and arrive batch by batch. The spans are valid during the call only.
class layer_probe {
 public:
  virtual ~layer_probe() = default;
  /// Layers that are not wanted run at full speed, and are not shown.
  virtual bool wants(int /*layer*/) const { return true; }
  virtual void values(probed what, int layer, int first_row, int rows, std::span<const float> values) = 0;
  /// (rows, experts used), best first.
  virtual void experts(int layer, int first_row, int rows, std::span<const std::int32_t> chosen) = 0;
  /// (rows, block budget), ascending. A row that sees fewer blocks is padded with -1.
  virtual void blocks(int layer, int first_row, int rows, std::span<const std::int32_t> chosen) = 0;
};

}  // namespace moraine::detail
