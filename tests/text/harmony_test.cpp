// gpt-oss's replies, sound and as users have seen them broken.
#include "text/reply_checks.hpp"

BOOST_AUTO_TEST_SUITE(harmony_replies)

using namespace moraine::detail;
using namespace moraine::test;

const setting usual{.start = reply_phase::undecided, .written_in = &syntax::harmony()};
const std::string next = "<|end|><|start|>assistant", body = "<|message|>", on = "<|channel|>";
const std::string thought = on + "analysis" + body + "Why" + next, answer = on + "final" + body + "So";
const std::string arguments = R"({"line":1})", called = "edit(" + arguments + ")";

BOOST_AUTO_TEST_CASE(channels_sort_the_messages) {
  check(thought + answer, "Why|So|", usual);
  check(thought + thought + on + "final" + body + " a <b>\n", "Why\n\nWhy| a <b>\n|", usual);
  const std::string call = on + "commentary to=functions.edit <|constrain|>json" + body + arguments;
  check(thought + on + "commentary" + body + "Look." + next + call + "<|call|>", "Why|Look.|" + called, usual);
  check(" to=functions.edit" + on + "commentary json" + body + arguments, "||" + called, usual);
  check("Hm" + next + answer + "<|end|>", "Hm|So|",
        {.start = reply_phase::reasoning, .written_in = &syntax::harmony()});
  check("So", "|So|", {.written_in = &syntax::harmony()});
}

BOOST_AUTO_TEST_CASE(the_recipient_makes_a_call_whatever_the_header) {
  for (const std::string& header : {
           on + "analysis to=functions.edit code",
           on + "commentary to=functions.edit",
           on + "commentary to=functions.edit json",
           on + "commentary to=functions.edit<|channel|>commentary",
           on + "commentary to=functions.edit<|channel|>analysis <|constrain|>json",
           on + "commentary to=functions.edit to=functions.ls <|constrain|>json",
           on + "commentary to=assistant<|channel|>commentary to=functions.edit",
           on + "commentary? please to=functions.edit",
           on + "commentaryto=functions.Edit?",
           on + "commentary to=edit",
           on + "commentary <|constrain|>functions.edit",
           " to=functions.edit to=functions.ls" + on + "??",
           std::string(" to=functions.edit"),
       }) {
    check(moraine::detail::message(thought, header, body, arguments), "Why||" + called, usual);
    check(moraine::detail::message(header, body, arguments), "||" + called, usual);
  }
  check(on + "commentary to=functions.edit json " + arguments, "||" + called, usual);
}

BOOST_AUTO_TEST_CASE(a_broken_channel_is_read_by_its_start) {
  for (const std::string header :
       {"final <|constrain|>json", "final json", "final?", "fin", "commentary", "commentary?",
        "commentary<|channel|>final", "commentary to=assistant<|channel|>final",
        "analysis<|channel|>final<|channel|>??", "final to=user"}) {
    check(moraine::detail::message(thought, on, header, body, "So"), "Why|So|", usual);
  }
  for (const std::string header : {"??", "We must think", "commentary<|channel|>analysis", "analysis to=python code"}) {
    check(moraine::detail::message(on, header, body, "Why", next, answer), "Why|So|", usual);
  }
}

BOOST_AUTO_TEST_CASE(a_message_may_lack_any_part_of_its_header) {
  check(on + "analysis We think." + next + on + "final It is so.", "We think.|It is so.|", usual);
  check(on + "We think." + next + answer, "We think.|So|", usual);
  check(on + "commentary" + next + answer, "|So|", usual);
  check(thought + body + "So", "Why|So|", usual);
  check(thought + "It is so.", "Why|It is so.|", usual);
  for (const std::string text : {"Hello", "Hello there, to=me", "final answers are rare", "{\"a\": 1}", "to=nobody"}) {
    check(text, '|' + text + '|', usual);
  }
  const std::string long_text = repeated("é ", 400);
  check(on + "analysis " + long_text, long_text + "||",
        {.start = usual.start, .written_in = usual.written_in, .stride = 97});
}

BOOST_AUTO_TEST_CASE(a_tool_that_nobody_offered_is_not_called) {
  check(on + "analysis to=python code" + body + "print(1)", "print(1)||", usual);
  check(on + "analysis to=browser.search" + body + arguments, arguments + "||", usual);
  check(on + "commentary to=functions.other" + body + arguments, '|' + arguments + '|', usual);
  check(thought + "<|start|>functions.edit to=assistant" + on + "commentary" + body + "{}", "Why|{}|", usual);
}

BOOST_AUTO_TEST_CASE(arguments_are_mended) {
  const auto call = [](const std::string& name, const std::string& text) {
    return on + "commentary to=" + name + body + text;
  };
  check(call("run_shell", "ls -l\n"), R"(||run_shell({"command":"ls -l\n"}))", usual);
  check(call("ls", ""), "||ls({})", usual);
  check(call("run_shell", ""), "||", usual);
  check(call("edit", R"("{\"line\":1}")"), "||" + called, usual);
  check(call("edit", R"( {'line':1}})"), "||" + called, usual);
  check(call("edit", R"({"text":"a}b\d})"), R"(||edit({"text":"a}b\\d"}))", usual);
  check(call("run_shell", R"({"line":1)"), R"(||run_shell({"line":1)", usual);
  check(call("edit", R"({"text":"a)"), R"(||edit({"text":"a)", usual);
}

BOOST_AUTO_TEST_CASE(a_tag_that_is_spelled_out_is_text) {
  output_parser parser({.syntax = usual.written_in, .setting = {{usual.start}, example_tools(), false, true}});
  parsed_output got;
  for (const char* token : {"<|channel|>", "final", "<|message|>", "<|", "end", "|>", "<", "|channel|>", "commentary",
                            " to=functions.ls", "<|message", "|>", "{}", "<|end|>"}) {
    got.add(parser.push(token));
  }
  got.add(parser.finish());
  BOOST_TEST(got.shown() == "|<|end|><|channel|>commentary to=functions.ls<|message|>{}|");
}

BOOST_AUTO_TEST_CASE(random_markup_parses_the_same_however_it_is_cut) {
  const std::vector<std::string_view> parts{"<|channel|>",
                                            "<|channel|>commentary to=functions.edit<|message|>",
                                            "<|message|>",
                                            "<|end|>",
                                            "<|start|>",
                                            "assistant",
                                            "<|constrain|>",
                                            "analysis",
                                            "final",
                                            " to=ls",
                                            R"({"text":")",
                                            "\"}",
                                            "{}",
                                            " ",
                                            "\n",
                                            "<|",
                                            "\xC3",
                                            "\xA9"};
  BOOST_TEST(check_random_markup(parts, usual.written_in, 1000) > 20);
}

BOOST_AUTO_TEST_SUITE_END()
