// A JSON document whose long lists are written only as the client takes them.
#pragma once

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "api/ids.hpp"
#include "api/outcome.hpp"

namespace moraine::server {

/// As a tree, the scores of one token take 10 KB. A whole context of them would take gigabytes.
class lazy_json {
 public:
  using element_maker = std::function<boost::json::value(std::size_t index)>;

  /// Stands for the list in the document. `element` is called once for each index, in order.
  boost::json::value list(std::size_t size, element_maker element) {
    constexpr std::size_t short_list = 16;
    if (size <= short_list) {
      boost::json::array whole;
      for (std::size_t i = 0; i < size; ++i) whole.push_back(element(i));
      return whole;
    }
    if (mark_.empty()) mark_ = random_id("");  // So that no text in the document can pass for it.
    lists_.emplace_back(size, std::move(element));
    return boost::json::string(mark_ + std::to_string(lists_.size() - 1));
  }

  body_source write(const boost::json::value& document) && {
    text_ = boost::json::serialize(document);
    return [self = std::move(*this)]() mutable { return self.next_piece(); };
  }

 private:
  std::string next_piece() {
    if (open_) {
      const auto& [size, element] = lists_[*open_];
      if (index_ == size) {
        open_.reset();
        return "]";
      }
      const char* before = index_ == 0 ? "[" : ",";
      return before + boost::json::serialize(element(index_++));
    }
    const std::size_t start = std::exchange(written_, text_.size());
    const std::size_t mark = mark_.empty() ? text_.npos : text_.find(mark_, start);
    if (mark == text_.npos) return text_.substr(start);
    written_ = text_.find('"', mark) + 1;
    open_ = std::stoul(text_.substr(mark + mark_.size(), written_ - mark - mark_.size()));
    index_ = 0;
    return text_.substr(start, mark - 1 - start);  // Never empty: a list is not the whole document.
  }

  std::string mark_;
  std::vector<std::pair<std::size_t, element_maker>> lists_;
  std::string text_;
  std::size_t written_ = 0, index_ = 0;
  std::optional<std::size_t> open_;
};

}  // namespace moraine::server
