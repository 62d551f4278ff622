#pragma once

#include <algorithm>
#include <utility>

#include "moraine/text/string_watcher.hpp"

namespace moraine::detail {

std::size_t string_watcher::pattern::advance(std::size_t length, char next) const {
  while (length > 0 && text[length] != next) length = border[length - 1];
  return text[length] == next ? length + 1 : 0;
}

string_watcher::string_watcher(std::vector<std::string> strings) {
  for (std::string& text : strings) {
    if (text.empty()) continue;
    pattern& added = patterns_.emplace_back();
    added.text = std::move(text);
    added.border.resize(added.text.size());
    for (std::size_t i = 1; i < added.text.size(); ++i) {
      added.border[i] = added.advance(added.border[i - 1], added.text[i]);
    }
  }
}

std::string_view string_watcher::push(std::string_view text, std::string& out) {
  std::size_t used = 0;
  for (; used < text.size() && !found_; ++used) {
    std::size_t longest = 0;
    for (std::size_t i = 0; i < patterns_.size(); ++i) {
      pattern& each = patterns_[i];
      each.matched = each.advance(each.matched, text[used]);
      if (each.matched == each.text.size() && each.matched > longest) {
        longest = each.matched;
        found_ = i;
      }
    }
  }
  if (used == 0) return text;

  held_ += text.substr(0, used);
  if (found_) {
    out.append(held_, 0, held_.size() - patterns_[*found_].text.size());
    held_.clear();
  } else {
    std::size_t keep = 0;
    for (const pattern& each : patterns_) keep = std::max(keep, each.matched);
    out.append(held_, 0, held_.size() - keep);
    held_.erase(0, held_.size() - keep);
  }
  return text.substr(used);
}

void string_watcher::finish(std::string& out) {
  out += std::exchange(held_, {});
  for (pattern& each : patterns_) each.matched = 0;
}

std::optional<std::string_view> string_watcher::found() const {
  if (!found_) return std::nullopt;
  return patterns_[*found_].text;
}

}  // namespace moraine::detail
