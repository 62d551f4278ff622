// A parsed template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/value.hpp"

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
    filter,       // Operands: the subject, then arguments.
    test,         // Likewise.
    call,         // Operands: what is called, then arguments.
    gap,          // Stands for the feature `name`, which we lack.
  };

  form type = form::constant;
  int line = 0;
  int depth = 0;  // Levels of operands below this node.
  std::string name;
  value constant;
  std::vector<expression> operands;
  std::vector<std::string> labels;  // Of each argument: its name, * or ** if it is unpacked, or nothing.
};

/// The variable in which the filters of a `filter` or `set` block find the block's text. No template can spell it.
inline constexpr std::string_view block_text = "the block's text";

struct statement;
using block = std::vector<statement>;

/// How often some part of a template reads the variables that give a macro its surplus arguments.
struct implicit_names {
  int caller = 0;
  int varargs = 0;
  int kwargs = 0;
};

struct statement {
  enum class form {
    output,    // Expressions: what is written.
    evaluate,  // Expression: what is computed and dropped.
    branch,    // Expressions: the conditions. Blocks: one for each, then the `else` part if there is one.
    loop,      // Expressions: target, items, condition. Blocks: the body and the `else` part.
    assign,    // Expressions: target, value.
    capture,   // Expressions: what is made of the block's text, then its target unless it is written. One block.
    macro,     // Expressions: the defaults of the last parameters. Block: the body.
    call,      // Expression: the call. Block: one macro, which is the `caller`.
    group,     // Expressions: target, value, target, value... Block: the body, which has its own scope.
    section,   // Block: the body, which sees only the top level.
    leave,     // break
    next,      // continue
  };

  form type = form::output;
  int line = 0;
  bool recursive = false;               // Of a loop.
  std::string name;                     // Of a macro.
  std::vector<std::string> parameters;  // Of a macro.
  implicit_names uses;                  // Of a macro.
  std::vector<expression> expressions;
  std::vector<block> blocks;
};

struct program {
  block body;
};

}  // namespace moraine::detail::jinja
