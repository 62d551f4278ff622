// A runner that computes nothing: a test says what follows each sequence.
#pragma once

#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <stdexcept>
#include <vector>

#include "moraine/core/mailbox.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/engine/runner/sequence_memory.hpp"

namespace moraine::test {

/// Belongs to the engine's thread while a job runs.
struct script {
  static constexpr token not_a_number = -1;

  /// The likeliest token after these, or `not_a_number`.
  std::function<token(std::span<const token> seen)> next = [](auto seen) { return seen.back() + 1; };
  /// Runs at the start of each step, and may wait or throw.
  std::function<void(const detail::step_hooks&)> before_step = [](const auto&) {};

  std::vector<int> steps;   ///< The tokens in each.
  std::vector<int> widths;  ///< The sequences in each.
  std::vector<token> announced;
  int opened = 0;
  int closed = 0;

  std::uint64_t state_bytes = 5000;  ///< A multiple of 8. With 0 the model is not recurrent.
};

/// Throws `logic_error` at a caller that breaks the rules of `runner`. Its pages hold a mark of each token, with its
/// picture and rope position, and its state a hash of those. Each step checks both.
class scripted_runner final : public detail::runner, detail::sequence_memory {
 public:
  scripted_runner(script& lines, plan chosen)
      : script_(lines),
        plan_(std::move(chosen)),
        sequences_(plan_.sequences),
        pool_(plan_.sequences, detail::pool_pages(plan_.context, plan_.sequences)),
        kv_(pool_.free_pages()) {}

  int open() override {
    const auto unused = std::ranges::find_if(sequences_, [](const auto& each) { return !each; });
    require(unused != sequences_.end(), "too many sequences");
    unused->emplace().state.resize(script_.state_bytes / 8);
    ++script_.opened;
    return static_cast<int>(unused - sequences_.begin());
  }

  void close(int number) override {
    require(sequences_.at(number).has_value(), "not open");
    sequences_[number].reset();
    pool_.release(number);
    ++script_.closed;
  }

  detail::sequence_memory* memory() override { return this; }

  /// These tell the moment at which they were asked.
  std::vector<int> expert_ranking() const override { return script_.steps; }
  expert_map experts() const override { return {.layers = static_cast<int>(script_.steps.size())}; }

  bool step(std::span<const detail::segment> segments, const detail::step_hooks& hooks) override {
    int rows = 0;
    for (const auto& each : segments) {
      sequence& own = sequences_.at(each.sequence).value();
      const int count = static_cast<int>(each.tokens.size()), end = static_cast<int>(own.seen.size()) + count;
      require(!std::exchange(own.abandoned, true), "a step after an abandoned one");
      require(count > 0 && each.logit_rows <= count, "a bad segment");
      require(end <= plan_.context, "past the context");
      require(pool_.missing(each.sequence, end) <= pool_.free_pages(), "the pool is full");
      pool_.grow(each.sequence, end);
      check_memory(each.sequence);
      rows += count;
      script_.announced.insert(script_.announced.end(), each.upcoming.begin(), each.upcoming.end());
    }
    require(rows <= (segments.size() > 1 ? detail::max_step_rows : plan_.span), "too many tokens");
    script_.steps.push_back(rows);
    script_.widths.push_back(static_cast<int>(segments.size()));
    script_.before_step(hooks);
    if (hooks.cancelled && hooks.cancelled()) return false;
    for (int s = 0; s < std::ssize(segments); ++s) append(s, segments[s], hooks);
    return true;
  }

 private:
  using page = std::array<token, detail::page_tokens>;

  struct sequence {
    std::vector<token> seen, marks;
    std::vector<std::uint64_t> state;
    std::uint64_t hash = 0;
    bool abandoned = false;

    void read(token next, std::span<const detail::media_range> media) {
      const int place = static_cast<int>(seen.size());
      token mark = next - 1000 * detail::rope_at(media, place).shift;
      for (const auto& each : media)
        mark += each.first <= place && place < each.first + each.count ? each.content.back() << 22 : 0;
      seen.push_back(next);
      marks.push_back(mark);
      hash = (hash + mark + 1) * 0x9e3779b97f4a7c15;
    }

    std::vector<std::uint64_t> due_state() const {
      std::vector<std::uint64_t> due(state.size());
      for (std::size_t i = 0; i < due.size(); ++i) due[i] = hash * (2 * i + 1);
      return due;
    }
  };

  static void require(bool kept, const char* rule) {
    if (!kept) throw std::logic_error(rule);
  }

  token& entry(int number, std::size_t position) {
    return kv_[pool_.pages_of(number)[position / detail::page_tokens]][position % detail::page_tokens];
  }

  void check_memory(int number) {
    const sequence& own = *sequences_[number];
    require(own.state == own.due_state(), "the state of other tokens");
    for (std::size_t i = 0; i < own.seen.size(); ++i)
      require(entry(number, i) == own.marks[i], "the KV of other tokens");
  }

  void append(int index, const detail::segment& given, const detail::step_hooks& hooks) {
    sequence& own = *sequences_[given.sequence];
    const int count = static_cast<int>(given.tokens.size());
    auto save = given.saves.begin();
    for (int i = 0; i < count; ++i) {
      own.read(given.tokens[i], given.media);
      entry(given.sequence, own.seen.size() - 1) = own.marks.back();
      for (; save != given.saves.end() && save->after == i + 1; ++save) {
        const auto state = own.due_state();
        save->to_ram.for_range(0, script_.state_bytes,
                               [&](std::byte* to, auto done, auto bytes) { std::memcpy(to, &state[done / 8], bytes); });
      }
      if (i >= count - given.logit_rows) hooks.logits(index, i, logits_for(script_.next(own.seen)));
    }
    require(save == given.saves.end(), "a bad save point");
    own.state = own.due_state();
    own.abandoned = false;
  }

  std::vector<float> logits_for(token likeliest) const {
    std::vector<float> logits(plan_.vocabulary);
    if (likeliest == script::not_a_number) {
      logits.back() = std::numeric_limits<float>::quiet_NaN();
    } else {
      logits.at(likeliest) = 10;
    }
    return logits;
  }

  detail::sequence_bytes bytes() const override { return {script_.state_bytes, sizeof(page)}; }
  detail::page_pool& pages() override { return pool_; }
  std::shared_ptr<std::byte> pin(std::span<std::byte> /*ram*/) override { return {}; }

  void adopt(int number, const detail::prompt_view& text, std::span<const std::int32_t> pages) override {
    for (const token id : text.tokens) sequences_[number]->read(id, text.media);
    pool_.append(number, pages);
  }

  std::span<std::byte> state_of(int number) { return std::as_writable_bytes(std::span(sequences_[number]->state)); }

  void read_state(int number, std::uint64_t offset, std::span<std::byte> into) override {
    std::ranges::copy(state_of(number).subspan(offset, into.size()), into.begin());
  }
  void write_state(int number, std::uint64_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, state_of(number).subspan(offset).begin());
  }
  void read_page(int number, std::byte* into) override { std::memcpy(into, &kv_.at(number), sizeof(page)); }
  void write_page(int number, const std::byte* from) override { std::memcpy(&kv_.at(number), from, sizeof(page)); }
  void copy_page(int from, int to) override { kv_.at(to) = kv_.at(from); }
  void wait() override {}

  script& script_;
  plan plan_;
  std::vector<std::optional<sequence>> sequences_;
  detail::page_pool pool_;
  std::vector<page> kv_;
};

}  // namespace moraine::test
