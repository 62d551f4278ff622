// Turns a client's history into the engine's messages.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/content.hpp"

namespace moraine::server {

/// A client sends its history again on every turn, so one refusal would repeat for ever. So next to nothing in it is
/// refused, but for an attachment that the newest question is about.
class transcript {
 public:
  explicit transcript(prompt_budget& budget, bool reads_pictures = false)
      : budget_(budget), content_(budget, reads_pictures) {}

  /// Carries on from what `messages` gave.
  void resume(boost::json::array earlier, const std::vector<attached_picture>& pictures);

  /// A message's `role`, with `developer` as `system` and `function` as `tool`. Only an unknown one is refused.
  static std::string role_of(const fields& message);

  /// Starts an empty message. Otherwise what is added joins the last one, if that has the same role.
  boost::json::object& begin(std::string_view role);

  /// A message in the form of any API. `between` parts its blocks.
  void add_message(const fields& message, std::string_view between = between_blocks);

  /// `content` is a string, a block, a list of those, or null. `field` is its path in the request.
  void add(std::string_view role, const boost::json::value* content, std::string_view between = between_blocks,
           const std::string& field = "input");

  /// The same, of what a tool has returned.
  void add_result(std::string_view id, const boost::json::value* content, const std::string& field,
                  bool failed = false);

  // These take text that `content()` has read.
  void say(std::string_view role, std::string_view text, std::string_view between = between_blocks);
  void reason(std::string_view text);
  void result(std::string_view id, std::string_view text, bool failed = false);

  /// Reasoning that may have been sealed, here or by another server.
  void reason(std::string_view text, std::string_view sealed);

  /// `arguments` is an object, the JSON of one, or whatever else the client has kept.
  void call(std::string_view id, std::string_view name, const boost::json::value* arguments);

  content_reader& content() { return content_; }

  /// For `conversation::messages`. `continued`: a last message of the assistant's is no answer yet.
  /// Throws `bad_request` if the user's newest message has an attachment that cannot be read, or the newest results
  /// have such a picture, and no answer follows.
  message_list messages(bool continued = false) &&;

 private:
  struct attachment {
    content_reader::loss lost;
    std::size_t place;  ///< Of the first message after it.
  };

  boost::json::object& turn(std::string_view role);
  void add_block(std::string_view role, const boost::json::value& value, std::string_view between,
                 const std::string& field);
  void add_images(std::string_view role, const fields& message);
  void start_question();
  void add_reasoning(const fields& message);
  void add_calls(const boost::json::value* calls);
  boost::json::object arguments_of(const boost::json::value* given);

  prompt_budget& budget_;
  content_reader content_;
  boost::json::array messages_;
  std::optional<attachment> unread_;
  std::size_t older_pictures_ = 0;  ///< Those before the user's newest message.
};

/// The object that `text` spells in JSON, or else one that holds the text.
boost::json::object call_arguments(std::string_view text);

}  // namespace moraine::server
