// What a model reads for the parts of a message.
#pragma once

#include <boost/json/value.hpp>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/body.hpp"
#include "api/fields.hpp"
#include "moraine/chat/message.hpp"

namespace moraine::server {

inline constexpr std::string_view between_blocks = "\n\n";

/// While a history is read, a picture is its number between two of these. No UTF-8 has this byte, so no request does.
inline constexpr char picture_edge = '\xFF';

/// `Text` is a string of the standard library or of JSON. Nothing parts a picture from its neighbours.
template <class Text>
void join(Text& whole, std::string_view more, std::string_view between) {
  if (!whole.empty() && !more.empty() && whole.back() != picture_edge && more.front() != picture_edge)
    whole.append(between);
  whole.append(more);
}

/// The parts of a text that has pictures in it.
boost::json::array with_picture_parts(std::string_view text);

/// Text, text files and pictures are read. What the model cannot read becomes a note, and all else is shown as its
/// JSON. The parts of all three APIs are understood in each, since routers mix them. Everything is charged to the
/// budget.
class content_reader {
 public:
  /// A path in the request, such as `messages[0].content`. Empty where no picture can stand.
  using place = std::string;

  /// Something that was left out.
  struct loss {
    std::string what;
    std::string field{}, fault{};  ///< Of a picture that the model would have read.
  };

  content_reader(prompt_budget& budget, bool reads_pictures) : budget_(budget), reads_pictures_(reads_pictures) {}

  bool reads_pictures() const { return reads_pictures_; }

  /// `content` is a string, a part, a list of those, or null.
  std::string text_of(const boost::json::value* content, std::string_view between = between_blocks,
                      const place& at = {});

  /// What stands for a picture in a text, or a note. `data` is a data URL or plain base64.
  std::string picture_text(std::string_view data, const place& at);

  void add_picture(attached_picture added);
  std::vector<attached_picture>& pictures() { return pictures_; }

  /// The object, less the members `skipped` and those that only its vendor can read, and with notes for attachments.
  boost::json::object readable(const fields& whole, std::initializer_list<std::string_view> skipped = {});

  std::string take(std::string_view text);

  /// The note for `what`, such as "An image". The log gets it too.
  std::string leave_out(std::string_view what, std::string_view why = {});

  /// Only for the log.
  void pass_over(std::string_view what);

  /// The first thing that was left out since the last call.
  std::optional<loss> take_unread() { return std::exchange(unread_, std::nullopt); }

  void log_losses() const;

 private:
  std::string part_text(const fields& part, const place& at);
  std::optional<std::string> attachment_text(const fields& part, const place& at);
  std::string document_text(const fields& part, const place& at);
  boost::json::value readable_value(const boost::json::value& value);

  prompt_budget& budget_;
  bool reads_pictures_;
  std::vector<attached_picture> pictures_;
  std::size_t picture_bytes_ = 0;
  std::optional<loss> unread_;
  std::string losses_;
};

}  // namespace moraine::server
