"""Huge and hostile formats, in a process whose memory and time are capped."""

import json
import resource

import pytest
from probe import Probe, Refused


@pytest.fixture
def probe():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    with Probe(preexec_fn=cap) as running:
        yield running


def chain(count, link):
    parts = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{count}": {"type": "integer"}}}


def nested(depth, wrap):
    return 1 if depth == 0 else wrap(nested(depth - 1, wrap))


def tagged(name, **others):
    return {"properties": {"op": {"const": name}} | others, "required": ["op", *others], "type": "object"}


LARGE = {
    "properties": lambda: (
        {"properties": {f"p{i}": {"type": "integer"} for i in range(50_000)}, "additionalProperties": False},
        {f"p{i}": i for i in range(49_999, 0, -100)},
        {"p50000": 1},
    ),
    "items": lambda: ({"items": {"type": "null"}, "maxItems": 90_000}, [None] * 90_000, [None] * 90_001),
    "length": lambda: ({"minLength": 10**5, "maxLength": 10**9}, "a" * 10**5, "a"),
    "enum": lambda: ({"enum": [f"value number {i}" for i in range(100_000)]}, "value number 99999", "value number"),
    "constants": lambda: ({"items": {"oneOf": [{"const": f"c{i}"} for i in range(3000)]}}, ["c7", "c2999"], ["c"]),
    "tags": lambda: ({"oneOf": [tagged(f"t{i}") for i in range(200)]}, {"op": "t199"}, {"op": "t200"}),
    "conditions": lambda: (
        {"required": ["op"], "allOf": [{"if": tagged(i), "then": {"required": [f"p{i}"]}} for i in range(40)]},
        {"op": 7, "p7": 1},
        {"op": 7},
    ),
    "ambiguity": lambda: (
        {"anyOf": [{"type": "integer"}, *(tagged(name, left={"$ref": "#"}) for name in "+-*/")]},
        nested(100, lambda inner: {"left": inner, "op": "/"}),
        nested(100, lambda inner: {"left": inner, "op": "%"}),
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_schemas_are_enforced(probe, name):
    schema, valid, invalid = LARGE[name]()
    texts = [json.dumps(valid), json.dumps(invalid)]
    assert probe.writable(texts, schema=schema, masks=len(texts[0]) < 100) == texts[:1]


PAST_A_LIMIT = [
    ({"uniqueItems": True}, "uniqueItems", [1, 2]),
    ({"contains": {"const": 1}}, "contains", [2, 1]),
    ({"not": {"contains": {"const": 1}}}, "contains", [2]),
    ({"oneOf": [{"items": {"const": 1}}, {"items": {"const": 2}}]}, "oneOf", [2]),
    ({"oneOf": [{"pattern": r"\bb"}, {"pattern": "^a"}]}, "pattern", "b"),
    ({"format": "iri"}, "iri", "a:é"),
    ({"pattern": "a.{40}$"}, "pattern", "a" * 41),
    ({"pattern": "^((a{999}){999}){999}|b"}, "pattern", "b"),
    ({"pattern": "^a+$", "maxLength": 10**9, "not": {"maxLength": 10**8}, "type": ["string", "null"]}, "not", None),
    ({"$ref": "other.json"}, r"\$ref", 1),
    ({"anyOf": [{"$ref": "#/properties/a"}, {"const": 1}]}, "circle", 1),
    ({"anyOf": [{"const": i} for i in range(20_000)]}, "anyOf", 19_999),
    ({"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": ["b"]}]} for i in range(30)]}, "allOf", {"b": 1}),
    ({"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(30)}}, "dependentRequired", {"a1": 1, "b1": 1}),
    ({"patternProperties": {letter: {} for letter in "abcdefghijklmnopqrstuvwxyz"}}, "patternProperties", {"a": 1}),
]


@pytest.mark.parametrize(("part", "cause", "valid"), PAST_A_LIMIT, ids=[cause for _, cause, _ in PAST_A_LIMIT])
def test_past_a_limit_a_schema_is_refused_or_only_loosened(probe, part, cause, valid):
    schema = {"type": "object", "properties": {"a": part}, "required": ["a"]}
    with pytest.raises(Refused, match=cause):
        probe.ask(schema=schema)
    texts = [json.dumps({"a": valid}), "{}", "[]"]
    assert probe.writable(texts, schema=schema, strict=False, masks=False) == texts[:1]


def test_alternatives_that_pile_up_end_the_answer(probe):
    wide = {"anyOf": [{"const": f"c{i}"} for i in range(9000)]}
    schema = {"anyOf": [{"items": {"$ref": "#/$defs/wide"}} for _ in range(50)], "$defs": {"wide": wide}}
    with pytest.raises(Refused, match="cannot go on: a value has over 20000 alternatives"):
        probe.ask(['["c1"]'], schema=schema)


def test_large_formats_share_a_limit_that_small_ones_do_not_wait_for():
    large = {"regex": "[ab]*a[ab]{13}"}
    with Probe() as probe:
        probe.ask(**large, hold=1)
        with pytest.raises(Refused, match="too many large schemas"):
            for _ in range(256 // 2):
                probe.ask(**large, hold=1)
        assert probe.writable(["1"], schema={"type": "integer"}) == ["1"]
        probe.ask(**large, release=1)


def test_references_that_double_are_read_once(probe):
    assert probe.writable(["1", "1.5"], schema=chain(30, lambda link: {"allOf": [link, link]})) == ["1"]
    with pytest.raises(Refused, match="nest more than"):
        probe.ask(schema=chain(5000, lambda link: link))
    with pytest.raises(Refused, match="no value"):
        probe.ask(schema={"type": "array", "minItems": 1, "items": {"$ref": "#"}}, strict=False)


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": "[ab]*a[ab]{60}"},
        {"gbnf": 'root ::= (("a"{9999}){9999}){9999}'},
        {"gbnf": 'root ::= "a" root "b" | "a" root "c" | "x"', "texts": ["a" * 100]},
    ],
)
def test_other_formats_end_at_the_limit(probe, fields):
    with pytest.raises(Refused, match="limit on memory|over a second"):
        probe.ask(**fields)
