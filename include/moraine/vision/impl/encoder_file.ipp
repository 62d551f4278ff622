#pragma once

#include <boost/hash2/sha2.hpp>

#include "moraine/format/decode.hpp"
#include "moraine/vision/encoder_file.hpp"
#include "moraine/vision/tower_reader.hpp"

namespace moraine {

picture_encoder::picture_encoder(const std::filesystem::path& path, const detail::os::file_sizes& unfinished)
    : file_(path, unfinished) {
  const detail::tower_reader reader(file_);
  tower_ = reader.result();
  rule_ = reader.rule();
  // Reading all of the file would delay every start. Any change to it moves the time of touching.
  boost::hash2::sha2_256 hash;
  for (const detail::os::file& shard : file_.shards()) {
    const auto& stamp = shard.stamp();
    const auto text = detail::message(stamp.number, ' ', stamp.size, ' ', stamp.written_ns, ' ', shard.touched_ns());
    hash.update(text.data(), text.size() + 1);
  }
  std::ranges::copy(hash.result(), rule_.encoder.begin());
}

int picture_encoder::most_tokens(int wanted) const {
  if (const auto* tiled = std::get_if<detail::tile_rule>(&rule_.layout))
    return std::clamp(wanted, tiled->tile_tokens, tiled->max_tokens);
  return std::clamp(wanted, 1, std::get<detail::grid_rule>(rule_.layout).max_tokens);
}

detail::picture_rule picture_encoder::rule(int most) const {
  detail::picture_rule limited = rule_;
  std::visit([&](auto& layout) { layout.max_tokens = most_tokens(most); }, limited.layout);
  return limited;
}

detail::image_size picture_encoder::largest_piece(int most) const {
  if (const auto* tiled = std::get_if<detail::tile_rule>(&rule_.layout)) return {tiled->tile_side, tiled->tile_side};
  return {most_tokens(most) * tower_.token_side(), tower_.token_side()};
}

void picture_encoder::read_part(int part, std::byte* into, detail::cpu::worker_pool& pool) const {
  for (const auto& each : tower_.parts[part].loads) {
    const gguf::tensor& tensor = *each.tensor;
    std::vector<std::byte> stored(each.as_floats ? tensor.bytes : 0);
    const std::span to(each.as_floats ? stored.data() : into + each.offset, tensor.bytes);
    pool.for_each(static_cast<int>(detail::ceil_div(tensor.bytes, detail::mib)), [&](int index) {
      const std::uint64_t start = index * detail::mib;
      file_.read(tensor, start, to.subspan(start, std::min(detail::mib, tensor.bytes - start)));
    });
    if (!each.as_floats) continue;
    auto* values = reinterpret_cast<float*>(into + each.offset);
    decode(tensor.format, stored.data(), std::span(values, tensor.shape[0] * tensor.shape[1]));
  }
}

void picture_encoder::drop_cache() const {
  for (const gguf::tensor& each : file_.tensors()) file_.drop_cache(each);
}

}  // namespace moraine
