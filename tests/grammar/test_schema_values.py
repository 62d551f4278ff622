"""Each valid value can be written, nothing invalid can, and no answer gets stuck."""

import json
import random
import re
from collections import Counter

import pytest
from probe import SYNTAXES, Probe, Refused, exact, judge
from random_json import changed, random_root, random_value, spell

MARK = '<|"|>'
FINAL, REMARK, NEXT = "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|><|start|>assistant"


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running


def candidates(rng, seen, count):
    values = [json.loads(text) for text in seen]
    values += [random_value(rng) for _ in range(count // 3)]
    while len(values) < count:
        values.append(changed(rng, rng.choice(values[: len(seen)] * 4 + values)))
    return values


def compare(probe, seed, tally, kind=None, wrap=lambda schema: {"schema": schema}, write=None, read=None):
    """`write` spells a value as an answer if it can, and `read` gives the JSON that a client gets for one."""
    rng = random.Random(seed)
    schema = random_root(rng, kind)
    if kind:
        schema["type"] = kind
    is_valid, fields, where = judge(schema), wrap(schema), f"seed {seed}: {json.dumps(schema)}"
    write = write or (lambda rng, _, value: spell(rng, value))
    read = read or (lambda answer: answer["text"])
    try:
        walked = [read(walk) for walk in probe.ask(walks=4, seed=seed, **fields)[1]]
    except Refused as refusal:
        if "no value" in str(refusal):
            tally["empty"] += 1
            assert not [value for value in candidates(rng, [], 30) if is_valid(json.dumps(value))], where
            return
        assert re.search("differ from a schema|occur twice|only for lists of strings", str(refusal)), where
        tally["loosened"] += 1
        walked, fields["strict"] = [], False
    assert [text for text in walked if not is_valid(text)] == [], where
    tally["walks"] += len(walked)

    values = candidates(rng, walked, 24)
    texts = [write(rng, schema, value) for value in values]
    try:
        answers = probe.ask(texts[:6], seed=seed, **fields)[0] + probe.ask(texts[6:], masks=False, **fields)[0]
    except Refused as refusal:
        assert "no value" in str(refusal) and not any(is_valid(json.dumps(value)) for value in values), where
        return
    for value, text, answer in zip(values, texts, answers, strict=True):
        valid = is_valid(json.dumps(value))
        tally["valid" if valid else "invalid"] += 1
        if answer and "strict" not in fields:
            assert is_valid(read(answer)), (text, where)
        if valid and text:
            assert answer, (text, where)
            assert exact(read(answer)) == exact(json.dumps(value)), (text, where)


def test_random_schemas(probe):
    tally = Counter()
    for seed in range(300):
        compare(probe, seed, tally)
    print(tally)
    assert min(tally["valid"], tally["invalid"]) > 1800 and tally["walks"] > 900
    assert tally["loosened"] < 15


def call(syntax, arguments, name="f"):
    return {
        "xml": f"<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>",
        "json": f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>',
        "list": f'<|tool_call|>[{{"name": "{name}", "arguments": {arguments}}}]',
        "bare": f'{{"name": "{name}", "parameters": {arguments}}}',
        "harmony": f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}",
        "gemma": f"<|tool_call>call:{name}{arguments}<tool_call|>",
    }[syntax]


def marked(rng, value):
    """In Gemma's form."""
    if isinstance(value, str):
        return MARK + value + MARK
    if isinstance(value, list):
        return "[" + ",".join(marked(rng, item) for item in value) + "]"
    if not isinstance(value, dict):
        return rng.choice(["null", "None"]) if value is None else spell(rng, value)
    keys = {
        name: name
        if re.fullmatch("[^ :,{}[\\]<\0-\x1f][^:\0-\x1f]*", name) and rng.random() < 0.8
        else marked(rng, name)
        for name in value
    }
    return (
        "{"
        + rng.choice([",", ", "]).join(
            f"{keys[name]}:{marked(rng, value[name])}" for name in rng.sample(list(value), len(value))
        )
        + "}"
    )


def tools(schema, names="f"):
    return [{"type": "function", "function": {"name": name, "parameters": schema}} for name in names]


def bare_text_can_say(name, value):
    """Some names and strings would be read as markup, or as a value of another type."""
    if not all(letter >= " " and letter != ">" for letter in name):
        return False
    try:
        return not isinstance(value, str) or (not value.endswith("</parameter>") and isinstance(json.loads(value), str))
    except ValueError:
        return "</parameter>\n" not in value


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_random_arguments(syntax):
    def write(rng, schema, value):
        if syntax == "gemma":
            return "" if MARK in str(value) else call(syntax, marked(rng, value))
        if syntax != "xml":
            return call(syntax, spell(rng, value))
        if not isinstance(value, dict) or not all(bare_text_can_say(*member) for member in value.items()):
            return ""
        if schema.keys() & {"anyOf", "oneOf", "patternProperties"}:  # The parser takes types from all parts at once.
            return ""
        members = rng.sample(list(value.items()), len(value))
        texts = [(name, member if isinstance(member, str) else spell(rng, member)) for name, member in members]
        return call(syntax, "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in texts))

    def read(answer):
        ((name, arguments),) = answer["calls"]
        assert name == "f" and not answer["text"].strip(), answer
        return arguments

    tally, count = Counter(), {"xml": 120, "gemma": 40}.get(syntax, 15)
    with Probe(syntax) as probe:
        for seed in range(1000, 1000 + count):
            compare(probe, seed, tally, "object", lambda schema: {"tools": tools(schema), "required": 1}, write, read)
    print(tally)
    assert min(tally["valid"], tally["invalid"]) > 4 * count and tally["walks"] > count


@pytest.mark.parametrize("syntax", [name for name in SYNTAXES if name != "harmony"])
def test_text_may_surround_optional_calls_but_not_evade_their_schema(syntax):
    schema = {"properties": {"n": {"const": 1}}, "additionalProperties": False}
    arguments = {"xml": "<parameter=n>\nN\n</parameter>\n", "gemma": "{n:N}"}.get(syntax, '{"n": N}')
    good, bad = (call(syntax, arguments.replace("N", n)) for n in "12")
    allowed = ["Just <b>text</b>.", "", good] + ([] if syntax == "bare" else [f"First {good}\nand {good} then."])
    refused = [bad, call(syntax, "" if syntax == "xml" else "{}", "other"), good[:-3], good + "\n" + bad]
    with Probe(syntax) as probe:
        assert probe.writable(allowed + refused, tools=tools(schema), parallel=1) == allowed
        assert probe.writable(["[1]", good, "Text", "[2]"], tools=tools(schema), schema={"const": [1]}) == ["[1]", good]


def test_harmony_has_a_header_before_each_message_and_no_call_evades_its_schema():
    offered = tools({"properties": {"n": {"const": 1}}, "additionalProperties": False})
    good, bad = (call("harmony", f'{{"n": {n}}}') for n in "12")
    thought = "<|channel|>analysis<|message|>"  # Its text does not pass through the constraint.
    read = {
        FINAL + "Just <b>": ("Just <b>", 0),
        thought + "<|start|>assistant" + FINAL + "So": ("So", 0),
        thought + good.replace("commentary", "analysis"): ("", 1),
        REMARK + "Look." + NEXT + good: ("Look.", 1),
    }
    recipient_first = ' to=functions.f<|channel|>commentary<|message|>{"n": 2}'
    refused = ["Text", bad, good + good, thought * 2 + good, recipient_first, REMARK + "A" + NEXT + recipient_first]
    refused += [REMARK + "A" + bad, FINAL + "A" + NEXT + bad, REMARK + "A" + NEXT]
    with Probe("harmony") as probe:
        answers = probe.ask([*read, *refused], tools=offered, parallel=1)[0]
        assert [each and (each["text"], len(each["calls"])) for each in answers] == [*read.values()] + [None] * len(
            refused
        )
        assert probe.writable([good, FINAL + "A", REMARK + "A" + NEXT + good], tools=offered, required=1) == [good]
        for answer, form in [('"<|end|>"', {"schema": {}}), ("ab", {"regex": "a+b"}), ("a", {"gbnf": 'root ::= "a"'})]:
            texts = [FINAL + answer, answer, FINAL + answer + "?", REMARK + answer]
            assert [each and each["text"] for each in probe.ask(texts, **form)[0]] == [answer, None, None, None]
            assert probe.writable(texts, begun=1, **form) == [answer]
        assert len(probe.ask([good], tools=offered, required=1, begun=1)[0][0]["calls"]) == 1


def test_gemma_writes_any_name_and_any_text_but_its_mark():
    schema = {"properties": {"xml:lang": {"type": "string", "minLength": 2}}, "additionalProperties": False}
    key = MARK + "xml:lang" + MARK
    texts = [f"{{{key}:{MARK}{text}{MARK}}}" for text in ('<|"|<', '\\n"\n', "<", "a" + MARK)] + ["{xml:lang:"]
    with Probe("gemma") as probe:
        answers, walks = probe.ask(
            [call("gemma", text) for text in texts], tools=tools(schema, ["f", "ff"]), required=1, walks=10
        )
    assert [each and json.loads(each["calls"][0][1])["xml:lang"] for each in answers] == [
        '<|"|<',
        '\\n"\n',
        None,
        None,
        None,
    ]
    assert len(walks) > 5


TAGS = {"items": {"type": "string", "maxLength": 1}, "uniqueItems": True}
ABC = {"properties": {"a": {}, "b": {}, "c": {}}, "required": ["b", "c"]}


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        (ABC, ['{"c":1,"a":2,"b":3}', '{"z":3,"b":1,"c":2}'], ['{"b":1,"b":1,"c":2}']),
        (ABC | {"additionalProperties": True}, ['{"z":3,"b":1,"c":2}'], ['{"z":1,"\\u007a":1,"b":1,"c":2}']),
        (
            {"type": "integer"},
            ["1" + "0" * 300, "-0", "1.0e3", "12.0", "12E+2"],
            ["1.5", "4.5e1", "1e309", "01", "+1", "1.", "-"],
        ),
        ({"type": "integer", "maximum": 100}, ["100", "1e2"], ["250", "250e-1"]),
        ({"maximum": 1}, ["9.5e-1", "0.5e-3", "0." + "5" * 99], ["95e-2", "9." + "5" * 20 + "e-1"]),
        ({"exclusiveMaximum": 2**63}, [str(2**63 - 1)], [str(2**63)]),
        ({"exclusiveMinimum": 0, "exclusiveMaximum": 1}, ["5e-324", "0." + "9" * 16], ["1e-400", "0." + "9" * 20, "0"]),
        ({"multipleOf": 0.01}, ["19.99", "0.07", "1.5e-1"], ["0.001", "19.995", "9.999e1"]),
        ({"minimum": 0}, ["6.022e23", "-0.0"], ["-1e-9"]),
        ({"minimum": 100}, ["1.5e3"], ["15.5e1"]),
        ({"minimum": 1, "exclusiveMinimum": True}, ["1.5"], ["1"]),
        ({"maxLength": 1}, ['"\\ud83e\\udd99"', '"\\n"'], ['"\\ud83e"', '"\\udd99"', '"\n"', '"\\x"', '"ab"']),
        ({"maxLength": 2}, ['"\\u0061\\u003c"'], ['"\\u0061bc"']),
        ({"enum": ["a", "bé"]}, ['"b\\u00e9"'], ['"\\u0061"']),
        ({"minLength": 300, "pattern": "^(abc)+$"}, ['"' + "abc" * 100 + '"'], ['"' + "abc" * 99 + '"']),
        ({"pattern": r"^\p{Lu}\p{L}*$"}, ['"Éa中"'], ['"éa"', '"A1"']),
        ({"pattern": r"^(?=.*\d)(?!.*x)[a-z\d]+$"}, ['"ab1"'], ['"ab"', '"x1"']),
        ({"type": "string", "nullable": True, "maxLength": None}, ["null", '"a"'], ["1"]),
        (TAGS, ['["a","b"]', '["","a"]'], ['["a","\\u0061"]', '["",""]', '["ab"]']),
        ({"anyOf": [TAGS, {"maxItems": 2}]}, ['["a","a"]', '["a","b","c"]', '["ab",1]'], ['["a","b","a"]']),
        ({"items": [{"const": 1}], "additionalItems": False}, ["[1]", "[]"], ["[1,1]"]),
        ({"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}}, ['{"a":1,"b":1}'], ['{"a":1}', '{"b":1,"c":1}']),
        ({}, ["\n\n[" + " " * 256 + "]", "[" * 128 + "]" * 128], ["[" + " " * 257 + "]", "[" * 129 + "]" * 129]),
    ],
)
def test_edges(probe, schema, allowed, refused):
    assert probe.writable(allowed + refused, schema=schema) == allowed


CITY = {"properties": {"city": {}}}


@pytest.mark.parametrize(
    ("schema", "direct", "detours"),
    [
        (CITY, ["{}", '{"city": {"x": 1}}'], ['{"x": 1}', '{"cit": 1}', '{"cityx": 1}', '{"city": 1, "x": 2}']),
        ({"properties": {}}, ["{}"], ['{"x": 1}']),
        ({"type": "object"}, ['{"x": 1}'], []),
        (CITY | {"additionalProperties": True}, ['{"x": 1}'], []),
        (CITY | {"minProperties": 2}, ['{"city": 1, "x": 2}'], ['{"city": 1, "x": 2, "y": 3}']),
        ({"anyOf": [CITY, {"properties": {"x": {}}}]}, ['{"x": 1}'], ['{"y": 1}']),
        ({"maximum": 1}, ["0.95", "1e-4", "-3"], ["9e-1", "1.5e-1"]),
        ({"type": "integer"}, ["3", "3e2"], ["3.0"]),
        ({"const": 0.5}, ["0.5"], []),
        ({"enum": [0, 1, 2]}, ["2"], ["2E0", "1e+00", "0e5"]),
    ],
)
def test_detours_are_valid_but_can_be_avoided(probe, schema, direct, detours):
    assert probe.writable(direct + detours, schema=schema) == direct + detours
    assert probe.writable(direct + detours, schema=schema, guessing=True) == direct


def test_digits_that_are_out_of_bounds_get_the_least_exponent(probe):
    texts = ["9.5e-1", "9.5E-05", "9.5e-2", "9.5e-10"]
    assert probe.writable(texts, schema={"maximum": 1}, guessing=True, last=3) == texts[:1]
    assert probe.writable(texts, schema={"maximum": 1}, guessing=False) == texts


def test_a_model_that_is_not_guessing_is_only_led_to_the_required_names(probe):
    texts = ['{"a": 9e-1, "b": 1, "c": 2, "z": 3}', '{"b": 1, "z": 3, "c": 2}']
    schema = ABC | {"properties": {"a": {"maximum": 1}}}
    assert probe.writable(texts, schema=schema, guessing=False) == texts[:1]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_calls_without_detours_have_only_declared_parameters(syntax):
    schema = {"properties": {"a": {"type": "integer"}, "ab": {"type": "boolean"}}}
    with Probe(syntax) as probe:
        walks = probe.ask(tools=tools(schema), required=1, guessing=True, walks=40)[1]
    assert len(walks) > 30 and {name for walk in walks for name in json.loads(walk["calls"][0][1])} == {"a", "ab"}


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("date", "0001-01-01 2400-02-29 9996-02-29", "2100-02-29 2023-04-31 2023-1-01"),
        ("time", "08:30:06.283185123Z 23:59:60z 00:00:00-23:59", "24:00:00Z 08:30:06 08:30:60Z"),
        ("date-time", "1963-06-19t08:30:06+02:00", "1963-06-19 1963-06-19T08:30"),
        ("duration", "P4DT12H30M5S P1Y2D PT36H P2W", "P PT P1D2H P1Y2W"),
        ("email", 'o\'neil+x@a-b.example "a@b"@c.d a@[127.0.0.1] a@[IPv6:::1]', "a .a@b a..b@c a@-b"),
        ("hostname", "xn--4gbwdl.xn--wgbh1c 1host", "-a a_b a- " + "a" * 64),
        ("ipv4", "0.0.0.0 255.255.255.255", "1.2.3 01.2.3.4"),
        ("ipv6", ":: ::1 FE80::1:2:3:4:5:6 1:2:3:4:5:6:7:8 ::ffff:1.2.3.4 1::", "1 1::2::3 12345:: 1:2:3:4:5:6:7"),
        ("uuid", "2EB8AA08-aa98-11ea-b4aa-73b441d16380", "2eb8aa08aa9811eab4aa73b441d16380"),
        ("uri", "https://u:p@[::1]:80/a%2fb?x=1&y#z/? urn:a:b mailto:a@b file:///a", "//a/b a http://a/%zz http://a/é"),
        ("uri-reference", "//a/b ../a #x http://a", "\\\\a :a"),
        ("json-pointer", "/a~0/~1/ /", "a /~2"),
    ],
)
def test_formats(probe, name, allowed, refused):
    allowed, refused = ([json.dumps(text) for text in texts.split()] for texts in (allowed, refused))
    assert probe.writable(allowed + refused, schema={"format": name}) == allowed


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("part", "name"),
    [
        ({"type": "hiccup"}, "hiccup"),
        ({"type": ["string", 1]}, "type"),
        ({"maxLength": "3"}, "maxLength"),
        ({"minItems": -1}, "minItems"),
        ({"required": True}, "required"),
        ({"properties": {"a": "string"}}, "properties"),
        ({"anyOf": {}}, "anyOf"),
        ({"multipleOf": 0}, "multipleOf"),
    ],
)
def test_what_is_no_schema_is_refused_by_name(probe, part, name, strict):
    with pytest.raises(Refused, match=f"not a JSON Schema.*{name}"):
        probe.ask(schema={"items": part}, strict=strict)
    assert probe.writable(
        [call("json", '{"a": 1}')], tools=tools({"properties": {"a": part}}), required=1, strict=False
    )
