"""Constrained answers against an independent validator.

The tiny model's weights are random, so it takes any path that the grammar leaves open.
"""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import Draft202012Validator, FormatChecker
from program import CHAT, TINY

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "<think></think>"
)
# The server takes the form of calls from what the template tells the model.
FORMS = {"xml": "<function=", "json": "<tool_call>", "list": "<|tool_call|>"}
NAMES = ["a", "b", "id", "type", "two words", 'q"\\', "é", "properties"]
CONSTANTS = [None, True, 0, -7, 2.5, "", "x", "12", "null", "a\nb", ' é🦙"', [1, "a"], {"k": None}]
PATTERNS = [r"^[a-c]{2,4}$", r"^\d{3}-(x|yz)?$", r"^(?:[A-Z]\w?){2}\.$", r"^[^a-z]{2}$", r"^.{1,3}$", r"^é[à-ü]$"]
FORMATS = ["date", "date-time", "time", "uuid", "ipv4", "ipv6", "duration"]


def random_number(rng):
    kind = rng.choice(["integer", "number"])
    low = rng.choice([0, -1, rng.randint(-2000, 2000), round(rng.uniform(-3, 3), rng.randrange(9))])
    lower = {rng.choice(["minimum", "exclusiveMinimum"]): low}
    upper = {
        rng.choice(["maximum", "exclusiveMaximum"]): low + rng.choice([2, 2.25, 40, 1e6 if kind != "integer" else 9])
    }
    multiples = {"type": "integer", "multipleOf": rng.choice([2, 3, 10])}
    between = {"minimum": -25, "maximum": 40}
    return {"type": kind} | rng.choice([{}, lower, upper, lower | upper, lower | upper, multiples, multiples | between])


def random_string(rng):
    least = rng.randrange(4)
    lengths = {"minLength": least, "maxLength": least + rng.randrange(6)}
    options = [lengths, lengths, {"maxLength": 9}, {"pattern": rng.choice(PATTERNS)}, {"format": rng.choice(FORMATS)}]
    return {"type": "string"} | rng.choice(options)


def random_object(rng, depth):
    properties = {name: random_schema(rng, depth - 1) for name in rng.sample(NAMES, rng.randint(1, 4))}
    required = [name for name in properties if rng.random() < 0.7]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    def tagged(tag):
        return {"type": "object", "properties": {"tag": {"const": tag}, "value": inner()}, "required": ["tag"]}

    leaves = [
        lambda: random_number(rng),
        lambda: random_string(rng),
        lambda: random_string(rng) | {"type": ["string", "null"]},
        lambda: {"type": rng.choice(["boolean", "null", ["boolean", "integer"]])},
        lambda: {"enum": [True, *rng.sample([each for each in CONSTANTS if each not in ("12", "null")], 3)]},
        lambda: {"type": "string", "enum": ["12", *rng.sample(CONSTANTS, 4)]},
        lambda: {"$ref": "#/$defs/small", "minimum": 3},
        lambda: {"$ref": "#/$defs/chain"},
    ]
    branches = [
        lambda: random_object(rng, depth),
        lambda: {"type": "array", "items": inner(), "minItems": rng.randrange(3), "maxItems": rng.randint(2, 3)},
        lambda: {"type": "array", "prefixItems": [inner(), inner()], "items": False, "minItems": rng.randrange(3)},
        lambda: {"type": "array", "items": {"anyOf": [inner(), inner()]}},
        lambda: {"oneOf": [tagged("left"), tagged("right"), {"type": "null"}]},
        lambda: {"allOf": [tagged(1), {"properties": {"more": inner()}, "required": ["value", "more"]}]},
    ]
    return rng.choice(leaves + (2 * branches if depth > 0 else []))()


def random_root(rng):
    link = {"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}
    chain = {"type": "object", "properties": {"next": link}, "required": ["next"]}
    return random_object(rng, 2) | {"$defs": {"small": {"type": "integer", "maximum": 9}, "chain": chain}}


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


def validate(text, schema):
    Draft202012Validator(schema, format_checker=FormatChecker(["date", "uuid", "ipv4", "ipv6"])).validate(
        json.loads(text)
    )


def test_answers_match_their_schemas(servers):
    finished = 0
    for seed in range(220):
        schema = random_root(random.Random(seed))
        choice = servers["json"].post(CHAT, **body(**as_format(schema), seed=seed))["choices"][0]
        if choice["finish_reason"] != "length":
            validate(choice["message"]["content"], schema)
            finished += 1
    print(f"{finished} of 220 finished")
    assert finished >= 200


@pytest.mark.parametrize(("form", "count"), [("xml", 50), ("json", 15), ("list", 15)])
def test_forced_calls_match_their_schemas(servers, form, count):
    finished = 0
    for seed in range(1000, 1000 + count):
        schema = random_root(random.Random(seed))
        choice = servers[form].post(CHAT, **body(**as_tool(schema), seed=seed, max_tokens=400))["choices"][0]
        if choice["finish_reason"] != "length":
            (call,) = choice["message"]["tool_calls"]
            assert call["function"]["name"] == "g" and not choice["message"]["content"]
            validate(call["function"]["arguments"], schema)
            finished += 1
    print(f"{finished} of {count} finished")
    assert finished >= 0.8 * count


@pytest.mark.parametrize("form", FORMS)
def test_required_calls_may_be_several(servers, form):
    fields = as_tool({"type": "object", "properties": {}}) | {"tool_choice": "required", "parallel_tool_calls": True}
    fields["temperature"] = 100
    answers = [servers[form].post(CHAT, **body(**fields, seed=seed))["choices"][0]["message"] for seed in range(12)]
    assert {call["function"]["name"] for answer in answers for call in answer["tool_calls"]} == {"f", "g"}
    assert max(len(answer["tool_calls"]) for answer in answers) > 1


def test_a_format_and_optional_tools_give_one_or_the_other(servers):
    fields = as_tool({"properties": {}}) | as_format({"const": [1]}) | {"tool_choice": "auto", "temperature": 100}
    answers = [servers["xml"].post(CHAT, **body(**fields, seed=seed))["choices"][0]["message"] for seed in range(16)]
    seen = {((answer["content"] or "").strip(), "tool_calls" in answer) for answer in answers}
    assert seen == {("[1]", False), ("", True)}


def nested(depth):
    return {"type": "null"} if depth == 0 else {"type": "array", "items": {"$ref": f"#/$defs/d{depth - 1}"}}


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "null"}}, "not"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "number", "multipleOf": 0.1}, "multipleOf"),
        ({"type": "string", "format": "colour"}, "format"),
        ({"type": "string", "pattern": "(?=a)b"}, "pattern"),
        ({"type": "string", "pattern": "a**"}, "pattern"),
        ({"type": "string", "pattern": "((a{99}){99}){99}"}, "pattern"),
        ({"type": "string", "minLength": 10**9}, "minLength"),
        ({"type": "string", "maxLength": "3"}, "maxLength"),
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#"}, "no value"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value"),
        ({"$ref": "#/properties/a"}, "nest more than"),
        ({"$ref": "#/$defs/d99"}, "nest more than"),
        ({"allOf": 9 * [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}]}, "alternatives"),
        ({"enum": [f"value number {i}" for i in range(40_000)]}, "exceeds"),
    ],
)
def test_only_a_strict_schema_is_refused(servers, part, cause):
    schema = {"type": "object", "properties": {"a": part}, "required": ["a"]}
    schema["$defs"] = {f"d{depth}": nested(depth) for depth in range(100)}
    for wrap, field in [(as_format, "response_format"), (as_tool, "tools[")]:
        refusal = servers["xml"].request("POST", CHAT, body(**wrap(schema)))
        error = refusal.json()["error"]
        assert refusal.status == 400 and error["param"].startswith(field) and cause in error["message"]
        servers["xml"].post(CHAT, **body(**wrap(schema, strict=False), max_tokens=20))


def test_others_are_answered_while_a_schema_compiles(servers):
    server, answered = servers["json"], 0
    schema = {"type": "object", "properties": {f"field_{i}": {"type": "boolean"} for i in range(500)}}
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(server.post, CHAT, **body(**as_format(schema), max_tokens=1))
        while answered < 10 and not slow.done():
            answered += len(server.post(CHAT, **body(max_tokens=1))["choices"])
        assert answered == 10 and not slow.done()
        assert slow.result()["usage"]["completion_tokens"] == 1
