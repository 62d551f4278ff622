// Arguments whose keys are bare, and whose strings stand between two marks with no escapes.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "moraine/grammar/match/json_cursor.hpp"

namespace moraine::detail::grammar {

/// It translates for a `json_cursor`. A key may also stand between marks, and null may be spelled `None`, as templates
/// do. The mark's first byte must not occur in it again.
class marked_cursor {
 public:
  static constexpr char key_end = ':';

  /// It begins after the opening brace.
  marked_cursor(container_ptr arguments, std::string_view mark)
      : mark_(mark), value_(std::in_place, std::move(arguments), json_cursor::strings::raw) {
    value_->push('{');
  }

  bool push(unsigned char byte) {
    const auto next = static_cast<char>(byte);
    if (!due_.empty()) return std::exchange(due_, due_.substr(1))[0] == next;
    if (in_bare_key_) return read_bare_key(byte);
    if (!value_ || value_->in_text()) return read_text(byte);
    if (next == mark_[0]) return begin("\"", mark_);
    if (next == 'N' && !value_->wants_key()) return begin("null", "None");
    if (!value_->wants_key() || is_blank(next) || next == '}') return next != '"' && value_->push(byte);
    in_bare_key_ = true;
    return may_begin_key(byte) && value_->open().all_names(is_bare) && value_->push('"') && value_->push(byte);
  }

  bool ended() const { return due_.empty() && value_ && value_->ended(); }

  outlook ahead() const {
    if (!due_.empty() || !value_ || !value_->in_text()) return {};
    const outlook found = value_->ahead().but_for(token_traits::marker);
    if (matched_ > 0) return {.nearly_free = found.room >= 0};
    // Past its greatest length, a string may still end within a token. No plain token can end it.
    return found.room == unlimited ? found : found.but_for(token_traits::escaped);
  }

  int detour() const {
    return closed_ ? std::min(closed_->detour(), value_ ? value_->detour() : long_detour) : value_->detour();
  }
  int detour_ahead() const { return value_ ? value_->detour_ahead() : 0; }

  bool operator==(const marked_cursor&) const = default;

 private:
  static bool may_begin_key(unsigned char byte) {
    return byte > ' ' && std::string_view(":,{}[]<").find(static_cast<char>(byte)) == std::string_view::npos;
  }

  /// If an object has a name that is not, all its keys need marks, or the model could get stuck within that one.
  static bool is_bare(std::string_view name) {
    const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == key_end; };
    return name.empty() || (may_begin_key(name[0]) && std::ranges::none_of(name, is_odd));
  }

  bool begin(std::string_view json, std::string_view written) {
    due_ = written.substr(1);
    return std::ranges::all_of(json, [&](char byte) { return value_->push(byte); });
  }

  bool read_bare_key(unsigned char byte) {
    if (byte != key_end) return byte >= ' ' && value_->push(byte);
    in_bare_key_ = false;
    return value_->end_text() && value_->push(byte);
  }

  /// What begins like the mark is followed both as that and as text.
  bool read_text(unsigned char byte) {
    const auto next = static_cast<char>(byte);
    matched_ = next == mark_[matched_] ? matched_ + 1 : next == mark_[0] ? 1 : 0;
    if (matched_ <= 1) closed_ = matched_ == 1 ? value_ : std::nullopt;
    if (matched_ == 1 && closed_ && !closed_->end_text()) closed_.reset();
    if (matched_ == mark_.size()) {
      matched_ = 0;
      value_ = std::exchange(closed_, std::nullopt);
    } else if (value_ && !value_->push(byte)) {
      value_.reset();
    }
    return value_ || closed_;
  }

  std::string_view mark_;
  std::optional<json_cursor> value_;
  std::optional<json_cursor> closed_;  // As it is if the last bytes become the mark.
  std::size_t matched_ = 0;            // How many those are.
  std::string_view due_;
  bool in_bare_key_ = false;
};

}  // namespace moraine::detail::grammar
