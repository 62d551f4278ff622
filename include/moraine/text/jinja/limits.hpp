// A template comes from a downloaded file, so its size, depth, time and memory are all bounded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/marked_text.hpp"

namespace moraine::detail::jinja {

inline constexpr std::size_t longest_source = mib;
inline constexpr std::size_t longest_name = 256;
inline constexpr std::size_t longest_text = 64 * mib;
inline constexpr int deepest_nesting = 256;  // Of syntax, of values, and of evaluation through macros.

/// Rendering cannot go on. `chat_template` adds the line and turns this into `bad_request`.
class failure : public std::runtime_error {
 public:
  enum class cause {
    fault,  // Jinja2 would fail here too.
    gap,    // The template uses something that we lack.
    limit,
  };

  failure(cause why, const std::string& text) : std::runtime_error(text), why_(why) {}

  cause why() const { return why_; }

 private:
  cause why_;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw failure(failure::cause::fault, message(parts...));
}

template <class... Parts>
[[noreturn]] void lack(const Parts&... feature) {
  throw failure(failure::cause::gap, message(feature..., " is not supported"));
}

template <class... Parts>
[[noreturn]] void exceed(const Parts&... parts) {
  throw failure(failure::cause::limit, message(parts...));
}

inline int one_deeper(int depth) {
  if (depth >= deepest_nesting) exceed("it nests more than ", deepest_nesting, " levels deep");
  return depth + 1;
}

/// Counts one level of recursion while it lives.
class nesting {
 public:
  explicit nesting(int& depth) : depth_(depth) { depth_ = one_deeper(depth_); }
  nesting(const nesting&) = delete;
  nesting& operator=(const nesting&) = delete;
  ~nesting() { --depth_; }

 private:
  int& depth_;
};

/// The work left to one rendering, in bytes read or written. As nothing is allocated for free, it bounds memory too.
class budget {
 public:
  void spend_bytes(std::uint64_t count) {
    if (count > left_) exceed("it needs too many steps");
    left_ -= count;
  }

  /// A step evaluates one node or handles one item.
  void spend_steps(std::uint64_t count = 1) { spend_bytes(std::min<std::uint64_t>(count, gib) * 32); }

  /// For looking up each character of a text in Unicode's tables.
  void spend_lookups(std::size_t bytes) { spend_bytes(bytes * 16); }

  /// For comparing a pattern at every position of a text, 64 bytes at a time.
  void spend_search(std::size_t text, std::size_t pattern) { spend_bytes(text * (1 + pattern / 64)); }

  /// For walking into a value. A list can be made to hold itself.
  [[nodiscard]] nesting descend() {
    spend_steps();
    return nesting(depth_);
  }

 private:
  std::uint64_t left_ = gib;
  int depth_ = 0;
};

/// Text that pays for its growth. Every string that a template makes is made by one of these.
class text_builder {
 public:
  explicit text_builder(budget& work) : work_(work) {}

  void append(std::string_view text, bool from_request = false) {
    grow(text.size(), [&] { text_.append(text, from_request); });
  }

  void append(const marked_text& text, byte_range range) {
    grow(range.end - range.begin, [&] { text_.append(text, range); });
  }

  void append(const marked_text& text) { append(text, {0, text.size()}); }

  /// A count below 1 adds nothing.
  void append_copies(const marked_text& text, std::int64_t count) {
    if (count <= 0 || text.empty()) return;
    require_room(std::min<std::uint64_t>(count, gib) * text.size());
    while (count-- > 0) append(text);
  }

  budget& work() const { return work_; }
  marked_text take() { return std::move(text_); }

 private:
  void require_room(std::size_t bytes) const {
    if (text_.size() + bytes > longest_text) exceed("it makes more than ", longest_text / mib, " MiB of text");
  }

  template <class Append>
  void grow(std::size_t bytes, Append append) {
    require_room(bytes);
    const std::size_t ranges = text_.untrusted_ranges().size();
    append();
    work_.spend_bytes(1 + bytes + (text_.untrusted_ranges().size() - ranges) * sizeof(byte_range));
  }

  budget& work_;
  marked_text text_;
};

}  // namespace moraine::detail::jinja
