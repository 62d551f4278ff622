// Turns arguments with bare keys, and strings between two marks, into JSON as they grow.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/reply/json_words.hpp"
#include "moraine/chat/tool_signature.hpp"

namespace moraine::detail {

/// What it writes is always the start of valid JSON, and all of it only if the arguments are whole. Unless they are
/// `exact`, they may also be JSON or Python's `(key=value)`, with strings in any quotes or none, and lack any one mark.
/// A string ends without its mark only if the rest of the turn has none to spare for it.
class marked_arguments {
 public:
  /// It begins at the opening bracket. `end_tag` closes whatever is open.
  marked_arguments(std::string_view mark, std::string_view end_tag, const tool_signature& tool, bool exact)
      : mark_(mark), end_tag_(end_tag), tool_(&tool), exact_(exact) {}

  /// Takes steps as far as it can.
  step_result read(cursor& in, std::string& out) {
    step_result result = going;
    while (result == going) {
      result =
          try_step(in, [&](cursor& at) { return quote_.empty() ? read_structure(at, out) : read_string(at, out); });
    }
    return result;
  }

  /// The text ended where a bracket was due, so more members may have been meant.
  bool ended_early() const { return ended_early_; }

 private:
  using enum step_result;

  bool in_object() const { return open_.ends_with('}'); }
  std::string_view brackets() const { return in_parentheses_ ? "}])" : "}]"; }
  bool at_bracket_of(const cursor& in, std::size_t depth) const {
    return in.peek() == open_[depth - 1] || (depth == 1 && in_parentheses_ && in.at(")"));
  }

  step_result open(char bracket, std::string& out) {
    out += bracket;
    open_ += bracket == '{' ? '}' : ']';
    first_ = true;
    wants_value_ = false;
    return open_.size() > argument_limits.max_depth ? broken : going;
  }

  step_result close(std::string& out) {
    out += open_.back();
    open_.pop_back();
    return end_value();
  }

  step_result end_value() {
    first_ = after_comma_ = wants_value_ = false;
    return open_.empty() ? whole : going;
  }

  void begin_member(std::string& out) {
    out += first_ ? "" : ",";
    wants_value_ = true;
  }

  step_result read_structure(cursor& in, std::string& out) {
    if (!in.take_run_of(blanks).empty()) return going;
    const bool tagged = !exact_ && in.at(end_tag_);
    const bool ends = in.at_end();
    if (in.starved()) return waiting;
    if (open_.empty()) {
      in_parentheses_ = in.take("(");
      if (!in_parentheses_) in.take("{");
      return open('{', out);
    }
    if (ends || tagged) {
      if (wants_value_ || (!tagged && (open_.size() > 1 || after_comma_ || first_))) return broken;
      ended_early_ = true;
      return close(out);
    }
    if (wants_value_) return read_value(in, out);
    if (in.take(",")) {
      after_comma_ = true;
      return going;
    }
    if (in.at_any(brackets())) return read_bracket(in, out);
    if (in_object()) return read_key(in, out);
    begin_member(out);
    return going;
  }

  step_result read_bracket(cursor& in, std::string& out) {
    const bool fits = at_bracket_of(in, open_.size());
    cursor next = in.next();
    const bool too_soon = !exact_ && open_.size() == 1 && (next = next.past()).take(",") && at_key(next.past(), 1);
    if (in.starved()) return waiting;
    const bool is_stray = too_soon || (!fits && !in.at(")") && open_.find(in.peek()) == open_.npos);
    if (is_stray || fits) in.skip();  // Otherwise it is for an outer value, after a missing one.
    return is_stray ? going : close(out);
  }

  /// Moves to the next mark, if there is one.
  bool find_mark(cursor& in) const {
    for (; in.find(mark_[0]); in.skip()) {
      if (in.at(mark_)) return true;
    }
    return false;
  }

  step_result read_key(cursor& in, std::string& out) {
    if (first_ && in.take("{")) return going;  // JSON's own, within the call's brackets.
    std::string key = take_key(in);
    in = in.past();
    if (!exact_ && in.at(mark_)) {
      if (cursor after = in; after.take(mark_) && after.at(":")) in = after;
    }
    in = exact_ ? in.next() : in.past(":=");
    if (in.starved()) return waiting;
    begin_member(out);
    out += json_quoted(key) + ':';
    key_ = std::move(key);
    return going;
  }

  std::string take_key(cursor& in) const {
    if (in.take(mark_)) {
      const cursor start = in;
      find_mark(in);
      std::string key(in.since(start));
      in.take(mark_);
      return key;
    }
    if (exact_) return std::string(in.take_until(":"));
    if (in.at_any(quotes)) return take_word(in, ":=");
    for (const auto& [name, types] : tool_->parameters) {
      const bool is_odd = open_.size() == 1 && name.find_first_of(":=,{}[]<") != name.npos;
      if (cursor end = in; is_odd && end.take(name) && end.at(":")) {
        in = end;
        return name;
      }
    }
    const cursor start = in;
    in.skip();
    in.take_until(":=,{}[]<\n");
    return std::string(without_trailing_blanks(in.since(start)));
  }

  /// A plain key and its colon. In the outermost object, it must be one of the tool's.
  bool at_key(cursor in, std::size_t depth) const {
    const auto skip_quote = [&] { in = in.take(mark_) || !in.at_any(quotes) ? in : in.next(); };
    skip_quote();
    const cursor start = in;
    for (int left = 64; left > 0 && (is_word_byte(in.peek()) || in.at_any("_-.$@")); --left) in.skip();
    const std::string_view key = in.since(start);
    const bool is_known = depth > 1 || tool_->parameters.empty() || tool_->parameters.contains(key);
    if (key.empty() || !is_known) return false;
    skip_quote();
    return in.past(" ").at_any(in_parentheses_ ? ":=" : ":");
  }

  /// Whether a value that has plainly ended may be followed by this.
  bool may_follow_value(const cursor& in) const {
    const cursor next = in.past();
    if (next.at_end() || next.at(",") || next.at_any(brackets()) || next.at(end_tag_)) return true;
    return in_object() ? at_key(next, open_.size()) : next.at(mark_);
  }

  /// Whether just the brackets that are due stand here, and then the next member or the end of the call.
  bool at_sequel(cursor in, bool is_bare) const {
    std::size_t depth = open_.size();
    for (; depth > 0 && at_bracket_of(in, depth); --depth) in = in.next().past();
    if (depth == 0) return in.past(")").at(end_tag_) || (is_bare && in.past(")").at_end());
    if (in.at(end_tag_)) return is_bare || depth == open_.size();
    if (!in.take(",")) return false;
    in = in.past();
    if (open_[depth - 1] == '}') return at_key(in, depth);
    return is_bare || in.at(mark_) || (depth < open_.size() && in.at_any("{["));
  }

  /// Takes `quote` if it closes a string here.
  bool take_closer(cursor& in, std::string_view quote) const {
    cursor after = in;
    if (!after.take(quote)) return false;
    if (cursor again = after; !exact_ && again.take(quote) && again.past().at_any(",}]")) after = again;
    if (!exact_ && !may_follow_value(after)) return false;
    in = after;
    return true;
  }

  step_result read_value(cursor& in, std::string& out) {
    if (const char bracket = in.peek(); in.take("{") || in.take("[")) return open(bracket, out);
    for (const std::string_view quote : {mark_, quotes.substr(0, 1), quotes.substr(1)}) {
      if (!in.take(quote)) continue;
      if (cursor end = in; quote == mark_ && !take_closer(end, mark_)) in.take(mark_);  // It is doubled.
      if (in.starved()) return waiting;
      quote_ = quote;
      out += '"';
      return going;
    }
    return in.starved() ? waiting : read_bare(in, out);
  }

  step_result read_bare(cursor& in, std::string& out) {
    cursor end = in;
    const std::string_view word = end.take_until(" \t\r\n,}])<");
    std::optional<std::string> json = json_types::literal(word);
    if (exact_ && !json) json = word;
    if (cursor closer = end; !exact_ && json && (take_closer(closer, mark_) || !may_follow_value(end))) json.reset();
    if (!exact_ && json && *json != "null" && open_.size() == 1 && tool_->types_of(key_).bits == json_types::string) {
      json = json_quoted(word);
    }
    if (!json) {
      end = in;
      json = take_bare_string(end);
    }
    if (in.starved()) return waiting;
    if (!json || end.offset() == in.offset()) return broken;
    in = end;
    out += *json;
    return end_value();
  }

  /// It may have a closing mark.
  std::optional<std::string> take_bare_string(cursor& in) const {
    for (const cursor start = in;; in.skip()) {
      in.take_until(",}])<");
      const std::string_view text = in.since(start);
      if (in.at_end()) return std::nullopt;
      if (take_closer(in, mark_)) return json_quoted(text);
      if (at_sequel(in, true)) return json_quoted(without_trailing_blanks(text));
    }
  }

  step_result read_string(cursor& in, std::string& out) {
    const bool has_escapes = quote_ != mark_;
    const cursor start = in;
    if (!in.take_run_until(has_escapes ? "\\\"'<" : exact_ ? "<" : ",}])<").empty()) {
      out += json_escaped(in.since(start));
      return going;
    }
    if (in.at_end()) return in.starved() ? waiting : broken;
    bool ends = take_closer(in, quote_) || take_closer(in, mark_);
    std::optional<std::string> escape;
    if (!ends && !exact_ && !has_escapes && at_sequel(in, false)) {
      cursor mark = in;
      cursor after = find_mark(mark) ? mark : in;
      ends = !take_closer(after, mark_);
      if (!ends) in = mark;
    } else if (!ends && has_escapes && in.at("\\")) {
      escape = take_escape(in, quote_ == "'");
    } else if (!ends) {
      in.skip();
    }
    if (in.starved()) return waiting;
    out += ends ? "\"" : escape.value_or(json_escaped(in.since(start)));
    if (!ends) return going;
    quote_ = {};
    return end_value();
  }

  std::string_view mark_;
  std::string_view end_tag_;
  const tool_signature* tool_;
  bool exact_;
  std::string open_;        // The bracket that each open value waits for.
  std::string key_;         // The last.
  std::string_view quote_;  // That of the open string.
  bool in_parentheses_ = false;
  bool wants_value_ = false;
  bool first_ = true;
  bool after_comma_ = false;
  bool ended_early_ = false;
};

}  // namespace moraine::detail
