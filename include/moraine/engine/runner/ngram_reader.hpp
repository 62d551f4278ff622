// Reads rows of the n-gram table, which stays in the file.
#pragma once

#include <stop_token>
#include <vector>

#include "moraine/model/inputs.hpp"

namespace moraine::detail {

class ngram_reader {
 public:
  ngram_reader(const gguf::model& file, const gguf::tensor& table, const ngram_config& config)
      : file_(file), table_(table), c_(config) {}

  /// Asks the system for many rows at once, so that the disk has a deep queue and a head start.
  void prefetch(std::span<const std::uint64_t> rows, const std::stop_token& stop = {}) const {
    const std::uint64_t bytes = table_.bytes / table_.shape[1];
    for (auto row = rows.begin(); row != rows.end() && !stop.stop_requested(); ++row) {
      if (!held(*row)) file_.prefetch(table_, *row * bytes, bytes);
    }
  }

  void prefetch(ngram_window window, std::span<const token> tokens, const std::stop_token& stop) const {
    std::vector<std::uint64_t> rows(c_.heads());
    for (auto next = tokens.begin(); next != tokens.end() && !stop.stop_requested(); ++next) {
      window.advance(c_, *next, rows);
      prefetch(rows);
    }
  }

  /// Any number of threads may do this at once.
  void read(std::span<const std::uint64_t> rows, float* out) const {
    for (const std::uint64_t row : rows) {
      if (const float* values = held(row)) {
        std::copy_n(values, c_.row_width, out);
      } else {
        read_row(file_, table_, row, std::span(out, c_.row_width));
      }
      out += c_.row_width;
    }
  }

  /// Reads the rows of a token that the next window may have, and keeps them until `forget`.
  void read_early(ngram_window& window, token next) {
    rows_.resize(c_.heads());
    window.advance(c_, next, rows_);
    early_values_.resize((early_rows_.size() + rows_.size()) * c_.row_width);
    prefetch(rows_);
    read(rows_, &early_values_[early_rows_.size() * c_.row_width]);
    early_rows_.insert(early_rows_.end(), rows_.begin(), rows_.end());
  }

  void forget() { early_rows_.clear(); }

 private:
  const float* held(std::uint64_t row) const {
    const auto found = std::ranges::find(early_rows_, row);
    return found == early_rows_.end() ? nullptr : &early_values_[at(found - early_rows_.begin(), c_.row_width)];
  }

  const gguf::model& file_;
  const gguf::tensor& table_;
  const ngram_config& c_;
  std::vector<std::uint64_t> rows_, early_rows_;
  std::vector<float> early_values_;
};

}  // namespace moraine::detail
