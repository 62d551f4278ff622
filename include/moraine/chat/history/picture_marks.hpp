// What stands for a picture in a turn's text while the history is rewritten. A mark is trusted, so no user can type
// one.
#pragma once

#include <boost/json/value.hpp>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

struct picture_mark {
  static constexpr std::string_view edge = "\uE001";  ///< Of private use. The number stands between two.

  byte_range place;
  std::size_t number;  ///< Among the conversation's pictures.

  static void append(marked_text& text, std::size_t number) {
    text.append(std::string(edge) + std::to_string(number) + std::string(edge));
  }

  static std::vector<picture_mark> all_in(const marked_text& text) {
    const std::vector<byte_range> edges = text.find_trusted(edge);
    std::vector<picture_mark> marks;
    for (std::size_t i = 0; i + 1 < edges.size(); i += 2) {
      picture_mark mark{{edges[i].begin, edges[i + 1].end}, 0};
      std::from_chars(&text.text()[edges[i].end], &text.text()[edges[i + 1].begin], mark.number);
      marks.push_back(mark);
    }
    return marks;
  }
};

/// The content as a list of parts, with {type: "image"} for each mark.
inline boost::json::array content_parts(const marked_text& content) {
  boost::json::array parts;
  std::size_t begin = 0;
  const auto add_text = [&](std::size_t end) {
    const auto text = std::string_view(content.text()).substr(begin, end - begin);
    parts.push_back(boost::json::object{{"type", "text"}, {"text", text}});
  };
  for (const picture_mark& mark : picture_mark::all_in(content)) {
    if (mark.place.begin > begin) add_text(mark.place.begin);
    parts.push_back(boost::json::object{{"type", "image"}});
    begin = mark.place.end;
  }
  if (begin < content.size() || parts.empty()) add_text(content.size());
  return parts;
}

}  // namespace moraine::detail
