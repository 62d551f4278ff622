// A custom tool takes raw text, which the model writes as the one argument of a function.
#pragma once

#include <string>
#include <string_view>

#include "api/body.hpp"
#include "api/toolbox.hpp"

namespace moraine::server::responses {

/// Takes that text out of a call's JSON while it grows.
class custom_input {
 public:
  /// `json` is all of it so far. Returns the text that has become certain.
  std::string more(std::string_view json) {
    if (read_ == 0) read_ = start_of_text(json);
    if (read_ == 0) return "";
    std::size_t end = read_;
    while (end < json.size() && json[end] != '"' && end + unit_size(json.substr(end)) <= json.size()) {
      end += unit_size(json.substr(end));
    }
    const auto piece = parse_object(detail::message(R"({"":")", json.substr(read_, end - read_), "\"}"));
    if (!piece) return "";
    read_ = end;
    const std::string_view added = piece->at("").as_string();
    text_ += added;
    return std::string(added);
  }

  const std::string& so_far() const { return text_; }

  /// Of a complete call. A model may have given its one argument another name.
  static std::string whole(std::string_view json) {
    const auto arguments = parse_object(json);
    const boost::json::value* text = arguments ? arguments->if_contains(tool::custom_argument) : nullptr;
    if (!text && arguments && arguments->size() == 1) text = &arguments->begin()->value();
    return std::string(text && text->is_string() ? std::string_view(text->get_string()) : json);
  }

 private:
  /// 0 unless `json` opens with that argument's string.
  static std::size_t start_of_text(std::string_view json) {
    std::size_t at = 0;
    for (const std::string& part :
         {std::string("{"), detail::message('"', tool::custom_argument, '"'), std::string(":"), std::string("\"")}) {
      at = json.find_first_not_of(" \t\r\n", at);
      if (at == json.npos || !json.substr(at).starts_with(part)) return 0;
      at += part.size();
    }
    return at;
  }

  /// Of the byte, escape or pair of surrogates at the start of `json`.
  static std::size_t unit_size(std::string_view json) {
    if (!json.starts_with('\\')) return 1;
    if (!json.starts_with("\\u")) return 2;
    const bool leads = json.size() > 3 && (json[2] == 'd' || json[2] == 'D') &&
                       std::string_view("89abAB").find(json[3]) != std::string_view::npos;
    const std::string_view next = leads && json.size() > 6 ? json.substr(6, 2) : "";
    return leads && std::string_view("\\u").starts_with(next) ? 12 : 6;
  }

  std::size_t read_ = 0;
  std::string text_;
};

}  // namespace moraine::server::responses
