// Turns a value in untidy JSON, or in Python's spelling, into JSON as it grows.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "moraine/chat/reply/json_words.hpp"
#include "moraine/chat/tool_signature.hpp"

namespace moraine::detail {

/// Reads one value. What it writes is always the start of valid JSON, and all of it only if the value is
/// whole. Sound JSON keeps its meaning.
/// It mends escapes, line breaks and quotes within strings, and any one mark that is missing or doubled.
class json_mender {
 public:
  enum class place {
    in_call,  ///< The bracket of the call's own object follows.
    alone,
  };

  /// `end_tag` closes whatever is open. With `tool`, the value is its arguments.
  explicit json_mender(std::string_view end_tag = {}, const tool_signature* tool = nullptr,
                       place where = place::in_call)
      : end_tag_(end_tag), tool_(tool), place_(where) {}

  static bool at_object(const cursor& in) { return in.at("{") || key_at(in); }

  /// The JSON for all of `text`, if that needs no guess at what is a string or where it ends.
  static std::optional<std::string> mend(std::string_view text) {
    growing_text source{text, true};
    cursor in(source);
    json_mender mender;
    std::string json;
    const bool whole = mender.read(in, json) == step_result::whole;
    return whole && !mender.guessed_ && in.past().at_end() ? std::optional(json) : std::nullopt;
  }

  /// Takes steps as far as it can.
  step_result read(cursor& in, std::string& out) {
    step_result result = going;
    while (result == going) {
      result =
          try_step(in, [&](cursor& at) { return quote_ != '\0' ? read_string(at, out) : read_structure(at, out); });
    }
    return result;
  }

  /// The text ended where only the last bracket was due, so more members may have been meant.
  bool ended_early() const { return ended_early_; }

 private:
  using enum step_result;

  bool at_end_tag(const cursor& in) const { return !end_tag_.empty() && in.at(end_tag_); }
  bool in_object() const { return open_.ends_with('}'); }

  step_result end_value() {
    first_ = after_comma_ = false;
    return !open_.empty() ? going : lost_ ? broken : whole;
  }

  step_result open(char closer, std::string& out) {
    out += closer == '}' ? '{' : '[';
    open_ += closer;
    lost_ |= open_.size() > argument_limits.max_depth;
    first_ = true;
    return going;
  }

  step_result close(std::string& out) {
    if (open_.size() > 1 || !lost_) out += std::exchange(gap_, {}) + (in_object() ? '}' : ']');
    open_.pop_back();
    return end_value();
  }

  void begin_member(std::string& out) {
    out += (first_ ? "" : ",") + std::exchange(gap_, {});
    wants_value_ = true;
  }

  step_result read_structure(cursor& in, std::string& out) {
    if (const std::string_view space = in.take_run_of(blanks); !space.empty()) {
      (wants_value_ ? out : gap_) += space;
      return going;
    }
    const bool is_comment = !wants_value_ && in.at("//");
    if (is_comment) in.take_until("\n");
    const bool tagged = at_end_tag(in);
    if (in.starved()) return waiting;
    if (is_comment) return going;
    if (in.at_end() || tagged) {
      if (wants_value_ || (!tagged && (open_.size() > 1 || after_comma_ || first_))) return broken;
      ended_early_ = guessed_ = true;
      gap_.clear();
      return close(out);
    }
    if (in.at("<")) return broken;  // Another tag, which may begin the next call.
    if (wants_value_) return read_value(in, out);
    if (in.at_any(",:")) {
      in.skip();
      after_comma_ = true;
      return going;
    }
    if (in.at_any("}])")) return read_bracket(in, out);
    if (in_object()) return read_key(in, out);
    begin_member(out);
    return going;
  }

  step_result read_bracket(cursor& in, std::string& out) {
    const char bracket = in.peek();
    const auto key = tool_ && open_.size() == 1 ? key_after_comma(in.next()) : std::nullopt;
    if (in.starved()) return waiting;
    // Those three keys may follow the arguments in the call's own object.
    const bool too_soon = key && tool_->parameters.contains(*key) && key != "name" && key != "id" && key != "type";
    const bool is_stray = too_soon || open_.find(bracket) == open_.npos;
    if (is_stray || bracket == open_.back()) in.skip();  // Otherwise it is for an outer value, after a missing one.
    return is_stray ? going : close(out);
  }

  step_result read_key(cursor& in, std::string& out) {
    if (in.at_any("{[")) {
      if (in.at("{") && !first_ && open_.ends_with("]}")) return close(out);
      lost_ |= !first_;
      in.skip();
      return going;
    }
    const cursor start = in;
    const std::string key = take_word(in, ":");
    const bool has_key = in.offset() > start.offset();
    in = has_key ? in.past() : in.next();
    const bool has_colon = in.at_any(":=");
    in = in.past(":=");
    const bool has_value = !in.past().at_any(",}]");
    if (in.starved()) return waiting;
    guessed_ |= !has_colon;
    if (!has_key || !has_value) {
      lost_ = true;
      return going;
    }
    begin_member(out);
    out += json_quoted(key) + ':';
    return going;
  }

  step_result read_value(cursor& in, std::string& out) {
    if (!in.at_any("{[(\"'")) return read_bare(in, out);
    const char mark = in.peek();
    const bool lacks_brace = key_at(in).has_value();
    if (!lacks_brace) in.skip();
    const bool is_string = !lacks_brace && quotes.find(mark) != quotes.npos;
    if (is_string && in.peek() == mark && is_word_byte(in.next().peek())) in.skip();
    if (in.starved()) return waiting;
    wants_value_ = false;
    return is_string ? open_string(mark, out) : open(mark == '[' ? ']' : mark == '(' ? ')' : '}', out);
  }

  step_result read_bare(cursor& in, std::string& out) {
    cursor literal_end = in;
    auto json = json_types::literal(literal_end.take_until(" \t\r\n,:}])\"'<"));
    const bool is_literal = json && !(literal_end.at("\"") && ends_value(literal_end.next()));
    cursor quote = in;
    while (!is_literal && !quote.at_end() && !quote.at_any("\"\n"))
      quote = (quote.at("\\") ? quote.next() : quote).next();
    const bool lacks_opening_quote = !is_literal && quote.take("\"") && ends_value(quote);
    if (is_literal) in = literal_end;
    if (!is_literal && !lacks_opening_quote) json = json_quoted(without_trailing_blanks(in.take_until(",}]\n")));
    if (in.starved()) return waiting;
    guessed_ |= !is_literal;
    wants_value_ = false;
    if (lacks_opening_quote) return open_string('"', out);
    out += *json;
    return end_value();
  }

  step_result open_string(char quote, std::string& out) {
    quote_ = quote;
    inner_quotes_ = 0;
    in_raw_word_ = false;
    out += '"';
    return going;
  }

  step_result read_string(cursor& in, std::string& out) {
    if (const std::string_view run = in.take_run_until("\\\"',}]"); !run.empty()) {
      out += json_escaped(run);
      in_raw_word_ &= std::ranges::all_of(run, [](char byte) {
        return is_word_byte(byte) || std::string_view("_-.+*?").find(byte) != std::string_view::npos;
      });
      return going;
    }
    if (in.at_end()) return in.starved() ? waiting : broken;
    const cursor start = in;
    const bool is_quote = in.peek() == quote_;
    const bool ends = is_quote ? take_closing_quote(in) : lacks_closing_quote(in);
    std::string json = "\"";
    const bool is_escape = !ends && in.at("\\") && !(in_raw_word_ && in.next().at_any("bfnrt"));
    if (is_escape) {
      json = take_escape(in, quote_ == '\'');
    } else if (!ends) {
      in.skip();
      json = json_escaped(in.since(start));
    }
    if (in.starved()) return waiting;
    out += json;
    in_raw_word_ = !ends && in.since(start) == "\\";
    guessed_ |= ends && !is_quote;
    inner_quotes_ += is_quote ? 1 : 0;
    if (!ends) return going;
    quote_ = '\0';
    return end_value();
  }

  bool ends_value(const cursor& in) const {
    const cursor next = in.past();
    return next.at_any(",}]") || next.at_end() || at_end_tag(next) || (open_.ends_with(')') && next.at(")"));
  }

  /// A quote that was left unescaped is told from the closing one by what follows. Within a pair of such quotes, as in
  /// `"print("a", "b")"`, a comma or a bracket is not enough.
  bool take_closing_quote(cursor& in) const {
    cursor after = in.next();
    if (inner_quotes_ % 2 == 1) {
      const cursor rest = after.past("}] \t\r\n");
      const bool next_item = rest.at(",") && rest.next().past().peek() == (in_object() ? '{' : quote_);
      if (!rest.at_end() && !at_end_tag(rest) && !key_after_comma(rest) && !next_item) return false;
    } else if (after.peek() == quote_ && ends_value(after.next())) {
      after.skip();
    } else if (!ends_value(after)) {
      const cursor next = after.past();
      const bool is_next =
          in_object() ? key_at(next).has_value() : next.peek() == quote_ && next.offset() > after.offset();
      if (!is_next && !after.at(" // ")) return false;
    }
    in = after;
    return true;
  }

  /// At a comma before the next key, or at the last brackets of the call.
  bool lacks_closing_quote(const cursor& in) const {
    if (quote_ != '"') return false;
    if (in.at(",")) return inner_quotes_ == 0 && in_object() && key_after_comma(in) && in.next().past().at("\"");
    if (!in.at_any("}]")) return false;
    cursor rest = in;
    for (auto closer = open_.rbegin(); closer != open_.rend(); ++closer, rest.skip()) {
      if (rest.peek() != *closer) return false;
    }
    if (place_ == place::alone) return rest.past().at_end();
    if (!rest.take("}")) return false;
    rest.take("]");
    if (cursor next = rest.past(",; \n"); next.at_end() || (next.at("{\"") && key_at(next.next()))) return true;
    if (rest = rest.past(); end_tag_.empty() || !rest.take(end_tag_)) return false;
    return rest.at_line_end();
  }

  std::string_view end_tag_;
  const tool_signature* tool_;
  place place_;
  std::string open_;  // The bracket that each open value waits for.
  std::string gap_;   // White space that waits for a member or a bracket, since a comma may have to go before it.
  char quote_ = '\0';
  int inner_quotes_ = 0;
  bool in_raw_word_ = false;  // It has a backslash that escapes nothing, so neither does the next: `C:\Users\new`.
  bool wants_value_ = true;
  bool first_ = true;
  bool after_comma_ = false;
  bool guessed_ = false;
  bool lost_ = false;
  bool ended_early_ = false;
};

}  // namespace moraine::detail
