// Reads many pieces of a model at once, at the speed of the disk and past the system's file cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "moraine/gguf/model.hpp"

namespace moraine::detail {

namespace os {
class read_queue;
}

/// One thread at a time may use a reader. The model must outlive it.
class direct_reader {
 public:
  /// Neither `offset`, which counts from the start of the tensor, nor `into` needs any alignment.
  struct request {
    const gguf::tensor* tensor;
    std::uint64_t offset;
    std::span<std::byte> into;
  };

  /// The RAM that a reader holds.
  static constexpr std::uint64_t buffer_bytes = std::uint64_t{16} << 20;

  explicit direct_reader(const gguf::model& file);
  ~direct_reader();

  /// Fills every `into`. If a read fails or falls short it throws, naming the file; nothing writes to an `into` after
  /// that, and the reader can be used again.
  void read(std::span<const request> requests);

 private:
  const gguf::model& file_;
  std::unique_ptr<os::read_queue> queue_;
};

}  // namespace moraine::detail
