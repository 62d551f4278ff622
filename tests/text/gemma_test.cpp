// Gemma 4's replies, sound and as users have seen them broken.
#include <boost/algorithm/string/replace.hpp>
#include <boost/json/serialize.hpp>

#include "text/reply_checks.hpp"

BOOST_AUTO_TEST_SUITE(gemma_replies)

using namespace moraine::detail;
using namespace moraine::test;

const setting usual{.start = reply_phase::undecided, .written_in = &syntax::gemma4()};
const std::string open = "<|channel>thought\n", close = "<channel|>", thought = open + "Why\n" + close;

/// `$` stands for the mark of a string.
std::string call(const std::string& text) {
  return "<|tool_call>call:" + boost::replace_all_copy(text, "$", "<|\"|>") + "<tool_call|>";
}

void check_arguments(const std::string& text, const std::string& expected) {
  check(call("edit" + text), "||edit(" + expected + ")", usual);
}

BOOST_AUTO_TEST_CASE(sound_replies_are_read) {
  check(thought + "  So\n", "Why|  So\n|", usual);
  check(thought + "Look.\n" + call("ls{}") + call("edit{line:1}"), R"(Why|Look.|ls({})edit({"line":1}))", usual);
  check("Why\n" + close + "So", "Why|So|", {.start = reply_phase::reasoning, .written_in = usual.written_in});
  check_arguments(R"({flag:true,options:{a b:[1,-2.5e3,None,null,{}],k:[$$,$]$]},text:$"\n'$})",
                  R"({"flag":true,"options":{"a b":[1,-2.5e3,null,null,{}],"k":["","]"]},"text":"\"\\n'"})");
}

BOOST_AUTO_TEST_CASE(a_string_may_hold_anything) {
  random_text random(3);
  for (int trial = 0; trial < 200; ++trial) {
    const std::string text = random.join(
        {",line:", "}", "<tool_call|>", "<|tool_call>call:ls{}", "<channel|>", "<|\"", "]", ",", "1", "\n", "é"}, 8);
    const std::string arguments = boost::json::serialize(boost::json::object{{"text", text}, {"line", trial}});
    for (const bool constrained : {false, true}) {
      check(call("edit{text:$" + text + "$,line:" + std::to_string(trial) + "}"), "||edit(" + arguments + ")",
            {.written_in = usual.written_in, .constrained = constrained, .stride = 37});
    }
  }
  check_arguments("{text:$use $ marks$}", R"({"text":"use <|\"|> marks"})");
}

BOOST_AUTO_TEST_CASE(untidy_arguments_are_read_as_meant) {
  for (const char* text :
       {R"({"text":$a, b$,'line':1})", "{$text$:$a, b$,$line$:1}", "{text:'a, b',line:1}", "{text:a, b,line:1}",
        "{text:$a, b,line:1}", "{text:a, b$,line:1}", "{text:$a, b$,line:1", "{text:$a, b$line:1}",
        "{text:$a, b$},line:1}", "{ text : $a, b$ , line : 1 , }", R"((text="a, b", line=1))", "(text=$a, b$,line=1)",
        R"({"text": "a, b", "line": 1})", R"({{"text": "a, b", "line": 1}})", R"(({"text": "a, b", "line": 1}))"}) {
    check_arguments(text, R"({"text":"a, b","line":1})");
  }
  check_arguments("{text:12,line:12,sizes:[a,b c]}", R"({"text":"12","line":12,"sizes":["a","b c"]})");
  check_arguments(R"({text:"a\n\"b\" \d"})", R"({"text":"a\n\"b\" \\d"})");
  check_arguments("{text:$f(){}}", R"({"text":"f(){}"})");
  check_arguments("", "{}");
  check(call("default_api:Edit{}"), "||edit({})", usual);
}

BOOST_AUTO_TEST_CASE(stray_thought_markup_is_dropped) {
  const std::array texts{thought + "So" + close, thought + "So" + open + close, "<|channel>" + thought + "So",
                         open + thought + "So", "thought\nWhy\n" + close + "So"};
  for (const std::string& text : texts) {
    check(text, "Why|So|", usual);
  }
  check("A\n" + thought + "B", "Why|A\nB|", usual);
  check("<|channel>Why" + close + "<", "Why|<|", usual);
  for (const std::string text : {"Use `<|channel>` and `<channel|>`.", "thoughts\n", "I recall:ls{}"}) {
    check(text, '|' + text + '|', usual);
  }
}

BOOST_AUTO_TEST_CASE(a_doubtful_call_counts_if_the_turn_ends_with_it) {
  const std::string ls = call("ls{}");
  check(open + "Why\n" + ls + ls, "Why||ls({})ls({})", usual);
  check(open + "Why\n" + ls + close, "Why||ls({})", usual);
  check(open + "Why call:edit{line:1}\n", R"(Why||edit({"line":1}))", usual);
  check(open + "Why\ncall:ls{}" + close, "Why||ls({})", usual);
  check("Look.call:ls{}", "|Look.|ls({})", usual);
  check(open + ls + close + "So", ls + "|So|", usual);
  check(open + "Say call:edit{text:<|\"|>a" + close + ls, "Say call:edit{text:<|\"|>a||ls({})", usual);
  check("As `<|tool_call>call:edit{text:`\n" + ls, "|As `<|tool_call>call:edit{text:`|ls({})", usual);
  for (const std::string& text : {"```\n" + ls + "\n```", std::string("call:ls{} is the form"), call("other{}")}) {
    check(text, '|' + text + '|', usual);
  }
}

BOOST_AUTO_TEST_CASE(what_is_cut_off_is_no_call) {
  for (const char* rest : {"<|tool_call", "<|tool", "<|tool_call>", "<|tool_call>call:ed"}) {
    check(call("ls{}") + rest, "||ls({})", usual);
  }
  check("<|tool_call>call:edit{line:1", R"(||edit({"line":1}))", usual);
  check("<|tool_call>call:edit{text:<|\"|>a}", R"(||edit({"text":"a})", usual);
  check(call("edit{line:,text:$a$}") + "So", R"(|So|edit({"line":)", usual);
  check(call("run_shell{"), "||run_shell({", usual);
  check(call("edit{options:" + repeated("[", 100)), "||edit({\"options\":" + repeated("[", 48), usual);
}

BOOST_AUTO_TEST_CASE(random_markup_parses_the_same_however_it_is_cut) {
  const std::vector<std::string_view> parts{"<|channel>",
                                            "thought\n",
                                            "<channel|>",
                                            "<|tool_call>",
                                            "<|tool_call>call:edit{text:",
                                            "call:ls{",
                                            "call:edit(",
                                            "<tool_call|>",
                                            "}<tool_call|>",
                                            "<|\"|>",
                                            "<|\"|>",
                                            ",line:",
                                            "}",
                                            "]",
                                            "[",
                                            ")",
                                            "\"",
                                            "'",
                                            "\\",
                                            "1",
                                            "`",
                                            " ",
                                            "\n",
                                            "<|",
                                            "\xC3",
                                            "\xA9"};
  BOOST_TEST(check_random_markup(parts, usual.written_in, 1500) > 20);
}

BOOST_AUTO_TEST_SUITE_END()
