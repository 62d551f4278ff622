// The open sequences, and how a step's segments become rows and batches.
#pragma once

#include "moraine/engine/runner/runner.hpp"
#include "moraine/memory/page_pool.hpp"
#include "moraine/model/forward.hpp"
#include "moraine/model/inputs.hpp"

namespace moraine::detail {

/// What every stage needs to know of one step.
struct step_layout {
  struct new_pages {
    int sequence, first;
  };
  struct page_copy {
    int from, to;
  };

  std::vector<row_info> rows;
  std::vector<token> tokens;
  std::vector<std::uint64_t> table_rows;  ///< (rows, n-gram heads)
  std::vector<pass_batch> batches;
  std::vector<row_range> logits;
  page_extent pages;
  std::vector<new_pages> grown;
  bool tentative = false;
  std::vector<page_copy> copies;  ///< After the step: a page that is only partly a saved copy's cannot be shared.
};

class sequence_set {
 public:
  sequence_set(const model_config& config, sequence_limits lengths, pass_limits limits)
      : c_(config),
        lengths_(lengths),
        limits_(limits),
        pages_(lengths.sequences, lengths.pages()),
        sequences_(lengths.sequences) {}

  std::span<const std::int32_t> pages_of(int number) const { return pages_.pages_of(number); }

  page_pool& pages() { return pages_; }
  ngram_window window_of(int number) { return find(number).window; }
  int length_of(int number) { return find(number).length; }

  /// Fills in where rope puts a row, by the media of its sequence.
  void place(row_info& row) const {
    const auto& media = sequences_[row.sequence]->media;
    if (media.empty()) return;
    row.rope = rope_at(media, row.position);
    row.block_rope = rope_at(media, row.position >> block_shift_ << block_shift_);
  }

  int open() {
    const auto unused = std::ranges::find_if(sequences_, [](const auto& each) { return !each; });
    if (unused == sequences_.end()) throw error(message("the plan allows ", lengths_.sequences, " open sequences"));
    *unused = sequence{0, ngram_window(c_.ngrams.reset)};
    return static_cast<int>(unused - sequences_.begin());
  }

  void close(int number) {
    find(number);
    pages_.release(number);
    sequences_[number].reset();
  }

  void adopt(int number, const prompt_view& text, std::span<const std::int32_t> pages) {
    auto& state = find(number);
    state.length = text.size();
    state.media.assign(text.media.begin(), text.media.end());
    for (const token id : text.tokens.last(std::min(state.length, c_.ngrams.order))) state.window.pass(id);
    pages_.append(number, pages);
  }

  /// Throws unless the segments make a step. Returns its rows.
  int check(std::span<const segment> segments) {
    std::int64_t rows = 0;
    int new_pages = 0;
    std::vector<int> named;
    for (const auto& each : segments) {
      const auto count = std::ssize(each.tokens);
      const int length = find(each.sequence).length;
      if (count == 0 || each.logit_rows < 0 || each.logit_rows > count) throw error("a segment is empty or malformed");
      if (length + count > lengths_.context) {
        throw bad_request("prompt", message(length + count, " tokens exceed the context of ", lengths_.context));
      }
      for (const token id : each.tokens) {
        if (id < 0 || id >= c_.vocabulary)
          throw bad_request("prompt", message("token ", id, " is not in the vocabulary"));
      }
      rows += count;
      new_pages += pages_.missing(each.sequence, length + count);
      named.push_back(each.sequence);
      int earliest = 1;
      for (const auto& save : each.saves) {
        const bool to_ram = !save.to_ram.blocks.empty();
        if (save.after < earliest || save.after > count || (!to_ram && find(save.into).length != 0))
          throw error("a save point is malformed");
        earliest = save.after;
        if (to_ram) continue;
        new_pages += (length + save.after) % page_tokens == 0 ? 0 : 1;
        named.push_back(save.into);
      }
    }
    std::ranges::sort(named);
    if (std::ranges::adjacent_find(named) != named.end()) throw error("a step names a sequence twice");
    if (rows == 0 || rows > std::max(limits_.span, max_step_rows))
      throw error(message("a step cannot have ", rows, " tokens"));
    const auto unfit = [&](const segment& each) { return !each.saves.empty() || find(each.sequence).length == 0; };
    if (std::ranges::any_of(segments, &segment::tentative) &&
        (rows > lengths_.draft_window || rows == 1 || std::ranges::any_of(segments, unfit))) {
      throw error("this step cannot have drafts");
    }
    if (new_pages > pages_.free_pages()) throw bad_request("prompt", "the open sequences have filled the context");
    return static_cast<int>(rows);
  }

  /// Checks the segments, and only then moves the sequences on.
  step_layout advance(std::span<const segment> segments) {
    check(segments);
    step_layout step;
    std::vector<int> filled, written;
    const int lag = c_.has_draft_head() ? 1 : 0;  // The head's entry for a token is made when the next one is read.
    for (const auto& each : segments) {
      const int before = sequences_[each.sequence]->length;
      append(each, step);
      const auto own = pages_of(each.sequence);
      filled.insert(filled.end(), own.begin(), own.begin() + ceil_div(before, page_tokens));
      written.insert(written.end(), own.begin() + std::max(before - lag, 0) / page_tokens, own.end());
      step.pages.limit = std::max(step.pages.limit, std::ranges::max(own) + 1);
    }
    // Only a span copies pages.
    if (std::ssize(step.rows) > max_step_rows) step.pages = {step.pages.limit, runs_of(filled), runs_of(written)};

    // Short runs share one batch, so that they read the weights once.
    const int rows = static_cast<int>(step.rows.size());
    const auto plain = [](const pass_batch& each) { return each.saves.empty() && !each.opens; };
    step.tentative = std::ranges::any_of(segments, &segment::tentative);
    if (rows <= max_step_rows && (segments.size() > 1 || step.tentative) && std::ranges::all_of(step.batches, plain)) {
      const int limit = std::ranges::max(step.batches, {}, &pass_batch::position_limit).position_limit;
      step.batches = {{{0, rows}, limit, false}};
      auto row = step.rows.begin();
      for (const auto& each : segments) {
        const int length = static_cast<int>(each.tokens.size());
        for (int i = 0; i < length; ++i, ++row)
          *row = {row->position, row->sequence, i, length, each.tentative, row->rope, row->block_rope};
      }
    }
    return step;
  }

  /// Takes back all but the first tokens of a tentative segment.
  void keep(const segment& tried, int count) {
    auto& state = *sequences_[tried.sequence];
    state.length -= static_cast<int>(tried.tokens.size()) - count;
    state.window = state.earlier_window;
    for (const token id : tried.tokens.first(count)) state.window.pass(id);
    pages_.shrink(tried.sequence, state.length);
  }

 private:
  struct sequence {
    int length;
    ngram_window window, earlier_window = window;  ///< After and before the last segment.
    std::vector<media_range> media{};
  };

  static std::vector<row_range> runs_of(std::vector<int>& pages) {
    std::ranges::sort(pages);
    std::vector<row_range> runs;
    for (const int page : pages) {
      if (runs.empty() || page > runs.back().first + runs.back().count) runs.push_back({page, 0});
      runs.back().count = page + 1 - runs.back().first;
    }
    return runs;
  }

  sequence& find(int number) {
    if (number < 0 || number >= lengths_.sequences || !sequences_[number]) throw error("that sequence is not open");
    return *sequences_[number];
  }

  /// Cuts a segment into batches, which end at its save points.
  void append(const segment& each, step_layout& step) {
    auto& state = *sequences_[each.sequence];
    const int count = static_cast<int>(each.tokens.size()), heads = c_.ngrams.heads();
    int row = static_cast<int>(step.rows.size());
    step.tokens.insert(step.tokens.end(), each.tokens.begin(), each.tokens.end());
    step.table_rows.resize(step.tokens.size() * heads);
    step.grown.push_back({each.sequence, static_cast<int>(pages_of(each.sequence).size())});
    pages_.grow(each.sequence, state.length + count);
    state.earlier_window = state.window;
    state.media.assign(each.media.begin(), each.media.end());

    auto save = each.saves.begin();
    for (int done = 0; done < count;) {
      const int filled = done % limits_.batch;
      const int rows = std::min(limits_.batch - filled, (save == each.saves.end() ? count : save->after) - done);
      auto& batch = step.batches.emplace_back(pass_batch{{row, rows}, state.length + rows, true});
      batch.opens = state.length == 0 && c_.has_draft_head();
      batch.joins = filled > 0;
      for (int i = 0; i < rows; ++i, ++row, ++done) {
        place(step.rows.emplace_back(row_info{state.length++, each.sequence, i, rows}));
        state.window.advance(c_.ngrams, each.tokens[done], std::span(step.table_rows).subspan(at(row, heads), heads));
      }
      for (; save != each.saves.end() && save->after == done; ++save) {
        batch.saves.push_back({each.sequence, save->into, save->to_ram});
        if (!save->to_ram.blocks.empty()) continue;
        sequences_[save->into] = state;
        pages_.share(each.sequence, save->into, state.length);
        step.grown.push_back({save->into, 0});
        if (state.length % page_tokens == 0) continue;
        step.copies.push_back({pages_of(each.sequence)[state.length / page_tokens], pages_of(save->into).back()});
      }
    }
    // Adjacent rows share one product with the head, whichever sequences they belong to.
    for (int wanted = row - each.logit_rows; wanted < row; ++wanted) {
      const row_range last = step.logits.empty() ? row_range{-1, 0} : step.logits.back();
      if (last.first + last.count != wanted || last.count == logit_batch) step.logits.push_back({wanted, 0});
      ++step.logits.back().count;
    }
  }

  static int block_shift_of(const model_config& c) {
    const auto sparse = std::ranges::find_if(c.layers, &layer_config::sparse);
    return sparse == c.layers.end() ? 0 : sparse->attention.block_shift;
  }

  const model_config& c_;
  int block_shift_ = block_shift_of(c_);  ///< Models whose layers differ in it take no pictures.
  sequence_limits lengths_;
  pass_limits limits_;
  page_pool pages_;
  std::vector<std::optional<sequence>> sequences_;
};

}  // namespace moraine::detail
