// Gives steps their n-gram rows, and paces a prompt by the disk.
#pragma once

#include <boost/scope/scope_exit.hpp>

#include "moraine/engine/runner/sequences.hpp"
#include "moraine/engine/runner/span_cuts.hpp"
#include "moraine/memory/table_reader.hpp"

namespace moraine::detail {

class ngram_rows {
 public:
  ngram_rows(const gguf::model& file, const gguf::tensor& table, const ngram_config& config, span_costs expected)
      : table_(file, table), c_(config), heads_(config.heads()), costs_(expected) {}

  /// Does more rows than a step has by `run(segments, hooks)`: once, or if `may_cut` for each of its spans.
  template <class Run>
  bool step(std::span<const segment> segments, const step_hooks& hooks, sequence_set& sequences, bool may_cut,
            Run run) {
    if (table_.in_ram()) return table_.read_ahead({}), run(segments, hooks);
    table_.read_ahead(rows_for(segments, sequences));
    boost::scope::scope_exit spare_the_disk([&] { table_.read_ahead({}); });
    first_ = 0;
    try {
      const bool done = may_cut && segments.size() == 1 ? run_cut(segments[0], hooks, run) : run(segments, hooks);
      spare_the_disk.set_active(!done);
      return done;
    } catch (const abandoned&) {
      return false;
    }
  }

  /// For `pass::load_ngrams`.
  void load(const step_layout& layout, row_range rows, float* out, cpu::worker_pool& pool, const step_hooks& hooks) {
    const auto own = std::span(layout.table_rows).subspan(rows.first * heads_, rows.count * heads_);
    if (std::ssize(layout.rows) <= max_step_rows) return table_.read(own, out);
    const auto began = clock::now();
    const auto alive = [&] { return !hooks.cancelled || !hooks.cancelled(); };
    if (!table_.await((first_ + rows.first) * heads_, own.size(), alive)) throw abandoned();
    waited_ += seconds_since(began);
    table_.read(own, out, pool);
  }

  /// Caches the rows of a token for each window, which the next step may have.
  void read_early(std::span<ngram_window> windows, std::span<const token> tokens) {
    std::vector<std::uint64_t> rows;
    for (std::size_t i = 0; i < windows.size(); ++i) append(windows[i], tokens.subspan(i, 1), rows);
    table_.read(rows, nullptr);
  }

 private:
  using clock = std::chrono::steady_clock;

  /// Leaves a span that was cancelled while it waited for the disk.
  struct abandoned : std::exception {};

  void append(ngram_window& window, std::span<const token> tokens, std::vector<std::uint64_t>& rows) const {
    std::size_t next = rows.size();
    rows.resize(next + tokens.size() * heads_);
    for (const token each : tokens)
      window.advance(c_, each, std::span(rows).subspan(std::exchange(next, next + heads_), heads_));
  }

  std::vector<std::uint64_t> rows_for(std::span<const segment> segments, sequence_set& sequences) const {
    std::vector<std::uint64_t> rows;
    for (const segment& each : segments) {
      ngram_window window = sequences.window_of(each.sequence);
      append(window, each.tokens, rows);
      if (&each == &segments.back()) append(window, each.upcoming, rows);
    }
    return rows;
  }

  template <class Run>
  bool run_cut(const segment& whole, const step_hooks& hooks, Run run) {
    const auto length = [&](int done) {
      const int left = static_cast<int>(whole.tokens.size()) - done;
      first_ = done;
      if (left <= span_costs::unit) return left;
      return costs_.first_span(left, table_.forecast(done * heads_, left * heads_, span_costs::unit * heads_));
    };
    return step_in_pieces(whole, hooks, length, [&](const segment& piece, const step_hooks& own) {
      const auto began = clock::now();
      waited_ = 0;
      if (!run(std::span(&piece, 1), own)) return false;
      costs_.learn(static_cast<int>(piece.tokens.size()), seconds_since(began) - waited_);
      return true;
    });
  }

  table_reader table_;
  const ngram_config& c_;
  std::size_t heads_;
  span_costs costs_;
  std::size_t first_ = 0;  ///< The tokens of the step that come before the present span.
  double waited_ = 0;      ///< Seconds of that span.
};

}  // namespace moraine::detail
