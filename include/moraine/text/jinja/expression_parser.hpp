// Parses expressions, with Jinja's precedence.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/cursor.hpp"
#include "moraine/text/jinja/syntax.hpp"

namespace moraine::detail::jinja {

class expression_parser {
 public:
  explicit expression_parser(cursor& in) : in_(in) {}

  /// An expression, or several that commas join into a tuple. In `if` and `for`, they cannot be conditionals.
  expression tuple(bool conditionals = true) {
    const auto item = [&] { return conditionals ? conditional() : disjunction(); };
    expression first = item();
    if (!in_.at(",")) return first;
    expression items = make(form::tuple, std::move(first));
    while (in_.take(",") && !in_.at_any({")", "%}", "}}", "recursive"})) add(items, item());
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

  expression gap(std::string feature) const {
    expression made = make(form::gap);
    made.name = std::move(feature);
    return made;
  }

  /// The text of a block, through any filters that come next. `filter` writes no bar before its first one.
  expression filtered_block(bool bar_first) {
    expression result = make(form::variable);
    result.name = block_text;
    for (bool more = !bar_first || in_.take("|"); more; more = in_.take("|")) {
      result = application(form::filter, std::move(result));
    }
    return result;
  }

  /// In all that has been read so far.
  implicit_names implicit_uses() const { return uses_; }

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
    if (in_.at("**")) return 3;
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
    uses_.caller += in_.at("caller");
    uses_.varargs += in_.at("varargs");
    uses_.kwargs += in_.at("kwargs");
    if (in_.at(lexeme::form::name)) return variable();
    if (in_.at(lexeme::form::gap)) return gap(in_.next().spelling);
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

  void read_arguments(expression& called) {
    in_.expect("(");
    in_.read_items(")", [&] {
      std::string label;
      if (in_.at_any({"*", "**"})) {
        label = in_.next().spelling;
      } else if (in_.at(lexeme::form::name) && in_.at("=", 1)) {
        label = in_.next().spelling;
        in_.next();
      } else if (!called.labels.empty() && !called.labels.back().empty()) {
        in_.unexpected("a named argument");
      }
      called.labels.push_back(std::move(label));
      add(called, conditional());
    });
  }

  expression called(expression callee) {
    expression made = make(form::call, std::move(callee));
    read_arguments(made);
    return made;
  }

  /// Reads the name of a filter or test, and any arguments in parentheses.
  expression application(form type, expression subject) {
    expression made = make(type, std::move(subject));
    made.name = in_.expect_name();
    while (in_.take(".")) made.name += '.' + in_.expect_name();
    if (in_.at("(")) read_arguments(made);
    return made;
  }

  expression postfixed(expression subject) {
    while (in_.at_any({".", "[", "("})) {
      subject = in_.at(".")   ? dotted(std::move(subject))
                : in_.at("[") ? bracketed(std::move(subject))
                              : called(std::move(subject));
    }
    return subject;
  }

  expression dotted(expression subject) {
    if (!in_.peek(1).content.is(kind::integer)) return attribute(std::move(subject));
    in_.next();
    return make(form::subscript, std::move(subject), literal());
  }

  expression attribute(expression subject) {
    in_.expect(".");
    expression made = make(form::attribute, std::move(subject));
    made.name = in_.expect_name();
    made.constant = value::trusted(made.name);
    return made;
  }

  expression bracketed(expression subject) {
    const auto bound = [&] { return in_.at_any({":", "]"}) ? constant(value::none()) : conditional(); };
    in_.expect("[");
    expression made = make(form::subscript, std::move(subject), in_.at(":") ? bound() : tuple());
    if (in_.take(":")) {
      made.type = form::slice;
      add(made, bound());
      add(made, in_.take(":") ? bound() : constant(value::none()));
    }
    in_.expect("]");
    return made;
  }

  expression filtered(expression subject) {
    while (in_.at_any({"|", "is", "("})) {
      subject = in_.take("|")    ? application(form::filter, std::move(subject))
                : in_.take("is") ? tested(std::move(subject))
                                 : called(std::move(subject));
    }
    return subject;
  }

  expression tested(expression subject) {
    const bool negated = in_.take("not");
    const bool parentheses = in_.at("(", 1);
    expression test = application(form::test, std::move(subject));
    // One argument may follow without parentheses, as in `x is equalto 3`.
    const bool at_term = in_.at(lexeme::form::name) || in_.at(lexeme::form::literal) || in_.at_any({"[", "{"});
    if (!parentheses && at_term && !in_.at_any({"else", "or", "and"})) {
      const nesting level(depth_);
      test.labels.emplace_back();
      add(test, postfixed(primary()));
    }
    if (negated) return make(form::negation, std::move(test));
    return test;
  }

  cursor& in_;
  int depth_ = 0;
  implicit_names uses_;
};

}  // namespace moraine::detail::jinja
