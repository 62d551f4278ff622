// What the prefix cache keeps. The scripted runner checks at each step that a sequence holds its own tokens.
#include <set>

#include "moraine/engine/prefix/seats.hpp"
#include "scripted_jobs.hpp"

namespace moraine::test {
namespace {

using namespace detail;

BOOST_FIXTURE_TEST_SUITE(prefixes, scripted_jobs)

BOOST_AUTO_TEST_CASE(a_turn_goes_on_from_the_answer_or_from_before_it) {
  const history past = chat(1, 3);
  const history answered = start(asking(past), 30).wait().text;
  BOOST_TEST(ask(asking(past.with_message(20, 5).with_message(20, 6))) == 300);  // The reasoning was dropped.
  BOOST_TEST(ask(asking(answered.with_message(20, 7))) == answered.size());
}

BOOST_AUTO_TEST_CASE(an_identical_prompt_costs_a_few_tokens) {
  for (const history& prompt : {asking(chat(1, 3)), history{}.with_text(129, 2), history{{7}}}) {
    ask(prompt);
    for (int again = 0; again < 2; ++again) BOOST_TEST(ask(prompt) >= prompt.size() - 4);
  }
}

BOOST_AUTO_TEST_CASE(a_change_costs_about_what_follows_it) {
  const history system = history{}.with_message(333, 1);
  unsigned seed = 0;
  for (const int back : {70, 300, 1000}) {
    ++seed;
    for (const history& past : {chat(seed, 35), system.with_message(3167, seed + 50)}) {
      ask(asking(past));
      const history changed = asking(past.first(3500 - back).with_message(back, 77));
      BOOST_TEST(ask(changed) >= 3500 - back * 5 / 2);
      BOOST_TEST(ask(asking(past.first(3500 - back).with_message(back, 78))) >= 3500 - back - 17);
    }
  }
  BOOST_TEST(ask(asking(system.with_message(50, 9))) == 333);
}

BOOST_AUTO_TEST_CASE(saves_are_bounded_and_short_prompts_have_none) {
  const history past = chat(1, 880);
  const auto saves = plan_saves({0, 0, 88'003, past.ends}, 450);
  BOOST_TEST(saves.size() <= 10U);
  BOOST_TEST(saves.front().length == 88'000);
  BOOST_TEST(std::ranges::any_of(saves, [](auto save) { return 82'000 <= save.length && save.length <= 85'000; }));
  BOOST_TEST(plan_saves({0, 0, 403, past.ends}, 450).empty());
  BOOST_TEST(plan_saves({87'800, 87'800, 88'003, past.ends}, 450).size() == 1U);
}

BOOST_AUTO_TEST_CASE(a_model_without_state_reuses_any_common_prefix) {
  script.state_bytes = 0;
  chosen.ram.prefixes = 0;
  const history whole = history{}.with_text(4000, 1);
  ask(whole);
  for (const int shared : {3999, 1234, 128, 1}) BOOST_TEST(ask(whole.first(shared).with_text(9, 5)) == shared);
  ask(history{}.with_text(300, 2));  // The pool is full, and there is no RAM: only the end is lost.
  BOOST_TEST(ask(whole) >= 3500);
}

BOOST_AUTO_TEST_CASE(side_requests_do_not_push_out_a_large_conversation) {
  chosen.ram.prefixes = 16 * block;
  const history past = chat(1, 40);
  ask(asking(past));
  for (unsigned i = 0; i < 40; ++i) ask(asking(chat(2 + i, 2, 60)));
  BOOST_TEST(ask(asking(past.with_message(10, 1))) == 4000);
}

BOOST_AUTO_TEST_CASE(a_deterministic_engine_reuses_nothing) {
  chosen.deterministic = true;
  const history answered = start(chat(1, 3), 5).wait().text;
  BOOST_TEST(ask(answered.with_text(5, 1)) == 0);
}

BOOST_AUTO_TEST_CASE(two_pictures_of_one_size_share_only_what_comes_before_them) {
  for (const auto& [state_bytes, before] : {std::pair{5000, 100}, {0, 100}, {5000, 128}, {0, 128}, {0, 0}}) {
    jobs.reset();
    script.state_bytes = state_bytes;
    const history start = before > 0 ? chat(1, 1, before) : history{};
    const auto with = [&](unsigned char picture) {
      return asking(start.with_picture(150, picture).with_message(50, 2));
    };
    BOOST_TEST(ask(with(1)) == 0);
    BOOST_TEST(ask(with(2)) == before);
    BOOST_TEST(ask({with(1).tokens, with(1).ends}) == before);  // The same ids, typed as text.
    for (const int picture : {1, 2}) BOOST_TEST(ask(with(picture)) >= before + 200);
  }
}

BOOST_AUTO_TEST_CASE(scopes_share_nothing_and_keep_their_own) {
  for (const int state_bytes : {5000, 0}) {
    jobs.reset();
    script.state_bytes = state_bytes;
    chosen.sequences = 3;
    const history answered = start(asking(chat(1, 3)).of(1), 5).wait().text;  // It stays in its seat.
    BOOST_TEST(ask(answered.with_text(5, 1).of(2)) == 0);
    BOOST_TEST(ask(answered.with_text(5, 1).of(0)) == 0);
    for (const int user : {0, 1, 2}) BOOST_TEST(ask(asking(chat(1, 4)).of(user)) >= 300);

    std::array<ticket*, 2> alike{};
    together([&] { alike = {&start(chat(2, 9).of(1), 2), &start(chat(2, 9).of(2), 2)}; });
    for (ticket* each : alike) BOOST_TEST(each->wait().cached == 0);
  }
}

/// The pool holds less than the conversations, and RAM holds them with a few states each.
BOOST_AUTO_TEST_CASE(a_main_agent_three_subagents_and_titles_reuse_nearly_all) {
  for (const auto& [parallel, state_bytes] : {std::pair{1, 40'000}, {4, 40'000}, {1, 0}, {4, 0}}) {
    jobs.reset();
    tickets.clear();
    chosen.sequences = parallel;
    chosen.ram.prefixes = 300 * block;
    script.state_bytes = state_bytes;
    const history helper = chat(2, 1, 700), titler = chat(3, 1, 80);
    std::array agents{chat(1, 1, 1500), helper, helper, helper};
    unsigned seed = 0;
    for (int round = 0; round < 12; ++round) {
      const std::size_t first = tickets.size();
      for (history& past : agents) {
        ++seed;
        past = past.with_message(30 + seed * 37 % 150, seed);
        start(asking(past), 25);
      }
      if (round % 2 == 0) start(asking(titler.with_message(60, ++seed)), 8);
      for (std::size_t i = first; i < tickets.size(); ++i) tickets[i].wait();
      for (std::size_t i = 0; i < agents.size(); ++i) {  // Every other agent sends its reasoning back.
        agents[i] = i % 2 == 0 ? tickets[first + i].text.with_message(2, 1) : agents[i].with_message(15, ++seed);
      }
    }
    int reusable = 0, reused = 0;
    for (std::size_t i = 0; i < tickets.size(); ++i) {
      int most = 0;
      const auto prompt = std::span(tickets[i].text.tokens).first(tickets[i].prompt - 1);
      for (std::size_t j = 0; j < i; ++j) most = std::max(most, common_length({prompt}, {tickets[j].text.tokens}));
      reusable += most;
      reused += tickets[i].cached;
    }
    BOOST_TEST_MESSAGE("parallel " << parallel << ", state " << state_bytes << ": " << reused << " of " << reusable);
    BOOST_TEST((0.95 * reusable <= reused && reused <= reusable), reused << " of " << reusable);
  }
}

BOOST_AUTO_TEST_CASE(a_pool_that_lends_its_pages_drains_into_ample_ram_and_loses_no_prefix) {
  chosen.context = chosen.span = 8192;
  chosen.sequences = 1;
  const int pages = pool_pages(chosen.context, 1);
  for (const auto& [lends, ram_blocks, drains] :
       {std::tuple{true, 4 * pages, true}, {true, pages, false}, {false, 4 * pages, false}}) {
    chosen.stages = {{.gpu = {}, .vram = {}, .lent_slots = lends ? 1 : 0}};
    chosen.ram.prefixes = ram_blocks * block;
    scripted_runner model(script, chosen);
    seat_set seats(model, chosen, {});
    const auto read = [&](const ids& prompt) {
      seat& own = seats.take({prompt});
      const int cached = own.length();
      const ids rest = history{{prompt.begin() + cached, prompt.end()}}.with_text(1, 0).tokens;
      BOOST_REQUIRE(seats.make_room(own.missing_pages(static_cast<int>(prompt.size()) + 1)));
      model.step(std::array{segment{*own.sequence, rest, 0}}, {});
      own.seen.append({rest});
      seats.retire(own, save_reason::turn);
      return cached;
    };
    const history first = history{}.with_text(40 * page_tokens - 1, 1);
    read(first.tokens);
    for (const unsigned seed : {2, 3, 4}) read(history{}.with_text(page_tokens - 1, seed).tokens);
    BOOST_TEST(pages - seats.cache()->pool().free_pages() == (drains ? 1 : 43));
    BOOST_TEST(read(first.with_text(1, 0).with_text(5, 9).tokens) == 40 * page_tokens);
  }
}

BOOST_AUTO_TEST_CASE(random_operations_keep_the_accounts) {
  chosen.context = 512;
  chosen.sequences = 3;
  for (unsigned seed = 0; seed < 12; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    script.state_bytes = seed % 2 * 5000;
    chosen.ram.prefixes = std::array{0, 6, 30}[seed % 3] * block;
    scripted_runner model(script, chosen);
    seat_set seats(model, chosen, {});
    const prefix_cache& cache = *seats.cache();
    std::vector<seat*> busy;
    for (int round = 0; round < 400; ++round) {
      const ids prompt = chat(below(3), 1, below(400)).with_text(below(70), below(3)).tokens;
      if (seats.has_free_seat() && seats.fits({prompt}, static_cast<int>(prompt.size()), 0)) {
        seat& own = *busy.emplace_back(&seats.take({prompt}));
        BOOST_REQUIRE(starts_with({prompt}, own.seen.view()));
        const ids rest = history{{prompt.begin() + own.length(), prompt.end()}}.with_text(1, 0).tokens;
        if (seats.make_room(own.missing_pages(static_cast<int>(prompt.size()) + 1))) {
          model.step(std::array{segment{*own.sequence, rest, 0}}, {});
          own.seen.append({rest});
          seats.pass_time(static_cast<int>(rest.size()));
        } else {
          BOOST_REQUIRE(busy.size() > 1U);
        }
      }
      BOOST_REQUIRE(!busy.empty());
      if (const int action = below(4); action < 3) {
        std::swap(busy[below(static_cast<int>(busy.size()))], busy.back());
        seat& own = *busy.back();
        action == 0 ? seats.release(own) : action == 1 ? seats.retire(own, save_reason::turn) : seats.discard(own);
        busy.pop_back();
      }

      std::vector<int> users(pool_pages(chosen.context, chosen.sequences));
      std::set<const std::byte*> blocks;
      bool sound = true;
      for (const prefix_node& node : cache.tree().nodes()) {
        sound &= (node.page >= 0 || node.block) && (node.holds > 0 || !node.children.empty());
        sound &= (node.page < 0 || ++users[node.page] == 1) && (!node.block || blocks.insert(node.block).second);
      }
      for (int sequence = 0; sequence < chosen.sequences; ++sequence) {
        for (const int page : cache.pool().pages_of(sequence)) ++users[page];
      }
      for (int page = 0; page < std::ssize(users); ++page) sound &= users[page] == cache.pool().users(page);
      BOOST_REQUIRE(sound && std::ranges::count(users, 0) == cache.pool().free_pages());
      engine_status status;
      seats.report(status);
      const auto [entries, bytes] = status.prefixes_in_ram;
      BOOST_REQUIRE(bytes == (blocks.size() + seed % 2 * 2 * entries) * block && bytes <= chosen.ram.prefixes);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::test
