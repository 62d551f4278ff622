// The messages of a chat, typed or as JSON.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/picture/picture.hpp"

namespace moraine {

/// One of the literals "system", "user", "assistant" and "tool". Any other does not compile.
class chat_role {
 public:
  consteval chat_role(const char* name) : name_(name) {
    if (name_ != "system" && name_ != "user" && name_ != "assistant" && name_ != "tool") {
      role_must_be_system_user_assistant_or_tool();
    }
  }

  constexpr std::string_view name() const { return name_; }
  bool operator==(const chat_role&) const = default;

 private:
  static void role_must_be_system_user_assistant_or_tool() {}  // Not constexpr, so the compiler's error names it.

  std::string_view name_;
};

struct tool_call {
  std::string name;
  boost::json::object arguments{};
  std::string id{};  ///< Without ids, results answer the calls in their order.
};

/// Such as `{"user", "Hi"}`.
struct chat_message {
  chat_role role;
  std::string content{};
  std::string reasoning{};          ///< An assistant's.
  std::vector<tool_call> calls{};   ///< An assistant's.
  std::string call_id{};            ///< Of the call that a tool's message answers.
  std::vector<picture> pictures{};  ///< A user's or a tool's. They come before the text.
};

struct attached_picture {
  picture file;
  std::string name{};  ///< For errors. Default: its place among the pictures.
  /// If its pixels prove damaged, the model reads a note in its place. Otherwise the request is refused.
  bool is_dispensable = false;
};

namespace detail {

/// A message that is JSON already. Unlike a `json::value`, it cannot be made from `{"user", "Hi"}`.
struct json_message {
  template <class Json>
    requires std::same_as<Json, boost::json::object> || std::same_as<Json, boost::json::value>
  json_message(Json given) : value(std::move(given)) {}
  json_message(std::initializer_list<std::pair<boost::json::string_view, boost::json::value_ref>> members)
      : value(boost::json::object(members)) {}

  boost::json::value value;
};

}  // namespace detail

/// A JSON array that also takes typed messages. Its objects have a `role` (system, user, assistant or tool) and a
/// `content`: a string, or a list of parts {type: "text", text} and of those that `attach` returns. An assistant's
/// may have `reasoning_content`, and `tool_calls` of the form {id, function: {name, arguments}}. A tool's may have
/// `tool_call_id`. Other members, such as `name`, reach the template as they are.
class message_list : public boost::json::array {
 public:
  message_list() = default;
  message_list(boost::json::array messages) : array(std::move(messages)) {}

  message_list(std::initializer_list<chat_message> messages) {
    for (const chat_message& each : messages) push_back(each);
  }

  message_list(std::initializer_list<detail::json_message> messages) {
    for (const detail::json_message& each : messages) push_back(each);
  }

  void push_back(detail::json_message message) { array::push_back(std::move(message.value)); }

  void push_back(const chat_message& message) {
    boost::json::object members{{"role", message.role.name()}, {"content", message.content}};
    if (!message.pictures.empty()) {
      boost::json::array& parts = members["content"].emplace_array();
      for (const picture& each : message.pictures) parts.push_back(attach({each}));
      parts.push_back(boost::json::object{{"type", "text"}, {"text", message.content}});
    }
    if (!message.reasoning.empty()) members["reasoning_content"] = message.reasoning;
    if (!message.call_id.empty()) members["tool_call_id"] = message.call_id;
    boost::json::array calls;
    for (const tool_call& call : message.calls) {
      const boost::json::object function{{"name", call.name}, {"arguments", call.arguments}};
      calls.push_back(boost::json::object{{"id", call.id}, {"type", "function"}, {"function", function}});
    }
    if (!calls.empty()) members["tool_calls"] = std::move(calls);
    array::push_back(std::move(members));
  }

  /// Returns the part that shows it, for the content of a user's or a tool's message.
  boost::json::object attach(attached_picture added) {
    pictures.push_back(std::move(added));
    return part_for(pictures.size() - 1);
  }

  static boost::json::object part_for(std::size_t picture) { return {{"type", "image"}, {"picture", picture}}; }

  std::vector<attached_picture> pictures;
};

}  // namespace moraine

/// Boost's template would otherwise be preferred to its function for arrays, and does not compile for this type.
template <>
inline std::string boost::json::serialize(const moraine::message_list& t, const serialize_options& opts) {
  return serialize(static_cast<const array&>(t), opts);
}
