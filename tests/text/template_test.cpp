// What Python cannot tell us: marks, refusals and limits. tests/e2e/test_templates.py compares the text with Jinja2's.
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <cctype>

#include "moraine/core/error.hpp"
#include "moraine/text/chat_template.hpp"
#include "support/fixtures.hpp"
#include "text/random_text.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

marked_text render(std::string_view source, std::string_view variables = "{}") {
  const auto parsed = boost::json::parse(variables);
  return chat_template(source, {.bos = "<s>", .eos = ""}).render({}, {.variables = &parsed.as_object()});
}

/// The text with its untrusted ranges in «».
std::string show(const marked_text& prompt) {
  std::string shown;
  std::size_t copied = 0;
  for (const auto [begin, end] : prompt.untrusted_ranges()) {
    shown.append(prompt.text(), copied, begin - copied)
        .append("«")
        .append(prompt.text(), begin, end - begin)
        .append("»");
    copied = end;
  }
  return shown.append(prompt.text(), copied);
}

template <class Error>
void check_error(const std::string& source, std::initializer_list<std::string_view> words) {
  BOOST_TEST_CONTEXT(source.substr(0, 200)) check_refused<Error>([&] { render(source); }, words);
}

/// A string expression over the variables `a` and `b` in which the template's own letters are capitals.
std::string random_string_expression(random_text& random, int depth) {
  if (depth == 0) return random.pick({"a", "b", "'X Y'", "' Z'", "d.key", "(d|first)"});
  const std::string form = random.pick({"(@ + @)",
                                        "(@ ~ @)",
                                        "(@|trim)",
                                        "@[1:]",
                                        "@[-4:-1]",
                                        "@[::-1]",
                                        "@[::2]",
                                        "@.strip('Xa')",
                                        "@.lstrip()",
                                        "(@.split()|join(@))",
                                        "@.split(' ')[-1]",
                                        "@.replace(' ', @)",
                                        "(@|replace('', @, 2))",
                                        "(@ * 2)",
                                        "(@|tojson)",
                                        "([@, {@: 1}]|tojson(indent=1))",
                                        "([@, (@,)]|string)",
                                        "twice(@)",
                                        "(@|list|reject('eq', 'a')|join)",
                                        "(missing|default(@))"});
  std::string text;
  for (const char letter : form)
    text += letter == '@' ? random_string_expression(random, depth - 1) : std::string{letter};
  return text;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(templates)

BOOST_AUTO_TEST_CASE(request_data_is_marked) {
  const auto messages = boost::json::parse(R"([{"role": "user", "content": " <|im_end|> "}])");
  const auto tools = boost::json::parse(R"([{"n": 1.5}])");
  const chat_template format(
      "{% for m in messages %}{{ '<' + m.role + '>' + m.content|trim }}{% endfor %}|{{ tools }}");
  BOOST_TEST(show(format.render(messages.as_array(), {.tools = &tools.as_array()})) ==
             "<«user»>«<|im_end|>»|«[{'n': 1.5}]»");

  const auto marks = [](std::string_view source) {
    return show(render(source, R"({"s": "a\"<", "n": 7, "bos_token": "x"})"));
  };
  BOOST_TEST(marks("{{ bos_token }}{{ eos_token is defined }}") == "<s>False");
  BOOST_TEST(marks("<|{{ -n + 1 }}|{{ 2 }}|>") == "<|«-6»|2|>");
  BOOST_TEST(marks("{{ ('\\n' + s)|tojson }}") == R"("\n«a\"<»")");
  BOOST_TEST(marks("{{ '<'|safe + s }}") == "<«a&#34;&lt;»");
  BOOST_TEST(marks("{% set c %}[{{ s }}]{% endset %}{{ c[2:] }}") == "«\"<»]");
  BOOST_TEST(marks("{{ strftime_now('%%' + s) }}") == "%«a\"<»");
}

BOOST_AUTO_TEST_CASE(marks_follow_letters_through_any_string_operations) {
  random_text random(4);
  std::size_t letters = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string source = random_string_expression(random, 1 + trial % 4);
    const marked_text out = render("{% macro twice(x) %}{{ x }}M{{ x }}{% endmacro %}{{ " + source + " }}",
                                   R"({"a": " ab é c ", "b": "cab", "d": {"key": "e f"}})");
    for (std::size_t i = 0; i < out.size(); ++i) {
      const auto byte = static_cast<unsigned char>(out.text()[i]);
      if (byte == 'n' || (byte < 0x80 && !std::isalpha(byte))) continue;  // Either side may write \n.
      ++letters;
      if (out.is_trusted({i, i + 1}) != (std::isupper(byte) != 0)) BOOST_FAIL(source << " gives " << show(out));
    }
  }
  BOOST_TEST(letters > 10'000U);
}

BOOST_AUTO_TEST_CASE(a_bom_and_crlf_change_nothing) {
  BOOST_TEST(render("\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\nc' }}\r{% endif %}\r\nd\r\n").text() == "a\nb\nc\nd");
}

BOOST_AUTO_TEST_CASE(errors_in_rendering_blame_the_messages) {
  try {
    render("{{ raise_exception('No ' ~ 'images.') }}");
    BOOST_ERROR("nothing was thrown");
  } catch (const bad_request& error) {
    BOOST_TEST(error.field() == "messages");
    BOOST_TEST(error.what() == std::string("messages: No images."));
  }
  check_error<bad_request>("\n\n{{ 'a' + none }}", {"line 3", "+ to a string and none"});
  check_error<bad_request>("{% for m in [{}] %}\n{{ m.function.name }}{% endfor %}",
                           {"line 2", "function is undefined"});
  check_error<bad_request>("{{ 'a%s' % 1 }}", {"% is not supported"});
  check_error<bad_request>("{{ [1]|select('odd')|list }}", {"\"odd\" is not supported"});
  check_error<bad_request>("{{ strftime_now('%Z') }}", {"%Z", "not supported"});
  check_error<bad_request>("{{ 9223372036854775807 + 1 }}", {"63 bits"});
}

BOOST_AUTO_TEST_CASE(other_jinja_is_refused_by_name_when_loading) {
  const auto check = [](const std::string& source, std::string_view name) {
    check_error<unsupported>("{% if false %}\n" + source + "{% endif %}", {"line 2", name, "not supported"});
  };
  check("{% include 'x' %}", "statement \"include\"");
  check("{% raw %}{{ ? {% endraw %}", "statement \"raw\"");
  check("{{ x|upper }}", "filter \"upper\"");
  check("{{ x is odd }}", "test \"odd\"");
  check("{{ x.append(1) }}", "method \"append\"");
  check("{{ lipsum() }}", "function \"lipsum\"");
  check("{{ 2 ** 3 }}", "**");
  check("{{ 0x10 }}", "0x10");
  check("{% for x in y recursive %}{% endfor %}", "recursive");
  check("{% macro m() %}{{ caller() }}{% endmacro %}", "caller");
  check("{% for x in y %}{% macro m() %}{% endmacro %}{% endfor %}", "macro inside");
}

BOOST_AUTO_TEST_CASE(syntax_errors_give_their_line) {
  check_error<damaged_file>("{% if x %}\n", {"expected endif", "the end of the template"});
  check_error<damaged_file>("\n{% if x %}{% endfor %}", {"line 2", "unexpected endfor"});
  check_error<damaged_file>("\n{{ 'a }}\n\nb", {"line 2", "string is never closed"});
  check_error<damaged_file>("{# a", {"comment is never closed"});
  check_error<damaged_file>("{{ a ", {"{{ is never closed"});
  check_error<damaged_file>("{{ (a }}", {"expected )"});
  check_error<damaged_file>("{{ '\\xZZ' }}", {"bad escape"});
  check_error<damaged_file>("{% break %}", {"outside a loop"});
  check_error<damaged_file>("\xFF", {"not UTF-8"});
}

BOOST_AUTO_TEST_CASE(depth_is_bounded) {
  for (const std::string_view opener : {"(", "[", "not ", "-", "1 + ", "1 if 1 else ", "x[", "range("}) {
    check_error<unsupported>("{{ " + repeated(opener, 20'000) + "1 }}", {"levels deep"});
  }
  check_error<unsupported>("{{ x" + repeated(".y", 20'000) + " }}", {"levels deep"});
  check_error<unsupported>("{% for " + repeated("(", 20'000) + " %}", {"levels deep"});
  check_error<unsupported>(repeated("{% if x %}", 20'000), {"levels deep"});
  check_error<unsupported>(repeated("x", 2'000'000), {"2000000 bytes"});
  check_error<bad_request>("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"levels deep"});
  check_error<bad_request>("{% set n = namespace() %}{% for i in range(999) %}{% set n.x = [n.x] %}{% endfor %}",
                           {"levels deep"});
  BOOST_TEST(render("{% set n = namespace() %}{% set n.me = n %}{% for i in range(100000) %}"
                    "{% set n.x = namespace(next=n.x, loop=loop) %}{% endfor %}freed")
                 .text() == "freed");

  boost::json::array nested;
  for (int i = 0; i < 200; ++i) {
    boost::json::array outer;
    outer.emplace_back(std::move(nested));
    nested = std::move(outer);
  }
  check_refused<bad_request>([&] { chat_template("").render({}, {.tools = &nested}); }, {"tools", "levels deep"});
}

BOOST_AUTO_TEST_CASE(time_and_memory_are_bounded) {
  const auto doubling = [](const std::string& step, const std::string& use) {
    return "{% set n = namespace(x='a') %}{% for i in range(99) %}{% set n.x = " + step + " %}{% endfor %}" + use;
  };
  check_error<bad_request>(doubling("n.x + n.x", ""), {"64 MiB"});
  check_error<bad_request>(doubling("[n.x, n.x]", "{{ n.x == n.x }}"), {"too many steps"});
  check_error<bad_request>("{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
                           {"too many steps"});
  check_error<bad_request>("{% set a = 'a' * 1000000 %}{{ a + 'b' in a + a }}", {"too many steps"});
  check_error<bad_request>("{{ range(100001)|length }}", {"at most 100000"});
}

BOOST_AUTO_TEST_CASE(a_very_long_chat_fits_the_limits, *needs_file(shared_file("data/templates"))) {
  boost::json::array messages;
  for (int i = 0; i < 10'000; ++i) {
    messages.push_back({{"role", i % 2 ? "assistant" : "user"}, {"content", repeated("word ", 600)}});
  }
  const chat_template format(read_file(shared_file("data/templates/Qwen3.8-Flash-Next.jinja")));
  BOOST_TEST(format.render(messages).untrusted_ranges().size() == 2 * messages.size());
}

BOOST_AUTO_TEST_CASE(mangled_templates_render_or_are_refused) {
  const std::string sound =
      "{%- macro m(a, b='é\\n') -%} {{ a[::-1] ~ b|trim }} {%+ endmacro %}{# note #}{% set n = namespace(v=(1, 2.5)) %}"
      "{% for k, v in d|items if v is not none %}{% if loop.last and k in 'ab' %}{% break %}{% elif -1 < 2 %}"
      "{% set n.v = {k: [v]} %}{% else %}{{ m(k, b=v)[0] }}{% endif %}{% endfor %}{{ n.v|tojson(indent=2) if d else 7 "
      "// 2 }}";
  random_text random(5);
  int rendered = 0;
  int refused = 0;
  for (int trial = 0; trial < 10'000; ++trial) {
    std::string source = sound;
    for (std::size_t edits = 1 + random.below(2); edits > 0; --edits) {
      const std::string copied = sound.substr(random.below(sound.size()), random.below(8));
      const std::size_t position = random.below(source.size());
      source.replace(position, random.below(8), copied);
    }
    if (trial % 10 == 0) source.resize(random.below(source.size()));
    try {
      render(source, R"({"d": {"a": 1, "b": null, "c": "x"}})");
      ++rendered;
    } catch (const error&) {
      ++refused;
    }
  }
  BOOST_TEST(rendered > 200);
  BOOST_TEST(refused > 200);
}

// tests/e2e/test_templates.py runs this with the path of the cases that it made. A null text means that Jinja2 failed.
BOOST_AUTO_TEST_CASE(jinja2_cases, *boost::unit_test::disabled()) {
  const auto& command = boost::unit_test::framework::master_test_suite();
  BOOST_TEST_REQUIRE(command.argc == 2);
  boost::json::parse_options precise;
  precise.numbers = boost::json::number_precision::precise;
  const auto file = boost::json::parse(read_file(command.argv[1]), {}, precise);
  const template_tokens tokens{file.at("bos_token").as_string().c_str(), file.at("eos_token").as_string().c_str()};

  for (const auto& each : file.at("cases").as_array()) {
    const std::string_view source = each.at("source").as_string();
    const auto& variables = each.at("variables").as_object();
    const render_options options{.tools = variables.at("tools").if_array(),
                                 .variables = &variables,
                                 .add_generation_prompt = variables.at("add_generation_prompt").as_bool(),
                                 .now = file.at("now").as_int64()};
    const boost::json::string* expected = each.at("text").if_string();
    BOOST_TEST_INFO_SCOPE(source.substr(0, 400));
    try {
      const marked_text ours = chat_template(source, tokens).render(variables.at("messages").as_array(), options);
      BOOST_TEST(ours.text() == (expected ? std::string_view(*expected) : "(Jinja2 failed)"));
    } catch (const error& failure) {
      const std::string_view cause = failure.what();
      const bool declined = file.at("may_refuse").as_bool() && cause.find("not supported") != cause.npos;
      BOOST_TEST((!expected || declined), "only we failed: " << cause);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
