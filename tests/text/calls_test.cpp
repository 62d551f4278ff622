// Tool calls in generated text, cut at every byte.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "text/parsed_output.hpp"
#include "text/random_text.hpp"

namespace {

using namespace moraine::detail;
using moraine::test::example_tools;
using moraine::test::parse_output;
using enum output_phase;
namespace json = boost::json;

struct setting {
  output_phase start = content;
  bool cut = false;
  std::vector<std::string> stops{};
  std::optional<int> max_calls{};
};

/// `expected` is "reasoning|content|", then "name(arguments)" for each call, without the last bracket if it is cut.
void check(std::string_view bytes, const std::string& expected, const setting& how = {}) {
  const auto parse = [&](const std::vector<std::size_t>& cuts) {
    output_parser parser(how.start, how.stops, {example_tools(), how.max_calls});
    return parse_output(parser, bytes, cuts, how.cut).shown();
  };
  std::vector<std::size_t> everywhere;
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    BOOST_REQUIRE_EQUAL(parse({cut}), expected);
    everywhere.push_back(cut);
  }
  BOOST_TEST(parse(everywhere) == expected);
}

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

BOOST_AUTO_TEST_CASE(text_surrounds_calls) {
  check("Let me look.\n\n" + xml("ls") + "\n" + xml("ls") + "\n", "|Let me look.|ls({})ls({})");
  check("A" + xml("ls") + "\nB <b>\n", "|A\nB <b>\n|ls({})");
  check("<tool_call>" + xml("ls"), "|<tool_call>|ls({})");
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
    output_parser parser(content, {}, {example_tools()});
    BOOST_TEST(parser.push(std::string("<tool_call>\n<function=edit>\n<parameter=") + key).calls.at(0).name == "edit");
    BOOST_TEST(parser.push(">\nLine").calls.at(0).arguments == std::string("\"") + key + "\":\"Line");
    BOOST_TEST(parser.push(" one\n</par").calls.at(0).arguments == " one");
    BOOST_TEST(parser.push("t>").calls.at(0).arguments == "\\n</part>");
  }
  output_parser parser(content, {}, {example_tools()});
  BOOST_TEST(parser.push(R"(<tool_call>{"name": "edit", "arguments": {"te)").calls.at(0).arguments == R"({"te)");
}

BOOST_AUTO_TEST_CASE(a_cut_call_is_never_closed) {
  const std::string whole = xml("edit", {{"text", "abc"}, {"line", "12"}});
  for (std::size_t size = 0; size < whole.find("</function>") + 11; ++size) {
    output_parser parser(content, {}, {example_tools()});
    const auto parsed = parse_output(parser, whole.substr(0, size), {}, true);
    BOOST_TEST(!parser.has_calls());
    BOOST_TEST((parsed.calls.empty() || !parsed.calls[0].complete));
    BOOST_TEST((size < call_open.size() || parsed.content.empty()));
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
  check(R"(<tool_call>{"name": "edit", "arguments": {"line": oops}})", R"(|oops}}|edit({"line": )");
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
    check(xml("edit", {{"text", text}, {"line", std::to_string(trial)}}), "||edit(" + arguments + ")");
    check(R"(<|tool_call|>[{"name":"edit","arguments":)" + arguments + "}]", "||edit(" + arguments + ")");
  }
}

BOOST_AUTO_TEST_CASE(random_markup_parses_the_same_however_it_is_cut) {
  moraine::test::random_text random(2);
  const std::vector<std::string_view> parts{"<tool_call>",
                                            "<tool_call><function=edit><parameter=text>",
                                            R"(<tool_call>[{"name":"ls")",
                                            "</tool_call>",
                                            "<function=ls>",
                                            "</parameter></function>",
                                            "</parameter>",
                                            "<parameter=line>",
                                            "</function>",
                                            "</think>",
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
  for (int trial = 0; trial < 1500; ++trial) {
    const setting how{static_cast<output_phase>(random.below(3)), random.below(4) == 0};
    const std::string bytes = random.join(parts, 12);
    output_parser parser(how.start, {}, {example_tools()});
    const auto whole = parse_output(parser, bytes, {}, how.cut);
    check(bytes, whole.shown(), how);
    complete += parser.has_calls() ? 1 : 0;
  }
  BOOST_TEST(complete > 20);
}

BOOST_AUTO_TEST_SUITE_END()
