#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "moraine/text/jinja/builtins/changing_methods.hpp"
#include "moraine/text/jinja/builtins/html_filters.hpp"
#include "moraine/text/jinja/builtins/item_filters.hpp"
#include "moraine/text/jinja/builtins/layout_methods.hpp"
#include "moraine/text/jinja/builtins/letter_methods.hpp"
#include "moraine/text/jinja/builtins/number_filters.hpp"
#include "moraine/text/jinja/builtins/order_filters.hpp"
#include "moraine/text/jinja/builtins/search_methods.hpp"
#include "moraine/text/jinja/builtins/tests.hpp"
#include "moraine/text/jinja/builtins/text_filters.hpp"

namespace moraine::detail::jinja {

namespace {

const builtin* find_among(std::initializer_list<std::span<const builtin>> tables, std::string_view name) {
  for (const auto table : tables) {
    if (const builtin* found = find_builtin(table, name)) return found;
  }
  return nullptr;
}

}  // namespace

const builtin* find_filter(std::string_view name) {
  return find_among({item_filters, text_filters, number_filters, order_filters, html_filters}, name);
}

const builtin* find_test(std::string_view name) { return find_builtin(tests, name); }

const builtin* find_method(kind owner, std::string_view name) {
  switch (owner) {
    case kind::string: return find_among({search_methods, letter_methods, layout_methods}, name);
    case kind::list: return find_builtin(list_methods, name);
    case kind::tuple:
    case kind::range: return find_builtin(sequence_methods, name);
    case kind::dict: return find_builtin(dict_methods, name);
    case kind::loop: return find_builtin(loop_methods, name);
    default: return nullptr;
  }
}

const builtin* find_changing_method(kind owner, std::string_view name) {
  if (owner == kind::list) return find_builtin(list_changes, name);
  return owner == kind::dict ? find_builtin(dict_changes, name) : nullptr;
}

value apply_filter(std::string_view name, const value& subject, const arguments& given, environment& context) {
  const builtin* filter = find_filter(name);
  if (!filter) filter = find_method(subject.type(), name);  // llama.cpp has one table for both, so `text|strip` works.
  if (!filter) lack("the filter ", quote(name));
  return (*filter)(subject, given, context);
}

value apply_test(std::string_view name, const value& subject, const arguments& given, environment& context) {
  const builtin* test = find_test(name);
  if (!test) lack("the test ", quote(name));
  return (*test)(subject, given, context);
}

}  // namespace moraine::detail::jinja
