// The public interface, on the CPU with a tiny model.
#include "moraine/engine/engine.hpp"

#include <algorithm>
#include <future>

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
  while (const auto next = answer.next()) {
    if (const auto* piece = std::get_if<delta>(&*next)) tokens.push_back(piece->id);
  }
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

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine
