// A long span on a small card borrows the VRAM of the output matrix.
#include <random>

#include "model/planning.hpp"
#include "moraine/plan/sizing.hpp"

namespace moraine::test {

BOOST_AUTO_TEST_SUITE(lending)

BOOST_AUTO_TEST_CASE(a_detour_takes_from_the_annex_and_leaves_the_rest_as_it_was) {
  alignas(256) std::array<std::byte, 1024> own{}, other{};
  arena scratch(own.data(), own.size()), annex(other.data(), other.size());
  scratch.set_annex(annex);
  BOOST_CHECK(scratch.take<std::byte>(256) == own.data());
  {
    const arena::detour detour(scratch);
    const arena::frame frame(scratch);
    BOOST_CHECK(scratch.take<std::byte>(1024) == other.data());
  }
  BOOST_CHECK(scratch.take<std::byte>(256) == own.data() + 256);
  BOOST_TEST((scratch.peak() == 512U && annex.peak() == 1024U && annex.used() == 0U));
}

BOOST_AUTO_TEST_CASE(only_a_card_whose_spans_would_be_short_lends_it) {
  const flash_next model("IQ3_XXS");
  const auto file = model.open();
  const plan small = granted(file, with_card(6 * gib), {.context = 40'960});
  BOOST_TEST((small.stages[0].lends_output && small.span >= 32'768));
  BOOST_TEST(!granted(file, with_card(12 * gib), {.context = 40'960}).stages[0].lends_output);
}

BOOST_AUTO_TEST_CASE(no_shorter_span_needs_more_of_either_memory) {
  const flash_next model("IQ3_XXS");
  const auto file = model.open();
  const pass_limits limits{32'768, 1024};
  const sequence_limits lengths{40'960, 1};
  footprint size(file, {read_config(file), {86, 48, 256}, lengths, limits, true});
  const std::uint64_t planned = size.span_bytes_beside_output(limits).value_or(0);
  BOOST_TEST_REQUIRE((0 < planned && planned < size.span_bytes()));
  std::mt19937 random(2);
  const auto from = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int trial = 0; trial < 8; ++trial) {
    pass work{from(limits.batch, limits.span), {}, {{0, from(1, logit_batch)}}};
    const int start = from(0, lengths.context - work.rows);
    for (int done = 0, rows = 0; done < work.rows; done += rows) {
      rows = std::min(work.rows - done, from(0, 3) > 0 ? limits.batch : from(1, limits.batch));
      work.batches.push_back({{done, rows}, start + done + rows, true});
    }
    const pass_needs needs = measure_pass(size.model(), work, true);
    BOOST_TEST((needs.scratch_bytes <= planned && needs.annex_bytes <= output_room(size.model()).size()));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
