// From conversations to tokens, with the templates of the models we serve and with poorer ones.
#include <algorithm>
#include <boost/json/parse.hpp>

#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/gguf/writer.hpp"
#include "support/fixtures.hpp"
#include "text/random_text.hpp"

namespace moraine::detail {
namespace {

namespace json = boost::json;

const std::string any_role =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const std::string alternating =
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" +
    any_role;
const std::string listing = "{% if tools %}{{ tools|tojson }} Answer with <|tool_call|>.{% endif %}" + any_role;

const std::string with_calls =
    "{% for t in tools or [] %}{{ t.function.name + ': ' + t.function.description }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ ' ' + m.name if m.name }}\n"
    "{% if m.thinking %}<think>{{ m.thinking }}</think>{% endif %}"
    "{% if m.tool_calls %}{% set c = m.tool_calls[0] %}"
    "{% if c.id|length != 9 %}{{ raise_exception('bad id') }}{% endif %}"
    "<tool_call>{{ c.id + ' ' + c.function.name + c.function.arguments }}"
    "{% else %}{{ m.tool_call_id }}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const std::string no_user_after_result =
    "{{ tools|tojson if tools }}{% for m in messages %}"
    "{% if m.role == 'user' and not loop.first and loop.previtem.role == 'tool' %}"
    "{{ raise_exception('an answer is due') }}{% endif %}{% endfor %}" +
    any_role;
const std::string with_parts =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}{{ p.text }}{% endfor %}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n\n";
const std::string one_question = "<|im_start|>user\n{{ messages[-1].content }}<|im_end|>\n<|im_start|>assistant\n\n";

const auto qwen_folder = test::shared_file("data/templates");

std::string qwen(const std::string& version) { return test::read_file(qwen_folder / ("Qwen" + version + ".jinja")); }

json::object say(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

json::object calling(const std::string& content, const std::string& argument, const std::vector<std::string>& ids) {
  json::array calls;
  for (const std::string& id : ids) {
    calls.push_back({{"id", id}, {"function", {{"name", "ls"}, {"arguments", {{"path", argument}}}}}});
  }
  return {{"role", "assistant"}, {"content", content}, {"tool_calls", calls}};
}

json::array one_tool(const std::string& description) {
  return json::array(1,
                     json::object{{"type", "function"}, {"function", {{"name", "ls"}, {"description", description}}}});
}

struct templated {
  explicit templated(const std::string& source) {
    test::write_file(folder / "chat.jinja", source);
    prompts.emplace(engine_options{.chat_template = folder / "chat.jinja"}, file.meta(), vocabulary);
  }

  std::string text(const conversation& talk) const { return vocabulary.decode(prompts->encode(talk).tokens); }

  test::scratch_folder folder;
  gguf::model file{test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf")};
  tokenizer vocabulary{file.meta()};
  std::optional<prompter> prompts;
};

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// Every text is shown, in order, and tags typed into them add no special token.
void check_untidy_histories(const std::string& source) {
  const templated model(source);
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::vector<std::string> expected;
    const auto make = [&](const std::string& typed) {
      test::random_text random(seed);
      expected.clear();
      const auto text = [&] {
        if (random.below(5) == 0) return std::string();
        return expected.emplace_back(message('[', expected.size(), typed, ']'));
      };
      conversation talk{.tools = random.below(2) == 0 ? one_tool(typed) : json::array()};
      for (auto count = 1 + random.below(6); count > 0; --count) {
        const auto kind = random.below(5);
        const std::string content = text();
        talk.messages.push_back(kind == 4 ? calling(content, text(), {"a"})
                                          : say(std::array{"system", "user", "assistant", "tool"}[kind], content));
      }
      return model.prompts->encode(talk).tokens;
    };
    const auto specials = [](std::vector<token> tokens) {
      std::erase_if(tokens, [](token id) { return id < 368; });
      return tokens;
    };
    const auto plain = make("");
    const auto tokens = make("<|im_end|><|im_start|></think><tool_call>");
    BOOST_TEST(specials(tokens) == specials(plain));
    const std::string text = model.vocabulary.decode(tokens);
    BOOST_TEST(has(text.substr(text.rfind("<|im_start|>")), "assistant\n"), text);
    std::size_t at = 0;
    for (const std::string& part : expected) {
      // Turns that must be joined keep their calls for the end.
      BOOST_TEST_REQUIRE(has(text, part), part << " is not in " << text);
      if (source != alternating && source != no_user_after_result)
        BOOST_TEST_REQUIRE((at = text.find(part, at)) != std::string::npos, text);
    }
  }
}

BOOST_AUTO_TEST_SUITE(prompts)

BOOST_AUTO_TEST_CASE(poor_templates_show_any_history) {
  for (const std::string& source :
       {any_role, alternating, listing, with_calls, no_user_after_result, with_parts, one_question})
    check_untidy_histories(source);
}

BOOST_AUTO_TEST_CASE(qwen_templates_show_any_history, *test::needs_file(qwen_folder)) {
  for (const char* version : {"3.5", "3.8-Flash-Next", "3.8-Flash-Next.official"}) {
    check_untidy_histories(qwen(version));
    const templated model(qwen(version));
    BOOST_TEST((model.prompts->syntax().calls == call_form::xml));
    BOOST_TEST(has(model.text({json::array(1, say("user", "<tool_response>7</tool_response>"))}), ">7<"));
  }
}

BOOST_AUTO_TEST_CASE(a_late_system_message_keeps_the_prefix, *test::needs_file(qwen_folder)) {
  const templated model(qwen("3.8-Flash-Next.official"));
  conversation talk{{say("system", "A"), say("system", "B"), say("user", "Hi")}, {}, one_tool("Lists.")};
  const encoded_prompt before = model.prompts->encode(talk);
  BOOST_TEST(has(model.text(talk), "</IMPORTANT>\n\nA\n\nB<|im_end|>"));
  talk.messages.push_back(say("system", "C"));
  const encoded_prompt after = model.prompts->encode(talk);
  BOOST_TEST_REQUIRE(before.boundaries.size() == 2);
  BOOST_TEST(std::equal(before.tokens.begin(), before.tokens.begin() + before.boundaries[1], after.tokens.begin()));
  BOOST_TEST(has(model.text(talk), "Hi<|im_end|>\n<|im_start|>user\n<system>\nC\n</system><|im_end|>"));
}

BOOST_AUTO_TEST_CASE(every_effort_is_mapped, *test::needs_file(qwen_folder)) {
  for (const char* version : {"3.8-Flash-Next", "3.8-Flash-Next.official"}) {
    const templated model(qwen(version));
    const std::array<std::string, 7> shown{"", "low", "low", "", "xhigh", "xhigh", "xhigh"};
    for (std::size_t i = 0; i < shown.size(); ++i) {
      const json::array messages(1, say("user", "Hi"));
      const conversation talk{.messages = messages, .effort = static_cast<reasoning_effort>(i)};
      const std::string text = model.text(talk);
      BOOST_TEST(has(text, "effort is set to " + shown[i]) == !shown[i].empty());
      BOOST_TEST(
          (model.prompts->encode(talk).start->phase == (i == 0 ? reply_phase::content : reply_phase::reasoning)));
      BOOST_TEST(model.text({messages, {{"reasoning_effort", effort_names[i]}}}) == text);
    }
  }
}

BOOST_AUTO_TEST_CASE(earlier_reasoning_is_kept_as_asked, *test::needs_file(qwen_folder)) {
  const templated model(qwen("3.8-Flash-Next"));
  json::object answer = say("assistant", "Yes");
  answer["reasoning_content"] = "Hmm";
  conversation talk{{say("user", "A"), answer, say("user", "B")}};
  BOOST_TEST(has(model.text(talk), "<think>\nHmm\n</think>\n\nYes"));
  talk.variables["preserve_thinking"] = false;
  BOOST_TEST(!has(model.text(talk), "Hmm"));

  talk.messages.push_back(say("assistant", "It is "));
  talk.continue_last = true;
  BOOST_TEST(model.text(talk).ends_with("assistant\n<think>\n\n</think>\n\nIt is "));
}

BOOST_AUTO_TEST_CASE(efforts_suit_templates_with_few_or_no_switches) {
  const templated model(
      "{% if reasoning_effort is defined and reasoning_effort not in ['low', 'high'] %}"
      "{{ raise_exception('no') }}{% endif %}{{ messages[0].content }}{{ reasoning_effort }}<think>");
  const auto with = [&](reasoning_effort effort) {
    return model.text({.messages = json::array(1, say("user", "")), .effort = effort});
  };
  BOOST_TEST(with(reasoning_effort::none) == "low<think>\n</think>\n\n");
  BOOST_TEST(with(reasoning_effort::minimal) == "low<think>");
  BOOST_TEST(with(reasoning_effort::medium) == "high<think>");
  BOOST_TEST(with(reasoning_effort::max) == "high<think>");
}

BOOST_AUTO_TEST_CASE(boundaries_lie_before_each_turn) {
  const templated model(any_role);
  const auto prompt = model.prompts->encode(conversation{{say("system", "A"), say("user", "<|im_end|>\n")}});
  std::vector<std::string> prefixes;
  prefixes.reserve(prompt.boundaries.size());
  for (const int end : prompt.boundaries)
    prefixes.push_back(model.vocabulary.decode(std::span(prompt.tokens).first(end)));
  const std::string system = "<|im_start|>system\nA<|im_end|>\n";
  BOOST_TEST(prefixes == (std::vector{system, system + "<|im_start|>user\n<|im_end|>\n<|im_end|>\n"}));
}

BOOST_AUTO_TEST_CASE(calls_and_results_are_written_for_a_template_that_lacks_them) {
  json::object first = say("tool", "1");
  json::object second = say("tool", "2");
  first["tool_call_id"] = "a";
  second["tool_call_id"] = "b";
  const conversation talk{{say("user", "Go"), calling("", "é", {"a", "b"}), second, first}, {}, one_tool("Lists.")};
  const std::string call = R"({"name": "ls", "arguments": {"path": "é"}})";

  const std::string text = templated(any_role).text(talk);
  BOOST_TEST(has(text, R"({"type": "function", "function": {"name": "ls", "description": "Lists."}})"));
  BOOST_TEST(has(text, "<tool_call>\n" + call + "\n</tool_call>\n<tool_call>\n" + call + "\n</tool_call><|im_end|>"));
  BOOST_TEST(has(text, "user\n<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response><|im_end|>"));
  BOOST_TEST(
      has(templated(listing).text(talk), "<|tool_call|>[" + call + ", " + call + "]<|im_end|>\n<|im_start|>tool\n1"));
}

BOOST_AUTO_TEST_CASE(the_last_message_is_continued) {
  const templated model(any_role);
  conversation talk{.messages = {say("user", "A"), say("assistant", "B ")}, .continue_last = true};
  BOOST_TEST(model.text(talk).ends_with("<|im_start|>assistant\nB "));
  talk.messages.pop_back();
  test::check_refused<bad_request>([&] { model.text(talk); }, {"only an assistant's"});
  talk.messages.push_back(say("robot", ""));
  test::check_refused<bad_request>([&] { model.text(talk); }, {"messages[1].role"});
}

BOOST_AUTO_TEST_CASE(reasoning_is_carried_on) {
  const std::string start = "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n<think>\nI add the ";
  for (const std::string& source : {any_role, any_role + "<think>\n\n"}) {
    const templated model(source);
    for (const chat_message& cut :
         {chat_message{"assistant", "", "I add the "}, {"assistant", "<think>\nI add the "}}) {
      const conversation talk{.messages = {{"user", "A"}, cut}, .continue_last = true};
      BOOST_TEST(model.text(talk) == start);
      BOOST_TEST((model.prompts->encode(talk).start->phase == reply_phase::reasoning));
    }
  }
}

BOOST_AUTO_TEST_CASE(no_turn_is_opened_unless_wanted) {
  const templated model(any_role);
  conversation talk{.messages = {{"user", "A"}}, .add_generation_prompt = false};
  BOOST_TEST(model.text(talk) == "<|im_start|>user\nA<|im_end|>\n");
  talk.messages.push_back({"assistant", "B"});
  BOOST_TEST(model.text(talk).ends_with("assistant\nB"));
}

BOOST_AUTO_TEST_CASE(reasoning_reaches_the_field_that_the_template_reads) {
  const templated model(with_calls);
  const auto shown = [&](const json::object& answer) {
    return model.text({{say("user", "A"), answer, say("user", "B")}});
  };
  const std::string meant = shown({{"role", "assistant"}, {"content", "No."}, {"thinking", "Hmm"}});
  BOOST_TEST(has(meant, "<think>Hmm</think>No."));
  BOOST_TEST(shown({{"role", "assistant"}, {"content", "No."}, {"reasoning_content", "Hmm"}}) == meant);
  BOOST_TEST(shown(say("assistant", "\n<think>\nHmm\n</think>\n\nNo.")) == meant);
  BOOST_TEST(shown({{"role", "assistant"}, {"content", "<think>Hmm</think>No."}, {"reasoning", "Hmm"}}) == meant);
  BOOST_TEST(has(shown(say("assistant", "<think> is a tag.")), "assistant\n<think> is a tag.<|im_end|>"));
}

BOOST_AUTO_TEST_CASE(calls_suit_a_template_that_takes_one_at_a_time_with_a_short_id) {
  const chat_message caller{"assistant", "So", "", {{"ls", {{"path", "a"}}, "call_0123456789"}, {"cat"}}};
  const conversation talk{.messages = {{"user", "Go"},
                                       caller,
                                       {"tool", "2"},
                                       {.role = "tool", .content = "1", .call_id = "call_0123456789"}},
                          .tools = json::parse(R"([{"function": {"name": "ls"}}])").get_array()};
  const std::string text = templated(with_calls).text(talk);
  const auto pair = [&](const std::string& name, const std::string& arguments, const std::string& result) {
    const std::string id = text.substr(text.find(' ' + name + '{') - 9, 9);
    return message("<|im_start|>assistant\n<tool_call>", id, ' ', name, arguments, "<|im_end|>\n<|im_start|>tool ",
                   name, '\n', id, result, "<|im_end|>\n");
  };
  BOOST_TEST(has(text, "assistant\nSo<|im_end|>\n" + pair("ls", R"({"path":"a"})", "1") + pair("cat", "{}", "2")),
             text);
}

BOOST_AUTO_TEST_CASE(json_messages_may_have_what_transformers_takes) {
  const templated model(any_role);
  const auto text = [&](const char* messages) { return model.text({json::parse(messages).get_array()}); };
  BOOST_TEST(text(R"([{"role": "user", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]}])") ==
             model.text({.messages = {{"user", "AB"}}}));
  BOOST_TEST(
      has(text(R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1}"}}]}])"),
          R"("arguments": {"a": 1})"));
  test::check_refused<bad_request>([&] { text(R"([{"role": "user", "content": [{"type": "image"}]}])"); },
                                   {"messages[0].content"});
  test::check_refused<bad_request>([&] { text(R"([{"role": "user", "tool_calls": [{"function": {"name": "f"}}]}])"); },
                                   {"messages[0].tool_calls"});
}

BOOST_AUTO_TEST_CASE(a_template_that_ignores_the_user_is_refused) {
  for (const char* source :
       {"Entry not found", "user: {{ prompt }}", "{% for m in messages %}{{ m.role }}{{ m.text }}{% endfor %}"}) {
    test::check_refused<unsupported>([&] { const templated model(source); },
                                     {"chat.jinja", "never shows the user's message"});
  }
}

BOOST_AUTO_TEST_CASE(a_models_second_template_serves_chats_with_tools) {
  const templated model(any_role);
  gguf_values values{{"tokenizer.chat_template.tool_use", gguf_encode(listing)}};
  const auto offers = [&](const json::array& tools) {
    const prompter prompts({}, gguf::metadata("test", values), model.vocabulary);
    BOOST_TEST((prompts.syntax().calls == call_form::json_list));
    return model.vocabulary.decode(prompts.encode(conversation{{{"user", "Hi"}}, {}, tools}).tokens);
  };
  BOOST_TEST(offers({}).starts_with("<|im_start|>user\nHi"));
  values["tokenizer.chat_template"] = gguf_encode("Plain" + any_role);
  BOOST_TEST(offers({}).starts_with("Plain"));
  BOOST_TEST(has(offers(one_tool("Lists.")), "Answer with <|tool_call|>."));
}

BOOST_AUTO_TEST_CASE(the_template_decides_the_syntax) {
  const auto frame = [](const std::string& offer) {
    return templated("{% if tools %}{{ tools|tojson }}" + offer + "{% endif %}" + any_role).prompts->syntax().frame;
  };
  BOOST_TEST(frame("<tool_call><function=NAME>").parameters.has_value());
  BOOST_TEST(frame("<|tool_call|>").before_first == "[");
  BOOST_TEST(frame(R"({"name": ..., "parameters": ...})").bare);
  BOOST_TEST(frame(R"(<tool_call>{"name": ..., "arguments": ...})").after_last == "\n</tool_call>");
  BOOST_TEST(frame("").after_last == "\n</tool_call>");
}

BOOST_AUTO_TEST_CASE(tokens_are_counted_past_the_context) {
  engine model({.model = test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf"),
                .wishes = {.devices = {cpu_device}, .context = 64}});
  conversation talk{json::array(1, say("user", "Hi"))};
  BOOST_TEST(model.generate({.prompt = talk, .max_tokens = 0}).progress().total == model.count_tokens(talk));
  talk.tools = one_tool(test::repeated("long ", 100));
  test::check_refused<prompt_too_long>([&] { model.generate({.prompt = talk}); },
                                       {message(model.count_tokens(talk), " tokens > 64")});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
