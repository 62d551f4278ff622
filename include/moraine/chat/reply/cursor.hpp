// Looks ahead in text that is still growing.
#pragma once

#include <algorithm>
#include <string_view>

#include "moraine/text/blanks.hpp"

namespace moraine::detail {

/// A reader works in steps. Each looks ahead as far as it likes, and changes nothing if it is then `starved`: the step
/// is tried again with more text. So no result depends on where tokens end.
struct growing_text {
  std::string_view text;
  bool whole = false;    ///< No more will come.
  bool starved = false;  ///< A cursor needed a byte that has not come yet.

  /// Ends it at the first `tag` from that offset on, or leaves out what may yet become one.
  void end_before(std::string_view tag, std::size_t from) {
    if (const std::size_t end = text.find(tag, from); end != text.npos) {
      *this = {text.substr(0, end), true};
    } else if (const std::size_t last = text.rfind(tag[0]); !whole && last != text.npos && last >= from) {
      if (tag.starts_with(text.substr(last))) text = text.substr(0, last);
    }
  }
};

/// A position in such text. A copy looks ahead without moving the original.
class cursor {
 public:
  explicit cursor(growing_text& source, std::size_t offset = 0) : source_(&source), offset_(offset) {}

  std::size_t offset() const { return offset_; }
  bool starved() const { return source_->starved; }
  std::string_view since(const cursor& start) const { return start.rest().substr(0, offset_ - start.offset_); }

  bool at_end() const {
    if (offset_ < source_->text.size()) return false;
    source_->starved |= !source_->whole;
    return true;
  }

  /// 0 at the end.
  char peek() const { return at_end() ? '\0' : source_->text[offset_]; }
  bool at_any(std::string_view bytes) const { return bytes.find(peek()) != bytes.npos; }
  bool at(std::string_view word) const { return cursor(*this).take(word); }
  bool at_line_end() const { return past(" \t\r").at_end() || past(" \t\r").peek() == '\n'; }

  /// A copy that has skipped any of these bytes.
  cursor past(std::string_view bytes = blanks) const {
    cursor ahead = *this;
    while (ahead.at_any(bytes)) ahead.skip();
    return ahead;
  }

  cursor next() const { return cursor(*source_, std::min(offset_ + 1, source_->text.size())); }
  void skip() { *this = next(); }

  bool take(std::string_view word) {
    cursor ahead = *this;
    for (const char byte : word) {
      if (ahead.peek() != byte) return false;
      ahead.skip();
    }
    *this = ahead;
    return true;
  }

  /// Takes what has come so far, up to any of these bytes. It never starves, so the run may go on later.
  std::string_view take_run_until(std::string_view bytes) { return advance(rest().find_first_of(bytes)); }
  std::string_view take_run_of(std::string_view bytes) { return advance(rest().find_first_not_of(bytes)); }

  /// Takes all up to any of these bytes, or the end.
  std::string_view take_until(std::string_view bytes) {
    const std::string_view taken = take_run_until(bytes);
    at_end();
    return taken;
  }

  /// Moves to the next such byte, if there is one.
  bool find(char byte) {
    advance(rest().find(byte));
    return !at_end();
  }

 private:
  std::string_view rest() const { return source_->text.substr(offset_); }

  std::string_view advance(std::size_t size) {
    const std::string_view taken = rest().substr(0, size);
    offset_ += taken.size();
    return taken;
  }

  growing_text* source_;
  std::size_t offset_;
};

/// What became of a step in reading a call or a value.
enum class step_result {
  going,    ///< It took some text or changed its state, and there is more to read.
  waiting,  ///< It starved.
  whole,
  broken,   ///< It is one, but part of what was meant is missing.
  refused,  ///< It is none.
};

/// Runs a step on a copy of the cursor, which follows unless the step starves or refuses.
template <class Step>
step_result try_step(cursor& in, Step step) {
  cursor ahead = in;
  const step_result result = step(ahead);
  if (result != step_result::waiting && result != step_result::refused) in = ahead;
  return result;
}

/// A letter, a digit or part of a character beyond ASCII.
inline bool is_word_byte(char byte) {
  const char lower = static_cast<char>(byte | 0x20);
  return (lower >= 'a' && lower <= 'z') || (byte >= '0' && byte <= '9') || (byte & 0x80) != 0;
}

inline char lowered(char byte) { return byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte | 0x20) : byte; }

/// Takes `tag`, also in capitals or with one slip: a byte swapped with the next, added, changed or left out.
inline bool take_like(cursor& in, std::string_view tag) {
  cursor at = in;
  std::size_t same = 0;
  for (; same < tag.size() && lowered(at.peek()) == tag[same]; ++same) at.skip();
  const auto goes_on = [&](cursor from, std::string_view rest) {
    if (!from.take(rest)) return false;
    in = from;
    return true;
  };
  if (same == tag.size()) return goes_on(at, "");
  const std::string_view rest = tag.substr(same + 1);
  if (same == 0) return goes_on(at, rest);
  if (rest.empty()) {
    const bool has_label = tag.back() != '>';
    if (is_word_byte(at.peek())) return goes_on(at.next(), tag.substr(same)) || (has_label && goes_on(at, ""));
    return goes_on(at.at_any(has_label ? ">: " : "]") ? at.next() : at, "");
  }
  if (at.peek() == rest[0] && at.next().peek() == tag[same] && goes_on(at.next().next(), rest.substr(1))) return true;
  return (!at.at_any("<\n") && (goes_on(at.next(), tag.substr(same)) || goes_on(at.next(), rest))) || goes_on(at, rest);
}

}  // namespace moraine::detail
