// Tool calls in generated text, cut at every byte.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "text/random_text.hpp"
#include "text/reply_checks.hpp"

namespace {

using namespace moraine::detail;
using namespace moraine::test;
using enum reply_phase;
namespace json = boost::json;

std::string xml(const std::string& name, const std::vector<std::pair<std::string, std::string>>& parameters = {}) {
  std::string text = "<tool_call>\n<function=" + name + ">\n";
  for (const auto& [key, value] : parameters) {
    text.append("<parameter=").append(key).append(">\n").append(value).append("\n</parameter>\n");
  }
  return text + "</function>\n</tool_call>";
}

void check_value(const std::string& key, const std::string& text, const std::string& expected) {
  check(xml("edit", {{key, text}}), "||edit({\"" + key + "\":" + expected + "})");
}

}  // namespace

BOOST_AUTO_TEST_SUITE(calls)

BOOST_AUTO_TEST_CASE(values_take_their_declared_types) {
  check(xml("edit", {{"options", R"({"a":1})"}, {"line", "7"}, {"text", "01234"}}),
        R"(||edit({"options":{"a":1},"line":7,"text":"01234"}))");
  check_value("text", "7", R"("7")");
  check_value("text", "null", R"("null")");
  check_value("text", R"({"a": 1})", R"("{\"a\": 1}")");
  check_value("line", " -12 ", "-12");
  check_value("line", "123456789012345678901234567890", "123456789012345678901234567890");
  check_value("line", "7.5", R"("7.5")");
  check_value("line", "seven", R"("seven")");
  check_value("options", R"({"a":)", R"("{\"a\":")");
  check_value("options", "None", "null");
  check_value("note", "null", "null");
  check_value("note", "None", R"("None")");
  check_value("note", "12", R"("12")");
  check_value("flag", "True", "true");
  check_value("sizes", "[1, 2.5]", "[1, 2.5]");
  check_value("mode", "1", R"("1")");
  check_value("loop", "5", "5");
  check_value("undeclared", "5", "5");
  check_value("undeclared", R"("5")", R"("\"5\"")");
}

BOOST_AUTO_TEST_CASE(only_the_framing_newlines_are_removed) {
  check_value("text", "    a &lt; b\r\n", R"("    a &lt; b\r\n")");
  check_value("text", "\n\n", R"("\n\n")");
  check_value("text", "", R"("")");
  check("<tool_call><function=edit><parameter=text>é\x01\\</parameter></function></tool_call>",
        R"(||edit({"text":"é\u0001\\"}))");
}

BOOST_AUTO_TEST_CASE(a_closing_tag_may_be_mentioned) {
  check_value("text", "Write </parameter> or </tool_call>.", R"("Write </parameter> or </tool_call>.")");
  check_value("text", "a\n</parameter>\n</tool_call>\n</function>", R"("a\n</parameter>\n</tool_call>\n</function>")");
  check_value("text", "<tool_call></think></parameter>", R"("<tool_call></think></parameter>")");
}

BOOST_AUTO_TEST_CASE(a_json_string_may_hold_what_looks_like_the_next_call) {
  const std::string arguments = R"({"text":"[{'a': {'b': 1}}, {'c': 2}]"})";
  check(R"(<tool_call>{"name": "edit", "arguments": )" + arguments + "}</tool_call>", "||edit(" + arguments + ")");
}

BOOST_AUTO_TEST_CASE(text_surrounds_calls) {
  check("Let me look.\n\n" + xml("ls") + "\n" + xml("ls") + "\n", "|Let me look.|ls({})ls({})");
  check("A" + xml("ls") + "\nB <b>\n", "|A\nB <b>\n|ls({})");
  for (const std::string& text :
       {xml("unknown"), xml("l"), std::string("Use <tool_call> tags. <tool_c"),
        std::string(R"(<tool_call>{"name": "unknown", "arguments": {}}</tool_call>)"),
        std::string("<tool_call>\n<function=ls> is how it starts"), std::string("a <tool_call>")}) {
    check(text, '|' + text + '|');
  }
}

BOOST_AUTO_TEST_CASE(a_call_ends_the_reasoning_only_if_the_turn_ends) {
  const setting thinking{.start = reasoning};
  check("Look.\n" + xml("ls") + "\n" + xml("ls") + "\n", "Look.||ls({})ls({})", thinking);
  check("Look.\n" + xml("ls") + "\n</think>\n\n", "Look.||ls({})", thinking);
  check(xml("ls") + " No.\n" + xml("ls"), xml("ls") + " No.||ls({})", thinking);
  check("Try " + xml("ls") + "</think>No.", "Try " + xml("ls") + "|No.|", thinking);
  check(xml("ls") + "</think>" + xml("edit"), xml("ls") + "||edit({})", thinking);
  for (const std::string& text : {xml("ls") + " is the form.", xml("unknown"), std::string("I use <tool_call> here."),
                                  std::string("<tool_call><function=edit><parameter=text>a")}) {
    check(text, text + "||", thinking);
  }
  check(xml("ls"), xml("ls") + "||", {.start = reasoning, .cut = true});
}

BOOST_AUTO_TEST_CASE(strings_are_sent_as_they_grow) {
  for (const char* key : {"text", "note", "undeclared"}) {
    output_parser parser = parser_for();
    BOOST_TEST(parser.push(std::string("<tool_call>\n<function=edit>\n<parameter=") + key + ">\n").calls.at(0).name ==
               "edit");
    BOOST_TEST(parser.push("Line").calls.at(0).arguments == "\"Line");
    BOOST_TEST(parser.push(" one\n</par").calls.at(0).arguments == " one");
    BOOST_TEST(parser.push("ts>").calls.at(0).arguments == "\\n</parts>");
  }
  output_parser parser = parser_for();
  BOOST_TEST(parser.push(R"(<tool_call>{"name": "edit", "arguments": {"text": "A b)").calls.at(0).arguments ==
             R"({"text": "A b)");
}

BOOST_AUTO_TEST_CASE(a_cut_call_is_never_closed) {
  const std::string whole = xml("edit", {{"text", "abc"}, {"line", "12"}});
  for (std::size_t size = 0; size < whole.find("</function>") + 11; ++size) {
    output_parser parser = parser_for();
    const auto parsed = parse_output(parser, whole.substr(0, size), {}, true);
    BOOST_TEST(!parser.has_calls());
    BOOST_TEST((parsed.calls.empty() || !parsed.calls[0].complete));
    BOOST_TEST((size < syntax::tagged::call_open.size() || parsed.content.empty()));
  }
  check(xml("ls") + "<tool_call><function=edit><parameter=text>ab", R"(||ls({})edit({"text":"ab)", {.cut = true});
}

BOOST_AUTO_TEST_CASE(json_forms) {
  check(
      "Sure.\n<tool_call>\n{\"name\": \"edit\", \"arguments\": {\"text\": \"}\\\"</tool_call>\"}}\n</tool_call>\n"
      "<tool_call>\n{\"name\": \"ls\"}\n</tool_call>",
      R"(|Sure.|edit({"text": "}\"</tool_call>"})ls({}))");
  for (const std::string opener : {"<tool_call>", "<|tool_call|>"}) {
    check(opener + R"([{"arguments": {"line": 1}, "name": "edit"}, {"id": 7, "name": "ls", "arguments": {}, "n": 1}])",
          R"(||edit({"line": 1})ls({}))");
  }
  check(R"(<tool_call>{"name": "edit", "arguments": "{\"line\": 1}"}</tool_call>)", R"(||edit({"line": 1}))");
  check("<tool_call>{\"name\": \"edit\", \"arguments\": {\"text\": \"a\nb\"}\n</tool_call>",
        R"(||edit({"text": "a\nb"}))");
  check(R"(<tool_call>{"name": "edit", "arguments": {"line": oops}})", R"(||edit({"line": "oops"}))");
  check(R"(<tool_call>{"type": "function", "function": {"name": "edit", "arguments": {"line": 1}}}</tool_call>)",
        R"(||edit({"line": 1}))");
  check(R"(<tool_call>{"name": "edit", "line": 1}</tool_call>)", R"(||edit({"line":1}))");
  check(R"(<function=edit>{"line": 1}</function>)", R"(||edit({"line": 1}))");
}

BOOST_AUTO_TEST_CASE(untidy_json_is_mended) {
  const auto check_arguments = [](const std::string& given, const std::string& meant) {
    check("<tool_call>\n{\"name\": \"edit\", \"arguments\": " + given + "}\n</tool_call>\n" + xml("ls"),
          "||edit(" + meant + ")ls({})");
  };
  check_arguments(R"({"text": "v\d+ C:\users it\'s \u00e9 \ud83d."})",
                  R"({"text": "v\\d+ C:\\users it's \u00e9 \ufffd."})");
  check_arguments(R"x({"text": "print("a", "b")", "line": 1})x", R"x({"text": "print(\"a\", \"b\")", "line": 1})x");
  check_arguments(R"({"text": "C:\Users\tom\new.txt \d: a\nb"})", R"({"text": "C:\\Users\\tom\\new.txt \\d: a\nb"})");
  check_arguments("{\"text\": \"a\" // b\n, \"line\": 1, // c\n}", "{\"text\": \"a\", \n \"line\": 1 \n}");
  check_arguments(R"({"text": "say "hi""})", R"({"text": "say \"hi\""})");
  check_arguments(R"({'text': 'a "b" \x41', flag: True, 'sizes': (1, 2,),})",
                  R"({"text": "a \"b\" \u0041", "flag": true, "sizes": [1, 2]})");
  check("<tool_call>{\"name\": \"edit\", \"arguments\": {\"line\": 1, \"text\": }}</tool_call>" + xml("ls"),
        R"(||edit({"line": 1ls({}))");
}

BOOST_AUTO_TEST_CASE(values_may_be_in_pythons_spelling) {
  check_value("sizes", "['a', \"it's\", None, (1,)]", R"(["a", "it's", null, [1]])");
  check_value("options", "{'a': True, 'b': {2: 'x\\n'}}", R"({"a": true, "b": {"2": "x\n"}})");
  check_value("line", "'7'", "7");
  check_value("line", "'x'", R"("'x'")");
  check_value("sizes", "[see notes]", R"("[see notes]")");
  check_value("text", "['a']", R"("['a']")");
  check_value("undeclared", "['a']", R"("['a']")");
}

BOOST_AUTO_TEST_CASE(untidy_xml_is_read_as_meant) {
  const std::string start = "<tool_call>\n<function=run_shell>\n<parameter=command>\nls\n";
  const std::string meant = R"(run_shell({"command":"ls"}))";
  check(start + "</function>\n</tool_call>\nDone.", "|\nDone.|" + meant);
  check(start + "</parameter>", "||" + meant);
  check(start + "</tool_call>\n" + xml("ls"), "||" + meant + "ls({})");
  check("<tool_call>\n<function name=\"RunShell\">\n<parameter name=\"command\">ls</param>\n</function>", "||" + meant);
  check("<tool_call>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>", "||" + meant);
  check("<tool_call>\n<function=run_shell>\nls\n</parameter>\n</function>\n</tool_call>", "||" + meant);
  check("Done.\n</tool_call>", "|Done.|");
  check("Look.\n<tool_call>\n<function=ed", "|Look.|");
}

BOOST_AUTO_TEST_CASE(tags_may_be_named_after_the_tool_and_its_keys) {
  const auto check_body = [](const std::string& body) {
    check("<tool_call>\n" + body + "\n</tool_call>\n" + xml("ls"), R"(||edit({"text":"a","line":1})ls({}))");
  };
  check_body("<function=edit>\n<parameter=text>\na\n</text>\n<parameter=line>\n1\n</line>\n</function>");
  check_body("<function=edit><parameter=text>a</parameter=text><parameter=line>1</parameter></function=edit>");
  check_body("<function=edit>\n<text>a</text>\n<line>\n1\n</line>\n</function>");
  check_body("<edit>\n<parameter=text>\na\n</parameter>\n<parameter=line>\n1\n</parameter>\n</edit>");
  check_body("edit\n<parameter=text>\na\n</parameter>\n<parameter=line>\n1\n</parameter>\n</function>");
  check_body(
      R"(<invoke name="edit"><parameter name="text">a</parameter><parameter name="line">1</parameter></invoke>)");
  check_body("<function=edit>\r\n<parameter=text>\r\na\r\n</parameter>\r\n<parameter=line>\r\n1\r\n</parameter>\r\n");
  check_body("edit\n{\"text\":\"a\",\"line\":1}");
  check_body("```json\n{\"name\": \"edit\", \"arguments\": {\"text\":\"a\",\"line\":1}}\n```");

  check_value("text", "a</text>\n<line>\n</edit>\r", R"("a</text>\n<line>\n</edit>\r")");
  check_value("text", "</text>\n</function>", R"("</text>\n</function>")");
  check("<function=edit><parameter=text><text>a</text>\n</function>", R"(||edit({"text":"<text>a</text>"}))");
}

BOOST_AUTO_TEST_CASE(half_a_call_is_never_complete) {
  check(R"(<tool_call>{"name": "edit", "arguments": {"line": 1,)" + xml("ls"), R"(||edit({"line": 1ls({}))");
  check("<tool_call>\n<function=run_shell>\n<parameter=command>\nrm -r /tmp", R"(||run_shell({"command":"rm -r /tmp)");
  check("<tool_call>\n<function=run_shell>\n<parameter=cwd>\n/\n</parameter>", R"(||run_shell({"cwd":"/")");
  check(R"(<tool_call>{"name": "run_shell", "arguments": {"command": "rm -r /tmp)",
        R"(||run_shell({"command": "rm -r /tmp)");
  check(R"(<tool_call>{"name": "run_shell", "arguments": {"cwd": "/")", R"(||run_shell({"cwd": "/")");
}

BOOST_AUTO_TEST_CASE(a_value_may_hold_whole_calls) {
  const std::string call = xml("edit", {{"text", "a"}, {"line", "1"}});
  const std::string manual = "Like so:\n" + call + '\n' + call + "\nThe end.";
  for (const std::string& text : {manual, call, std::string("<parameter=line>\n2\n</parameter>\n."),
                                  std::string("<a>\n</parameters>\n</function>\n</a>")}) {
    check(xml("edit", {{"text", text}}) + '\n' + xml("ls"),
          "||edit(" + json::serialize(json::object{{"text", text}}) + ")ls({})");
  }
}

BOOST_AUTO_TEST_CASE(an_example_is_not_run) {
  const std::string object = R"({"name": "ls", "arguments": {}})";
  const std::string tagged = "<tool_call>" + object + "</tool_call>";
  const std::string half = "```\n<tool_call>\n<function=edit>\n<parameter=text>\n...\n```";
  for (const std::string& text :
       {"```xml\n" + xml("ls") + "\n```", "So:\n~~~\n" + xml("ls") + "\n~~~\nNot run.", "Write `" + tagged + "`.",
        "You would write " + tagged + " for that.", "    " + tagged + "\n\nIt lists.",
        "````md\n```\n" + tagged + "\n```\n````", half, object, "```json\n" + object + "\n```",
        std::string("Use <functional>, or <function=other>.")}) {
    check(text, '|' + text + '|');
    check(text + "\n\n" + xml("edit", {{"line", "1"}}), '|' + text + R"(|edit({"line":1}))");
  }
  check("```sh\nls\n" + xml("ls") + '\n', "|```sh\nls|ls({})");
  check("```\n" + xml("ls"), "|```\n" + xml("ls") + '|', {.cut = true});
}

BOOST_AUTO_TEST_CASE(a_bare_object_is_a_call_where_the_template_asks_for_one) {
  const setting bare{.written_in = &syntax::llama3()};
  const std::string call = R"({"name": "edit", "parameters": {"line": 1}})";
  const std::string meant = R"(edit({"line": 1}))";
  check(call + "; " + call, "||" + meant + meant, bare);
  check("<|python_tag|>" + call, "||" + meant, bare);
  check("Let me see.\n" + call + '\n', "|Let me see.|" + meant, bare);
  for (const std::string& text : {call + " would do it.", "It looks so:\n" + call, std::string(R"({"name": "edit"})"),
                                  std::string(R"({"name": "Ada", "parameters": {}})"), std::string("{a} [b]")}) {
    check(text, '|' + text + '|', bare);
  }
}

BOOST_AUTO_TEST_CASE(calls_that_are_not_wanted_leave_no_markup) {
  check("Look.\n" + xml("edit", {{"text", "a"}}) + "\nSorry.", "|Look.\nSorry.|", {.keeps_calls = false});
  check("Look.\n" + xml("ls"), "Look.||", {.start = reasoning, .keeps_calls = false});
}

BOOST_AUTO_TEST_CASE(under_a_constraint_nothing_is_mended) {
  const setting exact{.constrained = true};
  const setting bare{.written_in = &syntax::llama3(), .constrained = true};
  check(R"({"name": "ls", "parameters": {}}; {"name": "ls", "parameters": {}})", "||ls({})ls({})", bare);
  for (const std::string answer : {R"({"tool": "ls", "size": {"a": 1}})", R"({"name": "ls"})", R"([{"a": 1}])"}) {
    check(answer, '|' + answer + '|', bare);
  }
  const std::string text = "a</parameter><parameter=line>\n</function>\n</tool_call>";
  check(xml("edit", {{"text", text}}), "||edit(" + json::serialize(json::object{{"text", text}}) + ')', exact);
  for (const std::string evading :
       {"<function=ls>\n</function>", "<tool_cal>\n<function=ls>\n</function>", "A\n<think>\nB"}) {
    check(evading, '|' + evading + '|', exact);
  }
  check(xml("ls") + "\n<tool_cal>\n<function=edit></function>", "|\n<tool_cal>\n<function=edit></function>|ls({})",
        exact);
}

BOOST_AUTO_TEST_CASE(limits_and_stop_strings) {
  check(xml("ls") + xml("edit") + "more", "||ls({})", {.max_calls = 1});
  check(xml("ls") + xml("edit"), "||ls({})", {.start = reasoning, .max_calls = 1});
  check("EN" + xml("edit", {{"text", "END"}}) + "D", R"(|END|edit({"text":"END"}))", {.stops = {"END"}});
  check("a END" + xml("ls"), "|a |", {.stops = {"END"}});
  check_value("text", "🦙\xF0\x9F", "\"🦙\uFFFD\"");
}

BOOST_AUTO_TEST_CASE(random_strings_arrive_whole) {
  moraine::test::random_text random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const std::string text =
        random.join({"</parameter>.", "</tool_call>", "</function>", "<", "\n", " ", "\"", "\\", "é"}, 8);
    const std::string arguments = json::serialize(json::object{{"text", text}, {"line", trial}});
    check(xml("edit", {{"text", text}, {"line", std::to_string(trial)}}), "||edit(" + arguments + ")", {.stride = 37});
    check(R"(<|tool_call|>[{"name":"edit","arguments":)" + arguments + "}]", "||edit(" + arguments + ")",
          {.stride = 37});
  }
}

BOOST_AUTO_TEST_CASE(random_markup_parses_the_same_however_it_is_cut) {
  const std::vector<std::string_view> parts{"<tool_call>",
                                            "<tool_call><function=edit><parameter=text>",
                                            R"(<tool_call>[{"name":"ls")",
                                            "</tool_call>",
                                            "<function=ls>",
                                            "</parameter></function>",
                                            "</parameter>",
                                            "<parameter=line>",
                                            "</function>",
                                            "</text>",
                                            "<line>",
                                            "edit",
                                            "\r\n",
                                            " // ",
                                            "</think>",
                                            "\n<think>\n",
                                            "```\n",
                                            "\\",
                                            "'",
                                            R"({"name":"edit","arguments":{"text":)",
                                            R"(,"arguments":)",
                                            "{",
                                            "}",
                                            "}",
                                            "]",
                                            ",",
                                            "\"",
                                            "1",
                                            "\n",
                                            "<",
                                            "\xC3",
                                            "\xA9"};
  int complete = 0;
  for (const auto& each : {syntax::granite, syntax::qwen_xml, syntax::llama3, syntax::hermes}) {
    complete += check_random_markup(parts, &each(), 400);
  }
  BOOST_TEST(complete > 20);
}

BOOST_AUTO_TEST_SUITE_END()
