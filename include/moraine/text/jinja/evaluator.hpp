// Runs a parsed template.
#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins.hpp"
#include "moraine/text/jinja/syntax.hpp"

namespace moraine::detail::jinja {

/// The names belong to the program or to the caller.
using variables = std::map<std::string_view, value>;

/// One rendering.
class evaluator {
 public:
  evaluator(variables globals, std::time_t now) : context_(now), top_{nullptr, std::move(globals)} {
    for (const builtin& function : functions) top_.names.try_emplace(function.name, value::function());
  }

  marked_text run(const program& parsed) && {
    try {
      text_builder out(work_);
      execute(parsed.body, top_, out);
      return out.take();
    } catch (const failure& cause) {
      throw bad_request("messages", message("the chat template failed at line ", line_, ": ", cause.what()));
    }
  }

 private:
  /// Each pass of a loop and each call of a macro has its own. `if` has none.
  struct scope {
    const scope* outer;
    variables names;

    value find(std::string_view name) const {
      for (const scope* level = this; level; level = level->outer) {
        if (const auto found = level->names.find(name); found != level->names.end()) return found->second;
      }
      return {};
    }
  };

  enum class flow { onward, leave, next };

  flow execute(const block& body, scope& here, text_builder& out) {
    const nesting level(depth_);
    for (const statement& each : body) {
      work_.spend_steps();
      line_ = each.line;
      if (const flow result = execute(each, here, out); result != flow::onward) return result;
    }
    return flow::onward;
  }

  flow execute_inside(const block& body, const scope& outer, text_builder& out) {
    scope inner{&outer, {}};
    return execute(body, inner, out);
  }

  flow execute(const statement& node, scope& here, text_builder& out) {
    using enum statement::form;
    switch (node.type) {
      case output: write_text(out, evaluate(node.expressions[0], here)); break;
      case branch: return execute_branch(node, here, out);
      case loop: return execute_loop(node, here, out);
      case assign: store(node.expressions[0], evaluate(node.expressions[1], here), here); break;
      case capture: return execute_capture(node, here);
      case macro: here.names[node.name] = value::function(&node); break;
      case group: return execute_inside(node.blocks[0], here, out);
      case leave: return flow::leave;
      case next: return flow::next;
    }
    return flow::onward;
  }

  flow execute_branch(const statement& node, scope& here, text_builder& out) {
    for (std::size_t i = 0; i < node.blocks.size(); ++i) {
      if (i == node.expressions.size() || is_true(evaluate(node.expressions[i], here))) {
        return execute(node.blocks[i], here, out);
      }
    }
    return flow::onward;
  }

  flow execute_capture(const statement& node, scope& here) {
    text_builder text(work_);
    const flow result = execute_inside(node.blocks[0], here, text);
    if (result == flow::onward) store(node.expressions[0], value::string(text), here);
    return result;
  }

  flow execute_loop(const statement& node, scope& here, text_builder& out) {
    const expression& target = node.expressions[0];
    const expression& condition = node.expressions[2];
    const std::vector<value> candidates = items_of(evaluate(node.expressions[1], here), work_);
    std::size_t examined = 0;
    const auto state = std::make_shared<loop_state>();
    state->pull = [&] {
      if (examined == candidates.size()) return false;
      const value& item = candidates[examined++];
      scope trial{&here, {}};
      if (condition.type != expression::form::constant) store(target, item, trial);
      if (is_true(evaluate(condition, trial))) state->items.push_back(item);
      return true;
    };

    bool completed_a_pass = false;
    for (; state->reaches(state->index); ++state->index) {
      scope pass{&here, {{"loop", value::loop(state)}}};
      store(target, state->items[state->index], pass);
      const flow result = execute(node.blocks[0], pass, out);
      if (result == flow::leave) break;
      if (result == flow::onward) completed_a_pass = true;
    }
    *state = {};  // A namespace may keep the loop, which must not keep this frame.
    return completed_a_pass ? flow::onward : execute_inside(node.blocks[1], here, out);
  }

  void store(const expression& target, value item, scope& here) {
    work_.spend_steps();
    if (target.type == expression::form::variable) {
      here.names[target.name] = std::move(item);
    } else if (target.type == expression::form::attribute) {
      const value space = evaluate(target.operands[0], here);
      if (!space.is(kind::name_space)) fail("cannot set an attribute of ", space.type_name());
      set_entry(space.contents(), target.constant, std::move(item), work_);
    } else {
      std::vector<value> parts = items_of(item, work_);
      if (parts.size() != target.operands.size()) {
        fail("cannot unpack ", parts.size(), " values into ", target.operands.size(), " names");
      }
      for (std::size_t i = 0; i < parts.size(); ++i) store(target.operands[i], std::move(parts[i]), here);
    }
  }

  value evaluate(const expression& node, const scope& here) {
    using form = expression::form;
    const nesting level(depth_);
    work_.spend_steps();
    const auto operand = [&](std::size_t index) { return evaluate(node.operands[index], here); };
    switch (node.type) {
      case form::constant: return node.constant;
      case form::variable: return here.find(node.name);
      case form::conjunction:
      case form::disjunction: {
        value first = operand(0);
        if (is_true(first) == (node.type == form::disjunction)) return first;
        return operand(1);
      }
      case form::conditional: return operand(is_true(operand(0)) ? 1 : 2);
      case form::comparison: return value::boolean(holds(node, here));
      default: break;
    }
    std::vector<value> operands;
    operands.reserve(node.operands.size());
    for (std::size_t i = 0; i < node.operands.size(); ++i) operands.push_back(operand(i));
    line_ = node.line;
    return combine(node, std::move(operands), here);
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
  value combine(const expression& node, std::vector<value> operands, const scope& here) {
    using form = expression::form;
    const auto subject = [&]() -> const value& {
      const std::string& name = node.operands[0].name;
      if (operands[0].is(kind::undefined)) fail(name.empty() ? "an item" : name, " is undefined");
      return operands[0];
    };
    switch (node.type) {
      case form::list: return value::sequence(kind::list, std::move(operands));
      case form::tuple: return value::sequence(kind::tuple, std::move(operands));
      case form::dict: return make_dict(operands);
      case form::attribute: return attribute(subject(), node.constant, work_);
      case form::subscript: return subscript(subject(), operands[1], work_);
      case form::slice: return slice(subject(), operands[1], operands[2], operands[3], work_);
      case form::sign: return with_sign(node.name, operands[0], work_);
      case form::arithmetic: return arithmetic(node.name, operands[0], operands[1], work_);
      case form::negation: return value::boolean(!is_true(operands[0]));
      case form::apply: return (*node.callee)(operands[0], label(node, std::span(operands).subspan(1)), context_);
      default: return call_function(node, here.find(node.name), label(node, operands));
    }
  }

  value make_dict(std::span<value> keys_and_items) {
    collection entries;
    for (std::size_t i = 0; i < keys_and_items.size(); i += 2) {
      set_entry(entries, keys_and_items[i], std::move(keys_and_items[i + 1]), work_);
    }
    return value::collect(kind::dict, std::move(entries.keys), std::move(entries.items));
  }

  static arguments label(const expression& node, std::span<const value> values) {
    const std::size_t positional = values.size() - node.labels.size();
    arguments given{{values.begin(), values.begin() + positional}, {}};
    for (std::size_t i = 0; i < node.labels.size(); ++i)
      given.named.emplace_back(node.labels[i], values[positional + i]);
    return given;
  }

  value call_function(const expression& node, const value& function, const arguments& given) {
    if (function.definition()) return call_macro(*function.definition(), given);
    if (!function.is(kind::function) || !node.callee)
      fail("cannot call ", node.name, ", which is ", function.type_name());
    return (*node.callee)({}, given, context_);
  }

  value call_macro(const statement& macro, const arguments& given) {
    const auto bound = bind_arguments(macro.name, std::span(macro.parameters), given, work_);
    scope inside{&top_, {}};
    for (std::size_t i = 0; i < bound.size(); ++i) inside.names[macro.parameters[i]] = bound[i].value_or(value());
    const std::size_t first_default = bound.size() - macro.expressions.size();
    for (std::size_t i = first_default; i < bound.size(); ++i) {
      if (!bound[i]) inside.names[macro.parameters[i]] = evaluate(macro.expressions[i - first_default], inside);
    }
    const int caller_line = line_;
    text_builder out(work_);
    execute(macro.blocks[0], inside, out);
    line_ = caller_line;
    return value::string(out);
  }

  environment context_;
  budget& work_ = context_.work;
  scope top_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace moraine::detail::jinja
