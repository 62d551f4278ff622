// A GGUF model, in one file or in shards.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/core/tensor.hpp"
#include "moraine/gguf/metadata.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {
class direct_reader;
}

namespace moraine::gguf {

struct tensor {
  std::string name;
  std::array<std::int64_t, 4> shape{1, 1, 1, 1};  ///< The row length first. Unused extents are 1.
  format_id format{};                             ///< Any standard GGUF type, whether or not we have kernels for it.
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;  ///< From the start of its shard.
  int shard = 0;             ///< From 0.
};

/// The name of a type that a `tensor` can have, such as "IQ3_S".
std::string_view type_name(format_id format);

/// Opening reads and checks the headers, and no weights. After that, any number of threads may use it at once.
class model {
 public:
  /// Finds all shards from any one of them. Throws `damaged_file` or `unsupported`, naming the file at fault.
  /// Of the shards in `unfinished`, only the header need be there.
  explicit model(const std::filesystem::path& any_shard, const detail::os::file_sizes& unfinished = {});

  /// Takes those tensors of `other` whose names start with `prefix`, in place of its own such tensors, as if they lay
  /// in further shards. Pointers to tensors become invalid.
  void join(model other, std::string_view prefix);

  const metadata& meta() const { return meta_; }

  /// In file order, shard after shard.
  std::span<const tensor> tensors() const { return tensors_; }

  /// Null if there is no such tensor.
  const tensor* find(std::string_view name) const;

  /// The first shard.
  const std::filesystem::path& path() const { return shards_.front().path(); }

  /// Those of a joined model come last.
  std::span<const detail::os::file> shards() const { return shards_; }

  /// Whether a shard has been written to or replaced since it was opened.
  bool is_outdated() const;

  /// Fills `into` with the tensor's bytes from `offset` on.
  void read(const tensor& from, std::uint64_t offset, std::span<std::byte> into) const;

  /// Has the system start on a later `read` of that range, and does not wait.
  void prefetch(const tensor& from, std::uint64_t offset, std::uint64_t bytes) const;

  /// Lets the system forget its cached copy of a tensor that has been read.
  void drop_cache(const tensor& done) const;

 private:
  friend detail::direct_reader;

  void sort_names();

  /// Throws `std::out_of_range` unless the range lies within the tensor.
  const detail::os::file& shard_with(const tensor& from, std::uint64_t offset, std::uint64_t bytes) const;

  std::vector<detail::os::file> shards_;
  metadata meta_;
  std::vector<tensor> tensors_;
  std::vector<std::size_t> by_name_;  ///< Indices into `tensors_`, sorted by name.
};

}  // namespace moraine::gguf
