// A text file of any length as chunks of tokens, with only a block of it in memory.
#pragma once

#include <boost/algorithm/string/replace.hpp>
#include <deque>

#include "moraine/core/byte_order_mark.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/os/file.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {

class text_chunks {
 public:
  text_chunks(const detail::os::file& text, const engine& model) : text_(text), model_(model) {}

  /// Begins with the model's BOS, if it uses one. Shorter than `size` only at the end of the text.
  std::vector<token> next(std::size_t size) {
    std::vector<token> chunk = model_.tokenize("", {.add_bos = true});
    while (chunk.size() + tokens_.size() < size && offset_ < text_.size()) read_block();
    const auto end = tokens_.begin() + static_cast<std::ptrdiff_t>(std::min(size - chunk.size(), tokens_.size()));
    chunk.insert(chunk.end(), tokens_.begin(), end);
    tokens_.erase(tokens_.begin(), end);
    return chunk;
  }

  /// Of the text, about this much has been given out.
  double share() const {
    if (tokens_read_ == 0) return 0;
    return (1 - static_cast<double>(tokens_.size()) / static_cast<double>(tokens_read_)) *
           static_cast<double>(offset_) / static_cast<double>(text_.size());
  }

 private:
  static constexpr std::uint64_t block_bytes = 64 * 1024;

  void read_block() {
    std::string bytes(std::min(block_bytes, text_.size() - offset_), '\0');
    text_.read_at(offset_, std::as_writable_bytes(std::span(bytes)));
    held_ += characters_.push(offset_ == 0 ? without_bom(bytes) : std::string_view(bytes));
    offset_ += bytes.size();
    const bool is_last = offset_ == text_.size();
    if (is_last) held_ += characters_.finish();

    const std::size_t cut = is_last ? held_.size() : last_break();
    const std::string ready = boost::replace_all_copy(held_.substr(0, cut), "\r\n", "\n");
    held_.erase(0, cut);
    const std::vector<token> more = model_.tokenize(ready, {.parse_special = false});
    tokens_.insert(tokens_.end(), more.begin(), more.end());
    tokens_read_ += more.size();
  }

  /// No token reaches from a word into the space after it. A block without such a place is cut at its end.
  std::size_t last_break() const {
    for (std::size_t space = held_.rfind(' '); space != held_.npos && space > 0; space = held_.rfind(' ', space - 1)) {
      if (static_cast<unsigned char>(held_[space - 1]) > ' ') return space;
    }
    return held_.size() - (held_.ends_with('\r') ? 1 : 0);
  }

  const detail::os::file& text_;
  const engine& model_;
  std::uint64_t offset_ = 0, tokens_read_ = 0;
  detail::utf8_stream characters_;
  std::string held_;
  std::deque<token> tokens_;
};

}  // namespace moraine::server
