#include "moraine/engine/schedule/scheduler.hpp"

#include <algorithm>
#include <numeric>
#include <semaphore>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/schedule/generation_job.hpp"
#include "moraine/engine/schedule/logits_job.hpp"
#include "moraine/gguf/model.hpp"
#include "scripted_runner.hpp"
#include "support/fixtures.hpp"

namespace moraine::detail {
namespace {

using namespace std::chrono_literals;
using ids = std::vector<token>;
using sizes = std::vector<int>;

ids counting(token first, int count) {
  ids tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

struct whole_answer {
  ids tokens;
  std::string reasoning;
  std::string content;
  summary totals;
};

whole_answer read_all(generation answer) {
  whole_answer whole;
  while (const auto next = answer.next()) {
    if (const auto* piece = std::get_if<delta>(&*next)) {
      whole.tokens.push_back(piece->id);
      whole.reasoning += piece->reasoning;
      whole.content += piece->content;
    } else {
      whole.totals = std::get<summary>(*next);
    }
  }
  return whole;
}

/// A scheduler over a model that counts upwards unless told otherwise.
struct scripted_engine {
  static constexpr int context = 64;
  static constexpr int span = 8;

  tokenizer vocabulary{gguf::model(test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf")).meta()};
  test::script script;
  std::counting_semaphore<> held{0};
  std::counting_semaphore<> released{0};
  std::optional<scheduler> jobs;

  scripted_engine() { restart({}); }

  void restart(const scheduler_options& options) {
    plan chosen;
    chosen.vocabulary = vocabulary.size();
    chosen.context = context;
    chosen.span = span;
    chosen.batch = span;
    jobs.emplace([&] { return loaded_model{chosen, std::make_unique<test::scripted_runner>(script, chosen)}; },
                 options);
  }

  generation start(ids prompt, const request& wanted, reply_phase phase = reply_phase::content) {
    auto work = std::make_unique<generation_job>(encoded_prompt{std::move(prompt), reply_start{phase}}, wanted,
                                                 sampling_values{.temperature = 0}, vocabulary, jobs->chosen());
    generation answer = work->reader();
    jobs->submit(std::move(work));
    return answer;
  }

  whole_answer ask(ids prompt, int max_tokens) {
    return read_all(start(std::move(prompt), {.max_tokens = max_tokens}));
  }

  whole_answer recite(std::string_view text, const request& wanted, reply_phase phase = reply_phase::content) {
    script.next = [lines = vocabulary.encode(text)](auto seen) { return lines.at(seen.size() - 1); };
    return read_all(start({0}, wanted, phase));
  }

  /// The step with this number, from 1, signals `held` and waits for `released`.
  void hold_step(std::size_t number) {
    script.before_step = [this, number](const step_hooks&) {
      if (script.steps.size() != number) return;
      held.release();
      released.acquire();
    };
  }
};

BOOST_FIXTURE_TEST_SUITE(scheduler_tests, scripted_engine)

BOOST_AUTO_TEST_CASE(a_prompt_goes_in_spans_and_an_answer_token_by_token) {
  const whole_answer answer = ask(counting(0, 19), 3);
  BOOST_TEST(answer.tokens == counting(19, 3));
  BOOST_TEST(script.steps == (sizes{8, 8, 3, 1, 1}));
  BOOST_TEST(script.announced == counting(8, 11));  // Each span names the next, for the disk.
  BOOST_TEST(answer.totals.prompt_tokens == 19);
  BOOST_TEST(answer.totals.answer_tokens == 3);
  BOOST_TEST((answer.totals.reason == finish_reason::length));
}

BOOST_AUTO_TEST_CASE(spans_are_few_and_nearly_equal) {
  const auto cut = [](std::size_t tokens, int longest, int batch) {
    plan chosen;
    chosen.span = longest;
    chosen.batch = batch;
    sizes spans;
    for (; tokens > 0; tokens -= spans.back()) spans.push_back(static_cast<int>(next_span(tokens, chosen)));
    return spans;
  };
  BOOST_TEST(cut(65537, 65536, 4096) == (sizes{36864, 28673}));
  BOOST_TEST(cut(165000, 64000, 6400) == (sizes{57600, 57600, 49800}));
  BOOST_TEST(cut(20, 10, 4) == (sizes{10, 10}));
  for (int tokens = 1; tokens < 100; ++tokens) {
    for (int batch = 1; batch <= 12; ++batch) {
      const sizes spans = cut(tokens, 12, batch);
      BOOST_REQUIRE(std::ssize(spans) == ceil_div(tokens, 12) && std::ranges::max(spans) <= 12);
    }
  }
}

BOOST_AUTO_TEST_CASE(the_context_limits_an_answer) {
  for (const int room : {5, 1, 0}) {
    const whole_answer answer = ask(counting(room, context - room), 1000);
    BOOST_TEST(answer.totals.answer_tokens == room);
    BOOST_TEST((answer.totals.reason == finish_reason::length));
  }
}

BOOST_AUTO_TEST_CASE(without_ram_only_a_strict_extension_reuses_the_sequence) {
  BOOST_TEST(ask(counting(0, 10), 3).totals.cached_tokens == 0);  // Reads 12: the last token is only drawn.
  script.steps.clear();
  BOOST_TEST(ask(counting(0, 15), 1).totals.cached_tokens == 12);
  BOOST_TEST(script.steps == sizes{3});
  BOOST_TEST(script.opened == 1);

  ids changed = counting(0, 20);
  changed[2] = 99;
  for (const ids& prompt : {counting(0, 15), counting(0, 9), changed}) {  // The same, shorter, different.
    const whole_answer answer = ask(prompt, 1);
    BOOST_TEST(answer.totals.cached_tokens == 0);
    BOOST_TEST(answer.tokens == ids{prompt.back() + 1});
  }
}

BOOST_AUTO_TEST_CASE(logits_arrive_for_the_last_positions_across_spans) {
  ask(counting(0, 15), 0);  // A prefix, but it has passed the first position that is wanted.
  const ids tokens = counting(0, 20);
  ids likeliest;
  auto work = std::make_unique<logits_job>(tokens, 14, [&](std::span<const float> row) {
    likeliest.push_back(static_cast<token>(std::ranges::max_element(row) - row.begin()));
  });
  auto done = work->done();
  jobs->submit(std::move(work));
  done.get();
  BOOST_TEST(likeliest == counting(7, 14));
}

BOOST_AUTO_TEST_CASE(an_end_token_ends_the_answer_unless_ignored) {
  const whole_answer ended = recite("ab<|im_end|>cd", {});
  BOOST_TEST(ended.content == "ab");
  BOOST_TEST((ended.totals.reason == finish_reason::end_token));
  BOOST_TEST(ended.tokens.back() == *vocabulary.eos());

  const std::string text = "ab<|im_end|>cd<|im_start|>e";
  const int length = static_cast<int>(vocabulary.encode(text).size());
  BOOST_TEST(recite(text, {.max_tokens = length, .ignore_eos = true}).content == "abcde");
}

BOOST_AUTO_TEST_CASE(stop_strings_end_the_content_but_not_the_reasoning) {
  const whole_answer answer =
      recite("say END\n</think>\n\nyes ENDs here<|im_end|>", {.stop = {"END"}}, reply_phase::reasoning);
  BOOST_TEST(answer.reasoning == "say END");
  BOOST_TEST(answer.content == "yes ");
  BOOST_TEST((answer.totals.reason == finish_reason::stop_string));
  BOOST_TEST(answer.totals.reasoning_tokens == std::ssize(vocabulary.encode("say END\n</think>")));
}

BOOST_AUTO_TEST_CASE(held_text_is_released_at_the_end) {
  BOOST_TEST(recite("xEN<|im_end|>", {.stop = {"END"}}).content == "xEN");
  BOOST_TEST(recite("x\xE2\x82<|im_end|>", {}).content == "x\uFFFD");
}

BOOST_AUTO_TEST_CASE(cancelling_an_answer_keeps_its_sequence) {
  hold_step(3);
  std::optional answer = start(counting(0, 4), {});
  held.acquire();
  answer.reset();
  released.release();
  BOOST_TEST(ask(counting(0, 9), 1).totals.cached_tokens == 6);
}

BOOST_AUTO_TEST_CASE(the_queue_is_bounded_and_keeps_its_order) {
  hold_step(1);
  generation running = start({0}, {.max_tokens = 1});
  held.acquire();
  std::vector<generation> waiting;
  waiting.reserve(scheduler::max_waiting);
  for (std::size_t i = 0; i < scheduler::max_waiting; ++i)
    waiting.push_back(start(ids(2 + i % 2, 0), {.max_tokens = 1}));
  BOOST_CHECK_THROW(start({0}, {}), queue_full);

  waiting.erase(waiting.begin() + 2, waiting.end());  // Cancelled jobs free their places and never run.
  generation last = start(ids(7, 1), {.max_tokens = 1});
  released.release();
  BOOST_TEST(read_all(std::move(last)).tokens == ids{2});
  BOOST_TEST(script.steps == (sizes{1, 1, 1, 7}));  // Each of the first three extends the one before it.
}

BOOST_AUTO_TEST_CASE(a_waiting_reader_is_woken) {
  hold_step(1);
  generation answer = start({0}, {.max_tokens = 1});
  held.acquire();
  BOOST_TEST(!answer.ready([this] { held.release(); }));
  released.release();
  held.acquire();
  BOOST_TEST(answer.ready({}));
}

BOOST_AUTO_TEST_CASE(bad_logits_fail_one_request) {
  script.next = [](auto seen) { return seen.back() == 2 ? test::script::not_a_number : seen.back() + 1; };
  generation answer = start({1}, {});
  BOOST_TEST(std::get<delta>(answer.next().value()).id == 2);
  test::check_refused<error>([&] { answer.next(); }, {"logit", "nan"});
  BOOST_TEST(!jobs->fault());
  BOOST_TEST(ask({1, 2, 3}, 1).totals.cached_tokens == 0);
}

BOOST_AUTO_TEST_CASE(a_lost_device_fails_every_request) {
  script.before_step = [this](const step_hooks&) {
    released.acquire();
    throw device_lost("an illegal address");
  };
  generation running = start({1}, {});
  generation waiting = start({2}, {});
  released.release();
  test::check_refused<device_lost>([&] { running.next(); }, {"an illegal address"});
  test::check_refused<device_lost>([&] { waiting.next(); }, {"an illegal address"});
  test::check_refused<device_lost>([&] { start({3}, {}); }, {"an illegal address", "restarted"});
  BOOST_TEST(jobs->fault().has_value());
  BOOST_TEST(script.steps.size() == 1);
}

BOOST_AUTO_TEST_CASE(a_failed_read_is_remembered_until_a_request_succeeds) {
  script.before_step = [this](const step_hooks&) {
    if (script.steps.size() == 1) throw damaged_file("truncated");
  };
  test::check_refused<damaged_file>([&] { ask({1, 2}, 1); }, {"truncated"});
  BOOST_TEST((jobs->trouble() == "truncated" && !jobs->fault() && script.closed == 1));
  BOOST_TEST(ask({1, 2}, 1).tokens == ids{3});
  BOOST_TEST(!jobs->trouble());
}

BOOST_AUTO_TEST_CASE(a_stall_fails_every_request_without_waiting_for_the_runner) {
  restart({.stall_limit = 100ms});
  hold_step(1);
  generation running = start({1}, {});
  test::check_refused<device_lost>([&] { ask({2}, 1); }, {"no progress for 0.1 seconds"});
  test::check_refused<device_lost>([&] { running.next(); }, {"no progress"});
  released.release();
  jobs.reset();
  test::check_refused<device_lost>([&] { running.next(); }, {"no progress"});  // The late token was dropped.
}

BOOST_AUTO_TEST_CASE(neither_idling_nor_a_long_prompt_is_a_stall) {
  restart({.stall_limit = 200ms});
  script.before_step = [](const step_hooks& hooks) {
    for (int layer = 0; layer < 40 && !hooks.cancelled(); ++layer) std::this_thread::sleep_for(10ms);
  };
  BOOST_TEST(ask({1, 2}, 1).tokens == ids{3});
  std::this_thread::sleep_for(400ms);
  BOOST_TEST(!jobs->fault());
}

BOOST_AUTO_TEST_CASE(the_ranking_is_reported_between_requests_and_at_the_end) {
  std::vector<sizes> reports;
  const auto note = [&](std::span<const int> ranking) {
    reports.emplace_back(ranking.begin(), ranking.end());
    held.release();
  };
  restart({.on_ranking = note, .ranking_interval = 20ms});
  ask({1, 2}, 2);
  held.acquire();
  restart({.on_ranking = note});  // The first has nothing new to report.
  ask({5, 6, 7}, 1);
  jobs.reset();
  BOOST_TEST((reports == std::vector<sizes>{{2, 1}, {2, 1, 3}}));
}

BOOST_AUTO_TEST_CASE(stopping_fails_running_and_waiting_requests) {
  script.before_step = [this](const step_hooks& hooks) {
    held.release();
    while (!hooks.cancelled()) std::this_thread::yield();
  };
  generation running = start({1, 2}, {});
  generation waiting = start({3, 4}, {});
  held.acquire();
  jobs.reset();
  test::check_refused<error>([&] { running.next(); }, {"stopped"});
  test::check_refused<error>([&] { waiting.next(); }, {"stopped"});
}

BOOST_AUTO_TEST_CASE(a_failure_to_load_reaches_the_constructor) {
  const auto load = []() -> loaded_model { throw does_not_fit("2 GiB short"); };
  test::check_refused<does_not_fit>([&] { const scheduler failing(load); }, {"2 GiB short"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
