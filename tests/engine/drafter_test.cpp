// The choice of drafts, on a simulated machine with a simulated clock.
#include "moraine/engine/decode/drafter.hpp"

#include <boost/test/unit_test.hpp>
#include <random>

namespace moraine::detail {
namespace {

struct simulated_clock {
  static inline double elapsed = 0;
  static auto now() { return std::chrono::duration<double>(elapsed); }
};

/// Its text is given. Times are in milliseconds, and scatter by a fifth. A negative chance means no head.
struct machine_model final : runner {
  static constexpr int vocabulary = 500;

  double shared, each_row, head_chance, draft_ms = 0.45;
  std::mt19937 random{1};
  std::vector<token> text = std::vector<token>(20'000);
  std::size_t length = 100;
  drafter<simulated_clock> chooser{*this, 0};
  prompt_lookup lookup;

  machine_model(double first_row, double further_row, double chance)
      : shared(first_row - further_row), each_row(further_row), head_chance(chance) {
    for (token& id : text) id = static_cast<token>(random() % vocabulary);
  }

  int open() override { return 0; }
  void close(int /*sequence*/) override {}
  bool step(std::span<const segment> /*segments*/, const step_hooks& /*hooks*/) override { return true; }
  draft_support drafting() const override { return {max_step_rows, head_chance >= 0}; }

  double uniform() { return std::ldexp(random(), -32); }

  void draft(std::span<const int> /*sequences*/, std::span<const token> /*tokens*/, int most,
             const draft_chooser& choose) override {
    for (int step = 0; step < most; ++step) {
      simulated_clock::elapsed += draft_ms;
      std::vector<float> logits(vocabulary);
      logits[(text[length + step] + (uniform() < head_chance ? 0 : 1)) % vocabulary] = 1;
      token guess = 0;
      if (!choose(logits, {&guess, 1})) return;
    }
  }

  /// The time that so many more tokens take, as a share of their time without drafts.
  double relative_time(std::size_t tokens) {
    const double began = simulated_clock::elapsed;
    const std::size_t first = length;
    while (length < first + tokens) {
      draft_round round{0, std::span(text).first(length), &lookup};
      chooser.propose({&round, 1}, max_step_rows - 1);
      const int rows = 1 + static_cast<int>(round.drafts.size());
      const double took = (shared + rows * each_row) * (0.8 + 0.4 * uniform());
      simulated_clock::elapsed += took;
      chooser.after_step(rows, took);
      const auto drawn =
          1 + std::mismatch(round.drafts.begin(), round.drafts.end(), &text[length]).first - round.drafts.begin();
      chooser.learn(round, std::span(text).subspan(length, drawn));
      length += drawn;
    }
    return (simulated_clock::elapsed - began) / static_cast<double>(length - first) / (shared + each_row);
  }

  /// The same for the best fixed depth.
  double ideal() const {
    double least = 1, tokens = 1;
    for (int depth = 1; depth < max_step_rows; ++depth) {
      tokens += std::pow(head_chance, depth);
      least = std::min(least, (1 + depth * (each_row + draft_ms) / (shared + each_row)) / tokens);
    }
    return least;
  }
};

BOOST_AUTO_TEST_SUITE(drafter_tests)

BOOST_AUTO_TEST_CASE(the_depth_comes_near_the_best) {
  for (const double chance : {0.5, 0.7, 0.9}) {
    for (const double each_row : {0.8, 2.0}) {
      machine_model m(4.3, each_row, chance);
      m.relative_time(300);
      BOOST_TEST(m.relative_time(10'000) < 1.05 * m.ideal());
    }
  }
}

BOOST_AUTO_TEST_CASE(drafts_that_do_not_pay_cost_under_two_percent) {
  for (const auto& [each_row, chance] : {std::pair{0.8, 0.0}, {0.8, 0.2}, {4.0, 0.7}, {4.0, 0.0}, {4.0, -1.0}}) {
    machine_model m(4.3, each_row, chance);
    BOOST_TEST(m.relative_time(500) < 1.06);
    BOOST_TEST(m.relative_time(10'000) < 1.02);
  }
}

BOOST_AUTO_TEST_CASE(it_follows_a_change_of_text_and_of_machine) {
  machine_model m(4.3, 0.8, 0);
  m.relative_time(2000);
  m.head_chance = 0.8;
  m.relative_time(300);
  BOOST_TEST(m.relative_time(2000) < 1.08 * m.ideal());
  m.shared = 2;
  m.each_row = 20;
  m.relative_time(1500);
  BOOST_TEST(m.relative_time(4000) < 1.03);
}

BOOST_AUTO_TEST_CASE(lookup_copies_what_came_before) {
  machine_model m(4.3, 0.8, -1);
  std::copy_n(m.text.begin(), 2000, m.text.begin() + 2000);
  m.relative_time(1900);
  BOOST_TEST(m.relative_time(1900) < 0.35);
}

BOOST_AUTO_TEST_CASE(lookup_finds_the_longest_match_and_then_the_latest) {
  const std::vector<token> text{1, 2, 3, 4, 50, 9, 2, 3, 4, 60, 8, 2, 3, 4, 70, 1, 2, 3, 4};
  prompt_lookup lookup;
  const auto found = [&](int size) {
    const auto [next, length] = lookup.find(std::span(text).first(size));
    return std::vector{length > 0 ? text[next] : 0, length};
  };
  BOOST_TEST(found(2) == (std::vector{0, 0}));
  BOOST_TEST(found(8) == (std::vector{0, 0}));
  BOOST_TEST(found(14) == (std::vector{60, 3}));
  BOOST_TEST(found(19) == (std::vector{50, 4}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
