// A span whose logits are wanted only at its end leaves out most of its last layer.
#include "model/variants.hpp"
#include "moraine/model/pass.hpp"

namespace moraine::test {
namespace {

/// The logits of a prompt's last rows, and those of the tokens that follow it one by one.
std::vector<float> end_and_answer(session& s, int length, int logit_rows) {
  constexpr int last_rows = 3, answer = 6;
  const auto tokens = random_tokens(length + answer, s.chosen.vocabulary);
  const int sequence = s.engine().open();
  std::vector<float> all;
  const auto take = [&](int, int index, std::span<const float> row) {
    if (index >= length - last_rows) all.insert(all.end(), row.begin(), row.end());
  };
  s.engine().step(std::array{segment{sequence, std::span(tokens).first(length), logit_rows}}, {.logits = take});
  std::ranges::copy(s.logits_of(sequence, std::span(tokens).last(answer), {1}), std::back_inserter(all));
  s.engine().close(sequence);
  BOOST_REQUIRE_EQUAL(std::ssize(all), (last_rows + answer) * s.chosen.vocabulary);
  return all;
}

void check_tail(const tiny_model& model, setting how) {
  constexpr int batch = 100;
  how.batch = batch;
  with_session(model, how, [&](session& s) {
    // The tail begins with a batch, in a batch's last row, and in the middle of one.
    for (const int length : {2 * batch + tail_rows, 2 * batch + tail_rows - 1, 2 * tail_rows + 1}) {
      const auto whole = end_and_answer(s, length, length), cut = end_and_answer(s, length, 3);
      differences errors;
      errors.add(0, cut, whole.data(), model.limit.worst);
      errors.check(message(s.where(), ", ", length, " tokens"), model.limit);
    }
  });
}

void check_tails(int device) {
  for (const tiny_model* model : {&qwen4exp, &qwen35, &qwen3moe, &gpt_oss, &gemma4}) check_tail(*model, {device});
  check_tail(qwen4exp, {.device = device, .vram = share::some, .ram = share::some, .then = {{2, device}}});
  check_tail(qwen4exp, {.device = device, .vram = share::some, .checks = {.separate_buffers = true}});
}

std::uint64_t experts_found(session& s, int logit_rows) {
  const std::uint64_t before = s.engine().traffic().in_ram;
  auto tokens = random_tokens(400, s.chosen.vocabulary);
  std::fill(tokens.end() - 2 * tail_rows, tokens.end(), tokens[0]);  // So that the tail picks few experts.
  const int sequence = s.engine().open();
  s.engine().step(std::array{segment{sequence, tokens, logit_rows}}, {});
  s.engine().close(sequence);
  return s.engine().traffic().in_ram - before;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)

BOOST_AUTO_TEST_CASE(a_tail_gives_what_the_whole_last_layer_does) { check_tails(cpu_device); }

BOOST_AUTO_TEST_CASE(only_the_tail_reaches_the_last_experts) {
  with_session(qwen4exp, {}, [](session& s) {
    const std::uint64_t whole = experts_found(s, 400);
    BOOST_TEST(experts_found(s, tail_rows + 1) == whole);
    BOOST_TEST(experts_found(s, tail_rows) < whole);
  });
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(a_tail_gives_what_the_whole_last_layer_does) {
  check_tails(0);
  check_tail(qwen4exp, {.device = 0, .kv_resident = 128});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
