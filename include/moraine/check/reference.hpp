// A layer's blocks in plain F32, for any architecture. With the engine they share the reading of the file and its keys,
// and the block decoders, all of which tests hold to other implementations. They share no operation. Each block can
// also be computed with a fault.
#pragma once

#include "moraine/check/reference_attention.hpp"
#include "moraine/check/reference_delta.hpp"
#include "moraine/check/reference_ffn.hpp"

namespace moraine::detail {

class reference_layer {
 public:
  /// Throws as `read_config` does. It can judge any file that the engine loads.
  reference_layer(const gguf::model& file, int layer, const recorded_layer& seen, checked_rows rows,
                  cpu::worker_pool& pool, std::optional<double> yarn_factor = {})
      : layer_{file, read_config(file, yarn_factor), layer, seen, rows, pool} {}

  bool recurrent() const { return layer_.own().recurrent(); }
  bool has_experts() const { return layer_.model.experts > 0; }

  block_outputs mixer(kv_format stored) const {
    return recurrent() ? reference::delta_net(layer_) : reference::attention(layer_, stored);
  }
  block_outputs feed_forward() const { return reference::feed_forward(layer_); }

  /// What the engine showed, from a position to the end.
  table input(probed what, int first) const { return layer_.shown(what, first); }

 private:
  reference::layer layer_;
};

}  // namespace moraine::detail
