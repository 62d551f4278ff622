// Writes the grammar of a schema's values, as JSON or as the parameters of an XML call.
//
// XGrammar's own converter serves only for ranges of numbers. Elsewhere it passes over the siblings of many keywords,
// and a string with a length may have raw control characters but no escapes.
#pragma once

#include <xgrammar/grammar.h>

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "grammar/patterns.hpp"
#include "grammar/schema.hpp"

namespace moraine::server::ebnf {

/// Serves one schema. What the grammar allows is valid, but not all that is valid is allowed: an object has only the
/// properties that it declares, in their order, and white space and numbers are short.
class value_writer {
 public:
  static constexpr long max_min_length = 64;
  static constexpr long max_min_items = 1024;
  static constexpr long max_multiple = 100;

  value_writer(rule_list& rules, schema_reader reader) : rules_(rules), reader_(std::move(reader)) {}

  phrase json(const boost::json::value& schema) {
    const std::string key = reader_.charged_text(schema);
    if (const auto found = written_.find(key); found != written_.end()) return found->second;
    const phrase rule = written_[key] = rules_.declare();
    if (++depth_ > schema_reader::max_depth) {
      throw grammar_too_large(detail::message("values nest more than ", schema_reader::max_depth, " deep"));
    }
    std::vector<phrase> choices;
    for (const shape& each : reader_.read(schema)) add_choices(each, nullptr, choices);
    --depth_;
    return rules_.define(rule, std::move(choices));
  }

  /// The arguments of a call. With a signature, they are in the XML form.
  phrase arguments(const boost::json::value& schema, const detail::tool_signature* xml) {
    std::vector<phrase> choices;
    for (const shape& each : reader_.both({{types::object}}, reader_.read(schema))) {
      if (each.find("enum")) reader_.cannot("enum", "for all the arguments at once");
      choices.push_back(object(each, xml));
    }
    return rules_.either(std::move(choices));
  }

  static phrase space(rule_list& rules) {
    return rules.shared("space", [&] { return rules.either({{}, phrase::regex(" |\\n[ \\t]{0,32}")}); });
  }

 private:
  using types = detail::json_types;
  static constexpr std::string_view parameter_end = "\n</parameter>\n";

  /// How the call parser will read a value that stands as bare text.
  struct bare_text {
    types read_as;
    bool ambiguous;  // A string could be taken for a value that the schema forbids.
  };

  static phrase text(std::string_view bytes) { return phrase::literal(bytes); }
  phrase space() { return space(rules_); }
  phrase comma() { return text(",") + space(); }

  phrase lexeme(const std::string& pattern) {
    return rules_.shared(pattern, [&] { return rules_.either({phrase::regex(pattern)}); });
  }

  static long count(const shape& value, std::string_view name, long otherwise) {
    return value.find(name) ? static_cast<long>(std::clamp(value.number(name, 0), 0.0, 1e9)) : otherwise;
  }

  long least(const shape& value, std::string_view name, long limit) const {
    if (count(value, name, 0) > limit) reader_.cannot(name, detail::message("above ", limit));
    return std::min(count(value, name, 0), limit);
  }

  void repeat(long times) const {
    reader_.budget().repeats += times;
    if (reader_.budget().repeats > schema_budget::max_repeats) {
      throw grammar_too_large(
          detail::message("its patterns and least lengths exceed ", schema_budget::max_repeats, " characters"));
    }
  }

  /// With `bare`, each choice ends with the closing tag.
  void add_choices(const shape& value, const bare_text* bare, std::vector<phrase>& choices) {
    const auto add = [&](const phrase& choice) { choices.push_back(bare ? choice + text(parameter_end) : choice); };
    if (const auto* listed = value.find("enum")) {
      for (const auto& constant : listed->get_array()) {
        if (const auto spelling = spell(value, constant, bare)) add(text(*spelling));
      }
      return;
    }
    const types allowed{value.types};
    if (allowed.has(types::null)) add(text("null"));
    if (allowed.has(types::boolean)) add({R"(("true" | "false"))"});
    if (allowed.has(types::integer | types::fraction)) add(number(value));
    if (allowed.has(types::string)) choices.push_back(string(value, bare));
    if (allowed.has(types::array)) add(array(value));
    if (allowed.has(types::object)) add(object(value, nullptr));
  }

  std::optional<std::string> spell(const shape& value, const boost::json::value& constant, const bare_text* bare) {
    const unsigned type = types::of(constant).bits;
    if ((type & value.types) == 0) return std::nullopt;
    for (const auto& entry : value.keywords) {
      if (entry.key() != "enum" && (schema_reader::subject_of(entry.key()) & type) != 0) {
        reader_.cannot(entry.key(), R"(beside "enum" or "const")");
      }
    }
    if (constant.is_double()) {
      std::array<char, 32> digits{};
      return std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), constant.get_double()).ptr);
    }
    if (!bare || !constant.is_string()) return boost::json::serialize(constant);
    std::string raw(constant.get_string());
    if (!bare->read_as.convert(raw) && raw.find("</parameter>") == std::string::npos) return raw;
    reader_.cannot("enum", "with a string that this model's calls cannot tell from another value");
    return std::nullopt;
  }

  phrase number(const shape& value) {
    constexpr double none = std::numeric_limits<double>::infinity();
    double low =
        std::max(value.number("minimum", -none), std::nextafter(value.number("exclusiveMinimum", -none), none));
    double high =
        std::min(value.number("maximum", none), std::nextafter(value.number("exclusiveMaximum", none), -none));
    const bool bounded = low > -1e15 || high < 1e15;
    const bool whole = (value.types & types::fraction) == 0 || value.find("multipleOf");
    low = std::max(whole ? std::ceil(low) : low, -1e15);
    high = std::min(whole ? std::floor(high) : high, 1e15);
    long multiple = count(value, "multipleOf", 1);
    if (multiple < 1 || multiple > max_multiple || (multiple > 1 && bounded && high - low > 9999)) {
      reader_.cannot("multipleOf", detail::message("above ", max_multiple, ", or in a range of over 10,000"));
      multiple = 1;
    }
    if (!bounded && multiple == 1) {
      return lexeme(
          std::string("0|-?[1-9][0-9]{0,14}") +
          (whole ? "" : "|-?(0|[1-9][0-9]{0,13})\\.[0-9]{1,17}|-?[1-9](\\.[0-9]{1,17})?[eE](-[0-9]{1,2}|\\+?1?[0-4])"));
    }
    if (low > high) return rules_.declare();

    boost::json::object range{{"type", whole ? "integer" : "number"}};
    if (multiple > 1) range["multipleOf"] = multiple;
    if (bounded && whole) {
      range["minimum"] = static_cast<std::int64_t>(low);
      range["maximum"] = static_cast<std::int64_t>(high);
    } else if (bounded) {
      // XGrammar writes six decimals, and rounds its bounds to them.
      const auto open = [&](const char* name, double bound) {
        return std::abs(value.number(name, none) - bound) < 1e-9;
      };
      const double lowest = std::ceil(low * 1e6 + (open("exclusiveMinimum", low) ? 0.5 : 0)) / 1e6;
      const double highest = std::floor(high * 1e6 - (open("exclusiveMaximum", high) ? 0.5 : 0)) / 1e6;
      if (lowest > highest) return rules_.declare();
      range["minimum"] = lowest;
      range["maximum"] = highest;
    }
    const std::string source = boost::json::serialize(range);
    return rules_.shared(source, [&] {
      try {
        return rules_.either({rules_.import(xgrammar::Grammar::FromJSONSchema(source).ToString())});
      } catch (const grammar_too_large&) {
        throw;
      } catch (const std::runtime_error&) {
        return rules_.declare();  // The range holds no multiple.
      }
    });
  }

  std::optional<phrase> patterned(const shape& value) {
    std::optional<whole_pattern> pattern;
    if (const auto* format = value.find("format")) {
      const auto known = pattern_of_format(format->get_string());
      if (!known) reader_.cannot("format", detail::quote(format->get_string()));
      if (known) pattern = whole_pattern{*known, 16};
    }
    if (const auto* given = value.find("pattern")) {
      if (pattern) reader_.cannot("format", R"(beside "pattern")");
      pattern = whole_pattern::of(given->get_string());
      if (!pattern) reader_.cannot("pattern", detail::quote(given->get_string()));
    }
    if (!pattern) return std::nullopt;
    phrase regex = phrase::regex(pattern->text, R"(, json_string=true, flags="u")");
    try {
      xgrammar::Grammar::FromRegex(pattern->text);
    } catch (const std::runtime_error&) {
      reader_.cannot("pattern", "with a syntax error");
      return std::nullopt;
    }
    if (value.find("minLength") || value.find("maxLength")) reader_.cannot("pattern", "or format, beside a length,");
    return rules_.shared("cost " + regex.text, [&] {
      repeat(pattern->size);
      return regex;
    });
  }

  /// Counting with `max_chars` costs XGrammar nothing, where a repetition costs a pass over the vocabulary for each
  /// character. It counts an escape as several, so a string may end early, but never late.
  phrase string(const shape& value, const bare_text* bare) {
    const auto pattern = patterned(value);
    const long shortest = pattern ? 0 : least(value, "minLength", max_min_length);
    const long longest = pattern ? -1 : count(value, "maxLength", -1);
    if (longest >= 0 && shortest > longest) return rules_.declare();
    const bool guards = bare && bare->ambiguous;
    if (guards && (pattern || shortest > 0 || longest >= 0)) {
      reader_.cannot("type", "that lets a parameter be a restricted string or another restricted value");
    }
    const auto key =
        detail::message("string ", bare != nullptr, guards, shortest, ' ', longest, pattern.value_or(phrase{}).text);
    return rules_.shared(key, [&] {
      repeat(shortest);
      const std::string options = longest < 0 ? "" : detail::message("[max_chars=", longest, "]");
      const phrase closing = text(bare ? parameter_end : "\"");
      const phrase body = rules_.declare(options, " (=" + closing.text + ")");
      if (pattern) {
        rules_.define(body, {*pattern});
      } else if (bare) {
        rules_.define(body, bare_string(shortest, guards));
      } else {
        const std::string character =
            R"(([ !#-\[\]-\uD7FF\uE000-\u{10FFFF}]|\\["\\/bfnrt]|\\u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}))";
        const std::string first = R"(([ !#-\[\]-\uD7FF\uE000-\u{10FFFF}]|\\["\\nrt]))";
        rules_.define(
            body, {phrase::regex((shortest > 0 ? detail::message(first, '{', shortest, '}') : "") + character + '*')});
      }
      return rules_.either({(bare ? phrase{} : closing) + body + closing});
    });
  }

  std::vector<phrase> bare_string(long shortest, bool guards) {
    const phrase rest{R"(TagDispatch(excludes=("\n</parameter>", "</parameter>\n")))"};
    if (shortest == 0 && !guards) return {rest};
    phrase start{guards ? R"([^\-0-9{\[ \t\r\ntf])" : R"([\u0000-\ud7ff\ue000-\U0010ffff])"};
    for (long i = 1; i < shortest; ++i) start = start + phrase{R"([\u0000-;=-\ud7ff\ue000-\U0010ffff])"};
    std::vector choices{start + rules_.define(rules_.declare({}, " (=" + text(parameter_end).text + ")"), {rest})};
    if (shortest == 0) choices.emplace_back();
    return choices;
  }

  phrase array(const shape& value) {
    const boost::json::array prefix =
        value.find("prefixItems") ? value.find("prefixItems")->get_array() : boost::json::array();
    const long fewest = least(value, "minItems", max_min_items);
    const long most = count(value, "maxItems", -1);
    if (most >= 0 && fewest > most) return rules_.declare();
    const auto item = [&](long index) {
      if (index < std::ssize(prefix)) return json(prefix[index]);
      return json(value.find("items") ? *value.find("items") : true);
    };

    // From the end: `tail` is what may follow once `index` items stand.
    long index = std::max<long>(1, most < 0 ? std::ssize(prefix) : std::min<long>(most, std::ssize(prefix)));
    std::vector<phrase> choices;
    if (most < 0 || most > index) {
      choices.push_back((comma() + item(index)).repeated(std::max(fewest - index, 1L), most < 0 ? -1 : most - index));
    }
    for (; index > 0; --index) {
      if (index >= fewest) choices.emplace_back();
      const phrase tail = rules_.either(std::exchange(choices, {}));
      choices.push_back((index > 1 ? comma() : text("[") + space()) + item(index - 1) + tail +
                        (index > 1 ? phrase{} : space() + text("]")));
    }
    if (most == 0) choices.clear();
    if (fewest == 0) choices.push_back(text("[]"));
    return rules_.either(std::move(choices));
  }

  phrase parameter(const boost::json::value& schema, types read_as) {
    const auto shapes = reader_.read(schema);
    const auto restricted = [](const shape& each) { return each.types != types::string && !each.keywords.empty(); };
    const bare_text bare{read_as,
                         read_as.has(~(types::string | types::null)) && std::ranges::any_of(shapes, restricted)};
    std::vector<phrase> choices;
    for (const shape& each : shapes) add_choices(each, &bare, choices);
    return rules_.either(std::move(choices));
  }

  phrase member(std::string_view key, const boost::json::value& schema, const detail::tool_signature* xml) {
    if (!xml) return text(boost::json::serialize(boost::json::string_view(key)) + ':') + space() + json(schema);
    if (key.find('>') == std::string_view::npos) {
      return text(detail::message("<parameter=", key, ">\n")) + parameter(schema, xml->types_of(key));
    }
    reader_.cannot("properties", "with > in a name");
    return rules_.declare();
  }

  phrase object(const shape& value, const detail::tool_signature* xml) {
    const auto* additional = value.find("additionalProperties");
    const boost::json::value others = additional ? *additional : true;
    boost::json::object properties =
        value.find("properties") ? value.find("properties")->get_object() : boost::json::object();
    std::set<std::string_view> required;
    if (const auto* names = value.find("required")) {
      for (const auto& name : names->get_array()) {
        if (!name.is_string()) continue;
        required.insert(name.get_string());
        properties.emplace(name.get_string(), others);
      }
    }
    const bool open = properties.empty() && (additional || !value.find("properties"));
    const long fewest = count(value, "minProperties", 0);
    const long most = count(value, "maxProperties", -1);
    if (fewest > std::max<long>(std::ssize(required), 1)) reader_.cannot("minProperties", "above 1 and those required");
    if (!open && most >= 0 && most < std::ssize(properties)) reader_.cannot("maxProperties", "below those declared");

    const phrase separator = xml ? phrase{} : comma();
    phrase first = rules_.declare();  // At least one member, from here on.
    if (open && most != 0) {
      const phrase any =
          xml ? text("<parameter=") + lexeme("[a-zA-Z0-9_]{1,32}") + text(">\n") + parameter(others, xml->others)
              : string({}, nullptr) + text(":") + space() + json(others);
      rules_.define(first, {any + (separator + any).repeated(0, most < 0 ? -1 : most - 1)});
    }
    phrase rest;  // Each with its separator.
    for (auto entry = properties.rbegin(); entry != properties.rend(); ++entry) {
      const phrase one = rules_.either({member(entry->key(), entry->value(), xml)});
      const bool optional = !required.contains(entry->key());
      first = rules_.either(optional ? std::vector{one + rest, first} : std::vector{one + rest});
      rest = rules_.either(optional ? std::vector{separator + one + rest, rest} : std::vector{separator + one + rest});
    }
    std::vector choices{xml ? first : text("{") + space() + first + space() + text("}")};
    if (required.empty() && fewest == 0) choices.push_back(text(xml ? "" : "{}"));
    return rules_.either(std::move(choices));
  }

  rule_list& rules_;
  schema_reader reader_;
  std::map<std::string, phrase> written_;
  int depth_ = 0;
};

}  // namespace moraine::server::ebnf
