// Rewrites a conversation's messages into some that a given template shows in full.
#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "moraine/chat/chat_format.hpp"
#include "moraine/core/error.hpp"

namespace moraine::detail {

/// A turn depends only on its own messages, so that a longer history keeps the prefix of a shorter one.
class history {
 public:
  history(const conversation& talk, const template_traits& traits) : traits_(traits) {
    if (talk.messages.empty()) throw bad_request("messages", "must not be empty");
    for (std::size_t i = 0; i < talk.messages.size(); ++i) turns_.push_back(read(talk.messages[i], i));
    order_results();
    join_system(talk.tools);
    const std::size_t first = leading_system();
    const std::string_view opener = first < turns_.size() ? std::string_view(turns_[first].role) : "tool";
    if (opener == "tool" || (opener == "assistant" && !traits_.assistant_first)) add_empty_query();
    for (std::size_t i = 0; i < turns_.size(); ++i) adapt(turns_[i], i == 0);
    join_neighbours();
  }

  void add_empty_query() { turns_.insert(turns_.begin() + leading_system(), {"user"}); }

  void extend_last(std::string_view text) { turns_.back().content.append(text, true); }

  marked_text render(const chat_template& source, render_options options) const {
    boost::json::array messages;
    std::vector<marked_text> contents;
    for (const turn& each : turns_) {
      boost::json::object entry{{"role", each.role}, {"content", ""}};
      entry.insert(each.rest.begin(), each.rest.end());
      messages.push_back(std::move(entry));
      contents.push_back(each.content);
    }
    options.contents = contents;
    return source.render(messages, options);
  }

 private:
  struct turn {
    std::string role;
    marked_text content{};
    boost::json::object rest{};  // The message's other members.
    bool was_result = false;
  };

  static std::string_view string_at(const boost::json::value& value, std::string_view name) {
    const auto* found = value.is_object() ? value.get_object().if_contains(name) : nullptr;
    return found && found->is_string() ? std::string_view(found->get_string()) : std::string_view();
  }

  static turn read(const boost::json::value& given, std::size_t index) {
    const auto refuse = [&](const char* field, const char* reason) {
      return bad_request(message("messages[", index, "]", field), reason);
    };
    turn made{std::string(string_at(given, "role"))};
    if (made.role == "developer") made.role = "system";
    if (made.role != "system" && made.role != "user" && made.role != "assistant" && made.role != "tool") {
      throw refuse(".role", "must be system, user, assistant or tool");
    }
    for (const auto& [name, value] : given.get_object()) {
      if (name == "role" || value.is_null()) continue;
      if (name == "content") {
        if (!value.is_string()) throw refuse(".content", "must be a string");
        made.content.append(value.get_string(), true);
      } else if (name == "tool_calls") {
        if (!value.is_array() || !std::ranges::all_of(value.get_array(), is_call)) {
          throw refuse(".tool_calls", "must be calls of a `function` with a `name` and an object as `arguments`");
        }
        if (!value.get_array().empty()) made.rest[name] = value;
      } else {
        made.rest[name] = value;
      }
    }
    // Some templates would take all before a mere mention of this tag for reasoning, and drop it.
    const std::string& text = made.content.text();
    if (made.role == "assistant" && text.find("</think>") != std::string::npos && !text.starts_with("<think>")) {
      made.rest.emplace("reasoning_content", "");
    }
    return made;
  }

  static bool is_call(const boost::json::value& call) {
    boost::system::error_code missing;
    const auto* name = call.find_pointer("/function/name", missing);
    const auto* arguments = call.find_pointer("/function/arguments", missing);
    return name && name->is_string() && arguments && arguments->is_object();
  }

  /// Jinja writes JSON as the model saw it in training, and keeps the marks.
  static marked_text fill(const chat_template& snippet, const boost::json::value& given) {
    const boost::json::object variables{{"given", given}};
    return snippet.render({}, {.variables = &variables});
  }

  static void join(marked_text& text, const marked_text& more, std::string_view separator = "\n\n") {
    if (!text.empty() && !more.empty()) text.append(separator);
    text.append(more);
  }

  static marked_text between(std::string_view before, const marked_text& text, std::string_view after) {
    marked_text whole = marked_text::trusted(std::string(before));
    whole.append(text);
    whole.append(after);
    return whole;
  }

  std::size_t leading_system() const { return !turns_.empty() && turns_[0].role == "system" ? 1 : 0; }

  /// Templates show no ids, so only their order links results to calls.
  void order_results() {
    for (auto at = turns_.begin(); at != turns_.end(); ++at) {
      const auto* calls = at->rest.if_contains("tool_calls");
      if (!calls) continue;
      std::map<std::string_view, std::size_t> places;
      for (const auto& call : calls->get_array()) places.try_emplace(string_at(call, "id"), places.size());
      const auto place = [&](const turn& result) {
        const auto* id = result.rest.if_contains("tool_call_id");
        const auto found = id && id->is_string() ? places.find(id->get_string()) : places.end();
        return found == places.end() ? places.size() : found->second;
      };
      const auto end = std::find_if(at + 1, turns_.end(), [](const turn& each) { return each.role != "tool"; });
      std::stable_sort(at + 1, end, [&](const turn& a, const turn& b) { return place(a) < place(b); });
    }
  }

  void join_system(const boost::json::array& tools) {
    static const chat_template offer(
        "# Tools\n\nYou can call these functions:\n<tools>\n{% for tool in given %}{{ tool|tojson }}\n{% endfor %}"
        "</tools>\n\nTo call one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call>");
    const auto end = std::ranges::find_if(turns_, [](const turn& each) { return each.role != "system"; });
    const bool offers = !traits_.tools && !tools.empty();
    if (end == turns_.begin() && !offers) return;
    turn joined{"system"};
    for (auto at = turns_.begin(); at != end; ++at) join(joined.content, at->content);
    if (offers) join(joined.content, fill(offer, tools));
    turns_.insert(turns_.erase(turns_.begin(), end), std::move(joined));
  }

  marked_text write_calls(const boost::json::value& calls) const {
    static const chat_template xml(
        "{% for call in given %}{{ '\\n' if not loop.first }}<tool_call>\n<function={{ call.function.name }}>\n"
        "{% for key, value in call.function.arguments|items %}<parameter={{ key }}>\n"
        "{{ value if value is string else value|tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
        "{% endfor %}");
    static const std::string object = "{{ {'name': call.function.name, 'arguments': call.function.arguments}|tojson }}";
    static const chat_template json("{% for call in given %}{{ '\\n' if not loop.first }}<tool_call>\n" + object +
                                    "\n</tool_call>{% endfor %}");
    static const chat_template list("<|tool_call|>[{% for call in given %}{{ ', ' if not loop.first }}" + object +
                                    "{% endfor %}]");
    return fill(traits_.form == call_form::xml ? xml : traits_.form == call_form::json ? json : list, calls);
  }

  void adapt(turn& each, bool is_first) const {
    if (each.role == "system" && !(is_first ? traits_.system : traits_.late_system)) {
      each = {"user", between("<system>\n", each.content, "\n</system>")};
    } else if (each.role == "tool" && !traits_.results) {
      each = {"user", between("<tool_response>\n", each.content, "\n</tool_response>"), {}, true};
    } else if (const auto* calls = each.rest.if_contains("tool_calls"); calls && !traits_.calls) {
      join(each.content, write_calls(*calls), "\n");
      each.rest.erase("tool_calls");
    }
  }

  void join_neighbours() {
    std::vector<turn> joined;
    for (turn& next : turns_) {
      turn* last = joined.empty() ? nullptr : &joined.back();
      const bool results = last && last->was_result && next.was_result;
      if (!results && (!last || traits_.repeated_roles || last->role != next.role || next.role == "tool")) {
        joined.push_back(std::move(next));
        continue;
      }
      join(last->content, next.content, results ? "\n" : "\n\n");
      for (const auto& [name, value] : next.rest) {
        const auto [kept, added] = last->rest.emplace(name, value);
        if (added || name != "tool_calls") continue;
        for (const auto& call : value.get_array()) kept->value().get_array().push_back(call);
      }
    }
    turns_ = std::move(joined);
  }

  const template_traits& traits_;
  std::vector<turn> turns_;
};

}  // namespace moraine::detail
