// Sliding layers keep only a ring of pages. The fixtures' texts are too short to go round one, so these are longer, and
// are held to a run in one batch, which reads no ring. The model is dense, so that no rounding can change a choice.
#include "model/variants.hpp"
#include "moraine/engine/runner/sequence_memory.hpp"

namespace moraine::test {
namespace {

constexpr int long_text = 330;

void go_round_the_rings(session& s, const sample& text) {
  for (const auto& sizes : {std::vector{1, 8, 1}, odd_sizes, {193, 3, 64}}) {
    s.scenario = message("in pieces from ", sizes[0]);
    reader r = s.open(text);
    s.read(r, sizes);
    s.finish(r);
  }
}

/// The copies lie so far apart that each needs a window of its own.
void copy_in_mid_span(session& s, const sample& text) {
  s.scenario = "copied";
  reader original = s.open(text), early = s.open(text), late = s.open(text), in_step = s.open(text);
  s.read(original, {70}, 70);
  s.step({{.to = original, .count = 230, .saves = {{58, &early}, {201, &late}}}});
  s.step({{.to = original, .count = 7, .saves = {{2, &in_step}}}});
  s.step({{early, 20}, {late, 3}, {original, 9}, {in_step, 1}});
  s.step({{early, 1}, {late, 2}, {original, 3}, {in_step, 2}});
  for (const reader* each : {&original, &early, &late, &in_step}) s.finish(*each);
}

/// Each step writes seven wrong tokens ahead.
void take_drafts_back(session& s, const sample& text) {
  s.scenario = "with wrong drafts";
  reader r = s.open(text);
  s.read(r, {180}, 180);
  step_hooks hooks;
  hooks.kept = [](int /*segment*/) { return 1; };
  hooks.logits = [&](int /*segment*/, int row, std::span<const float> logits) {
    if (row == 0) r.errors.add(r.position, logits, &text.logits[r.position * logits.size()], gemma4_dense.limit.worst);
  };
  for (; r.position < 260; ++r.position) {
    std::vector<token> tried(max_step_rows, 9);
    tried[0] = text.tokens[r.position];
    s.engine().step(std::array{segment{r.sequence, tried, max_step_rows, {}, true}}, hooks);
  }
  s.read(r, {20}, 20);
  s.finish(r);
}

void check_rings(int device) {
  // A ring is fullest where the window is one more than whole pages.
  for (const auto& [window, batch] : {std::pair{12U, 0}, {65U, 0}, {128U, 100}}) {
    variant model(gemma4_dense);
    model.set("attention.sliding_window", window);
    tiny_model written = model.write(message("window-", window, ".gguf"));
    written.limit = gemma4_dense.limit;
    sample text{"long", std::vector<token>{}};
    with_session(written, {device}, [&](session& s) {
      BOOST_REQUIRE(s.chosen.batch >= long_text);
      text.tokens = random_tokens(long_text, s.chosen.vocabulary);
      text.logits = s.logits_of(text.tokens, {long_text});
    });
    with_session(
        written, {.device = device, .batch = batch, .checks = {.separate_buffers = window == 65}},
        [&](session& s) { go_round_the_rings(s, text), copy_in_mid_span(s, text), take_drafts_back(s, text); });
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)

BOOST_AUTO_TEST_CASE(sliding_layers_go_round_their_rings) { check_rings(cpu_device); }

BOOST_AUTO_TEST_CASE(sliding_layers_take_no_pages_of_the_pool) {
  with_session(gpt_oss, {}, [](session& s) {
    constexpr std::uint64_t layer_page = 2 * page_tokens * 2 * 64 * 2;  // Keys and values, of two heads in F16.
    const sequence_bytes bytes = s.engine().memory()->bytes();
    BOOST_TEST(bytes.page == layer_page);
    BOOST_TEST(bytes.state == 2 * 2 * layer_page);  // Two layers, each with two pages for its window of 12.
  });
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(sliding_layers_go_round_their_rings) { check_rings(0); }
BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
