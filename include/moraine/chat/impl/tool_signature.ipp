#pragma once

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>
#include <charconv>
#include <cmath>
#include <utility>

#include "moraine/chat/reply/json_mender.hpp"
#include "moraine/chat/tool_signature.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail {
namespace {

struct json_word {
  std::string_view json;
  std::string_view python;  // Some templates show the model this spelling.
  unsigned type;
};

constexpr std::array json_words{json_word{"true", "True", json_types::boolean},
                                json_word{"false", "False", json_types::boolean},
                                json_word{"null", "None", json_types::null}};

const boost::json::value* member(const boost::json::value& value, std::string_view name) {
  return value.is_object() ? value.get_object().if_contains(name) : nullptr;
}

const boost::json::array* list_member(const boost::json::value& value, std::string_view name) {
  const auto* found = member(value, name);
  return found ? found->if_array() : nullptr;
}

/// References may form cycles, or fan out without end, so depth and steps are bounded.
class signature_reader {
 public:
  explicit signature_reader(const boost::json::value& root, int& steps) : root_(root), steps_(steps) {}

  void read(const boost::json::value& schema, tool_signature& tool, int depth = 0) {
    if (!may_enter(depth)) return;
    if (const auto* properties = member(schema, "properties"); properties && properties->is_object()) {
      for (const auto& [key, value] : properties->get_object()) {
        if (!may_enter(depth)) return;
        tool.parameters.try_emplace(key, json_types{0}).first->second.bits |= types(value, 0);
      }
    }
    const auto* others = member(schema, "additionalProperties");
    if (others) tool.others.bits = types(*others, 0);
    // Names are not matched against the patterns, so a parameter may have the type of any.
    if (const auto* patterns = member(schema, "patternProperties"); patterns && patterns->is_object()) {
      if (!patterns->get_object().empty() && (!others || *others == false)) tool.others.bits = 0;
      for (const auto& pattern : patterns->get_object()) tool.others.bits |= types(pattern.value(), 0);
    }
    if (const auto* target = referred(schema)) read(*target, tool, depth + 1);
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      const auto* parts = list_member(schema, keyword);
      for (std::size_t i = 0; parts && i < parts->size() && steps_ > 0; ++i) read((*parts)[i], tool, depth + 1);
    }
  }

 private:
  bool may_enter(int depth) {
    steps_ = std::max(steps_ - 1, 0);
    return steps_ > 0 && depth < 16;
  }

  const boost::json::value* referred(const boost::json::value& schema) const {
    const auto* reference = member(schema, "$ref");
    return reference ? follow_reference(root_, *reference) : nullptr;
  }

  unsigned types(const boost::json::value& schema, int depth) {
    unsigned allowed = json_types::any;
    if (!may_enter(depth)) return allowed;
    const auto narrow = [&](unsigned some) { allowed &= some != 0 ? some : json_types::any; };
    const auto either = [&](const char* keyword, auto each) {
      unsigned some = 0;
      const auto* parts = list_member(schema, keyword);
      for (std::size_t i = 0; parts && i < parts->size() && may_enter(depth); ++i) some |= each((*parts)[i]);
      narrow(some);
    };
    const auto named = [](const auto& name) {
      return name.is_string() ? json_types::named(name.get_string()).bits : 0;
    };
    const auto inner = [&](const auto& part) { return types(part, depth + 1); };

    if (const auto* type = member(schema, "type")) narrow(named(*type));
    if (const auto* constant = member(schema, "const")) narrow(json_types::of(*constant).bits);
    if (const auto* target = referred(schema)) narrow(inner(*target));
    either("type", named);
    either("enum", [](const auto& value) { return json_types::of(value).bits; });
    either("anyOf", inner);
    either("oneOf", inner);
    either("allOf", [&](const auto& part) {
      narrow(inner(part));
      return 0U;
    });
    const auto* nullable = member(schema, "nullable");
    return nullable && *nullable == true ? allowed | json_types::null : allowed;
  }

  const boost::json::value& root_;
  int& steps_;
};

std::string plain_name(std::string_view name) {
  constexpr std::string_view prefix = "functions.";
  std::string plain;
  for (const char byte : name.substr(name.starts_with(prefix) ? prefix.size() : 0)) {
    if (is_word_byte(byte)) plain += lowered(byte);
  }
  return plain;
}

}  // namespace

json_types json_types::named(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, unsigned>, 7> names{{{"null", null},
                                                                        {"boolean", boolean},
                                                                        {"integer", integer},
                                                                        {"number", integer | fraction},
                                                                        {"string", string},
                                                                        {"array", array},
                                                                        {"object", object}}};
  for (const auto& [known, bits] : names) {
    if (known == name) return {bits};
  }
  return {0};
}

json_types json_types::of(const boost::json::value& value) {
  if (value.is_double() && value.get_double() != std::floor(value.get_double())) return {fraction};
  if (value.is_number()) return {integer};
  return {value.is_null()     ? null
          : value.is_bool()   ? boolean
          : value.is_string() ? string
          : value.is_array()  ? array
                              : object};
}

std::optional<std::string> json_types::literal(std::string_view word) {
  for (const json_word& known : json_words) {
    if (word == known.json || word == known.python) return std::string(known.json);
  }
  boost::system::error_code failed;
  return boost::json::parse(word, failed).is_number() ? std::optional<std::string>(word) : std::nullopt;
}

std::optional<std::string> json_types::convert(std::string_view text) const {
  std::string json(without_trailing_blanks(text.substr(leading_blanks(text))));
  boost::system::error_code failed;
  auto value = boost::json::parse(json, failed, {}, argument_limits);
  if (failed && !has(string)) {
    json = json_mender::mend(json).value_or("");
    value = boost::json::parse(json, failed, {}, argument_limits);
  }
  if (!failed && value.is_string() && !has(string)) return convert(value.get_string());
  if (failed || value.is_string() || !has(of(value).bits)) return std::nullopt;
  return json;
}

bool json_types::may_convert(std::string_view start) const {
  if (bits == string) return false;
  start = start.substr(0, 32);
  start = without_trailing_blanks(start.substr(leading_blanks(start)));
  if (start.empty()) return true;
  if (start[0] == '{' || start[0] == '[') return has(start[0] == '{' ? object : array);
  if (start[0] == '(' || start[0] == '"' || start[0] == '\'') return !has(string);
  if (start.find_first_not_of("0123456789+-.eE") == std::string_view::npos) return has(integer | fraction);
  return std::ranges::any_of(json_words, [&](const json_word& word) {
    return has(word.type) && (word.json.starts_with(start) || word.python.starts_with(start));
  });
}

json_types tool_signature::types_of(std::string_view parameter) const {
  const auto found = parameters.find(parameter);
  return found == parameters.end() ? others : found->second;
}

bool tool_signature::has_all_required(std::string_view arguments) const {
  boost::system::error_code failed;
  const auto given = boost::json::parse(arguments, failed, {}, {.max_depth = argument_limits.max_depth + 1});
  return std::ranges::all_of(required, [&](const std::string& key) { return member(given, key) != nullptr; });
}

const tool_signature* find_tool(const std::vector<tool_signature>& tools, std::string_view name) {
  if (const auto exact = std::ranges::find(tools, name, &tool_signature::name); exact != tools.end()) return &*exact;
  const std::string plain = plain_name(name);
  const auto is_like = [&](const tool_signature& tool) { return plain_name(tool.name) == plain; };
  return !plain.empty() && std::ranges::count_if(tools, is_like) == 1 ? &*std::ranges::find_if(tools, is_like)
                                                                      : nullptr;
}

std::vector<tool_signature> signatures_of(const boost::json::array& tools) {
  std::vector<tool_signature> signatures;
  int steps_in_all = 4'000'000;
  for (const boost::json::value& tool : tools) {
    const auto* function = member(tool, "function");
    const auto* name = function ? member(*function, "name") : nullptr;
    if (!name || !name->is_string() || name->get_string().empty()) continue;
    signatures.push_back({std::string(name->get_string()), static_cast<std::size_t>(&tool - tools.data())});
    if (const auto* schema = member(*function, "parameters")) {
      const int allowed = std::min(steps_in_all, 100'000);
      int steps = allowed;
      signature_reader(*schema, steps).read(*schema, signatures.back());
      steps_in_all -= allowed - steps;
      const auto* required = list_member(*schema, "required");
      for (std::size_t i = 0; required && i < required->size(); ++i) {
        if (const auto* key = (*required)[i].if_string()) signatures.back().required.emplace_back(*key);
      }
    }
  }
  return signatures;
}

const boost::json::value* follow_reference(const boost::json::value& root, const boost::json::value& reference) {
  if (!reference.is_string()) return nullptr;
  const std::string_view uri = reference.get_string();
  if (!uri.starts_with('#') || uri.size() > 1024) return nullptr;
  std::string pointer;
  for (std::size_t i = 1; i < uri.size(); ++i) {
    auto byte = static_cast<unsigned char>(uri[i]);
    if (byte == '%' && i + 2 < uri.size()) {
      i = std::from_chars(uri.data() + i + 1, uri.data() + i + 3, byte, 16).ptr - uri.data() - 1;
    }
    pointer += static_cast<char>(byte);
  }
  boost::system::error_code failed;
  return root.find_pointer(pointer, failed);
}

}  // namespace moraine::detail
