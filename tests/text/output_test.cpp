#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "moraine/chat/output_parser.hpp"
#include "text/random_text.hpp"

namespace {

using namespace moraine::detail;
using enum output_phase;
using strings = std::vector<std::string>;

const std::string bad = "\uFFFD";

/// "reasoning|content|stop string" for `bytes`, cut at the ascending offsets `cuts`.
std::string parse(output_phase start, const strings& stops, std::string_view bytes, std::vector<std::size_t> cuts) {
  output_parser parser(start, stops);
  output_delta all;
  const auto collect = [&](const output_delta& delta) {
    if (to_valid_utf8(delta.reasoning) != delta.reasoning || to_valid_utf8(delta.content) != delta.content) {
      BOOST_ERROR("a delta is not UTF-8");
    }
    all.reasoning += delta.reasoning;
    all.content += delta.content;
  };
  cuts.push_back(bytes.size());
  std::size_t begin = 0;
  for (const std::size_t end : cuts) {
    collect(parser.push(bytes.substr(begin, end - begin)));
    begin = end;
  }
  collect(parser.finish());
  return all.reasoning + '|' + all.content + '|' + std::string(parser.stop_string().value_or(""));
}

void check_every_cut(output_phase start, const strings& stops, std::string_view bytes, const std::string& expected) {
  std::vector<std::size_t> everywhere;
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    BOOST_TEST(parse(start, stops, bytes, {cut}) == expected);
    everywhere.push_back(cut);
  }
  BOOST_TEST(parse(start, stops, bytes, everywhere) == expected);
}

/// The same rules, applied to the whole output at once.
std::string parse_plainly(output_phase phase, const strings& stops, std::string_view bytes) {
  const auto after_blanks = [](const std::string& text, std::size_t from) {
    return text.substr(std::min(text.find_first_not_of(" \n", from), text.size()));
  };
  std::string text = to_valid_utf8(bytes);
  if (phase == undecided && after_blanks(text, 0).starts_with("<think>")) {
    text = after_blanks(text, 0).substr(7);
    phase = reasoning;
  }
  std::string thought;
  if (phase == reasoning) {
    text = after_blanks(text, 0);
    const std::size_t tag = text.find("</think>");
    if (tag == std::string::npos) return text + "||";
    thought = text.substr(0, tag);
    thought.resize(thought.find_last_not_of(" \n") + 1);
    text = after_blanks(text, tag + 8);
  }
  for (std::size_t end = 1; end <= text.size(); ++end) {
    std::string match;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop) && stop.size() > match.size()) match = stop;
    }
    if (!match.empty()) return thought.append("|").append(text, 0, end - match.size()).append("|").append(match);
  }
  return thought + '|' + text + '|';
}

}  // namespace

BOOST_AUTO_TEST_SUITE(output)

BOOST_AUTO_TEST_CASE(characters_stay_whole) {
  check_every_cut(content, {}, "aé冰🏔️b", "|aé冰🏔️b|");
  output_parser parser(content);
  BOOST_TEST(parser.push("a\xF0\x9F").content == "a");
  BOOST_TEST(parser.push("\xA6").content == "");
  BOOST_TEST(parser.push("\x99").content == "🦙");
}

BOOST_AUTO_TEST_CASE(bad_bytes_are_replaced_as_python_does) {
  check_every_cut(content, {}, "x\xF0\x9F\xA6", "|x" + bad + "|");
  check_every_cut(content, {}, "\xF0\x9Fx\x80", "|" + bad + "x" + bad + "|");
  check_every_cut(content, {}, "\xC0\xAF", "|" + bad + bad + "|");                      // Overlong.
  check_every_cut(content, {}, "\xE0\x9F\xBF", "|" + bad + bad + bad + "|");            // Overlong.
  check_every_cut(content, {}, "\xED\xA0\x80", "|" + bad + bad + bad + "|");            // A surrogate.
  check_every_cut(content, {}, "\xF4\x90\x80\x80", "|" + bad + bad + bad + bad + "|");  // Beyond U+10FFFF.
  check_every_cut(reasoning, {}, "x\xE5</think>y\xE5", "x" + bad + "|y" + bad + "|");
}

BOOST_AUTO_TEST_CASE(reasoning_is_split_from_content) {
  check_every_cut(undecided, {}, "\n<think>\nOne.\n\nTwo.\n</think>\n\nDone. ", "One.\n\nTwo.|Done. |");
  check_every_cut(reasoning, {}, "1 < 2 </thin\n</think>Say <think> and </think>.",
                  "1 < 2 </thin|Say <think> and </think>.|");
  check_every_cut(reasoning, {}, "\n\n</think>\n\nYes", "|Yes|");
  check_every_cut(reasoning, {}, "Cut off at </th", "Cut off at </th||");
  check_every_cut(undecided, {}, " <thing> <think>", "| <thing> <think>|");
  check_every_cut(undecided, {}, " <thi", "| <thi|");
  check_every_cut(content, {}, " <think>a</think>", "| <think>a</think>|");
}

BOOST_AUTO_TEST_CASE(stop_strings_end_the_content) {
  check_every_cut(content, {"END"}, "The EEND and more\xF0", "|The E|END");
  check_every_cut(content, {"END", ""}, "Almost EN", "|Almost EN|");
  check_every_cut(content, {"aab"}, "aaaab", "|aa|aab");
  check_every_cut(content, {"abcd", "bc", "c"}, "abcd", "|a|bc");
  check_every_cut(content, {"。"}, "冰川。把", "|冰川|。");
  check_every_cut(reasoning, {"END"}, "END?</think>No END", "END?|No |END");
  check_every_cut(undecided, {"<t"}, " <thi", "| |<t");
}

BOOST_AUTO_TEST_CASE(only_a_possible_match_is_held_back) {
  output_parser parser(reasoning, {"END"});
  BOOST_TEST(parser.push("So </").reasoning == "So");
  BOOST_TEST(parser.push("b>").reasoning == " </b>");
  BOOST_TEST(parser.push("</think>The EN").content == "The ");
  BOOST_TEST(parser.push("T").content == "ENT");
}

BOOST_AUTO_TEST_CASE(the_prompt_decides_the_first_phase) {
  BOOST_TEST((phase_after(marked_text::trusted("assistant\n<think>\n")) == reasoning));
  BOOST_TEST((phase_after(marked_text::trusted("assistant\n<think>\n\n</think>\n\n")) == content));
  BOOST_TEST((phase_after(marked_text::trusted("<think></think>Hi.assistant\n")) == undecided));
  BOOST_TEST((phase_after(marked_text::untrusted("<think>\n")) == undecided));
  BOOST_TEST((phase_after({}) == undecided));
}

BOOST_AUTO_TEST_CASE(random_output_parses_as_it_would_in_one_piece) {
  moraine::test::random_text random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const auto start = static_cast<output_phase>(random.below(3));
    const strings stops{random.join({"a", "b", "é"}, 4), random.join({"a", "\n", "<"}, 3)};
    const std::string bytes =
        random.join({"<think>", "</think>", "<", "</", "think>", " ", "\n", "a", "b", "\xC3", "\xA9"}, 12);
    check_every_cut(start, stops, bytes, parse_plainly(start, stops, bytes));
  }
}

BOOST_AUTO_TEST_SUITE_END()
