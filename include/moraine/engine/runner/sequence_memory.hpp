// What the prefix cache needs of a runner: its KV pages and recurrent states, as plain bytes.
#pragma once

#include <memory>
#include <span>

#include "moraine/engine/runner/prompt.hpp"
#include "moraine/memory/block_pool.hpp"
#include "moraine/memory/page_pool.hpp"

namespace moraine::detail {

/// Copies are made in order, but perhaps as late as `wait`.
class sequence_memory {
 public:
  virtual ~sequence_memory() = default;

  virtual sequence_bytes bytes() const = 0;
  virtual page_pool& pages() = 0;

  /// Makes copies to and from this unused RAM fast, while the result lives. Null if that is needless or refused.
  virtual std::shared_ptr<std::byte> pin(std::span<std::byte> ram) = 0;

  /// Makes an empty sequence one that has read `text`, all but its state. A last page that is not full must be
  /// written by no other sequence.
  virtual void adopt(int sequence, const prompt_view& text, std::span<const std::int32_t> pages) = 0;

  virtual void read_state(int sequence, std::uint64_t offset, std::span<std::byte> into) = 0;
  virtual void write_state(int sequence, std::uint64_t offset, std::span<const std::byte> from) = 0;
  virtual void read_page(int page, std::byte* into) = 0;
  virtual void write_page(int page, const std::byte* from) = 0;
  virtual void copy_page(int from, int to) = 0;
  virtual void wait() = 0;
};

}  // namespace moraine::detail
