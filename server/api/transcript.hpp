// Turns a client's history into the engine's messages.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "api/fields.hpp"

namespace moraine::server {

/// A client sends its history again on every turn, so one refusal would repeat for ever. So what a
/// text model cannot read becomes a note. The blocks of all three APIs are understood in each, since routers mix them.
class transcript {
 public:
  static constexpr std::string_view between_blocks = "\n\n";

  transcript() = default;

  /// Carries on from what `messages` gave.
  explicit transcript(boost::json::array earlier) : messages_(std::move(earlier)) {}

  /// A message's `role`, with `developer` as `system` and `function` as `tool`. Only an unknown one is refused.
  static std::string role_of(const fields& message);

  /// A message's `content`, which may be null. A user's message that has none at all is a mistake in a program.
  static const boost::json::value* content_of(const fields& message);

  /// Starts an empty message. Otherwise what is added joins the last one, if that has the same role.
  boost::json::object& begin(std::string_view role);

  /// `content` is a string, a block, a list of those, or null.
  void add(std::string_view role, const boost::json::value* content, std::string_view between = between_blocks);
  void say(std::string_view role, std::string_view text, std::string_view between = between_blocks);
  void reason(std::string_view text);

  /// `arguments` is an object, the JSON of one, or whatever else the client has kept.
  void call(std::string_view id, std::string_view name, const boost::json::value* arguments);
  void result(std::string_view id, const boost::json::value* content, bool failed = false);

  /// For `conversation::messages`.
  boost::json::array messages() && { return std::move(messages_); }

  /// The text in `content`, with notes for the rest.
  static std::string text_of(const boost::json::value* content, std::string_view between = between_blocks);

 private:
  boost::json::object& turn(std::string_view role);
  void add_block(std::string_view role, const boost::json::value& value, std::string_view between);

  boost::json::array messages_;
};

/// The object that `text` spells in JSON, or else one that holds the text.
boost::json::object call_arguments(std::string_view text);

}  // namespace moraine::server
