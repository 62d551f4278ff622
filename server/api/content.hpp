// The text that a model reads for the parts of a message.
#pragma once

#include <boost/json/value.hpp>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "api/body.hpp"
#include "api/fields.hpp"

namespace moraine::server {

inline constexpr std::string_view between_blocks = "\n\n";

/// `Text` is a string of the standard library or of JSON.
template <class Text>
void join(Text& whole, std::string_view more, std::string_view between) {
  if (!whole.empty() && !more.empty()) whole.append(between);
  whole.append(more);
}

/// Text and text files are read. What a text model cannot read becomes a note, and anything else is shown as its JSON.
/// The parts of all three APIs are understood in each, since routers mix them. Everything is charged to the budget.
class content_reader {
 public:
  explicit content_reader(prompt_budget& budget) : budget_(budget) {}

  /// `content` is a string, a part, a list of those, or null.
  std::string text_of(const boost::json::value* content, std::string_view between = between_blocks);

  /// The object, less the members `skipped` and those that only its vendor can read, and with notes for attachments.
  boost::json::object readable(const fields& whole, std::initializer_list<std::string_view> skipped = {});

  std::string take(std::string_view text);

  /// The note for `what`, such as "An image". The log gets it too.
  std::string leave_out(std::string_view what, std::string_view why = "this model reads only text");

  /// Only for the log.
  void pass_over(std::string_view what);

  /// The first thing that was left out since the last call.
  std::optional<std::string> take_unread() { return std::exchange(unread_, std::nullopt); }

  void log_losses() const;

 private:
  std::string part_text(const fields& part);
  std::optional<std::string> attachment_text(const fields& part);
  std::string document_text(const fields& part);
  boost::json::value readable_value(const boost::json::value& value);

  prompt_budget& budget_;
  std::optional<std::string> unread_;
  std::string losses_;
};

}  // namespace moraine::server
