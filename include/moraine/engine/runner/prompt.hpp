// What a sequence reads: token ids, and the ranges of them that stand for media.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// A SHA-256.
using digest = std::array<unsigned char, 32>;

/// Tokens that stand for a picture. Their ids say nothing of it, so only `content` tells it from another of its size.
struct media_range {
  int first = 0, count = 0;
  /// Unless 0, the tokens are a grid of this width, which rope counts as its longer side. See `rope_place`.
  int columns = 0;
  digest content{};

  bool operator==(const media_range&) const = default;
};

/// Of the token at `place`.
inline rope_place rope_at(std::span<const media_range> media, int place) {
  int shift = 0;
  for (const media_range& each : media) {
    if (each.first >= place) break;
    if (each.columns == 0) continue;
    const int passed = place - each.first;
    if (passed < each.count) {
      return {shift - passed, static_cast<std::uint16_t>(passed / each.columns),
              static_cast<std::uint16_t>(passed % each.columns)};
    }
    shift -= each.count - std::max(each.columns, each.count / each.columns);
  }
  return {shift};
}

/// A stretch of a prompt. Two sequences may share memory only as far as all of this agrees.
struct prompt_view {
  std::span<const token> tokens{};
  std::span<const media_range> media{};  ///< Those that begin in the stretch, ascending, by their places in the whole.
  digest scope{};                        ///< Of `request::cache_scope`; zeros for none.
  int start = 0;                         ///< The tokens before the stretch.

  int size() const { return static_cast<int>(tokens.size()); }
  prompt_view first(int count) const { return slice(0, count); }
  prompt_view after(int count) const { return slice(count, size() - count); }

  /// At most `count` tokens.
  prompt_view slice(int from, int count) const {
    count = std::min(count, size() - from);
    const auto at = [&](int place) { return std::ranges::lower_bound(media, start + place, {}, &media_range::first); };
    return {tokens.subspan(from, count), {at(from), at(from + count)}, scope, start + from};
  }
};

struct prompt_copy {
  std::vector<token> tokens{};
  std::vector<media_range> media{};
  digest scope{};
  int start = 0;

  static prompt_copy of(const prompt_view& text) {
    prompt_copy copy{.scope = text.scope, .start = text.start};
    copy.append(text);
    return copy;
  }

  int size() const { return static_cast<int>(tokens.size()); }
  prompt_view view() const { return {tokens, media, scope, start}; }

  void append(const prompt_view& next) {
    tokens.insert(tokens.end(), next.tokens.begin(), next.tokens.end());
    media.insert(media.end(), next.media.begin(), next.media.end());
  }
};

/// Both must have the same `start`.
inline int common_length(const prompt_view& a, const prompt_view& b) {
  if (a.scope != b.scope) return 0;
  int length = static_cast<int>(std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin());
  const auto [in_a, in_b] = std::ranges::mismatch(a.media, b.media);
  if (in_a != a.media.end()) length = std::min(length, in_a->first - a.start);
  if (in_b != b.media.end()) length = std::min(length, in_b->first - b.start);
  return length;
}

inline bool starts_with(const prompt_view& whole, const prompt_view& prefix) {
  return prefix.size() <= whole.size() && common_length(whole, prefix) == prefix.size();
}

}  // namespace moraine::detail
