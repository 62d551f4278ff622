#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "moraine/core/error.hpp"
#include "moraine/engine/expert_profile.hpp"
#include "moraine/os/file.hpp"

namespace moraine {
namespace {

/// The file is this header, the ranked experts, and a table of each expert's rank that nothing reads.
struct profile_header {
  std::array<char, 4> magic{'S', 'T', 'R', 'P'};
  std::uint32_t version = 1;
  std::uint32_t layers = 0;
  std::uint32_t experts = 0;
  std::uint32_t slots = 0;  ///< Of the cache that it was made for.
  std::uint32_t ranked = 0;
};

struct profile_entry {
  std::uint16_t layer;
  std::uint16_t expert;
};

static_assert(sizeof(profile_header) == 24 && sizeof(profile_entry) == 4);  // Sizes fixed by Strata.

}  // namespace

std::vector<int> read_expert_profile(const std::filesystem::path& path, profile_shape shape) {
  const auto damage = [&](const auto&... parts) {
    return damaged_file(detail::message(path.string(), ": ", parts...));
  };
  const detail::os::file file(path);
  constexpr profile_header ours;
  profile_header header{.magic = {}};
  if (file.size() >= sizeof header) file.read_at(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != ours.magic) throw damage("not an expert profile: it has no STRP header");
  if (header.version != ours.version) {
    throw unsupported(
        detail::message(path.string(), ": an expert profile of version ", header.version, "; only 1 is known"));
  }
  if (std::cmp_not_equal(header.layers, shape.layers) || std::cmp_not_equal(header.experts, shape.experts)) {
    throw unsupported(detail::message(path.string(), ": the profile is for ", header.layers, " layers of ",
                                      header.experts, " experts, and the model has ", shape.layers, " of ",
                                      shape.experts));
  }
  std::vector<bool> listed(static_cast<std::size_t>(shape.layers) * shape.experts);
  if (header.ranked > header.slots || header.ranked > listed.size()) {
    throw damage("it ranks ", header.ranked, " experts, for ", header.slots, " slots and a model of ", listed.size());
  }

  std::vector<profile_entry> entries(header.ranked);
  file.read_at(sizeof header, std::as_writable_bytes(std::span(entries)));
  std::vector<int> ranking;
  for (const auto [layer, expert] : entries) {
    if (layer >= shape.layers || expert >= shape.experts) {
      throw damage("it ranks expert ", expert, " of layer ", layer, ", which does not exist");
    }
    const int id = layer * shape.experts + expert;
    if (listed[id]) throw damage("it ranks expert ", expert, " of layer ", layer, " twice");
    listed[id] = true;
    ranking.push_back(id);
  }
  return ranking;
}

bool is_expert_profile(const std::filesystem::path& path) {
  const detail::os::file file(path);
  std::array<char, 4> start{};
  if (file.size() >= start.size()) file.read_at(0, std::as_writable_bytes(std::span(start)));
  return start == profile_header{}.magic;
}

void write_expert_profile(const std::filesystem::path& path, profile_shape shape, std::span<const int> ranking) {
  std::vector<profile_entry> entries;
  std::vector<std::int32_t> ranks(static_cast<std::size_t>(shape.layers) * shape.experts, -1);
  for (const int id : ranking) {
    ranks.at(id) = static_cast<std::int32_t>(entries.size());
    entries.push_back({static_cast<std::uint16_t>(id / shape.experts), static_cast<std::uint16_t>(id % shape.experts)});
  }
  const profile_header header{.layers = static_cast<std::uint32_t>(shape.layers),
                              .experts = static_cast<std::uint32_t>(shape.experts),
                              .slots = static_cast<std::uint32_t>(ranks.size()),
                              .ranked = static_cast<std::uint32_t>(entries.size())};
  detail::os::output_file out(path, detail::os::readers::owner);
  out.append(std::as_bytes(std::span(&header, 1)));
  out.append(std::as_bytes(std::span(entries)));
  out.append(std::as_bytes(std::span(ranks)));
  out.commit();
}

}  // namespace moraine
