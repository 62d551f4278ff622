// Several jobs at once. The scripted runner checks at each step that a sequence holds its own tokens.
#include <set>

#include "scripted_jobs.hpp"
#include "support/system.hpp"

namespace moraine::test {
namespace {

using namespace std::chrono_literals;
using sizes = std::vector<int>;

history text(int count, unsigned seed) { return history{}.with_text(count, seed); }

BOOST_FIXTURE_TEST_SUITE(batching, scripted_jobs)

BOOST_AUTO_TEST_CASE(eight_answers_share_a_step_and_more_take_turns) {
  chosen.sequences = 11;
  std::vector<ticket*> all;
  int least_drawn = 0;
  together([&] {
    for (int i = 0; i < 11; ++i) {
      all.push_back(&start(text(20, i), 40, [&](ticket& own) {
        if (own.drawn == 40 && least_drawn == 0) least_drawn = std::ranges::min(all, {}, &ticket::drawn)->drawn;
      }));
    }
  });
  for (ticket* each : all) BOOST_TEST(each->wait().drawn == 40);
  BOOST_TEST(std::ranges::max(script.widths) == 8);
  BOOST_TEST(script.steps.size() <= 11 + 11 * 39 / 8 + 2U);
  BOOST_TEST(least_drawn >= 38);

  const engine_status status = jobs->status();
  BOOST_TEST((status.requests == 12U && status.read_tokens == 221U && status.answer_tokens == 441U));
  BOOST_TEST((status.slots.size() == 11U && std::ranges::none_of(status.slots, &slot_status::busy)));
}

BOOST_AUTO_TEST_CASE(answers_go_on_during_a_long_prompt) {
  chosen.sequences = 2;
  options.pacing.turn = 20ms;
  script.before_step = [&](const auto&) { std::this_thread::sleep_for(std::max(script.steps.back(), 10) * 200us); };
  ticket& stream = start(text(5, 1), 2900, [&](ticket& own) {
    if (own.drawn == 1) held.release(), released.acquire();
  });
  held.acquire();
  ticket& prompt = start(text(1000, 2), 1, [&](ticket&) { stream.cancelled = true; });
  released.release();
  prompt.wait(), stream.wait();
  BOOST_TEST(std::ranges::max(script.steps) <= 100);  // 20 ms of tokens.
  const auto spans = [](int a, int b) { return a > 1 && b > 1; };
  BOOST_TEST((std::adjacent_find(script.steps.begin() + 1, script.steps.end(), spans) == script.steps.end()));
  BOOST_TEST((std::ranges::is_sorted(prompt.progress) && prompt.progress.size() >= 10U));
  BOOST_TEST(prompt.progress.back() == 1000);
}

BOOST_AUTO_TEST_CASE(a_lone_prompt_keeps_long_spans_and_reports_between_layers) {
  chosen.sequences = 2;
  script.before_step = [](const auto& hooks) { hooks.progress(0.5); };
  BOOST_TEST(start(text(2048, 1), 1).wait().progress == (sizes{512, 1024, 1536, 2048}));
  BOOST_TEST(script.steps == (sizes{1024, 1024}));
}

BOOST_AUTO_TEST_CASE(a_newcomer_does_not_wait_for_a_slow_span) {
  chosen.sequences = 2;
  options.pacing.patience = 1ms;
  script.before_step = [&](const auto& hooks) {
    if (script.steps.size() != 2) return;
    held.release(), released.acquire();
    std::this_thread::sleep_for(2ms);
    hooks.progress(0.1);
  };
  ticket& slow = start(text(3072, 1), 1);
  held.acquire();
  ticket& quick = start(text(10, 2), 1);
  released.release();
  quick.wait(), slow.wait();
  BOOST_TEST(script.steps.at(2) == 10);
  BOOST_TEST(jobs->status().read_tokens == 3082U);
}

BOOST_AUTO_TEST_CASE(a_cancelled_prompt_keeps_its_finished_spans_and_finishes_one_that_is_mostly_done) {
  for (const auto& [state_bytes, share, ram, kept] :
       {std::tuple{5000, 0.1, 1000, 1024}, {0, 0.1, 0, 1024}, {5000, 0.7, 1000, 2048}, {5000, 0.1, 0, 2048}}) {
    jobs.reset();
    script.steps.clear();
    script.state_bytes = state_bytes;
    chosen.ram.prefixes = ram * block;
    script.before_step = [&](const auto& hooks) {
      if (script.steps.size() != 2) return;
      held.release(), released.acquire();
      hooks.progress(share);
    };
    ticket& first = start(text(3072, 1), 5);
    held.acquire();
    first.cancelled = true;
    released.release();
    BOOST_TEST(first.wait().drawn == 0);
    BOOST_TEST(script.steps.size() == 2U);
    BOOST_TEST(ask(text(3072, 1)) == kept);
  }
}

BOOST_AUTO_TEST_CASE(answers_that_outgrow_the_pool_all_finish) {
  chosen.sequences = 4;
  chosen.context = chosen.span = 512;
  for (const auto& [ram, deterministic] : {std::pair{1000, false}, {0, false}, {0, true}}) {
    jobs.reset();
    chosen.ram.prefixes = ram * block;
    chosen.deterministic = deterministic;
    std::vector<ticket*> all;
    together([&] {
      for (int i = 0; i < 4; ++i) all.push_back(&start(text(50, i), 462));
    });
    for (ticket* each : all) BOOST_TEST(each->wait().drawn == 462);
    // Only without RAM is an answer read again, and a deterministic engine does that token by token.
    BOOST_TEST((std::ranges::max(script.steps) > 50) == (ram == 0 && !deterministic));
    BOOST_TEST(std::ranges::max(script.widths) == (deterministic ? 1 : 4));
  }
}

BOOST_AUTO_TEST_CASE(a_blocked_job_gets_no_turn_and_gives_way) {
  options.pacing.turn = 5ms;
  ticket& slow = start(text(100, 1), 20, [](ticket& own) { own.blocked = own.drawn == 5; });
  BOOST_TEST(start(text(100, 2), 20).wait().drawn == 20);
  const auto before = moraine::test::processor_time();
  std::this_thread::sleep_for(200ms);
  BOOST_TEST((moraine::test::processor_time() - before < 50ms));
  BOOST_TEST((slow.drawn == 5 && jobs->status().waiting == 1));
  slow.blocked = false;
  BOOST_TEST(slow.wait().drawn == 20);
  BOOST_TEST(jobs->status().read_tokens == 200U);
}

BOOST_AUTO_TEST_CASE(a_failure_ends_one_job_of_a_step) {
  chosen.sequences = 3;
  const history poisoned = text(30, 7);
  script.next = [&](auto seen) {
    if (seen.size() == 35 && seen[29] == poisoned.tokens[29]) throw damaged_file("an unreadable row");
    return (seen.back() + 1) % scripted_vocabulary;
  };
  std::array<ticket*, 3> all{};
  together([&] {
    all = {&start(text(10, 1), 20), &start(poisoned, 20), &start(text(10, 2), 20, [](ticket& own) {
             if (own.drawn == 3) throw error("no token fits");
           })};
  });
  BOOST_TEST(all[0]->wait().drawn == 20);
  check_refused<damaged_file>([&] { all[1]->wait(); }, {"unreadable"});
  check_refused<error>([&] { all[2]->wait(); }, {"no token fits"});
  BOOST_TEST(!jobs->fault());
}

BOOST_AUTO_TEST_CASE(random_jobs_all_end_with_their_own_tokens) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const scratch_folder folder;
    jobs.reset();
    tickets.clear();
    script.state_bytes = seed % 2 * 5000;
    chosen.sequences = 1 + below(5);
    chosen.context = 640;
    chosen.span = 200;
    chosen.ram.prefixes = std::array{0, 7, 40}[seed % 3] * block;
    options = {.prefix_disk_bytes = 60'000, .pacing = {.turn = 100us}};
    if (seed % 4 > 1) options.prefix_folder = folder.path();
    for (int i = 0; i < 60; ++i) {
      const history whole = text(100, below(3)).with_picture(60, below(2)).with_text(340, 1).of(below(2));
      const history prompt = whole.first(below(500)).with_message(below(40), i).with_text(1, 0);
      start(prompt, 1 + below(640 - prompt.size()) / (1 + below(8)), [quits_at = below(100)](ticket& own) {
        if (own.drawn == quits_at) own.cancelled = true;
      });
      if (below(6) == 0) tickets[below(i + 1)].cancelled = true;
      if (below(6) == 0) tickets[below(i + 1)].blocked = true;
      if (below(2) == 0) std::this_thread::sleep_for(1ms);
    }
    for (ticket& each : tickets) each.blocked = false;
    for (ticket& each : tickets) BOOST_TEST((each.wait().drawn == each.wanted || each.cancelled), "seed " << seed);
    BOOST_TEST(jobs->status().prefixes_in_ram.bytes <= chosen.ram.prefixes);
    jobs.reset();
  }
}

BOOST_AUTO_TEST_CASE(the_expert_map_follows_a_running_answer) {
  ticket& answer = start({{1}}, 4000, [](ticket&) { std::this_thread::sleep_for(10ms); });
  std::set<int> moments;
  while (moments.size() < 3 && !answer.over()) {
    moments.insert(jobs->experts().layers);
    std::this_thread::sleep_for(10ms);
  }
  BOOST_TEST(!answer.over());
  answer.cancelled = true;
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::test
