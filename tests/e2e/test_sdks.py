"""What holds in every API, seen through the official SDKs."""

import json

import anthropic
import jsonschema
import openai
import pytest
from scripted import CONTEXT, END, call, thought
from sdks import WAYS, WEATHER, Said, client_of, connect

pytest_plugins = ["scripted"]
TOOLS = {"weather": WEATHER, "now": {"type": "object", "properties": {}}}


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def chat(way, scripted):
    return connect(way, scripted.url)


def test_reasoning_and_text(scripted, chat):
    scripted.will_say(thought('Say "hi".') + "Héllo 🦙\nthere" + END)
    said = chat.ask("Greet me")
    assert (said.reasoning.strip(), said.text, said.finish) == ('Say "hi".', "Héllo 🦙\nthere", chat.FINISH["end"])


def test_calls_and_their_results_and_the_cache_between_them(scripted, chat, way):
    calls = call("weather", days=3, city=' "07" \\ 北京\n') + "\n" + call("now")
    first = thought("Look it up.") + "One moment.\n\n" + calls + END
    scripted.will_say(first, thought("Done.") + "Rain." + END)
    asked = chat.ask(f"Weather, by {way}?", tools=TOOLS)
    assert asked.calls == [("weather", {"days": 3, "city": ' "07" \\ 北京\n'}), ("now", {})]
    assert (asked.text.strip(), asked.finish, len(set(chat.call_ids))) == ("One moment.", chat.FINISH["calls"], 2)

    told = chat.report("rainy", "noon", tools=TOOLS)
    assert (told.text, told.calls, told.finish) == ("Rain.", [], chat.FINISH["end"])
    results = "".join(
        f"\n<|im_start|>user\n<tool_response>\n{text}\n</tool_response>{END}" for text in ("rainy", "noon")
    )
    news = first + results + "\n<|im_start|>assistant\n<think>\n"
    assert told.prompt_tokens == asked.prompt_tokens + len(scripted.tokens(news))  # F29: nothing is counted twice.
    assert asked.prompt_tokens <= told.cached_tokens < told.prompt_tokens


def test_f25_a_limit_inside_a_call_is_a_limit_and_the_chat_goes_on(scripted, chat):
    start = thought("Go.") + call("weather", city="Llanfairpwll").partition("pwll")[0]
    scripted.will_say(start + "pwll", thought("Again.") + "Fine." + END)
    said = chat.ask("Weather?", tools=TOOLS, limit=len(scripted.tokens(start)))
    assert (said.finish, said.calls, said.text) == (chat.FINISH["limit"], [], "")
    assert chat.ask("Go on", tools=TOOLS).text == "Fine."


def test_f11_a_large_allowance_is_capped_at_the_context(scripted, chat):
    scripted.will_say(thought("Hm.") + "~" * 200)
    said = chat.ask("~" * (CONTEXT - 100), limit=32_000)
    assert said.finish == chat.FINISH["context"]
    assert said.prompt_tokens + len(scripted.tokens(thought("Hm.") + said.text)) == CONTEXT


@pytest.mark.parametrize(
    ("effort", "shown"),
    [("minimal", "low"), ("low", "low"), ("medium", "medium"), ("high", "medium xhigh"), ("max", "xhigh")],
)
@pytest.mark.parametrize("way", ["chat", "messages", "responses"])
def test_f28_every_effort_is_one_that_the_template_knows(uncached, way, effort, shown):
    uncached.will_say(END)
    connect(way, uncached.url).ask("Hi", effort=effort)
    assert uncached.has_read().split("\n")[1].removeprefix("effort ") in shown.split()


def test_f28_no_effort_is_no_reasoning(scripted, chat):
    scripted.will_say("At once." + END)
    assert chat.ask("Hi", effort="none") == Said(text="At once.")


def test_f28_a_budget_leaves_room_for_an_answer(scripted, chat, way):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 5000}} if "messages" in way else {}
    scripted.will_say("~" * 500)
    said = chat.ask("Hi", limit=120, ignore_eos=True, seed=1, **budget or {"thinking_budget_tokens": 5000})
    assert 60 < said.reasoning.count("~") <= 90 and said.text


def test_a_schema_is_enforced(scripted, chat):
    choices = {"sky": {"enum": ["clear", "grey"]}, "warm": {"type": "boolean"}}
    schema = {"type": "object", "properties": choices, "required": list(choices), "additionalProperties": False}
    scripted.will_say(thought("Hm.") + "I would rather not." + END)
    said = chat.ask("Weather?", schema=schema, seed=1)
    jsonschema.validate(json.loads(said.text), schema)


@pytest.mark.parametrize("force", ["any", "switch"])
def test_a_call_can_be_forced(scripted, chat, force):
    switch = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    switch["additionalProperties"] = False  # Or else the tiny model would make some up without end.
    scripted.will_say(thought("Hm.") + END)
    tools = {"switch": switch} | (TOOLS if force == "switch" else {})
    said = chat.ask("Hi", tools=tools, force=force, seed=1, parallel_tool_calls=False)
    ((name, arguments),) = said.calls
    assert (name, said.finish) == ("switch", chat.FINISH["calls"])
    jsonschema.validate(arguments, switch)


def test_calls_can_be_forbidden_or_limited_to_one(scripted, chat, way):
    two = thought("Go.") + call("now") + "\n" + call("now") + END
    scripted.will_say(two, two)
    single = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    said = chat.ask("Time?", tools=TOOLS, **single if "messages" in way else {"parallel_tool_calls": False})
    assert said.calls == [("now", {})]
    assert chat.report("noon", tools=TOOLS, tool_choice={"type": "none"} if "messages" in way else "none").calls == []


@pytest.mark.parametrize("way", ["chat", "chat-streamed", "messages", "messages-streamed"])
def test_f35_a_stop_string_counts_only_in_the_text(scripted, chat, way):
    scripted.will_say(thought("No END here.") + "ENTER the END of it" + END, thought("Hm.") + "OPEN" + END)
    stop = {"stop_sequences" if "messages" in way else "stop": ["END"]}
    said = chat.ask("Hi", **stop)
    assert (said.reasoning.strip(), said.text) == ("No END here.", "ENTER the ")
    assert said.finish == ("stop_sequence" if "messages" in way else "stop")
    assert chat.ask("Again", **stop).text == "OPEN"


@pytest.mark.parametrize("way", ["chat", "chat-streamed", "messages", "messages-streamed", "responses"])
def test_f10_an_overflow_is_refused_in_the_words_that_agents_know(scripted, chat, way):
    scripted.will_say()
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
        chat.ask("~" * 3000)
    error = caught.value.body["error"] if "messages" in way else caught.value.body
    start, tokens, end = error["message"].replace(": ", " tokens").split(" tokens")
    assert (start, end, error["type"]) == ("prompt is too long", f" > {CONTEXT} maximum", "invalid_request_error")
    assert 3000 < int(tokens) < 3100 and scripted.has_read() == ""
    assert "messages" in way or error["code"] == "context_length_exceeded"


def test_f29_counting_gives_the_length_that_is_read_even_past_the_context(scripted):
    scripted.will_say(END, END)
    chat = connect("messages", scripted.url)
    body = {"model": "any", "thinking": {"type": "adaptive"}, "system": "Be brief."}
    body["tools"] = [{"name": "weather", "input_schema": WEATHER}]
    usage = chat.client.messages.create(**body, messages=[{"role": "user", "content": "~"}], max_tokens=1).usage
    counted = chat.client.messages.count_tokens(**body, messages=[{"role": "user", "content": "~" * 5001}])
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens + 5000

    responses = connect("responses", scripted.url).client.responses
    body = {"model": "any", "instructions": "Be brief.", "input": "Hi"}
    assert responses.input_tokens.count(**body).input_tokens == responses.create(**body).usage.input_tokens


def test_both_list_the_model(scripted):
    (ours,) = client_of(openai.OpenAI, scripted.url + "/v1").models.list()
    (theirs,) = client_of(anthropic.Anthropic, scripted.url).models.list()
    assert (theirs.id, theirs.max_input_tokens) == (ours.id, CONTEXT)
