// Runs a parsed template.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins/functions.hpp"
#include "moraine/text/jinja/expression_evaluator.hpp"

namespace moraine::detail::jinja {

/// One rendering.
class evaluator {
 public:
  evaluator(const variables& globals, environment& context) : context_(context) {
    for (const builtin& function : functions) {
      top_.set(function.name, context.make_function([&function, &context](const arguments& given) {
        return function({}, given, context);
      }));
    }
    for (const auto& [name, item] : globals) top_.set(name, item);
  }

  /// Throws a `failure` that names the line.
  marked_text run(const program& parsed) && {
    try {
      text_builder out(work_);
      execute(parsed.body, top_, out);
      return out.take();
    } catch (const failure& problem) {
      throw failure(problem.why(),
                    message("the chat template failed at line ", expressions_.line, ": ", problem.what()));
    }
  }

 private:
  enum class flow { onward, leave, next };

  value evaluate(const expression& node, const scope& here) { return expressions_.evaluate(node, here); }

  flow execute(const block& body, scope& here, text_builder& out) {
    const nesting level(expressions_.depth);
    for (const statement& each : body) {
      work_.spend_steps();
      expressions_.line = each.line;
      if (const flow result = execute(each, here, out); result != flow::onward) return result;
    }
    return flow::onward;
  }

  flow execute(const statement& node, scope& here, text_builder& out) {
    using form = statement::form;
    switch (node.type) {
      case form::output:
        for (const expression& each : node.expressions) write_text(out, evaluate(each, here));
        break;
      case form::evaluate: evaluate(node.expressions[0], here); break;
      case form::branch: return execute_branch(node, here, out);
      case form::loop: return execute_loop(node, evaluate(node.expressions[1], here), 0, here, out);
      case form::assign: store(node.expressions[0], evaluate(node.expressions[1], here), here); break;
      case form::capture: return execute_capture(node, here, out);
      case form::macro: here.set(node.name, define_macro(node, here)); break;
      case form::call: execute_call(node, here, out); break;
      case form::group: return execute_group(node, here, out);
      case form::section: return execute_group(node, top_, out);
      case form::leave: return flow::leave;
      case form::next: return flow::next;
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

  flow execute_group(const statement& node, const scope& outer, text_builder& out) {
    scope inner(&outer);
    for (std::size_t i = 0; i < node.expressions.size(); i += 2) {
      store(node.expressions[i], evaluate(node.expressions[i + 1], outer), inner);
    }
    return execute(node.blocks[0], inner, out);
  }

  flow execute_capture(const statement& node, scope& here, text_builder& out) {
    text_builder text(work_);
    scope inner(&here);
    if (const flow result = execute(node.blocks[0], inner, text); result != flow::onward) return result;
    inner.set(block_text, value::string(text));
    value made = evaluate(node.expressions[0], inner);
    if (node.expressions.size() == 1) {
      write_text(out, made);
    } else {
      store(node.expressions[1], std::move(made), here);
    }
    return flow::onward;
  }

  void execute_call(const statement& node, scope& here, text_builder& out) {
    arguments given{{}, {{value::trusted("caller"), define_macro(node.blocks[0][0], here)}}};
    write_text(out, expressions_.call(node.expressions[0], here, std::move(given)));
  }

  flow execute_loop(const statement& node, const value& items, int depth, scope& here, text_builder& out) {
    const expression& target = node.expressions[0];
    const expression& condition = node.expressions[2];
    item_reader candidates(items, work_);
    const auto state = std::make_shared<loop_state>();
    // A namespace may keep the loop, which must not keep this frame.
    const auto end = [](loop_state* ended) { *ended = {}; };
    std::unique_ptr<loop_state, decltype(end)> running(state.get());
    state->depth = depth;
    state->pull = [&] {
      std::optional<value> item = candidates.next();
      if (!item) return false;
      scope trial(&here);
      if (condition.type != expression::form::constant) store(target, *item, trial);
      if (is_true(evaluate(condition, trial))) state->items.push_back(std::move(*item));
      return true;
    };
    if (node.recursive) {
      state->recurse = [&](const arguments& given) {
        if (given.positional.size() != 1) fail("a recursive loop takes one argument");
        text_builder text(work_);
        execute_loop(node, given.positional[0], depth + 1, here, text);
        return value::string(text);
      };
    }

    bool completed_a_pass = false;
    for (; state->reaches(state->index); ++state->index) {
      work_.spend_steps(4);
      scope pass(&here, {{"loop", value::loop(state)}});
      store(target, state->items[state->index], pass);
      const flow result = execute(node.blocks[0], pass, out);
      if (result == flow::leave) break;
      if (result == flow::onward) completed_a_pass = true;
    }
    running.reset();
    scope otherwise(&here);
    return completed_a_pass ? flow::onward : execute(node.blocks[1], otherwise, out);
  }

  void store(const expression& target, value item, scope& here) {
    work_.spend_steps();
    if (target.type == expression::form::variable) {
      here.set(target.name, std::move(item));
    } else if (target.type == expression::form::attribute) {
      const value space = evaluate(target.operands[0], here);
      if (!space.is(kind::name_space)) fail("cannot set an attribute of ", space.type_name());
      set_entry(context_.edit(space), target.constant, std::move(item), work_);
    } else {
      std::vector<value> parts = unpack(item, target.operands.size(), work_);
      for (std::size_t i = 0; i < parts.size(); ++i) store(target.operands[i], std::move(parts[i]), here);
    }
  }

  value define_macro(const statement& macro, scope& here) {
    return context_.make_function([this, &macro, home = here.handle()](const arguments& given) {
      if (home.expired()) lack("calling the macro ", macro.name, " after the end of the block that defined it");
      scope inside(home.lock().get());
      bind(macro, given, inside);
      const int caller_line = expressions_.line;
      text_builder out(work_);
      execute(macro.blocks[0], inside, out);
      expressions_.line = caller_line;
      return value::string(out);
    });
  }

  void bind(const statement& macro, const arguments& given, scope& inside) {
    arguments surplus;
    const auto bound = bind_arguments(std::span(macro.parameters), given, surplus, work_);
    if (macro.uses.caller) {
      const auto caller =
          std::ranges::find_if(surplus.named, [](auto& each) { return each.first.as_string() == "caller"; });
      inside.set("caller", caller == surplus.named.end() ? value() : caller->second);
      if (caller != surplus.named.end()) surplus.named.erase(caller);
    }
    if (macro.uses.varargs) inside.set("varargs", value::tuple(std::exchange(surplus.positional, {})));
    if (macro.uses.kwargs) inside.set("kwargs", named_arguments({{}, std::exchange(surplus.named, {})}, work_));
    require_no_surplus(macro.name, surplus);

    for (std::size_t i = 0; i < bound.size(); ++i) inside.set(macro.parameters[i], bound[i].value_or(value()));
    const std::size_t first_default = bound.size() - macro.expressions.size();
    for (std::size_t i = first_default; i < bound.size(); ++i) {
      if (!bound[i]) inside.set(macro.parameters[i], evaluate(macro.expressions[i - first_default], inside));
    }
  }

  environment& context_;
  budget& work_ = context_.work;
  expression_evaluator expressions_{context_};
  scope top_{nullptr};
};

}  // namespace moraine::detail::jinja
