// Checks what a reply is read as, wherever it is cut into tokens.
#pragma once

#include <boost/test/unit_test.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "moraine/chat/syntax/list.hpp"
#include "text/parsed_output.hpp"
#include "text/random_text.hpp"

namespace moraine::test {

struct setting {
  detail::reply_phase start = detail::reply_phase::content;
  bool cut = false;
  std::vector<std::string> stops{};
  std::optional<int> max_calls{};
  const detail::chat_syntax* written_in = &detail::syntax::qwen_xml();
  bool constrained = false;
  bool keeps_calls = true;
  std::size_t stride = 1;  // Between the places at which the text is cut in two. It is also read byte by byte.
};

inline detail::output_parser parser_for(const setting& how = {}) {
  return detail::output_parser(
      {how.written_in, {{how.start}, example_tools(), how.constrained}, how.stops, {}, how.max_calls, how.keeps_calls});
}

/// `expected` is "reasoning|content|", then "name(arguments)" for each call, without the last bracket if it is cut.
inline void check(std::string_view bytes, const std::string& expected, const setting& how = {}) {
  const auto parse = [&](const std::vector<std::size_t>& cuts) {
    detail::output_parser parser = parser_for(how);
    return parse_output(parser, bytes, cuts, how.cut).shown();
  };
  std::vector<std::size_t> everywhere(bytes.size());
  std::iota(everywhere.begin(), everywhere.end(), 0);
  for (std::size_t cut = 0; cut <= bytes.size(); cut += how.stride) {
    if (const std::string got = parse({cut}); got != expected) {
      BOOST_ERROR(bytes << "\ngave " << got << "\nnot " << expected << "\nwhen cut at " << cut);
      return;
    }
  }
  BOOST_TEST(parse(everywhere) == expected);
}

/// Returns how many of the random replies had calls, all of them complete.
inline int check_random_markup(const std::vector<std::string_view>& parts, const detail::chat_syntax* written_in,
                               int trials) {
  random_text random(written_in->frame.between.size());  // Each syntax gets other replies.
  int complete = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const setting how{.start = static_cast<detail::reply_phase>(random.below(3)),
                      .cut = random.below(4) == 0,
                      .written_in = written_in,
                      .stride = 37};
    const std::string bytes = random.join(parts, 12);
    detail::output_parser parser = parser_for(how);
    check(bytes, parse_output(parser, bytes, {}, how.cut).shown(), how);
    complete += parser.has_calls() ? 1 : 0;
  }
  return complete;
}

}  // namespace moraine::test
