// The public interface, on the CPU with a tiny model.
#include "moraine/engine/engine.hpp"

#include <algorithm>
#include <future>
#include <ranges>
#include <thread>

#include "moraine/convert/npy.hpp"
#include "support/fixtures.hpp"

namespace moraine {
namespace {

engine_options tiny_model() {
  return {.model = test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf"),
          .wishes = {.devices = {cpu_device}, .context = 128}};
}

std::vector<token> tokens_of(generation answer) {
  std::vector<token> tokens;
  for (const delta& piece : answer) tokens.push_back(piece.id);
  return tokens;
}

BOOST_AUTO_TEST_SUITE(engine_tests)

BOOST_AUTO_TEST_CASE(several_threads_get_the_reference_answer) {
  constexpr int prompt_length = 34;
  const auto chat = detail::read_npy<token>(test::fixture("qwen4exp-tiny/chat.tokens.npy")).values;
  const std::vector<token> expected(chat.begin() + prompt_length, chat.end());
  engine model(tiny_model());
  const auto ask = [&] {
    return tokens_of(model.generate({.prompt = model.detokenize(std::span(chat).first(prompt_length)),
                                     .sampling = {.temperature = 0},
                                     .max_tokens = static_cast<int>(expected.size())}));
  };
  auto other = std::async(std::launch::async, ask);
  BOOST_TEST(ask() == expected);
  BOOST_TEST(other.get() == expected);
}

BOOST_AUTO_TEST_CASE(events_a_range_and_one_call_give_the_same_answer) {
  static_assert(std::ranges::input_range<generation>);
  engine model(tiny_model());
  const request wanted{.prompt = "Hello", .sampling = {.temperature = 0}, .max_tokens = 20, .ignore_eos = true};
  const completion whole = model.complete(wanted);
  BOOST_TEST((!whole.content.empty() && whole.totals.answer_tokens == 20));

  generation answer = model.generate(wanted);
  std::string text = std::get<delta>(answer.next().value()).content;
  test::check_refused<error>([&] { answer.totals(); }, {"end"});
  for (const std::string& piece : answer | std::views::transform(&delta::content)) text += piece;
  BOOST_TEST(text == whole.content);
  BOOST_TEST((answer.totals().reason == finish_reason::length && answer.begin() == answer.end() && !answer.next()));
  BOOST_TEST(model.complete({.prompt = "Hello", .max_tokens = 0}).content.empty());
}

BOOST_AUTO_TEST_CASE(an_engine_moves_while_it_answers) {
  const request wanted{.prompt = "Hello", .sampling = {.temperature = 0}, .max_tokens = 40, .ignore_eos = true};
  std::vector<engine> models;
  generation running = models.emplace_back(tiny_model()).generate(wanted);
  models.emplace_back(tiny_model());
  models[1] = std::move(models[0]);
  models.erase(models.begin());
  BOOST_TEST(tokens_of(std::move(running)) == tokens_of(models[0].generate(wanted)));
  BOOST_TEST(models[0].status().answer_tokens == 80U);
}

BOOST_AUTO_TEST_CASE(the_plan_is_reported_before_the_progress) {
  int context = 0;
  std::vector<double> shares;
  engine_options options = tiny_model();
  options.on_plan = [&](const plan& chosen) { context = shares.empty() ? chosen.context : -1; };
  options.on_progress = [&](double share) { shares.push_back(share); };
  const engine model(options);
  BOOST_TEST(context == 128);
  BOOST_REQUIRE(!shares.empty());
  BOOST_TEST(std::ranges::is_sorted(shares));
  BOOST_TEST(shares.back() == 1.0);
}

BOOST_AUTO_TEST_CASE(an_error_in_logits_reaches_the_caller_and_the_engine_carries_on) {
  engine model(tiny_model());
  const std::vector<token> tokens{1, 2, 3};
  test::check_refused<bad_request>([&] { model.logits(tokens, 4, {}); }, {"last", "3"});
  test::check_refused<error>([&] { model.logits(tokens, 2, [](auto) { throw error("disk full"); }); }, {"disk full"});
  std::size_t values = 0;
  model.logits(tokens, 2, [&](std::span<const float> row) { values += row.size(); });
  BOOST_TEST(values == 2 * 384);
}

BOOST_AUTO_TEST_CASE(unloading_waits_for_requests_and_orders_keep_their_turn) {
  std::vector<load_state> states;
  engine_options options = tiny_model();
  options.on_residence = [&](const residence& now) { states.push_back(now.state); };
  const request wanted{.prompt = "Hello", .sampling = {.temperature = 0}, .max_tokens = 40, .ignore_eos = true};
  {
    engine model(options);
    BOOST_TEST(std::ranges::count(model.experts().tiers, expert_tier::ram) == 48);
    generation running = model.generate(wanted);
    model.unload().get();
    const auto expected = tokens_of(std::move(running));
    BOOST_TEST(expected.size() == 40U);
    BOOST_TEST((!model.residence().plan && model.experts().tiers.empty()));

    model.load();
    model.unload().get();
    BOOST_TEST(tokens_of(model.generate(wanted)) == expected);
    BOOST_TEST(model.residence().plan->context == 128);
    BOOST_TEST(model.status().answer_tokens == 80U);
  }
  using enum load_state;
  BOOST_TEST((states == std::vector{unloaded, loading, ready, unloaded, loading, ready}));
}

BOOST_AUTO_TEST_CASE(a_load_starts_from_what_the_last_had_learned) {
  engine model(tiny_model());
  tokens_of(model.generate({.prompt = "Hello", .max_tokens = 4}));
  model.unload();
  model.load().get();
  BOOST_TEST(model.plan().expert_ranking.empty());
  BOOST_TEST(!model.residence().plan->expert_ranking.empty());
}

BOOST_AUTO_TEST_CASE(destroying_the_engine_abandons_a_load) {
  std::promise<void> begun;
  std::shared_future<void> order;
  double last_share = 0;
  engine_options options = tiny_model();
  options.start_unloaded = true;
  options.on_plan = [&](const plan&) { begun.set_value(); };
  options.on_progress = [&](double share) {
    last_share = share;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  };
  {
    engine model(options);
    order = model.load();
    begun.get_future().wait();
  }
  BOOST_TEST(last_share < 1);
  test::check_refused<error>([&] { order.get(); }, {"stopped"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine
