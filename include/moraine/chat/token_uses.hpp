// What a vocabulary's tokens mean in a chat syntax.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/text/blanks.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine::detail {

class token_uses {
 public:
  token_uses(tokenizer vocabulary, const token_roles& roles)
      : vocabulary_(std::move(vocabulary)),
        markers_(ids_of(roles.markers)),
        has_all_markers_(markers_.size() == roles.markers.size()),
        call_markers_(ids_of(roles.call_markers)),
        turn_ends_(ids_of(roles.turn_ends)),
        stops_(ids_of(roles.stops)) {
    stops_.insert(stops_.end(), vocabulary_.end_tokens().begin(), vocabulary_.end_tokens().end());
    std::erase_if(stops_, [&](token id) { return has(turn_ends_, id); });
    std::ranges::sort(stops_);
    stops_.erase(std::unique(stops_.begin(), stops_.end()), stops_.end());
  }

  /// The tokens that end an answer, ascending.
  const std::vector<token>& stops() const { return stops_; }
  bool is_stop(token id) const { return has(stops_, id); }
  bool is_marker(token id) const { return has(markers_, id); }
  bool has_all_markers() const { return has_all_markers_; }
  bool is_call_marker(token id) const { return has(call_markers_, id); }

  /// The one token that spells this, if there is one.
  std::optional<token> id_of(std::string_view name) const {
    const auto ids = vocabulary_.encode(marked_text::trusted(std::string(name)));
    return ids.size() == 1 && vocabulary_.bytes(ids[0]) == name ? std::optional(ids[0]) : std::nullopt;
  }

  /// Only a template can write an end token, and text never merges across one. So a turn ends after each, or after the
  /// white space that leads from it to the next control token, and the tokens so far do not depend on what follows.
  std::vector<int> turn_boundaries(std::span<const token> prompt) const {
    const auto is_space = [&](token id) { return without_trailing_blanks(vocabulary_.bytes(id)).empty(); };
    std::vector<int> ends;
    for (auto at = prompt.begin(); at != prompt.end();) {
      if (const token id = *at++; !is_stop(id) && !has(turn_ends_, id)) continue;
      const auto next = std::find_if_not(at, prompt.end(), is_space);
      if (next == prompt.end()) break;
      ends.push_back(static_cast<int>((vocabulary_.is_control(*next) ? next : at) - prompt.begin()));
    }
    return ends;
  }

 private:
  static bool has(const std::vector<token>& ids, token id) { return std::ranges::find(ids, id) != ids.end(); }

  std::vector<token> ids_of(const std::vector<std::string_view>& names) const {
    std::vector<token> ids;
    for (const std::string_view name : names) {
      if (const auto id = id_of(name)) ids.push_back(*id);
    }
    return ids;
  }

  tokenizer vocabulary_;
  std::vector<token> markers_;
  bool has_all_markers_;
  std::vector<token> call_markers_;
  std::vector<token> turn_ends_;
  std::vector<token> stops_;
};

}  // namespace moraine::detail
