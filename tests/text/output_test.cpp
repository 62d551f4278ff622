#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "moraine/chat/output_parser.hpp"
#include "moraine/chat/syntax/hermes.hpp"
#include "text/random_text.hpp"

namespace {

using namespace moraine::detail;
using enum reply_phase;
using strings = std::vector<std::string>;

const std::string bad = "\uFFFD";

output_parser parser_at(reply_phase start, strings stops = {}, std::string said = "") {
  return output_parser(
      {.syntax = &syntax::hermes(), .setting = {{start, std::move(said)}}, .stop_strings = std::move(stops)});
}

/// "reasoning|content|stop string" for `bytes`, cut at the ascending offsets `cuts`.
std::string parse(reply_phase start, const strings& stops, std::string_view bytes, std::vector<std::size_t> cuts) {
  output_parser parser = parser_at(start, stops);
  reply_part all;
  const auto collect = [&](const reply_part& delta) {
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

void check_every_cut(reply_phase start, const strings& stops, std::string_view bytes, const std::string& expected) {
  std::vector<std::size_t> everywhere;
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    BOOST_TEST(parse(start, stops, bytes, {cut}) == expected);
    everywhere.push_back(cut);
  }
  BOOST_TEST(parse(start, stops, bytes, everywhere) == expected);
}

/// Stop strings, applied to the whole output at once.
std::string stop_plainly(const std::string& whole, const strings& stops) {
  const std::string thought = whole.substr(0, whole.find('|'));
  const std::string text = whole.substr(thought.size() + 1, whole.size() - thought.size() - 2);
  for (std::size_t end = 1; end <= text.size(); ++end) {
    std::string match;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop) && stop.size() > match.size()) match = stop;
    }
    if (!match.empty()) return text.substr(0, end - match.size()).append("|").append(match);
  }
  return text + '|';
}

}  // namespace

BOOST_AUTO_TEST_SUITE(output)

BOOST_AUTO_TEST_CASE(characters_stay_whole) {
  check_every_cut(content, {}, "aé冰🏔️b", "|aé冰🏔️b|");
  output_parser parser = parser_at(content);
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
  BOOST_TEST(output_parser({}).push(" <think>a</think>").content == " <think>a</think>");
}

BOOST_AUTO_TEST_CASE(the_first_line_keeps_its_indentation) {
  check_every_cut(reasoning, {}, "So.\n</think>\n \n    return 1\n", "So.|    return 1\n|");
  check_every_cut(reasoning, {}, "So.</think> Yes", "So.|Yes|");
  check_every_cut(content, {}, "\n  a", "|\n  a|");
}

BOOST_AUTO_TEST_CASE(a_later_block_on_its_own_lines_is_reasoning) {
  check_every_cut(reasoning, {}, "A\n</think>\n\nWait.\n<think>\nB\n</think>\n\nDone.", "A\n\nB|Wait.\nDone.|");
  check_every_cut(content, {}, "<think> B </think>\nDone.", "B|Done.|");
  check_every_cut(content, {}, "<think>\n\n</think>\n\nDone.", "|Done.|");
  check_every_cut(content, {}, "Wait.\n<think>B\nC", "B\nC|Wait.\n|");
  for (const std::string text : {"<think> opens it.", "Use <think>a</think>\n", "```\n<think>\na\n</think>\n```",
                                 "~~~\n</think>\n~~~", "    <think>\n    </think>", "It ends with </think>\n"}) {
    check_every_cut(content, {}, text, '|' + text + '|');
  }
}

BOOST_AUTO_TEST_CASE(untidy_think_tags_are_read_as_meant) {
  for (const std::string closer : {"</thinking>", "</think", "</thnik>", "/think>", "<think>", "</think>\n</think>"}) {
    check_every_cut(reasoning, {}, "A\n" + closer + "\n\nB", "A|B|");
  }
  check_every_cut(reasoning, {}, "<think>\nA</think>B", "A|B|");
  check_every_cut(undecided, {}, "A.</think>\n\nB", "|A.\n\nB|");
  check_every_cut(reasoning, {}, "It is `</think>`.</think>B", "It is `</think>`.|B|");
  check_every_cut(reasoning, {}, "<thing>\n</thing>\n\nA</think>B", "<thing>\n</thing>\n\nA|B|");
}

BOOST_AUTO_TEST_CASE(what_is_carried_on_counts_as_said) {
  BOOST_TEST(parser_at(reasoning, {}, "Add the").push(" two").reasoning == " two");
  BOOST_TEST(parser_at(content, {}, "```\n").push("<think>\n").content == "<think>\n");
}

BOOST_AUTO_TEST_CASE(a_stop_string_may_hold_a_token_that_is_not_shown) {
  output_parser parser({.stop_strings = {"\n<|a|>user", "<|b|>x"}, .unseen = {"<|a|>", "<|b|>"}});
  std::string text = parser.push("One\n").content;
  for (const char* name : {"<|b|>", "<|a|>"}) {
    text += parser.push_unseen(name).content;
    text += parser.push("user\n").content;
  }
  BOOST_TEST(text == "One\nuser");
  BOOST_TEST(parser.stop_string().value_or("") == "\n<|a|>user");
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
  output_parser parser = parser_at(reasoning, {"END"});
  BOOST_TEST(parser.push("So </").reasoning == "So");
  BOOST_TEST(parser.push("b>").reasoning == " </b>");
  BOOST_TEST(parser.push("</think>The EN").content == "The ");
  BOOST_TEST(parser.push("T").content == "ENT");
}

BOOST_AUTO_TEST_CASE(the_prompt_decides_the_first_phase) {
  const auto phase_after = [](marked_text prompt) { return syntax::hermes().finish_prompt(prompt, true); };
  BOOST_TEST((phase_after(marked_text::trusted("assistant\n<think>\n")) == reasoning));
  BOOST_TEST((phase_after(marked_text::trusted("assistant\n<think>\n\n</think>\n\n")) == content));
  BOOST_TEST((phase_after(marked_text::trusted("<think></think>Hi.assistant\n")) == undecided));
  BOOST_TEST((phase_after(marked_text::untrusted("<think>\n")) == undecided));
  BOOST_TEST((phase_after({}) == undecided));
}

BOOST_AUTO_TEST_CASE(random_output_parses_as_it_would_in_one_piece) {
  moraine::test::random_text random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    const auto start = static_cast<reply_phase>(random.below(3));
    const strings stops{random.join({"a", "b", "é"}, 4), random.join({"a", "\n", "<"}, 3)};
    const std::string bytes =
        random.join({"<think>", "</think>", "<", "</", "think>", " ", "\n", "a", "b", "\xC3", "\xA9"}, 12);
    const std::string whole = parse(start, stops, bytes, {});
    check_every_cut(start, stops, bytes, whole);
    BOOST_TEST(whole.substr(whole.find('|') + 1) == stop_plainly(parse(start, {}, bytes, {}), stops));
  }
}

BOOST_AUTO_TEST_SUITE_END()
