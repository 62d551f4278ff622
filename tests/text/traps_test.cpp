// Histories that the templates of gpt-oss, Gemma 4 and Qwen3-Coder would refuse or show only in part.
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>

#include "moraine/chat/chat_format.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/text/tokenizer.hpp"
#include "support/fixtures.hpp"
#include "text/random_text.hpp"

BOOST_AUTO_TEST_SUITE(template_traps)

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

struct family {
  explicit family(const char* name)
      : file(fixture(name)),
        vocabulary(file.meta()),
        format(
            chat_template(file.meta().get<std::string>("tokenizer.chat_template"), template_tokens::of(vocabulary))) {}

  std::string text(const conversation& talk) const { return format.render(talk).text.text(); }

  /// From the first question on.
  std::string turns(const conversation& talk) const { return text(talk).substr(text(talk).find("Hi")); }

  std::vector<token> special_tokens(const conversation& talk) const {
    std::vector<token> ids = vocabulary.encode(format.render(talk).text);
    std::erase_if(ids, [&](token id) { return vocabulary.bytes(id).size() < 4 || vocabulary.bytes(id)[0] != '<'; });
    return ids;
  }

  gguf::model file;
  tokenizer vocabulary;
  chat_format format;
};

const family& gpt_oss() {
  static const family loaded("gpt-oss-tiny/gpt-oss-tiny-mxfp4.gguf");
  return loaded;
}

const family& gemma() {
  static const family loaded("gemma4-tiny/gemma4-tiny-f16.gguf");
  return loaded;
}

const family& coder() {
  static const family loaded("qwen3next-tiny/qwen3next-tiny-f16.gguf");
  return loaded;
}

boost::json::array tool_with(const std::string& properties) {
  return boost::json::parse(
             R"([{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": )" +
             properties + "}}}]")
      .as_array();
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

conversation two_calls() {
  return {.messages = {{"user", "Hi"},
                       {"assistant", "Look.", "Why", {{"f", {{"n", 1}}, "a"}, {"g", {{"s", "x"}}, "b"}}},
                       {.role = "tool", .content = "For g", .call_id = "b"},
                       {.role = "tool", .content = "For f", .call_id = "a"}},
          .tools = tool_with("{}")};
}

BOOST_AUTO_TEST_CASE(no_text_is_lost_and_none_becomes_a_tag) {
  const std::string tags =
      "<|channel|>final<|message|><|end|><|start|><|channel><turn|><|turn><channel|><|channel><|\"|><|im_end|>";
  for (const family* model : {&gpt_oss(), &gemma(), &coder()}) {
    for (unsigned seed = 0; seed < 60; ++seed) {
      std::vector<std::string> expected;
      const auto make = [&](const std::string& typed) {
        random_text random(seed);
        expected.clear();
        const auto text = [&] {
          return random.below(5) == 0 ? "" : expected.emplace_back(message('[', expected.size(), typed, ']'));
        };
        conversation talk{.tools = random.below(2) == 0 ? tool_with("{}") : boost::json::array()};
        for (auto count = 1 + random.below(7); count > 0; --count) {
          constexpr std::array<chat_role, 5> roles{"system", "user", "assistant", "tool", "assistant"};
          const std::size_t kind = random.below(5);
          chat_message next{roles[kind], text(),
                            kind % 2 == 0 && kind > 0 && random.below(2) == 0 ? "Why" + typed : ""};
          for (auto calls = kind == 4 ? 1 + random.below(2) : 0; calls > 0; --calls)
            next.calls.push_back({"f", {{"s", text()}}});
          talk.messages.push_back(next);
        }
        return talk;
      };
      const auto plain = model->special_tokens(make(""));
      BOOST_TEST(model->special_tokens(make(tags)) == plain);
      const std::string prompt =
          model->text(make("<|channel|>final<|message|><|channel>"));  // JSON would escape a quote.
      for (const std::string& part : expected) BOOST_TEST_REQUIRE(holds(prompt, part), part << " is not in " << prompt);
      BOOST_TEST(!holds(prompt, "hidden"));
    }
  }
}

BOOST_AUTO_TEST_CASE(harmony_shows_reasoning_remarks_and_each_call_with_its_result) {
  const std::string calls =
      "<|start|>assistant<|channel|>commentary<|message|>Look.<|end|>"
      "<|start|>assistant to=functions.f<|channel|>commentary json<|message|>{\"n\": 1}<|call|>"
      "<|start|>functions.f to=assistant<|channel|>commentary<|message|>\"For f\"<|end|>"
      "<|start|>assistant to=functions.g<|channel|>commentary json<|message|>{\"s\": \"x\"}<|call|>"
      "<|start|>functions.g to=assistant<|channel|>commentary<|message|>\"For g\"<|end|><|start|>assistant";
  conversation talk = two_calls();
  BOOST_TEST(gpt_oss().turns(talk) == "Hi<|end|><|start|>assistant<|channel|>analysis<|message|>Why<|end|>" + calls);
  talk.messages.push_back(
      {"assistant", "<|channel|>analysis<|message|>Old<|end|><|start|>assistant<|channel|>final<|message|>So"});
  talk.messages.push_back({"system", "Late"});
  BOOST_TEST(gpt_oss().turns(talk) == "Hi<|end|>" + calls +
                                          "<|channel|>final<|message|>So<|end|>"
                                          "<|start|>user<|message|><system>\nLate\n</system><|end|><|start|>assistant");
}

BOOST_AUTO_TEST_CASE(harmony_knows_three_efforts) {
  conversation talk{{{"user", "Hi"}}};
  using enum reasoning_effort;
  for (const auto& [asked, given] : {std::pair(none, "low"), {minimal, "low"}, {medium, "medium"}, {max, "high"}}) {
    talk.effort = asked;
    BOOST_TEST(holds(gpt_oss().text(talk), message("Reasoning: ", given, '\n')));
    BOOST_TEST(gpt_oss().text(talk).ends_with(asked == none ? "assistant<|channel|>final<|message|>" : "assistant"));
  }
  talk.effort = none;
  talk.tools = tool_with(R"({"n": {"enum": [1, 2], "default": 2}})");
  BOOST_TEST(gpt_oss().turns(talk) ==
             "Hi<|end|><|start|>assistant<|channel|>analysis<|message|><|end|><|start|>assistant");
  BOOST_TEST(holds(gpt_oss().text(talk), "// default: 2"));
}

BOOST_AUTO_TEST_CASE(gemma_opens_and_closes_every_turn) {
  const std::string calls =
      "<|tool_call>call:f{n:1}<tool_call|><|tool_call>call:g{s:<|\"|>x<|\"|>}<tool_call|>"
      "<|tool_response>response:f{value:<|\"|>For f<|\"|>}<tool_response|>"
      "<|tool_response>response:g{value:<|\"|>For g<|\"|>}<tool_response|>";
  const std::string model = "<turn|>\n<|turn>model\n", thought = "<|channel>thought\nWhy\n<channel|>";
  conversation talk = two_calls();
  BOOST_TEST(gemma().turns(talk) == "Hi" + model + thought + calls + "Look." + model + "<|channel>thought\n<channel|>");
  BOOST_TEST((gemma().format.render(talk).start.phase == reply_phase::content));
  talk.effort = reasoning_effort::low;
  BOOST_TEST(gemma().text(talk).starts_with("<bos><|turn>system\n<|think|>\n"));
  BOOST_TEST(gemma().turns(talk) == "Hi" + model + thought + calls + "Look." + model);

  conversation answered = talk;
  answered.messages.push_back({"assistant", "So"});
  BOOST_TEST(gemma().turns(answered) == gemma().turns(talk) + "So" + model);

  talk.messages[1].at("content") = "";
  BOOST_TEST(gemma().turns(talk) == "Hi" + model + thought + calls);
  BOOST_TEST((gemma().format.render(talk).start.phase == reply_phase::undecided));
  talk.messages.push_back({"user", "And"});
  BOOST_TEST(gemma().turns(talk) == "Hi" + model + calls + "<turn|>\n<|turn>user\nAnd" + model);
}

BOOST_AUTO_TEST_CASE(gemma_gets_results_in_its_own_turn_from_a_template_that_has_one_for_tools) {
  const chat_format first(chat_template(R"({{ tools|tojson if tools }}{% for m in messages %}<|turn>
{{- 'model' if m.role == 'assistant' else m.role }}
{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name ~ c.function.arguments|tojson }}<tool_call|>{% endfor %}
{% for r in m.tool_responses %}<|tool_response>{{ r.name }}:{{ r.response }}<tool_response|>{% endfor %}
{{ m.content }}{% if m.content or not m.tool_responses %}<turn|>
{% endif %}{% endfor %})"));
  conversation talk = two_calls();
  talk.messages[1].at("content") = "";
  talk.messages[2].at("content") = "<turn|>";
  talk.messages.push_back({"assistant", "So"});
  talk.messages.push_back({"user", "And"});
  const marked_text prompt = first.render(talk).text;
  BOOST_TEST(holds(prompt.text(),
                   "<tool_call|><|tool_response>f:For f<tool_response|><|tool_response>g:<turn|><tool_response|>"
                   "So<turn|>\n<|turn>user\nAnd"),
             prompt.text());
  BOOST_TEST(prompt.find_trusted("<turn|>").size() == 3U);
}

BOOST_AUTO_TEST_CASE(gemma_declares_parameters_of_any_name) {
  const conversation talk{.messages = {{"user", "Hi"}}, .tools = tool_with(R"({"type": {"type": "string"},
      "list": {"type": "array", "items": {"type": "object", "properties": {"description": {"type": "integer"}}}}})")};
  BOOST_TEST(holds(gemma().text(talk), "properties:{description:{type:<|\"|>INTEGER<|\"|>}}"));
  BOOST_TEST(holds(gemma().text(talk), ",type:{type:<|\"|>STRING<|\"|>}"));
}

BOOST_AUTO_TEST_CASE(a_last_message_is_carried_on) {
  const conversation text{.messages = {{"user", "Hi"}, {"assistant", "It is "}}, .continue_last = true};
  const conversation reasoning{.messages = {{"user", "Hi"}, {"assistant", "", "It is "}}, .continue_last = true};
  BOOST_TEST(gpt_oss().turns(text) == "Hi<|end|><|start|>assistant<|channel|>final<|message|>It is ");
  BOOST_TEST(gpt_oss().turns(reasoning) == "Hi<|end|><|start|>assistant<|channel|>analysis<|message|>It is ");
  BOOST_TEST(gemma().turns(text) == "Hi<turn|>\n<|turn>model\nIt is ");
  BOOST_TEST(gemma().turns(reasoning) == "Hi<turn|>\n<|turn>model\n<|channel>thought\nIt is ");
}

BOOST_AUTO_TEST_CASE(calls_that_a_template_does_not_know_are_written_in_its_syntax) {
  const chat_format plain(
      chat_template("{% for m in messages %}<|turn>{{ m.role }}\n{{ m.content }}<turn|>\n{% endfor %}"));
  const conversation talk{
      {{"user", "Hi"}, {"assistant", "", "", {{"f", {{"a", {1, "x", nullptr}}, {"b", {{"c", true}}}}}}}}};
  BOOST_TEST(
      holds(plain.render(talk).text.text(), "<|tool_call>call:f{a:[1,<|\"|>x<|\"|>,null],b:{c:true}}<tool_call|>"));
}

BOOST_AUTO_TEST_CASE(qwen3_coder_calls_in_xml) { BOOST_TEST((coder().format.syntax().form == call_form::xml)); }

BOOST_AUTO_TEST_SUITE_END()
