// What Python cannot tell us: marks, refusals and limits. tests/e2e/test_template*.py compare the text with Jinja2's.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <sstream>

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

/// Leaves about 6 MiB of a rendering's 1 GiB of work, in no time: a search pays for its worst case.
const std::string most_steps = "{% set text = 'a' * 1024 * 1024 %}{% do 'a' * 1015 * 64 in text %}";

/// Each @ stands for a string. Every filter, method and statement that passes text on is here.
const std::vector<std::string_view> string_forms = [] {
  std::vector<std::string_view> forms;
  std::string_view rest =
      "@+@; @~@; @*2; @[1:]; @[-4:-1]; @[::-1]; @[::2]; @|trim; @|tojson; [@, {@: 1}]|tojson(indent=1); "
      "[1, 2]|tojson(indent=@, separators=(@, @)); [@, (@,)]|string; twice(@); missing|default(@); @|lower; @|upper; "
      "@|title; @|capitalize; @|center(9); @|indent(@, true); @|truncate(60, end=@[:9]); @|reverse; @|e; @|safe + @; "
      "@|forceescape; @|urlencode; {@: @}|urlencode; {'v': @}|xmlattr; @|replace('&', '')|striptags; @[:9]|pprint; "
      "@|wordwrap(3, wrapstring=@ ~ ''); @|replace('', @, 2); '%s %9r'|format(@, @); '%(v).3s' % {'v': @}; "
      "'%c' % (@ ~ 'v')[0]; '{}{v!a:>9}'.format(@, v=@); '{:{}^9}'.format('v', (@ ~ 'v')[0]|replace('\\n', 'v')); "
      "'{v[0]}'.format_map({'v': [@]}); (@|replace('%', '')) % (); (@|replace('{', '')|replace('}', '')).format(); "
      "@|list|reject('eq', 'j')|join; @|sort|join; @|unique|join; [@, @]|min; [@, @]|max; @|batch(2)|list; "
      "@|slice(2, @)|list; @|map('upper')|join; [{'v': @}]|map(attribute='v')|first; [[@]]|groupby(0); {@: "
      "@}|dictsort; "
      "[[@], [@]]|sum(start=[]); {@: @}.items(); dict(v=@); namespace(v=@); cycler(@).next(); dict([(@, 1)]).copy(); "
      "@.strip('Vj'); @.lstrip(); @.split()|join(@); @.split(' ')[-1]; @.rsplit(none, 1); @.rsplit('q'); "
      "@.splitlines(); @.partition('q'); @.rpartition(' '); @.replace(' ', @); @.removeprefix('j'); "
      "@.removesuffix('Z'); "
      "@.casefold(); @.swapcase(); @.title(); @.zfill(9); @.expandtabs(); (@ ~ '').ljust(9, (@ ~ 'v')[0]); "
      "@.join([@, @]); a.translate({106: 'w', 113: 119}); 'v y'.translate({32: @}); 'v'.translate(''.maketrans('v', "
      "b[0])); "
      "'%c' % n; '{:c}'.format(n + 0); '%c' % (n|string|int|abs|round); '%c' % (range(n, n + 1)|sum); wrapped(@); ";
  for (std::size_t end = rest.find("; "); end != rest.npos; rest.remove_prefix(end + 2), end = rest.find("; ")) {
    forms.push_back(rest.substr(0, end));
  }
  return forms;
}();

/// A string expression in which the request's letters are j, q and w, and the template's own are v, y and z.
std::string random_string_expression(random_text& random, int depth) {
  if (depth == 0) return random.pick({"a", "b", "'V y'", "' Z'", "d.j", "(d|first)"});
  const std::string form = message("((", random.pick(string_forms), ")|string)");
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
  const std::string macros =
      "{% macro twice(x) %}{{ x }}V{{ x }}{% endmacro %}{% macro call_back() %}{{ caller(*varargs) }}{% endmacro %}"
      "{% macro wrapped(x) %}{% filter lower %}{% set list = [] %}{% do list.append(x) %}"
      "{% call(y) call_back(list.pop()) %}V{{ y }}{% endcall %}{% endfilter %}{% endmacro %}";
  std::size_t letters = 0;
  for (int trial = 0; trial < 6000; ++trial) {
    const std::string source = random_string_expression(random, 1 + trial % 3);
    BOOST_TEST_INFO_SCOPE(source);
    const marked_text out = render(message(macros, "{{ ", source, " }}"),
                                   R"({"a": " jq é\tW\n<w> ", "b": "wjq", "d": {"j": "q w"}, "n": 106})");
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::size_t letter = std::string_view("jqwJQWvyzVYZ").find(out.text()[i]);
      if (letter == std::string_view::npos) continue;
      ++letters;
      if (out.is_trusted({i, i + 1}) != (letter >= 6)) BOOST_FAIL(source << " gives " << show(out));
    }
  }
  BOOST_TEST(letters > 10'000U);
}

BOOST_AUTO_TEST_CASE(special_tokens_are_variables) {
  const chat_template format("{{ unk_token }}{{ pad_token }}{{ sep_token is defined }}",
                             {.bos = "", .eos = "", .unk = "<unk>", .pad = "<pad>"});
  BOOST_TEST(show(format.render({})) == "<unk><pad>False");
}

BOOST_AUTO_TEST_CASE(templates_made_for_llama_cpp_work) {
  BOOST_TEST(render("{{ tools|length }}").text() == "0");
  BOOST_TEST(render("{{ tools is none }}{{ date_string is defined }}").text() == "TrueFalse");
  BOOST_TEST(render("{{ ('a,' + datetime + eos_token)|strip|split(',')|first }}{{ tojson([1]) }}").text() == "a[1]");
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
  check_error<bad_request>("{{ 'a'.nothing() }}", {"a string has no method \"nothing\""});
  check_error<bad_request>("{{ 'a'|indent(depth=1) }}", {"indent cannot take the argument \"depth\""});
}

BOOST_AUTO_TEST_CASE(other_jinja_is_refused_by_name_when_it_is_reached) {
  const auto check = [](const std::string& source, std::string_view name) {
    BOOST_TEST(render("{% if false %}\n" + source + "{% endif %}fine").text() == "fine");
    check_error<template_gap>("{% if true %}\n" + source + "{% endif %}", {"line 2", name, "not supported"});
  };
  check("{% include 'x' ignore missing %}", "statement \"include\"");
  check("{% from 'x' import y %}", "statement \"from\"");
  check("{% autoescape true %}a{% endautoescape %}", "statement \"autoescape\"");
  check("{{ x|from_json }}", "filter \"from_json\"");
  check("{{ [1]|map('urlize')|list }}", "filter \"urlize\"");
  check("{{ x is prime }}", "test \"prime\"");
  check("{{ 'a'.encode() }}", "method \"encode\"");
  check("{{ 1.5.hex() }}", "method \"hex\"");
  check("{{ lipsum() }}", "function \"lipsum\"");
  check("{{ 2 ** 64 }}", "64 bits");
  check("{{ 99999999999999999999 }}", "64 bits");
  check("{{ '\\N{DASH}' }}", "\\N");
  check("{{ strftime_now('%Q') }}", "%Q");
  check("{{ {}.items }}", "printing a function");
  check(
      "{% set n = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}{% set n.m = m %}{% endfor %}{{ n.m() "
      "}}",
      "after the end");
  check_error<unsupported>("{% if false %}\n{% trans %}", {"line 2", "statement \"trans\""});  // As Jinja2 does.
}

BOOST_AUTO_TEST_CASE(syntax_errors_give_their_line) {
  check_error<damaged_file>("{% if x %}\n", {"expected endif", "the end of the template"});
  check_error<damaged_file>("\n{% if x %}{% endfor %}", {"line 2", "unexpected endfor"});
  check_error<damaged_file>("\n{{ 'a }}\n\nb", {"line 2", "string is never closed"});
  check_error<damaged_file>("{# a", {"comment is never closed"});
  check_error<damaged_file>("{% raw %}{{", {"raw block is never closed"});
  check_error<damaged_file>("{{ 1__0 }}", {"is no number"});
  check_error<damaged_file>("{{ a ", {"{{ is never closed"});
  check_error<damaged_file>("{{ (a }}", {"expected )"});
  check_error<damaged_file>("{{ '\\xZZ' }}", {"bad escape"});
  check_error<damaged_file>("{% break %}", {"outside a loop"});
  check_error<damaged_file>("\xFF", {"not UTF-8"});
}

BOOST_AUTO_TEST_CASE(depth_is_bounded) {
  for (const std::string_view opener : {"(", "[", "not ", "-", "1 + ", "1 if 1 else ", "x[", "range(", "x is eq ["}) {
    check_error<unsupported>("{{ " + repeated(opener, 20'000) + "1 }}", {"levels deep"});
  }
  check_error<unsupported>("{{ x" + repeated(".y", 20'000) + " }}", {"levels deep"});
  check_error<unsupported>("{% for " + repeated("(", 20'000) + " %}", {"levels deep"});
  check_error<unsupported>(repeated("{% if x %}", 20'000), {"levels deep"});
  check_error<unsupported>(repeated("x", 2'000'000), {"2000000 bytes"});
  check_error<bad_request>("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"levels deep"});
  check_error<bad_request>("{% set n = namespace() %}{% for i in range(999) %}{% set n.x = [n.x] %}{% endfor %}",
                           {"levels deep"});
  check_error<bad_request>("{% for a in 'a' recursive %}{{ loop(a) }}{% endfor %}", {"levels deep"});
  check_error<bad_request>("{{ 'a'|map(*['map'] * 999)|list }}", {"levels deep"});
  for (const std::string_view use : {"a", "a|tojson", "a == [a]", "a < [a, 1]", "a|pprint", "'%s' % a"}) {
    check_error<bad_request>(message("{% set a = [] %}{% do a.append(a) %}{{ ", use, " }}"), {"levels deep"});
  }
  BOOST_TEST(render("{% set n = namespace(x=[]) %}{% for i in range(30000) %}{% set a = [] %}"
                    "{% do a.append([n.x].count) %}{% set n.x = a %}{% endfor %}freed")
                 .text() == "freed");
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
  for (const std::string_view use : {"n.x == n.x", "n.x < n.x", "{n.x: 1}", "n.x|pprint", "n.x|tojson", "n.x"}) {
    check_error<bad_request>(most_steps + doubling("(n.x, n.x)", message("{{ ", use, " }}")), {"too many steps"});
  }
  check_error<bad_request>(
      most_steps + "{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
      {"too many steps"});
  check_error<bad_request>(most_steps + "{% set a = [1] %}{% for i in a %}{% do a.append(i) %}{% endfor %}",
                           {"too many steps"});
  check_error<bad_request>("{% set a = 'a' * 1000000 %}{{ a + 'b' in a + a }}", {"too many steps"});
  check_error<bad_request>("{{ range(100001)|length }}", {"at most 100000"});
}

BOOST_AUTO_TEST_CASE(no_argument_makes_a_result_of_any_size) {
  for (const std::string_view use : {"'a' * n",
                                     "[1] * n",
                                     "'a'|center(n)",
                                     "'a'.ljust(n)",
                                     "'a'.rjust(n)",
                                     "'1'.zfill(n)",
                                     "'\\t'.expandtabs(n)",
                                     "'a'|indent(n)",
                                     "[1]|tojson(indent=n)",
                                     "'%*s' % (n, 'a')",
                                     "'%0*d' % (n, 1)",
                                     "'%.*d' % (n, 1)",
                                     "'%.*f' % (n, 1)",
                                     "'{:{}}'.format('a', n)",
                                     "'{:0{},}'.format(1, n)",
                                     "'{:.{}e}'.format(1.5, n)",
                                     "2 ** n",
                                     "[1]|batch(n, 0)|list",
                                     "[1]|slice(n)|list",
                                     "range(n)",
                                     "1.5|round(n, 'ceil')"}) {
    for (const std::string_view size : {"2000000000", "9223372036854775807"}) {
      check_error<bad_request>(message(most_steps, "{% set n = ", size, " %}{{ ", use, " }}"), {"failed at line 1"});
    }
  }
  BOOST_TEST(
      render("{{ (-1) ** 9223372036854775807 }} {{ 1.5|round(9223372036854775807) }} {{ [] * 2 ** 62 }}").text() ==
      "-1 1.5 []");
}

BOOST_AUTO_TEST_CASE(each_builtin_pays_for_the_size_of_its_input) {
  const auto repeatedly = [](std::string_view use) {
    return message(most_steps,
                   "{% set s = 'a' * 99 * 300 %}{% set l = [1] * 1000 %}{% set d = {}.fromkeys(range(50)) %}",
                   "{% for i in range(1000) %}{% set result = ", use, " %}{% endfor %}done");
  };
  BOOST_TEST(render(repeatedly("s|default(l)|first")).text() == "done");
  std::istringstream uses(
      "s|lower s|upper s|title s|capitalize s|center s|indent s|truncate s|wordcount s|wordwrap s|e s|forceescape "
      "s|striptags s|urlencode s|int s|float s|length s|list s|reverse s|tojson s|replace('b','') s|format s%() "
      "s.format() s.count('b') s.find('b') s.rfind('b') s.partition('b') s.rpartition('b') s.split() s.rsplit() "
      "s.split('b') s.rsplit('b') s.splitlines() s.strip('a') s.startswith(s) s.removesuffix(s) s.isalpha() "
      "s.islower() "
      "s.istitle() s.isascii() s.swapcase() s.casefold() s.zfill(1) s.expandtabs() s.translate({}) s.maketrans(s,s) "
      "s.join('ab') s<s s[-1] strftime_now(s) l|sort l|unique l|min l|max l|sum l|join l|groupby(none) l|batch(9) "
      "l|slice(2) l|map('abs') l|select l|reverse l|string l|tojson l+l l*1 l[1:] l==l l<l l.count(0) l.copy() "
      "l.reverse() l.sort() l.insert(0,l.pop(0)) ''.format(*l) cycler(*l) d|dictsort d|items d.items() dict(d) "
      "d.update(d) d==d d|urlencode");
  for (std::string use; uses >> use;) check_error<bad_request>(repeatedly(use), {"too many steps"});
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
      "// 2 }}{% raw %}{{{% endraw %}{% filter title %}{{ '{0:>4}{v[0]!r:.2}'.format(1_0, v='x') }}"
      "{{ '%(a)-3d%%' % d }}{% endfilter %}{% with z = d|dictsort %}{{ z|map(attribute='0')|join|wordwrap(2) }}"
      "{% endwith %}";
  random_text random(5);
  int rendered = 0;
  int refused = 0;
  for (int trial = 0; trial < 6000; ++trial) {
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

// tests/e2e/jinja_reference.py runs this with the path of the cases that it made. A null text means that Jinja2 failed.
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
    BOOST_TEST_INFO_SCOPE(source.substr(0, 400) << " with " << boost::json::serialize(variables).substr(0, 400));
    try {
      const marked_text ours = chat_template(source, tokens).render(variables.at("messages").as_array(), options);
      BOOST_TEST(ours.text() == (expected ? std::string_view(*expected) : "(Jinja2 failed)"));
    } catch (const error& failure) {
      const std::string_view cause = failure.what();
      const bool declined = std::ranges::any_of(file.at("gaps").as_array(), [&](const auto& gap) {
        return cause.ends_with("not supported") && cause.find(gap.as_string()) != cause.npos;
      });
      BOOST_TEST((!expected || declined), "only we failed: " << cause);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
