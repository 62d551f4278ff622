// An encoder's file: its tower, the sizes at which it reads pictures, and its weights.
#pragma once

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/picture/picture_rule.hpp"
#include "moraine/vision/encoder.hpp"
#include "moraine/vision/tower.hpp"

namespace moraine {

class picture_encoder {
 public:
  /// Throws `damaged_file` or `unsupported`, naming the key or tensor.
  explicit picture_encoder(const std::filesystem::path& path, const detail::os::file_sizes& unfinished = {});
  picture_encoder(const picture_encoder&) = delete;
  picture_encoder& operator=(const picture_encoder&) = delete;

  const std::filesystem::path& path() const { return file_.path(); }
  const detail::tower& tower() const { return tower_; }

  /// For pictures of up to so many tokens, or as near to that as this encoder can go.
  detail::picture_rule rule(int most_tokens) const;

  /// That limit itself.
  int most_tokens(int wanted) const;

  /// The most pixels that one pass gets under that rule.
  detail::image_size largest_piece(int most_tokens) const;

  /// Whether a picture is cut into tiles of one size, so that a pass takes no longer for a large one.
  bool tiles() const { return std::holds_alternative<detail::tile_rule>(rule_.layout); }

  void read_part(int part, std::byte* into, detail::cpu::worker_pool& pool) const;

  /// Lets the system forget its cached copy.
  void drop_cache() const;

 private:
  gguf::model file_;
  detail::tower tower_;
  detail::picture_rule rule_;  ///< With the file's own limits.
};

}  // namespace moraine
