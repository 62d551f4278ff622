// Parses a template's statements.
#pragma once

#include <initializer_list>
#include <set>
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
    for (const auto& [name, line] : expressions_.macros_called()) {
      if (!macros_.contains(name)) refuse(line, message("the function ", quote(name)));
    }
    return parsed;
  }

 private:
  using form = statement::form;
  using words = std::initializer_list<std::string_view>;

  /// What surrounds the statement being read.
  struct place {
    bool top_level = true;  // In nothing but `if` statements.
    bool in_loop = false;   // Where `break` and `continue` may stand.
  };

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
  std::string_view add_block(statement& owner, place inside, words enders) {
    in_.expect("%}");
    const place outside = std::exchange(place_, inside);
    owner.blocks.push_back(read_block(enders));
    place_ = outside;
    return in_.next().spelling;
  }

  void read_statement(statement& read) {
    const std::string& word = in_.expect_name();
    if (word == "if") {
      read_if(read);
    } else if (word == "for") {
      read_for(read);
    } else if (word == "set") {
      read_set(read);
    } else if (word == "macro") {
      read_macro(read);
    } else if (word == "generation") {  // transformers marks the assistant's text with it, for training.
      read.type = form::group;
      add_block(read, {.top_level = false}, {"endgeneration"});
    } else if (word == "break" || word == "continue") {
      if (!place_.in_loop) syntax_error(read.line, message(word, " is outside a loop"));
      read.type = word == "break" ? form::leave : form::next;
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
      ender = add_block(read, place_, {"endif", "elif", "else"});
    }
    if (ender == "else") add_block(read, place_, {"endif"});
  }

  void read_for(statement& read) {
    read.type = form::loop;
    read.expressions.push_back(expressions_.target());
    in_.expect("in");
    read.expressions.push_back(expressions_.tuple(false));
    read.expressions.push_back(in_.take("if") ? expressions_.conditional()
                                              : expressions_.constant(value::boolean(true)));
    if (in_.at("recursive")) refuse(in_.line(), "a recursive loop");
    if (add_block(read, {.top_level = false, .in_loop = true}, {"endfor", "else"}) == "else") {
      add_block(read, {.top_level = false, .in_loop = place_.in_loop}, {"endfor"});
    } else {
      read.blocks.emplace_back();
    }
  }

  void read_set(statement& read) {
    read.expressions.push_back(expressions_.target());
    if (in_.take("=")) {
      read.type = form::assign;
      read.expressions.push_back(expressions_.tuple());
    } else {
      if (in_.at("|")) refuse(in_.line(), "a filter on a set block");
      read.type = form::capture;
      add_block(read, {.top_level = false, .in_loop = place_.in_loop}, {"endset"});
    }
  }

  void read_macro(statement& read) {
    // So a macro needs no closure: it sees its parameters and the top level.
    if (!place_.top_level) refuse(read.line, "a macro inside a loop, a macro or a set block");
    read.type = form::macro;
    read.name = in_.expect_name();
    macros_.insert(read.name);
    in_.expect("(");
    in_.read_items(")", [&] {
      read.parameters.push_back(in_.expect_name());
      if (read.expressions.empty() && !in_.at("=")) return;
      in_.expect("=");
      read.expressions.push_back(expressions_.conditional());
    });
    add_block(read, {.top_level = false}, {"endmacro"});
  }

  cursor in_;
  expression_parser expressions_{in_};
  place place_;
  int depth_ = 0;
  std::set<std::string> macros_;
};

}  // namespace moraine::detail::jinja
