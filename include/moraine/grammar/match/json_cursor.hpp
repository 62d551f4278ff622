// One JSON value as it is being written. It takes a byte only if some valid value goes on so.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/grammar/match/key_cursor.hpp"
#include "moraine/grammar/match/number_cursor.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail::grammar {

class json_cursor {
 public:
  // Between two parts of a value. Without a limit, a model that is kept from what it wants writes blanks for ever.
  static constexpr int max_blanks = 256;
  static constexpr int max_line_breaks = 2;

  enum class strings {
    quoted,
    not_outermost,  ///< The value itself is none, since that would stand without quotes.
    raw,            ///< They have no escapes, and only `end_text` ends one.
  };

  /// For the current member of `base`.
  explicit json_cursor(container_ptr base, strings form = strings::quoted) : open_(std::move(base)), form_(form) {}

  bool push(unsigned char byte) {
    return std::visit([&](auto& part) { return read(part, byte); }, part_);
  }

  /// The base, if the value ends here.
  container_ptr ended() const {
    if (const auto* digits = std::get_if<number>(&part_)) return depth_ == 0 ? after(*digits) : nullptr;
    const auto* between = std::get_if<gap>(&part_);
    return depth_ == 0 && between && between->next == expected::separator ? open_ : nullptr;
  }

  bool inside_container() const { return depth_ > 0; }
  const container& open() const { return *open_; }

  /// Within a string or a key.
  bool in_text() const {
    return std::visit([](const auto& part) { return requires { part.between_characters(); }; }, part_);
  }

  bool wants_key() const {
    const auto* between = std::get_if<gap>(&part_);
    return between &&
           (between->next == expected::key || (between->next == expected::first_member && open_->is_object()));
  }

  /// In place of the closing quote.
  bool end_text() {
    return std::visit(
        [&](const auto& part) {
          if constexpr (requires { part.between_characters(); }) return part.between_characters() && close(part);
          return false;
        },
        part_);
  }

  outlook ahead() const {
    const outlook found = std::visit(
        [](const auto& part) {
          if constexpr (requires { part.ahead(); }) return part.ahead();
          return outlook{};
        },
        part_);
    return in_text() && has_escapes() ? found.in_json() : found;
  }

  int detour() const {
    if (const auto* key = std::get_if<key_cursor>(&part_)) return key->detour();
    if (const auto* spelled = std::get_if<number>(&part_)) {
      int least = std::numeric_limits<int>::max();
      for (const auto& each : spelled->options) least = std::min(least, spelled->digits.detour(*each.second));
      return least;
    }
    const auto* between = std::get_if<gap>(&part_);
    if (between && between->next == expected::key) return key_cursor(open_).detour();
    return between && between->next == expected::colon ? open_->key_detour : 0;
  }

  int detour_ahead() const {
    const auto* key = std::get_if<key_cursor>(&part_);
    return key ? key->detour_ahead() : 0;
  }

  bool operator==(const json_cursor&) const = default;

 private:
  enum class expected { value, first_member, key, colon, separator };

  struct gap {
    expected next = expected::value;
    int blanks = 0;
    int line_breaks = 0;
    bool operator==(const gap&) const = default;
  };

  struct word {
    std::string_view rest;
    bool operator==(const word&) const = default;
  };

  struct number {
    number_cursor digits;
    std::vector<std::pair<const node*, const number_shape*>> options;
    bool operator==(const number&) const = default;
  };

  /// A string in an array that may turn out to be a set, or another array.
  struct set_item {
    std::optional<key_cursor> unique;
    string_cursor other;

    bool between_characters() const { return unique ? unique->between_characters() : other.between_characters(); }
    outlook ahead() const { return unique ? unique->ahead().among_others() : other.ahead(); }
    bool operator==(const set_item&) const = default;
  };

  bool has_escapes() const { return form_ != strings::raw; }
  bool is_closing_quote(const auto& text, unsigned char byte) const {
    return byte == '"' && has_escapes() && text.between_characters();
  }

  // Each `read` may replace `part_`, and touches its argument no more after that.

  bool enter(container_ptr open, expected next) {
    open_ = std::move(open);
    part_ = gap{next};
    return open_ != nullptr;
  }

  bool read(gap& between, unsigned char byte) {
    if (is_blank(static_cast<char>(byte))) {
      return depth_ > 0 && ++between.blanks <= max_blanks && (byte != '\n' || ++between.line_breaks <= max_line_breaks);
    }
    switch (between.next) {
      case expected::value: return begin_value(byte);
      case expected::key: return begin_key(byte);
      case expected::colon: return byte == ':' && enter(open_, expected::value);
      case expected::first_member:
      case expected::separator: break;
    }
    if (depth_ == 0) return false;
    if (open_->is_object() ? byte == '}' : byte == ']') {
      --depth_;
      return enter(open_->closed(), expected::separator);
    }
    if (between.next == expected::first_member) {
      return open_->is_object() ? begin_key(byte) : enter(open_->with_item(), expected::value) && begin_value(byte);
    }
    if (byte != ',') return false;
    if (!open_->is_object()) return enter(open_->with_item(), expected::value);
    return key_cursor(open_).possible() && enter(open_, expected::key);
  }

  bool begin_key(unsigned char byte) { return byte == '"' && part_.emplace<key_cursor>(open_).possible(); }

  bool begin_value(unsigned char byte) {
    switch (byte) {
      case '"': return (depth_ > 0 || form_ != strings::not_outermost) && begin_string();
      case 'n': return begin_word(value_set::null, "ull");
      case 't': return begin_word(value_set::yes, "rue");
      case 'f': return begin_word(value_set::no, "alse");
      case '[':
      case '{': ++depth_; return enter(container::open(open_, byte == '{'), expected::first_member);
      default: break;
    }
    if (byte != '-' && (byte < '0' || byte > '9')) return false;
    number& digits = part_.emplace<number>(number{});
    for (const node* owner : open_->members()) {
      for (const auto& shape : owner->values->numbers) digits.options.emplace_back(owner, shape.get());
    }
    return read(digits, byte);
  }

  bool begin_string() {
    string_cursor text;
    for (const node* owner : open_->members()) {
      for (const auto& shape : owner->values->strings) text.add(owner, *shape);
    }
    if (!open_->may_be_set()) return !part_.emplace<string_cursor>(std::move(text)).empty();
    part_ = set_item{key_cursor(open_), std::move(text)};
    return true;
  }

  bool begin_word(unsigned which, std::string_view rest) {
    node_list matched = open_->members();
    std::erase_if(matched, [&](const node* owner) { return (owner->values->words & which) == 0; });
    open_ = container::after_member(open_, std::move(matched));
    part_ = word{rest};
    return open_ != nullptr;
  }

  bool read(word& spelled, unsigned char byte) {
    if (spelled.rest[0] != static_cast<char>(byte)) return false;
    spelled.rest.remove_prefix(1);
    return !spelled.rest.empty() || enter(open_, expected::separator);
  }

  bool close(const string_cursor& text) {
    return enter(container::after_member(open_, text.matched()), expected::separator);
  }
  bool close(const key_cursor& key) { return enter(key.ended(), expected::colon); }
  bool close(const set_item& item) {
    return enter(open_->after_string(item.other.matched(), item.unique ? &item.unique->text() : nullptr),
                 expected::separator);
  }

  bool read(string_cursor& text, unsigned char byte) {
    return is_closing_quote(text, byte) ? close(text) : text.push(byte, has_escapes());
  }

  bool read(set_item& item, unsigned char byte) {
    if (is_closing_quote(item, byte)) return close(item);
    if (item.unique && !item.unique->push(byte, has_escapes())) item.unique.reset();
    if (!item.other.empty()) item.other.push(byte, has_escapes());
    return item.unique || !item.other.empty();
  }

  bool read(key_cursor& key, unsigned char byte) {
    return is_closing_quote(key, byte) ? close(key) : key.push(byte, has_escapes());
  }

  bool read(number& spelled, unsigned char byte) {
    if (byte == ',' || byte == ']' || byte == '}' || is_blank(static_cast<char>(byte))) {
      return enter(after(spelled), expected::separator) && push(byte);
    }
    if (!spelled.digits.push(static_cast<char>(byte))) return false;
    std::erase_if(spelled.options, [&](const auto& each) { return !spelled.digits.may_become(*each.second); });
    return !spelled.options.empty();
  }

  container_ptr after(const number& spelled) const {
    node_list matched;
    for (const auto& [owner, shape] : spelled.options) {
      if (spelled.digits.is(*shape)) matched.push_back(owner);
    }
    return container::after_member(open_, std::move(matched));
  }

  container_ptr open_;  // The innermost.
  strings form_;
  int depth_ = 0;
  std::variant<gap, word, number, string_cursor, key_cursor, set_item> part_{gap{expected::value, 0, 0}};
};

}  // namespace moraine::detail::grammar
