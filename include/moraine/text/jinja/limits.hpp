// A template comes from a downloaded file, so its size, depth, time and memory are all bounded.
#pragma once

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

/// Rendering cannot go on. The evaluator adds the line and turns this into `bad_request`.
class failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw failure(message(parts...));
}

/// The work left to one rendering, in bytes read or written. As nothing is allocated for free, it bounds memory too.
class budget {
 public:
  void spend_bytes(std::uint64_t count) {
    if (count > left_) fail("it needs too many steps");
    left_ -= count;
  }

  /// A step evaluates one node or handles one item.
  void spend_steps(std::uint64_t count = 1) { spend_bytes(count * 32); }

  /// For comparing a pattern at every position of a text, 64 bytes at a time.
  void spend_search(std::size_t text, std::size_t pattern) { spend_bytes(text * (1 + pattern / 64)); }

 private:
  std::uint64_t left_ = gib;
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

  budget& work() const { return work_; }
  marked_text take() { return std::move(text_); }

 private:
  template <class Append>
  void grow(std::size_t bytes, Append append) {
    if (text_.size() + bytes > longest_text) fail("it makes more than ", longest_text / mib, " MiB of text");
    const std::size_t ranges = text_.untrusted_ranges().size();
    append();
    work_.spend_bytes(1 + bytes + (text_.untrusted_ranges().size() - ranges) * sizeof(byte_range));
  }

  budget& work_;
  marked_text text_;
};

inline int one_deeper(int depth) {
  if (depth >= deepest_nesting) fail("it nests more than ", deepest_nesting, " levels deep");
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

}  // namespace moraine::detail::jinja
