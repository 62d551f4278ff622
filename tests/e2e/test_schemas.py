"""Constrained answers through the server. tests/grammar has the details of each keyword.

The tiny model's weights are random, so it takes any path that the grammar leaves open.
"""

import json

import pytest
from jsonschema import Draft202012Validator, FormatChecker
from program import CHAT, TINY

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "<think></think>"
)
# The server takes the form of calls from what the template tells the model.
FORMS = {"xml": "<function=", "json": "<tool_call>", "list": "<|tool_call|>"}
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"], "maxLength": 4},
        "day": {"type": "string", "format": "date"},
        "marks": {"type": "array", "items": {"enum": [1, "é", None]}, "maxItems": 2},
    },
    "required": ["name"],
    "minProperties": 2,
    "additionalProperties": False,
}
NOTHING = {"type": "object", "additionalProperties": False}


@pytest.fixture(scope="module")
def servers(moraine, tmp_path_factory):
    def start(form):
        template = tmp_path_factory.mktemp("templates") / "chat.jinja"
        template.write_text("{% if tools %}" + FORMS[form] + "{{ tools[0].function.name }}{% endif %}" + TURNS)
        return moraine.serve(TINY, "--context", 512, "--threads", 1, "--chat-template", template)

    with start("xml") as xml, start("json") as plain, start("list") as listed:
        yield {"xml": xml, "json": plain, "list": listed}


def body(**fields):
    sampling = {"temperature": 1.5, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1, "max_tokens": 250}
    return {"messages": [{"role": "user", "content": "Go"}]} | sampling | fields


def as_format(schema, strict=True):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema, "strict": strict}}
    }


def as_tool(schema, strict=True):
    tools = [{"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}} for name in "fg"]
    return {
        "tools": tools,
        "tool_choice": {"type": "function", "function": {"name": "g"}},
        "parallel_tool_calls": False,
    }


def finished(server, **fields):
    choices = [server.post(CHAT, **body(**fields, seed=seed, max_tokens=400))["choices"][0] for seed in range(8)]
    messages = [choice["message"] for choice in choices if choice["finish_reason"] != "length"]
    assert len(messages) >= 6
    return messages


def validate(text):
    Draft202012Validator(SCHEMA, format_checker=FormatChecker(["date"])).validate(json.loads(text))


def test_answers_match_their_schema(servers):
    for message in finished(servers["json"], **as_format(SCHEMA)):
        validate(message["content"])


@pytest.mark.parametrize("form", FORMS)
def test_forced_calls_match_their_schema(servers, form):
    for message in finished(servers[form], **as_tool(SCHEMA)):
        (call,) = message["tool_calls"]
        assert call["function"]["name"] == "g" and not message["content"]
        validate(call["function"]["arguments"])


@pytest.mark.parametrize("form", FORMS)
def test_required_calls_may_be_several(servers, form):
    fields = as_tool(NOTHING) | {"tool_choice": "required", "parallel_tool_calls": True}
    fields["temperature"] = 100
    answers = [servers[form].post(CHAT, **body(**fields, seed=seed))["choices"][0]["message"] for seed in range(12)]
    assert {call["function"]["name"] for answer in answers for call in answer["tool_calls"]} == {"f", "g"}
    assert max(len(answer["tool_calls"]) for answer in answers) > 1


def test_a_format_and_optional_tools_give_one_or_the_other(servers):
    fields = as_tool(NOTHING) | as_format({"const": True}) | {"tool_choice": "auto", "temperature": 100}
    answers = [servers["xml"].post(CHAT, **body(**fields, seed=seed))["choices"][0]["message"] for seed in range(16)]
    seen = {((answer["content"] or "").strip(), "tool_calls" in answer) for answer in answers}
    assert seen == {("true", False), ("", True)}


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "pattern": "((a{999}){999}){999}"}, "pattern"),
        ({"$ref": "other.json"}, "$ref"),
    ],
)
def test_only_a_strict_schema_is_refused(servers, part, cause):
    schema = {"type": "object", "properties": {"a": part}, "required": ["a"]}
    for wrap, field in [(as_format, "response_format"), (as_tool, "tools[")]:
        refusal = servers["xml"].request("POST", CHAT, body(**wrap(schema)))
        error = refusal.json()["error"]
        assert refusal.status == 400 and error["param"].startswith(field) and cause in error["message"]
        servers["xml"].post(CHAT, **body(**wrap(schema, strict=False), max_tokens=20))


@pytest.mark.parametrize(
    ("schema", "cause"), [({"type": "hiccup"}, "hiccup"), ({"type": "integer", "minimum": 2, "maximum": 1}, "no value")]
)
def test_a_format_that_nothing_can_follow_is_always_refused(servers, schema, cause):
    refusal = servers["json"].request("POST", CHAT, body(**as_format(schema, strict=False)))
    assert refusal.status == 400 and cause in refusal.json()["error"]["message"]
