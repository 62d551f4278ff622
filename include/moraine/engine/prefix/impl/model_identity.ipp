#pragma once

#include <algorithm>
#include <boost/hash2/sha2.hpp>
#include <boost/hash2/xxhash.hpp>
#include <chrono>
#include <format>

#include "moraine/engine/prefix/model_identity.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {
namespace {

/// Raise it with any change to what a KV page or a state holds for the same file and plan, rounding apart.
constexpr int arithmetic_revision = 1;

/// Files of release 0.1 are found by this, so it must stay as it is.
std::string hash_of_samples(const gguf::model& file, const plan& chosen) {
  boost::hash2::sha2_256 hash;
  const auto add = [&](const std::string& text) { hash.update(text.data(), text.size() + 1); };
  add(std::format("{} 0x{:a}", static_cast<int>(chosen.kv), chosen.yarn_factor.value_or(0)));
  if (chosen.draft_head) add("with the draft head");
  for (const auto& [key, value] : file.meta().encoded()) add(key), add(value.bytes);
  const auto for_samples = [&](const auto& visit) {
    for (const auto& tensor : file.tensors()) {
      const std::uint64_t bytes = std::min<std::uint64_t>(tensor.bytes, 2048);
      visit(tensor, 0, bytes), visit(tensor, tensor.bytes - bytes, bytes);
    }
  };
  for_samples([&](const auto& tensor, std::uint64_t offset, auto bytes) { file.prefetch(tensor, offset, bytes); });
  for_samples([&](const auto& tensor, std::uint64_t offset, auto bytes) {
    std::string sample(bytes, '\0');
    file.read(tensor, offset, std::as_writable_bytes(std::span(sample)));
    add(message(tensor.name, ' ', static_cast<int>(tensor.format), ' ', tensor.bytes, ' ', sample));
  });
  return to_string(hash.result());
}

/// Whether the file has a key that release 0.1 passed over and that changes the result. Where it took sparse attention
/// for dense, its pages had another size, and so other names.
bool was_misread(const gguf::model& file, const plan& chosen) {
  const model_config config = read_config(file, chosen.yarn_factor);
  const bool names_factor = chosen.yarn_factor || file.meta().contains(config.architecture + ".rope.scaling.factor");
  return std::ranges::any_of(config.layers, [&](const layer_config& layer) {
    const rope_config& rope = layer.attention.rope;
    const bool other_blend = rope.fast_turns != 32 || rope.slow_turns != 1 || !rope.whole_pairs;
    return rope.gain != 1 || (rope.yarn_length > 0 && other_blend) || (rope.factor != 1 && !names_factor);
  });
}

std::string hash_of_contents(const os::file& shard) {
  boost::hash2::xxhash_64 hash;
  std::vector<std::byte> buffer(mib);
  for (std::uint64_t done = 0; done < shard.size(); done += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(buffer.size(), shard.size() - done));
    shard.read_at(done, buffer);
    hash.update(buffer.data(), buffer.size());
  }
  return message(hash.result());
}

/// A download sets the time of writing back, but not that of touching. A device's number may change at each boot.
std::string stamp_of(const os::file& shard) {
  return message(shard.stamp().number, ':', shard.size(), ':', shard.stamp().written_ns, ':', shard.touched_ns());
}

}  // namespace

model_identity identify(const gguf::model& file, const plan& chosen, std::uint64_t most_read) {
  std::uint64_t bytes = 0;
  std::int64_t written_ns = INT64_MIN;
  for (const os::file& shard : file.shards()) {
    bytes += shard.size();
    written_ns = std::max(written_ns, shard.stamp().written_ns);
  }
  const std::chrono::sys_time<std::chrono::nanoseconds> written{std::chrono::nanoseconds(written_ns)};

  model_identity found{.sampled = hash_of_samples(file, chosen), .written = std::chrono::file_clock::from_sys(written)};
  found.exact = message(found.sampled, ' ', arithmetic_revision, ' ', chosen.exact_weights);
  for (const os::file& shard : file.shards())
    found.exact += ' ' + (bytes <= most_read ? hash_of_contents(shard) : stamp_of(shard));
  if (was_misread(file, chosen)) found.sampled.clear();
  return found;
}

}  // namespace moraine::detail
