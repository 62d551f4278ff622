// A parsed template.
#pragma once

#include <string>
#include <vector>

#include "moraine/text/jinja/call.hpp"

namespace moraine::detail::jinja {

struct expression {
  enum class form {
    constant,
    variable,
    list,
    tuple,
    dict,         // Operands: key, value, key, value...
    attribute,    // Operand: the subject. `constant` is the attribute's name.
    subscript,    // Operands: subject, key.
    slice,        // Operands: subject, start, stop, step.
    sign,         // `name` is + or -.
    arithmetic,   // `name` is the operator.
    comparison,   // `labels` are the operators between the operands.
    conjunction,  // and
    disjunction,  // or
    negation,     // not
    conditional,  // Operands: condition, the result if it holds, the result if not.
    apply,        // A filter, test or method. Operands: the subject, then arguments.
    call,         // The macro or function `name`. Operands: arguments.
  };

  form type = form::constant;
  int line = 0;
  int depth = 0;  // Levels of operands below this node.
  std::string name;
  value constant;
  const builtin* callee = nullptr;
  std::vector<expression> operands;
  std::vector<std::string> labels;  // In calls, the names of the last arguments.
};

using block = std::vector<statement>;

struct statement {
  enum class form {
    output,   // Expression: what is written.
    branch,   // Expressions: the conditions. Blocks: one for each, then the `else` part if there is one.
    loop,     // Expressions: target, items, condition. Blocks: the body and the `else` part.
    assign,   // Expressions: target, value.
    capture,  // Expression: the target. Block: what renders its value.
    macro,    // Expressions: the defaults of the last parameters. Block: the body.
    group,    // Block: the body, which has its own scope.
    leave,    // break
    next,     // continue
  };

  form type = form::output;
  int line = 0;
  std::string name;                     // Of a macro.
  std::vector<std::string> parameters;  // Of a macro.
  std::vector<expression> expressions;
  std::vector<block> blocks;
};

struct program {
  block body;
};

}  // namespace moraine::detail::jinja
