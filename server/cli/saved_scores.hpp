// The file in which `moraine perplexity` keeps one run's probabilities for another. All numbers are little-endian:
//   "MRNSCORE", u32 version, u32 vocabulary
//   for each chunk:  u32 count, i32 tokens[count]
//     for each scored token:  i32 likeliest, f32 log-probability of the true token, u16 surprise[vocabulary]
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/os/file.hpp"

namespace moraine::server {

/// What a model expected at one place.
struct saved_row {
  static constexpr double steps_per_nat = 2048;  ///< Rounding to these adds about 1e-8 to a divergence.

  token likeliest = 0;
  float true_logprob = 0;
  std::vector<std::uint16_t> surprise{};  ///< How far each logit is below the largest, in steps.
};

struct scores_header {
  std::array<char, 8> mark{'M', 'R', 'N', 'S', 'C', 'O', 'R', 'E'};
  std::uint32_t version = 1, vocabulary = 0;
};

class scores_writer {
 public:
  scores_writer(const std::filesystem::path& path, int vocabulary) : file_(path, detail::os::readers::owner) {
    put(scores_header{.vocabulary = static_cast<std::uint32_t>(vocabulary)});
  }

  void begin_chunk(std::span<const token> tokens) {
    put(static_cast<std::uint32_t>(tokens.size()));
    file_.append(std::as_bytes(tokens));
  }

  void add(const saved_row& row) {
    put(row.likeliest);
    put(row.true_logprob);
    file_.append(std::as_bytes(std::span(row.surprise)));
  }

  void commit() { file_.commit(); }

 private:
  void put(const auto& value) { file_.append(std::as_bytes(std::span(&value, 1))); }

  detail::os::output_file file_;
};

class scores_reader {
 public:
  explicit scores_reader(const std::filesystem::path& path) : file_(path) {
    if (file_.size() >= sizeof header_) take(header_);
    if (header_.mark != scores_header().mark || header_.vocabulary == 0) {
      refuse("is not a file of `moraine perplexity --save`; score the other model with that first");
    }
    if (header_.version != scores_header().version) refuse("a newer Moraine wrote it");
  }

  void check_vocabulary(int size) const {
    if (std::cmp_equal(header_.vocabulary, size)) return;
    refuse(detail::message("its model has ", header_.vocabulary, " tokens, and this one has ", size));
  }

  bool at_end() const { return offset_ == file_.size(); }

  void begin_chunk(std::span<const token> tokens) {
    std::uint32_t count = 0;
    take(count);
    std::vector<token> saved(count == tokens.size() ? count : 0);
    fill(std::as_writable_bytes(std::span(saved)));
    if (!std::ranges::equal(saved, tokens)) refuse("was made with another text, --context or tokenizer");
  }

  void next(saved_row& row) {
    take(row.likeliest);
    take(row.true_logprob);
    row.surprise.resize(header_.vocabulary);
    fill(std::as_writable_bytes(std::span(row.surprise)));
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const { throw error(file_.path().string() + ": " + reason); }

  void take(auto& value) { fill(std::as_writable_bytes(std::span(&value, 1))); }

  void fill(std::span<std::byte> bytes) {
    file_.read_at(offset_, bytes);
    offset_ += bytes.size();
  }

  detail::os::file file_;
  std::uint64_t offset_ = 0;
  scores_header header_;
};

}  // namespace moraine::server
