// The value of a parameter that stands as bare text.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/chat/tool_signature.hpp"
#include "moraine/grammar/match/json_cursor.hpp"

namespace moraine::detail::grammar {

/// The parser of calls takes the text for JSON if it spells one of the parameter's types, and otherwise for a string.
/// This follows both readings, and lets the text end only where the one that the parser will choose is valid.
class parameter_cursor {
 public:
  /// For the current member of `arguments`. `ending` is what the text may not have.
  parameter_cursor(container_ptr arguments, json_types types, std::string_view ending)
      : arguments_(std::move(arguments)),
        types_(types.bits),
        ending_(ending),
        json_(std::in_place, arguments_, json_cursor::strings::not_outermost) {
    for (const node* owner : arguments_->members()) {
      for (const auto& shape : owner->values->strings) string_.add(owner, *shape);
    }
  }

  bool push(unsigned char byte) {
    if (json_ && !json_->push(byte)) json_.reset();
    if (string_.empty()) return json_.has_value();
    if (watch_.push(static_cast<char>(byte), {&ending_, 1}) || !string_.push(byte, false)) string_ = {};
    if (text_) *text_ += static_cast<char>(byte);
    if (text_ && !json_types{types_}.may_convert(*text_)) text_.reset();
    return json_ || !string_.empty();
  }

  /// The arguments, if the value ends here and `next` follows it.
  container_ptr ended(unsigned char next) const {
    if (container_ptr found = json_ ? json_->ended() : nullptr) return found;
    const bool unfinished = json_ && json_->inside_container();
    if (text_ && !unfinished && json_types{types_}.convert(*text_)) return nullptr;
    if (word_watch(watch_).push(static_cast<char>(next), {&ending_, 1})) return nullptr;
    return container::after_member(arguments_, string_.matched());
  }

  outlook ahead() const {
    if (string_.empty()) return json_ ? json_->ahead() : outlook{};
    const outlook found = string_.ahead().but_for(token_traits::marker);
    if (!watch_.tail.empty()) return {.nearly_free = found.room >= 0};
    if (json_) return found.among_others();
    // Past its greatest length, a value may still end within a token. No plain token can end it.
    return found.room == unlimited ? found : found.but_for(token_traits::escaped);
  }

  int detour() const { return std::max(arguments_->key_detour, json_ && string_.empty() ? json_->detour() : 0); }
  int detour_ahead() const { return json_ && string_.empty() ? json_->detour_ahead() : 0; }

  bool operator==(const parameter_cursor&) const = default;

 private:
  container_ptr arguments_;
  unsigned types_;
  std::string_view ending_;
  std::optional<json_cursor> json_;
  string_cursor string_;
  word_watch watch_;
  std::optional<std::string> text_{std::in_place};  // While the parser might yet take the string for something else.
};

}  // namespace moraine::detail::grammar
