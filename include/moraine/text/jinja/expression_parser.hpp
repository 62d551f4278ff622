// Parses expressions, with Jinja's precedence.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins.hpp"
#include "moraine/text/jinja/lexer.hpp"
#include "moraine/text/jinja/syntax.hpp"

namespace moraine::detail::jinja {

/// A position in the lexemes.
class cursor {
 public:
  explicit cursor(std::vector<lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const lexeme& peek(std::size_t ahead = 0) const { return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)]; }
  int line() const { return peek().line; }
  bool at(lexeme::form type) const { return peek().type == type; }

  /// Whether that lexeme is the name or symbol `spelling`.
  bool at(std::string_view spelling, std::size_t ahead = 0) const {
    const lexeme& there = peek(ahead);
    return (there.type == lexeme::form::name || there.type == lexeme::form::symbol) && there.spelling == spelling;
  }

  bool at_any(std::initializer_list<std::string_view> spellings, std::size_t ahead = 0) const {
    return std::any_of(spellings.begin(), spellings.end(), [&](auto spelling) { return at(spelling, ahead); });
  }

  const lexeme& next() {
    const lexeme& passed = peek();
    ++position_;
    return passed;
  }

  bool take(std::string_view spelling) {
    const bool found = at(spelling);
    if (found) ++position_;
    return found;
  }

  void expect(std::string_view spelling) {
    if (!take(spelling)) unexpected(spelling);
  }

  const std::string& expect_name() {
    if (!at(lexeme::form::name)) unexpected("a name");
    return next().spelling;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    syntax_error(line(), message("expected ", wanted, " but found ", peek().spelling));
  }

  /// Calls `read` for each of the comma-separated items up to `closer`, and takes that too.
  template <class Read>
  void read_items(std::string_view closer, Read read) {
    for (bool first = true; !at(closer); first = false) {
      if (!first && !take(",")) unexpected(closer);
      if (first || !at(closer)) read();
    }
    ++position_;
  }

 private:
  std::vector<lexeme> lexemes_;  // The last is the end.
  std::size_t position_ = 0;
};

class expression_parser {
 public:
  explicit expression_parser(cursor& in) : in_(in) {}

  /// An expression, or several that commas join into a tuple. In `if` and `for`, they cannot be conditionals.
  expression tuple(bool conditionals = true) {
    const auto item = [&] { return conditionals ? conditional() : disjunction(); };
    expression first = item();
    if (!in_.at(",")) return first;
    expression items = make(form::tuple, std::move(first));
    while (in_.take(",") && !in_.at_any({")", "%}", "}}"})) add(items, item());
    return items;
  }

  expression conditional() {
    const nesting level(depth_);
    expression result = disjunction();
    while (in_.take("if")) {
      expression condition = disjunction();
      expression otherwise = in_.take("else") ? conditional() : constant({});
      result = make(form::conditional, std::move(condition), std::move(result), std::move(otherwise));
    }
    return result;
  }

  /// What `for` or `set` assigns to: a name, a tuple of targets, or a namespace's attribute.
  expression target() {
    const nesting level(depth_);
    const auto single = [&] {
      if (!in_.take("(")) return in_.at(".", 1) ? attribute(variable()) : variable();
      expression inner = target();
      in_.expect(")");
      return inner;
    };
    expression first = single();
    if (!in_.at(",")) return first;
    expression targets = make(form::tuple, std::move(first));
    while (in_.take(",") && !in_.at_any({")", "in", "="})) add(targets, single());
    return targets;
  }

  expression constant(value content) const {
    expression made = make(form::constant);
    made.constant = std::move(content);
    return made;
  }

  /// The names called so far that are no built-in functions, with their lines.
  const std::vector<std::pair<std::string, int>>& macros_called() const { return macros_called_; }

 private:
  using form = expression::form;

  static void add(expression& parent, expression operand) {
    parent.depth = std::max(parent.depth, one_deeper(operand.depth));
    parent.operands.push_back(std::move(operand));
  }

  template <class... Operands>
  expression make(form type, Operands... operands) const {
    expression made;
    made.type = type;
    made.line = in_.line();
    (add(made, std::move(operands)), ...);
    return made;
  }

  expression disjunction() {
    expression result = conjunction();
    while (in_.take("or")) result = make(form::disjunction, std::move(result), conjunction());
    return result;
  }

  expression conjunction() {
    expression result = negation();
    while (in_.take("and")) result = make(form::conjunction, std::move(result), negation());
    return result;
  }

  expression negation() {
    if (!in_.take("not")) return comparison();
    const nesting level(depth_);
    return make(form::negation, negation());
  }

  expression comparison() {
    const auto at_operator = [&] {
      return in_.at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (in_.at("not") && in_.at("in", 1));
    };
    expression first = arithmetic(0);
    if (!at_operator()) return first;
    expression chain = make(form::comparison, std::move(first));
    while (at_operator()) {
      const bool negated = in_.take("not");
      chain.labels.push_back((negated ? "not " : "") + in_.next().spelling);
      add(chain, arithmetic(0));
    }
    return chain;
  }

  /// Of the operator that comes next, or -1.
  int precedence() const {
    if (in_.at("**")) refuse(in_.line(), "the operator **");
    return in_.at_any({"+", "-"}) ? 0 : in_.at("~") ? 1 : in_.at_any({"*", "/", "//", "%"}) ? 2 : -1;
  }

  expression arithmetic(int least) {
    expression result = filtered(signed_term());
    for (int binding = precedence(); binding >= least; binding = precedence()) {
      const std::string& symbol = in_.next().spelling;
      result = make(form::arithmetic, std::move(result), arithmetic(binding + 1));
      result.name = symbol;
    }
    return result;
  }

  expression signed_term() {
    if (!in_.at_any({"-", "+"})) return postfixed(primary());
    const nesting level(depth_);
    expression made = make(form::sign);
    made.name = in_.next().spelling;
    add(made, signed_term());
    return made;
  }

  expression variable() {
    expression made = make(form::variable);
    made.name = in_.expect_name();
    return made;
  }

  expression primary() {
    if (in_.take("true") || in_.take("True")) return constant(value::boolean(true));
    if (in_.take("false") || in_.take("False")) return constant(value::boolean(false));
    if (in_.take("none") || in_.take("None")) return constant(value::none());
    if (in_.at_any({"varargs", "kwargs", "caller"})) refuse(in_.line(), message("the variable ", in_.peek().spelling));
    if (in_.at(lexeme::form::name)) return in_.at("(", 1) ? function_call() : variable();
    if (in_.at(lexeme::form::literal)) return literal();
    if (in_.take("(")) {
      expression inner = in_.at(")") ? make(form::tuple) : tuple();
      in_.expect(")");
      return inner;
    }
    if (!in_.at_any({"[", "{"})) in_.unexpected("an expression");
    const bool dict = in_.next().spelling == "{";
    expression items = make(dict ? form::dict : form::list);
    in_.read_items(dict ? "}" : "]", [&] {
      add(items, conditional());
      if (!dict) return;
      in_.expect(":");
      add(items, conditional());
    });
    return items;
  }

  expression literal() {
    if (!in_.peek().content.is(kind::string)) return constant(in_.next().content);
    marked_text joined;
    while (in_.at(lexeme::form::literal) && in_.peek().content.is(kind::string)) {
      joined.append(in_.next().content.as_text());
    }
    return constant(value::string(std::move(joined)));
  }

  expression function_call() {
    expression made = make(form::call);
    made.name = in_.next().spelling;
    made.callee = find_builtin(functions, made.name);
    if (!made.callee) macros_called_.emplace_back(made.name, made.line);
    read_arguments(made);
    return made;
  }

  void read_arguments(expression& called) {
    in_.expect("(");
    in_.read_items(")", [&] {
      if (in_.at_any({"*", "**"})) refuse(in_.line(), message("unpacking arguments with ", in_.peek().spelling));
      if (in_.at(lexeme::form::name) && in_.at("=", 1)) {
        called.labels.push_back(in_.next().spelling);
        in_.next();
      } else if (!called.labels.empty()) {
        in_.unexpected("a named argument");
      }
      add(called, conditional());
    });
  }

  /// Reads the name of a filter, test or method, and any arguments in parentheses.
  expression application(expression subject, std::span<const builtin> table, std::string_view noun) {
    expression made = make(form::apply, std::move(subject));
    made.name = in_.expect_name();
    made.callee = find_builtin(table, made.name);
    if (!made.callee) refuse(made.line, message("the ", noun, ' ', quote(made.name)));
    if (in_.at("(")) read_arguments(made);
    return made;
  }

  expression postfixed(expression subject) {
    while (in_.at_any({".", "["})) subject = in_.at(".") ? dotted(std::move(subject)) : bracketed(std::move(subject));
    if (in_.at("(")) refuse(in_.line(), "calling the result of an expression");
    return subject;
  }

  expression dotted(expression subject) {
    if (in_.peek(1).content.is(kind::integer)) {
      in_.next();
      return make(form::subscript, std::move(subject), literal());
    }
    if (!in_.at("(", 2)) return attribute(std::move(subject));
    in_.next();
    return application(std::move(subject), methods, "method");
  }

  expression attribute(expression subject) {
    in_.expect(".");
    expression made = make(form::attribute, std::move(subject));
    made.name = in_.expect_name();
    made.constant = value::string(marked_text::trusted(made.name));
    return made;
  }

  expression bracketed(expression subject) {
    const auto bound = [&] { return in_.at_any({":", "]"}) ? constant(value::none()) : conditional(); };
    in_.expect("[");
    expression made = make(form::subscript, std::move(subject), in_.at(":") ? bound() : conditional());
    if (in_.take(":")) {
      made.type = form::slice;
      add(made, bound());
      add(made, in_.take(":") ? bound() : constant(value::none()));
    }
    in_.expect("]");
    return made;
  }

  expression filtered(expression subject) {
    while (in_.at_any({"|", "is"})) {
      const bool filter = in_.next().spelling == "|";
      subject = filter ? application(std::move(subject), filters, "filter") : tested(std::move(subject));
    }
    return subject;
  }

  expression tested(expression subject) {
    const bool negated = in_.take("not");
    const bool parentheses = in_.at("(", 1);
    expression test = application(std::move(subject), tests, "test");
    // One argument may follow without parentheses, as in `x is equalto 3`.
    const bool at_term = in_.at(lexeme::form::name) || in_.at(lexeme::form::literal) || in_.at_any({"[", "{"});
    if (!parentheses && at_term && !in_.at_any({"else", "or", "and"})) add(test, postfixed(primary()));
    if (negated) return make(form::negation, std::move(test));
    return test;
  }

  cursor& in_;
  int depth_ = 0;
  std::vector<std::pair<std::string, int>> macros_called_;
};

}  // namespace moraine::detail::jinja
