// From logits to events, without a scheduler.
#include "moraine/engine/schedule/generation_job.hpp"

#include <algorithm>

#include "moraine/gguf/model.hpp"
#include "support/fixtures.hpp"
#include "text/parsed_output.hpp"

namespace moraine::detail {
namespace {

/// Allows only the tokens of its list, in order.
struct dictation final : constraint {
  explicit dictation(std::vector<token> list) : left(std::move(list)) {}

  void mask(std::span<std::uint32_t> allowed) override {
    std::ranges::fill(allowed, 0);
    if (!left.empty()) allowed[left[0] / 32] = 1U << left[0] % 32;
  }

  void accept(token drawn) override {
    BOOST_TEST_REQUIRE(drawn == left.at(0));
    left.erase(left.begin());
  }

  std::vector<token> left;
};

/// Allows every token but one. Another is a detour.
struct crossroads final : constraint {
  crossroads(token not_allowed, token needless) : barred(not_allowed), detour(needless) {}

  void mask(std::span<std::uint32_t> allowed) override {
    std::ranges::fill(allowed, ~0U);
    allowed[barred / 32] &= ~(1U << barred % 32);
  }

  void avoid_detours(std::span<std::uint32_t> allowed, bool guessing) override {
    if (guessing) allowed[detour / 32] &= ~(1U << detour % 32);
  }

  void accept(token /*drawn*/) override {}

  token barred, detour;
};

struct scripted_job {
  tokenizer vocabulary{gguf::model(test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf")).meta()};
  plan chosen;
  test::parsed_output output;
  summary totals;
  float preference = 2;

  scripted_job() { chosen.context = 2000; }

  /// The model prefers the tokens of `script`, and after that "x". Its second choice is always "y".
  std::string run(const std::string& script, const request& wanted, reply_phase phase = reply_phase::content) {
    generation_job work({{1, 2}, reply_start{phase}, {}, test::example_tools()}, wanted, {.temperature = 0}, vocabulary,
                        chosen);
    generation answer = work.reader();
    const std::vector<token> preferred = vocabulary.encode(script);
    work.start(0);
    for (std::size_t i = 0; work.tokens().size() == i + 2; ++i) {
      std::vector<float> logits(vocabulary.size());
      logits[vocabulary.encode("y")[0]] = 1;
      logits[i < preferred.size() ? preferred[i] : vocabulary.encode("x")[0]] = preference;
      work.accept(logits);
    }
    work.end(nullptr);
    output = {};
    while (const auto next = answer.next()) {
      if (const auto* piece = std::get_if<delta>(&*next)) {
        output.add({piece->reasoning, piece->content, piece->calls});
      } else {
        totals = std::get<summary>(*next);
      }
    }
    return output.shown();
  }

  std::shared_ptr<constraint> only(const std::string& text) const {
    return std::make_shared<dictation>(vocabulary.encode(text));
  }

  int length(const std::string& text) const { return static_cast<int>(vocabulary.encode(text).size()); }
};

const std::string call = "<tool_call>\n<function=ls>\n</function>\n</tool_call>";

BOOST_FIXTURE_TEST_SUITE(generation_jobs, scripted_job)

BOOST_AUTO_TEST_CASE(calls_decide_the_reason) {
  BOOST_TEST(run(call + call + "<|im_end|>", {}) == "||ls({})ls({})");
  BOOST_TEST((totals.reason == finish_reason::tool_calls));
  BOOST_TEST(run(call + call, {.max_calls = 1}) == "||ls({})");
  BOOST_TEST((totals.reason == finish_reason::tool_calls));
  BOOST_TEST(run("So" + call + "<|im_end|>", {}, reply_phase::reasoning) == "So||ls({})");
  BOOST_TEST((totals.reason == finish_reason::tool_calls));
  BOOST_TEST(run(call + "<|im_end|>", {.calls_tools = false}) == "||");
  BOOST_TEST((totals.reason == finish_reason::end_token));

  const std::string half = call + "<tool_call><function=edit><parameter=text>a";
  BOOST_TEST(run(half, {.max_tokens = length(half)}) == R"(||ls({})edit({"text":"a)");
  BOOST_TEST((totals.reason == finish_reason::length));
  BOOST_TEST(run(half + "<|im_end|>", {}) == R"(||ls({})edit({"text":"a)");
  BOOST_TEST((totals.reason == finish_reason::end_token));
}

BOOST_AUTO_TEST_CASE(the_summary_names_the_limit) {
  chosen.context = 10;
  run("", {.max_tokens = 8});
  BOOST_TEST(!totals.context_full);
  run("", {.max_tokens = 9});
  BOOST_TEST(totals.context_full);
  BOOST_TEST(run("a!", {.stop = {"?", "!"}}) == "|a|");
  BOOST_TEST(totals.stop_string == "!");
  BOOST_TEST(!totals.context_full);
}

BOOST_AUTO_TEST_CASE(control_tokens_may_stop_the_answer_or_be_shown) {
  const std::string script = "a<|im_start|>b<|im_end|>c";
  BOOST_TEST(run(script, {}) == "|ab|");
  BOOST_TEST(run(script, {.shows_control_tokens = true}) == "|a<|im_start|>b|");
  BOOST_TEST(run(script, {.ignore_eos = true, .stop_tokens = vocabulary.encode("c")}) == "|ab|");
  BOOST_TEST(run(script, {.stop = {"<|im_start|>x"}}) == "|ab|");
  for (const std::string stop : {"<|im_start|>", "<|im_start|>b"}) {
    BOOST_TEST(run(script, {.stop = {stop}}) == "|a|");
    BOOST_TEST((totals.reason == finish_reason::stop_string && totals.stop_string == stop));
  }
  BOOST_TEST(run(script, {.stop = {"<|im_start|>"}}, reply_phase::reasoning) == "a||");
}

BOOST_AUTO_TEST_CASE(a_prompt_is_scored_before_the_answer) {
  generation_job work({{5, 6, 7}}, {.max_tokens = 1, .logprobs = 0, .scores_prompt = true}, {.temperature = 0},
                      vocabulary, chosen);
  generation answer = work.reader();
  BOOST_TEST(work.first_row() == 0);
  std::vector<float> logits(vocabulary.size());
  logits[7] = 100;
  for (int row = 0; row < 3; ++row) work.accept(logits);
  work.end(nullptr);
  for (const token id : {6, 7, 7}) {
    const delta piece = std::get<delta>(*answer.next());
    BOOST_TEST((piece.id == id && std::abs(*piece.logprob - (logits[id] - 100)) < 1e-3F));
  }
  BOOST_TEST(std::get<summary>(*answer.next()).answer_tokens == 1);
}

BOOST_AUTO_TEST_CASE(a_budget_closes_the_reasoning_and_leaves_room) {
  const int closing = length("\n</think>\n\n");
  BOOST_TEST(run("", {.max_tokens = 20 + closing, .reasoning_budget = 3}, reply_phase::reasoning) ==
             "xxx|" + std::string(17, 'x') + '|');
  run("", {.max_tokens = 40, .reasoning_budget = 1000}, reply_phase::reasoning);
  BOOST_TEST(output.content == std::string(10, 'x'));
  BOOST_TEST(run("<think>", {.max_tokens = 2 + closing, .reasoning_budget = 0}, reply_phase::undecided) == "|x|");
  BOOST_TEST(run("a</think>b<|im_end|>", {.reasoning_budget = 3}, reply_phase::reasoning) == "a|b|");
  const std::string twice = "a" + std::string(closing, '1') + "b\n<think>\n";
  run(twice, {.max_tokens = 40 + length(twice), .reasoning_budget = 1}, reply_phase::reasoning);
  BOOST_TEST((output.reasoning == "a" && output.content.starts_with("b\nxx")), output.shown());
  test::check_refused<bad_request>([&] { run("", {.reasoning_budget = -1}); }, {"reasoning_budget"});
}

BOOST_AUTO_TEST_CASE(a_constraint_starts_where_the_reasoning_ends) {
  const std::string ends = "{}<|im_end|>";
  BOOST_TEST(run("<|im_end|>", {.ignore_eos = true, .constraint = only(ends)}) == "|{}|");
  BOOST_TEST(run("a<|im_end|></think>", {.constraint = only(ends)}, reply_phase::reasoning) == "ay|{}|");
  BOOST_TEST(run("<think>a</think>", {.constraint = only(ends)}, reply_phase::undecided) == "a|{}|");
  BOOST_TEST(run("a<think>", {.constraint = only(ends)}, reply_phase::undecided) == "|{}|");
  BOOST_TEST(run("", {.reasoning_budget = 1, .constraint = only(ends)}, reply_phase::reasoning) == "x|{}|");
  test::check_refused<bad_request>([&] { run("", {.constraint = only("a")}); }, {"allows no token"});
}

BOOST_AUTO_TEST_CASE(a_model_that_was_overruled_takes_only_detours_that_it_is_sure_of) {
  request wanted{.max_tokens = 3,
                 .constraint = std::make_shared<crossroads>(vocabulary.encode("1")[0], vocabulary.encode("2")[0])};
  BOOST_TEST(run("212", wanted) == "|2yy|");
  preference = 20;
  BOOST_TEST(run("212", wanted) == "|2y2|");
  preference = 2;
  wanted.sampling.logit_bias = {{vocabulary.encode("2")[0], 5}};
  BOOST_TEST(run("111", wanted) == "|222|");
}

BOOST_AUTO_TEST_CASE(a_mask_holds_at_any_temperature) {
  const std::vector<float> logits(40, 3e38F);
  const std::vector<std::uint32_t> allowed{1U << 3, 1U << 2};
  for (const int top_k : {0, 10}) {
    sampler draw({.presence_penalty = 2, .temperature = 100, .top_k = top_k, .top_p = 1, .min_p = 0}, 1, {});
    std::vector<int> counts(logits.size());
    for (int i = 0; i < 200; ++i) ++counts[draw.next(logits, allowed)];
    BOOST_TEST(counts[3] + counts[34] == 200);
    BOOST_TEST(std::min(counts[3], counts[34]) > 60);
  }
}

BOOST_AUTO_TEST_CASE(progress_and_a_slow_reader_are_seen) {
  generation_job work({std::vector<token>(10, 1)}, {.ignore_eos = true}, {}, vocabulary, chosen);
  generation answer = work.reader();
  BOOST_TEST((answer.progress().total == 10 && answer.progress().queued));
  work.start(4);
  work.progress(7);
  BOOST_TEST((answer.progress().cached == 4 && answer.progress().read == 7 && !answer.progress().queued));
  const std::vector<float> logits(vocabulary.size());
  for (std::size_t i = 0; i < event_queue::max_unread; ++i) work.accept(logits);
  BOOST_TEST((work.blocked() && answer.progress().read == 10));
  answer.next();
  BOOST_TEST(!work.blocked());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
