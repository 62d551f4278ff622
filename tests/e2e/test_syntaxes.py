"""Tools, schemas and reasoning through the three APIs, with each family's own template, vocabulary and syntax."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from program import CHAT, COMPLETIONS, FIXTURES
from scripted import END, MESSAGES, RESPONSES, call, serve_scripted

HI = {"role": "user", "content": "Hi"}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "f", "description": "Does.", "parameters": SCHEMA}
OSLO = {"city": "Oslo"}
NEXT = "<|end|><|start|>assistant"


@dataclass
class Family:
    model: str
    thought: str  # It says "Why".
    answer: Callable[[str], str]
    call: Callable[[str], str]  # With a city.
    result: str  # As the prompt shows "Sunny".


FAMILIES = {
    "gpt-oss": Family(
        "gpt-oss-tiny/gpt-oss-tiny-mxfp4.gguf",
        "<|channel|>analysis<|message|>Why" + NEXT,
        lambda text: f"<|channel|>final<|message|>{text}<|return|>",
        lambda city: f'<|channel|>commentary to=functions.f <|constrain|>json<|message|>{{"city":"{city}"}}<|call|>',
        '<|start|>functions.f to=assistant<|channel|>commentary<|message|>"Sunny"<|end|>',
    ),
    "gemma4": Family(
        "gemma4-tiny/gemma4-tiny-f16.gguf",
        "<|channel>thought\nWhy\n<channel|>",
        lambda text: text + "<turn|>",
        lambda city: f'<|tool_call>call:f{{city:<|"|>{city}<|"|>}}<tool_call|><|tool_response>',
        '<|tool_response>response:f{value:<|"|>Sunny<|"|>}<tool_response|>',
    ),
    "qwen3next": Family(
        "qwen3next-tiny/qwen3next-tiny-f16.gguf",
        "",
        lambda text: text + END,
        lambda city: call("f", city=city) + END,
        "<tool_response>\nSunny\n</tool_response>",
    ),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


@pytest.fixture(scope="module")
def model(faulty, tmp_path_factory, family):
    folder = tmp_path_factory.mktemp("script")
    with serve_scripted(faulty, folder, "--deterministic", template=None, model=FIXTURES / family.model) as running:
        yield running


def chat(model, history, schema=None, forced=False, strict=False, **more):
    """Like the next two, returns the reasoning, the text, the calls' arguments, and the history with "Sunny" added."""
    if schema:
        more["response_format"] = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    elif "tools" not in more:
        more["tools"] = [{"type": "function", "function": FUNCTION | {"strict": strict}}]
        more["tool_choice"] = "required" if forced else "auto"
    body = {"messages": history, "reasoning_effort": "low", "max_tokens": 300} | more
    message = model.server.post(CHAT, **body)["choices"][0]["message"]
    calls = message.get("tool_calls", [])
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "Sunny"} for each in calls]
    arguments = [json.loads(each["function"]["arguments"]) for each in calls]
    return message.get("reasoning_content") or "", message["content"] or "", arguments, [*history, message, *results]


def messages(model, history, schema=None, forced=False, strict=False):
    more = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
    if not schema:
        more = {"tools": [{"name": "f", "input_schema": SCHEMA, "strict": strict}]}
        more["tool_choice"] = {"type": "any" if forced else "auto"}
    thinking = {"type": "enabled", "budget_tokens": 100}
    blocks = model.server.post(MESSAGES, messages=history, thinking=thinking, max_tokens=300, **more)["content"]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": each["id"], "content": "Sunny"} for each in calls]
    thought, text = ("".join(block.get(key, "") for block in blocks) for key in ("thinking", "text"))
    later = [*history, {"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return thought, text, [each["input"] for each in calls], later


def responses(model, history, schema=None, forced=False, strict=False):
    more = {"text": {"format": {"type": "json_schema", "name": "s", "schema": schema}}}
    if not schema:
        more = {"tools": [{"type": "function", "strict": strict} | FUNCTION]}
        more["tool_choice"] = "required" if forced else "auto"
    events = model.events(RESPONSES, input=history, reasoning={"effort": "low"}, max_output_tokens=300, **more)
    items = events[-1]["response"]["output"]
    calls = [item for item in items if item["type"] == "function_call"]
    results = [{"type": "function_call_output", "call_id": each["call_id"], "output": "Sunny"} for each in calls]
    thought, text = (
        "".join(part["text"] for item in items if item["type"] == kind for part in item["content"])
        for kind in ("reasoning", "message")
    )
    return thought, text, [json.loads(each["arguments"]) for each in calls], [*history, *items, *results]


@pytest.fixture(params=[chat, messages, responses])
def ask(request, model):
    return lambda history, **how: request.param(model, history, **how)


@pytest.mark.parametrize("how", [{}, {"strict": True}])
def test_a_tool_round_trip(model, family, ask, how):
    why = "Why" if family.thought else ""
    model.will_say(family.thought + family.call("Oslo"))
    *first, history = ask([HI], **how)
    assert first == [why, "", [OSLO]]
    model.will_say(family.answer("It is sunny."))
    assert ask(history, **how)[:3] == ("", "It is sunny.", [])
    assert family.result in model.has_read() and why in model.has_read()


def test_a_schema(model, family, ask):
    model.will_say(family.thought + family.answer(json.dumps(OSLO)))
    assert ask([HI], schema=SCHEMA)[:2] == ("Why" if family.thought else "", json.dumps(OSLO))
    model.will_say(family.thought + family.answer("No."))
    assert ask([HI], schema={"enum": [1, 2]})[1].strip() in ("1", "2")


def test_a_forced_call_is_valid_whatever_the_model_wants(model, family, ask):
    model.will_say(family.thought + family.call("Oslo"))
    assert ask([HI], forced=True)[2] == [OSLO]
    model.will_say(family.thought + family.call("Rome"))
    assert ask([HI], forced=True, strict=True)[2][0] == OSLO


def test_a_budget_ends_the_reasoning(model, family):
    if not family.thought:
        pytest.skip("it never reasons")

    def after_the_budget(**how):
        model.will_say(family.thought.replace("Why", "q" * 50))
        thought, text, calls, _ = chat(model, [HI], **how, reasoning={"max_tokens": 10})
        assert 0 < thought.count("q") < 12
        return text.strip(), calls

    assert after_the_budget(schema={"const": 1}) == ("1", [])
    # On its own, the model may fill each gap in the arguments with blanks.
    assert after_the_budget(forced=True, parallel_tool_calls=False, max_tokens=None) == ("", [OSLO])
    assert after_the_budget(tools=None, max_tokens=40)[0]


def test_without_reasoning_the_answer_comes_at_once(model, family):
    model.will_say(family.answer("1").removeprefix("<|channel|>final<|message|>"))
    assert chat(model, [HI], schema={"type": "integer"}, reasoning_effort="none")[:2] == ("", "1")


def test_a_raw_prompt_gets_no_header_before_its_format(model, family):
    model.will_say(family.answer("1"))
    assert model.server.post(COMPLETIONS, prompt="Hi there", grammar='root ::= "1"')["choices"][0]["text"] == "1"


LARK = """start: "Begin" LF line~1..2 END  // Two lines at most.
line: ("+" | "-") /[a-z]\\/?/ LF -> change
    | "0".."9" [","] LF
END.2: "(End)"
%import common.LF
"""


@pytest.mark.parametrize(
    ("syntax", "definition", "pattern"),
    [
        ("lark", LARK, r"Begin\n(([+-][a-z]/?|\d,?)\n){1,2}\(End\)"),
        ("regex", r"\d{3}|no", r"\d{3}|no"),
        ("lark", 'start: "(" start ")" | "x"', "Oslo"),
        ("lark", 'start: "a"i', "Oslo"),
        ("lark", 'start: "a', "Oslo"),
        ("lark", 'start: "a"~100000000', "Oslo"),
        ("regex", "(?<=a)b", "Oslo"),
        ("regex", "(", "Oslo"),
    ],
)
def test_a_custom_tool_follows_its_grammar_if_that_is_regular(model, family, syntax, definition, pattern):
    tool = {"type": "custom", "name": "f", "format": {"type": "grammar", "syntax": syntax, "definition": definition}}
    model.will_say(family.call("Oslo").replace("city", "input"))
    call = model.server.post(RESPONSES, input=[HI], tools=[tool], max_output_tokens=200, temperature=0)["output"][0]
    assert re.fullmatch(pattern, call["input"])


def test_a_patch_that_fits_its_grammar_arrives_as_written(model, family):
    definition = """start: "*** Begin Patch" LF file+ "*** End Patch" LF?
file: "*** Update File: " /(.+)/ LF (("@@" | "@@ " /(.+)/ | ("+" | "-" | " ") /(.*)/) LF)+
%import common.LF
"""
    patch = '*** Begin Patch\n*** Update File: é.py\n@@\n-\tprint("a\\n")\r\n+{}\n*** End Patch'
    written = json.dumps(patch)[1:-1] if "to=functions" in family.call("") else patch
    model.will_say(family.call(written).replace("city", "input"))
    tool = {"type": "custom", "name": "f", "format": {"type": "grammar", "syntax": "lark", "definition": definition}}
    assert model.server.post(RESPONSES, input=[HI], tools=[tool], max_output_tokens=300)["output"][0]["input"] == patch
