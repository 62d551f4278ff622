// One message of a history: read from a caller's JSON, and written as a template wants it.
#pragma once

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <utility>

#include "moraine/chat/history/picture_marks.hpp"
#include "moraine/chat/history/template_traits.hpp"
#include "moraine/chat/reply/cursor.hpp"
#include "moraine/core/error.hpp"

namespace moraine::detail {

/// Empty unless that member is a string.
inline std::string_view string_at(const boost::json::value& value, std::string_view name) {
  const auto* found = value.is_object() ? value.get_object().if_contains(name) : nullptr;
  return found && found->is_string() ? std::string_view(found->get_string()) : std::string_view();
}

struct turn {
  std::string role;
  marked_text content{};
  std::optional<std::string> reasoning{};
  boost::json::array calls{};  ///< Each {id, type, function: {name, arguments}}, with an object as `arguments`.
  boost::json::object rest{};  ///< The message's other members.
  bool was_result = false;
  bool reasoning_is_closed = false;  ///< By a tag in its text.
  bool as_parts = false;             ///< So that the template itself writes what stands for its pictures.

  /// Throws `bad_request`, which names the message by its index.
  static turn read(const boost::json::value& given, std::size_t index, const reasoning_markers& markers) {
    const auto refuse = [&](std::string_view field, const char* reason) {
      return bad_request(message("messages[", index, "].", field), reason);
    };
    turn made{std::string(string_at(given, "role"))};
    if (made.role == "developer") made.role = "system";
    if (made.role != "system" && made.role != "user" && made.role != "assistant" && made.role != "tool") {
      throw refuse("role", "must be system, user, assistant or tool");
    }
    std::string text;
    for (const auto& [name, value] : given.get_object()) {
      if (name == "role" || value.is_null()) continue;
      if (name == "content") {
        if (!add_text(text, value)) throw refuse(name, "must be a string, or a list of parts that have a `text`");
      } else if (name == "tool_calls") {
        if (!value.is_array() || !made.add_calls(value.get_array())) {
          throw refuse(name, "must be calls of a `function` with a `name` and an object as `arguments`");
        }
        if (!made.calls.empty() && made.role != "assistant") throw refuse(name, "belong in an assistant's message");
      } else if (name != reasoning_fields[0] || !value.is_string()) {
        made.rest[name] = value;
      }
    }
    for (const std::string_view field : reasoning_fields) {
      if (!made.reasoning && !string_at(given, field).empty()) made.reasoning = string_at(given, field);
    }
    made.content.append(made.role == "assistant" ? made.take_reasoning(text, markers) : text, true);
    return made;
  }

  /// Unless it goes as parts, `content` is left empty, for `render_options::contents` to fill with its marks.
  boost::json::object as_message(const template_traits& traits) const {
    boost::json::object made{{"role", role}, {"content", ""}};
    if (traits.needs_parts || as_parts) made["content"] = content_parts(content);
    made.insert(rest.begin(), rest.end());
    if (reasoning) made[reasoning_fields[0]] = *reasoning;
    if (reasoning) made[traits.reasoning_field] = *reasoning;
    if (calls.empty()) return made;
    for (boost::json::value& call : made["tool_calls"].emplace_array() = calls) {
      boost::json::value& arguments = call.at("function").at("arguments");
      if (traits.needs_text_arguments) arguments = boost::json::serialize(arguments);
    }
    return made;
  }

  void add_reasoning(std::string_view more) {
    if (!reasoning) reasoning.emplace();
    if (!reasoning->empty() && !more.empty()) *reasoning += "\n\n";
    *reasoning += more;
  }

 private:
  static bool add_text(std::string& text, const boost::json::value& content) {
    if (content.is_string()) text = content.get_string();
    if (!content.is_array()) return content.is_string();
    for (const boost::json::value& part : content.get_array()) {
      const auto* words = part.is_object() ? part.get_object().if_contains("text") : &part;
      if (!words || !words->is_string()) return false;
      text += words->get_string();
    }
    return true;
  }

  bool add_calls(const boost::json::array& given) {
    for (const boost::json::value& call : given) {
      const auto* function = call.is_object() ? call.get_object().if_contains("function") : nullptr;
      if (!function || string_at(*function, "name").empty()) return false;
      boost::json::object& made = calls.emplace_back(call).get_object();
      made.emplace("type", "function");
      boost::json::value& arguments = made["function"].get_object()["arguments"];
      boost::system::error_code failed;
      if (arguments.is_null() || arguments == "") arguments.emplace_object();
      if (arguments.is_string()) arguments = boost::json::parse(arguments.get_string(), failed, {}, argument_limits);
      if (!arguments.is_object()) return false;
    }
    return true;
  }

  /// Clients that keep an answer as the model wrote it have its reasoning at the start of the text. Returns the rest.
  std::string_view take_reasoning(std::string_view text, const reasoning_markers& markers) {
    std::string_view block = text.substr(leading_blanks(text));
    const bool opens = block.starts_with(markers.open);
    const std::string_view with_label = without_trailing_blanks(markers.opening);
    block.remove_prefix(block.starts_with(with_label) ? with_label.size() : opens ? markers.open.size() : 0);
    const std::size_t end = block.find(markers.close);
    const bool on_own_line = block.empty() || block[0] == '\n' || block[0] == '\r';
    const bool in_sentence = !on_own_line && !is_word_byte(block[0]) && end == block.npos;
    if (opens && !in_sentence) {
      reasoning_is_closed = end != block.npos;
      const std::string_view inside = block.substr(0, end).substr(leading_blanks(block));
      const std::string_view thought = reasoning_is_closed ? without_trailing_blanks(inside) : inside;
      if (!reasoning || reasoning->find(thought) == std::string::npos) add_reasoning(thought);
      text = reasoning_is_closed ? block.substr(end + markers.close.size()) : "";
      const std::string_view closing_rest =
          markers.closing.substr(markers.closing.find(markers.close) + markers.close.size());
      for (const std::string_view header : {without_trailing_blanks(closing_rest), markers.to_answer}) {
        text.remove_prefix(text.starts_with(header) ? header.size() : 0);
      }
      const std::size_t line = text.substr(0, leading_blanks(text)).rfind('\n');
      text.remove_prefix(line == text.npos ? leading_blanks(text) : line + 1);
    }
    // Unless they find the field, some templates take all before a mere mention of the tag for reasoning.
    if (text.find(markers.close) != text.npos) add_reasoning("");
    return text;
  }
};

}  // namespace moraine::detail
