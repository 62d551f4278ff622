// Parses a template's statements.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/text/jinja/expression_parser.hpp"

namespace moraine::detail::jinja {

class parser {
 public:
  explicit parser(std::string_view source) : in_(lexer(source).run()) {}

  program run() && {
    program parsed;
    try {
      parsed.body = read_block({});
    } catch (const failure& limit) {
      throw unsupported(message("chat template, line ", in_.line(), ": ", limit.what()));
    }
    return parsed;
  }

 private:
  using form = statement::form;
  using words = std::initializer_list<std::string_view>;

  /// Reads up to a statement that is one of `enders`, and stops at that word. Without enders, reads to the end.
  block read_block(words enders) {
    const nesting level(depth_);
    block body;
    while (!in_.at(lexeme::form::end)) {
      statement read;
      read.line = in_.line();
      if (in_.at(lexeme::form::text)) {
        read.expressions.push_back(expressions_.constant(in_.next().content));
      } else if (in_.take("{{")) {
        read.expressions.push_back(expressions_.tuple());
        in_.expect("}}");
      } else {
        in_.expect("{%");
        if (in_.at_any(enders)) return body;
        read_statement(read);
        in_.expect("%}");
      }
      body.push_back(std::move(read));
    }
    if (enders.size() > 0) in_.unexpected(*enders.begin());
    return body;
  }

  /// Ends the current tag and adds the block that follows it. Returns the word that ended the block.
  std::string_view add_block(statement& owner, bool in_loop, words enders) {
    in_.take(":");
    in_.expect("%}");
    const bool outside = std::exchange(in_loop_, in_loop);
    owner.blocks.push_back(read_block(enders));
    in_loop_ = outside;
    return in_.next().spelling;
  }

  void read_statement(statement& read) {
    using reader = void (parser::*)(statement&);
    static constexpr std::pair<std::string_view, reader> readers[] = {
        {"if", &parser::read_if},
        {"for", &parser::read_for},
        {"set", &parser::read_set},
        {"macro", &parser::read_macro},
        {"call", &parser::read_call},
        {"filter", &parser::read_filter},
        {"with", &parser::read_with},
        {"block", &parser::read_section},
        {"print", &parser::read_print},
        {"do", &parser::read_do},
        {"autoescape", &parser::read_autoescape},
        {"generation", &parser::read_generation},
    };
    const std::string& word = in_.expect_name();
    for (const auto& [name, read_rest] : readers) {
      if (word == name) return (this->*read_rest)(read);
    }
    if (word == "break" || word == "continue") {
      if (!in_loop_) syntax_error(read.line, message(word, " is outside a loop"));
      read.type = word == "break" ? form::leave : form::next;
    } else if (word == "include" || word == "import" || word == "from" || word == "extends") {
      read.expressions.push_back(
          expressions_.gap(message("the statement ", quote(word))));  // There are no other files.
      while (!in_.at("%}") && !in_.at(lexeme::form::end)) in_.next();
    } else if (word.starts_with("end") || word == "else" || word == "elif") {
      syntax_error(read.line, message("unexpected ", word));
    } else {
      refuse(read.line, message("the statement ", quote(word)));
    }
  }

  void read_if(statement& read) {
    read.type = form::branch;
    std::string_view ender = "elif";
    while (ender == "elif") {
      read.expressions.push_back(expressions_.tuple(false));
      ender = add_block(read, in_loop_, {"endif", "elif", "else"});
    }
    if (ender == "else") add_block(read, in_loop_, {"endif"});
  }

  void read_for(statement& read) {
    read.type = form::loop;
    read.expressions.push_back(expressions_.target());
    in_.expect("in");
    read.expressions.push_back(expressions_.tuple(false));
    read.expressions.push_back(in_.take("if") ? expressions_.conditional()
                                              : expressions_.constant(value::boolean(true)));
    read.recursive = in_.take("recursive");
    if (add_block(read, true, {"endfor", "else"}) == "else") {
      add_block(read, in_loop_ && !read.recursive, {"endfor"});
    } else {
      read.blocks.emplace_back();
    }
  }

  void read_set(statement& read) {
    expression target = expressions_.target();
    if (in_.take("=")) {
      read.type = form::assign;
      read.expressions.push_back(std::move(target));
      read.expressions.push_back(expressions_.tuple());
    } else {
      read.type = form::capture;
      read.expressions.push_back(expressions_.filtered_block(true));
      read.expressions.push_back(std::move(target));
      add_block(read, in_loop_, {"endset"});
    }
  }

  void read_filter(statement& read) {
    read.type = form::capture;
    read.expressions.push_back(expressions_.filtered_block(false));
    add_block(read, in_loop_, {"endfilter"});
  }

  void read_parameters(statement& macro) {
    in_.expect("(");
    in_.read_items(")", [&] {
      macro.parameters.push_back(in_.expect_name());
      if (macro.expressions.empty() && !in_.at("=")) return;
      in_.expect("=");
      macro.expressions.push_back(expressions_.conditional());
    });
  }

  void read_macro_body(statement& macro, std::string_view ender) {
    macro.type = form::macro;
    const implicit_names before = expressions_.implicit_uses();
    add_block(macro, false, {ender});
    const implicit_names after = expressions_.implicit_uses();
    const auto uses = [&](std::string_view name, int count) {
      return std::ranges::count(macro.parameters, name) ? 0 : count;
    };
    macro.uses = {.caller = uses("caller", after.caller - before.caller),
                  .varargs = uses("varargs", after.varargs - before.varargs),
                  .kwargs = uses("kwargs", after.kwargs - before.kwargs)};
  }

  void read_macro(statement& read) {
    read.name = in_.expect_name();
    read_parameters(read);
    read_macro_body(read, "endmacro");
  }

  void read_call(statement& read) {
    read.type = form::call;
    statement& caller = read.blocks.emplace_back().emplace_back();
    caller.name = "caller";
    if (in_.at("(")) read_parameters(caller);
    read.expressions.push_back(expressions_.conditional());
    if (read.expressions[0].type != expression::form::call) in_.unexpected("a call");
    read_macro_body(caller, "endcall");
  }

  void read_with(statement& read) {
    read.type = form::group;
    while (!in_.at("%}")) {
      if (!read.expressions.empty()) in_.expect(",");
      read.expressions.push_back(expressions_.target());
      in_.expect("=");
      read.expressions.push_back(expressions_.conditional());
    }
    add_block(read, in_loop_, {"endwith"});
  }

  void read_section(statement& read) {
    const std::string& name = in_.expect_name();
    read.type = in_.take("scoped") ? form::group : form::section;
    add_block(read, false, {"endblock"});
    in_.take(name);
  }

  void read_print(statement& read) {
    while (!in_.at("%}")) {
      if (!read.expressions.empty()) in_.expect(",");
      read.expressions.push_back(expressions_.conditional());
    }
  }

  void read_do(statement& read) {
    read.type = form::evaluate;
    read.expressions.push_back(expressions_.tuple());
  }

  /// Escaping is off, and can only be left so.
  void read_autoescape(statement& read) {
    read.type = form::branch;
    read.expressions.push_back(expressions_.conditional());
    statement& refusal = read.blocks.emplace_back().emplace_back();
    refusal.expressions.push_back(expressions_.gap("the statement \"autoescape\""));
    statement& body = read.blocks.emplace_back().emplace_back();
    body.type = form::group;
    add_block(body, in_loop_, {"endautoescape"});
  }

  /// transformers marks the assistant's text with it, for training.
  void read_generation(statement& read) {
    read.type = form::group;
    add_block(read, false, {"endgeneration"});
  }

  cursor in_;
  expression_parser expressions_{in_};
  bool in_loop_ = false;  // Where `break` and `continue` may stand.
  int depth_ = 0;
};

}  // namespace moraine::detail::jinja
