// Computes the value of an expression.
#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/access.hpp"
#include "moraine/text/jinja/builtins/collection_methods.hpp"
#include "moraine/text/jinja/operators.hpp"
#include "moraine/text/jinja/scope.hpp"
#include "moraine/text/jinja/syntax.hpp"

namespace moraine::detail::jinja {

class expression_evaluator {
 public:
  explicit expression_evaluator(environment& context) : context_(context) {}

  value evaluate(const expression& node, const scope& here) {
    const nesting level(depth);
    work_.spend_steps();
    const auto operand = [&](std::size_t index) { return evaluate(node.operands[index], here); };
    switch (node.type) {
      case form::constant: return node.constant;
      case form::variable: return here.find(node.name, work_);
      case form::conjunction:
      case form::disjunction: {
        value first = operand(0);
        if (is_true(first) == (node.type == form::disjunction)) return first;
        return operand(1);
      }
      case form::conditional: return operand(is_true(operand(0)) ? 1 : 2);
      case form::comparison: return value::boolean(holds(node, here));
      case form::call: return call(node, here, {});
      case form::filter:
      case form::test: return apply(node, here);
      default: break;
    }
    std::vector<value> operands;
    operands.reserve(node.operands.size());
    for (std::size_t i = 0; i < node.operands.size(); ++i) operands.push_back(operand(i));
    line = node.line;
    return combine(node, std::move(operands));
  }

  /// `given` goes before the node's own arguments.
  value call(const expression& node, const scope& here, arguments given) {
    const expression& callee = node.operands[0];
    const bool member = callee.type == form::attribute;
    const value subject = evaluate(member ? callee.operands[0] : callee, here);
    add_arguments(given, node, here);
    if (!member) return invoke(subject, callee, given);

    require_defined(subject, callee);
    const builtin* method = find_method(subject.type(), callee.name);
    if (!method) method = find_changing_method(subject.type(), callee.name);
    if (method) return (*method)(subject, given, context_);
    if (subject.is_number()) lack("the method ", quote(callee.name), " of a number");
    const value function = attribute(subject, callee.constant, context_);
    if (function.is(kind::undefined)) fail(subject.type_name(), " has no method ", quote(callee.name));
    return invoke(function, callee, given);
  }

  int depth = 0;  // Of expressions and statements together.
  int line = 0;   // For the message, should something fail.

 private:
  using form = expression::form;

  /// `subject` is the value of the node's first operand.
  static void require_defined(const value& subject, const expression& node) {
    const std::string& name = node.operands[0].name;
    if (subject.is(kind::undefined)) fail(name.empty() ? "an item" : name, " is undefined");
  }

  static value invoke(const value& function, const expression& source, const arguments& given) {
    if (function.is(kind::function)) return function.as_function()(given);
    if (function.is(kind::loop)) {
      if (!running_loop(function).recurse) fail("the loop is not recursive");
      return function.as_loop().recurse(given);
    }
    if (function.is(kind::undefined) && source.type == form::variable) lack("the function ", quote(source.name));
    fail("cannot call ", function.type_name());
  }

  void add_arguments(arguments& given, const expression& node, const scope& here) {
    for (std::size_t i = 0; i < node.labels.size(); ++i) {
      const std::string& label = node.labels[i];
      value item = evaluate(node.operands[i + 1], here);
      if (label.empty()) {
        given.positional.push_back(std::move(item));
      } else if (label == "*") {
        for_each_item(item, work_, [&](value each) { given.positional.push_back(std::move(each)); });
      } else if (label == "**") {
        const collection& entries = dict_contents(item);
        work_.spend_steps(2 * entries.keys.size());
        for (std::size_t j = 0; j < entries.keys.size(); ++j)
          given.named.emplace_back(entries.keys[j], entries.items[j]);
      } else {
        work_.spend_steps(2);
        given.named.emplace_back(value::trusted(label), std::move(item));
      }
    }
    line = node.line;
  }

  value apply(const expression& node, const scope& here) {
    const value subject = evaluate(node.operands[0], here);
    arguments given;
    add_arguments(given, node, here);
    return (node.type == form::filter ? apply_filter : apply_test)(node.name, subject, given, context_);
  }

  bool holds(const expression& chain, const scope& here) {
    value left = evaluate(chain.operands[0], here);
    for (std::size_t i = 0; i < chain.labels.size(); ++i) {
      value right = evaluate(chain.operands[i + 1], here);
      if (!compare(chain.labels[i], left, right, work_)) return false;
      left = std::move(right);
    }
    return true;
  }

  /// Finishes a node that needs all its operands.
  value combine(const expression& node, std::vector<value> operands) {
    if (node.type == form::attribute || node.type == form::subscript || node.type == form::slice) {
      require_defined(operands[0], node);
    }
    switch (node.type) {
      case form::list: return value::list(std::move(operands));
      case form::tuple: return value::tuple(std::move(operands));
      case form::dict: return make_dict(operands);
      case form::attribute: return attribute(operands[0], node.constant, context_);
      case form::subscript: return subscript(operands[0], operands[1], context_);
      case form::slice: return slice(operands[0], operands[1], operands[2], operands[3], work_);
      case form::sign: return with_sign(node.name, operands[0]);
      case form::arithmetic: return arithmetic(node.name, operands[0], operands[1], work_);
      case form::negation: return value::boolean(!is_true(operands[0]));
      default: lack(node.name);
    }
  }

  value make_dict(std::span<value> keys_and_items) {
    collection entries;
    for (std::size_t i = 0; i < keys_and_items.size(); i += 2) {
      set_entry(entries, keys_and_items[i], std::move(keys_and_items[i + 1]), work_);
    }
    return dict_of(std::move(entries));
  }

  environment& context_;
  budget& work_ = context_.work;
};

}  // namespace moraine::detail::jinja
