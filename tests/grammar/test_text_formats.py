"""Regular expressions against Python's, grammars, and lists of choices."""

import itertools
import json
import random
import re

import pytest
from probe import Probe, Refused

TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("abé", repeat=length)]
JSON = r"""
# A value, with rules that recurse at their ends.
root ::= value
value ::= (object | array | string | number | "true" | "false" | "null") ws
object ::= "{" ws (
    string ws ":" ws value ("," ws string ws ":" ws value)*
  )? "}"
array ::= "[" ws (value ("," ws value)*)? "]"
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\bfnrt] | "u00" [0-9a-fA-F]{2}))* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0, 15}) ("." [0-9]+)?
ws ::= | [ \t\n] ws
"""


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running


def random_expression(rng, depth):
    """As a regular expression and in GBNF."""
    if depth == 0:
        return rng.choice([("a", '"a"'), ("\\u00e9", '"é"'), ("[^a]", "[^a]"), ("[a-b]", r"[\x61-b]"), ("ab", '"ab"')])
    left, right = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "{0}"])
    return rng.choice(
        [
            (left[0] + right[0], f"{left[1]} {right[1]}"),
            (f"(?:{left[0]}|{right[0]})", f"({left[1]} | {right[1]})"),
            (f"({left[0]}){count}", f"({left[1]}){count}"),
        ]
    )


def test_random_expressions(probe):
    for seed in range(60):
        regex, gbnf = random_expression(random.Random(seed), 4)
        for fields in ({"regex": regex}, {"gbnf": f"root ::= rest\nrest ::= {gbnf}"}):
            expected = [text for text in TEXTS if re.fullmatch(regex, text)]
            assert probe.writable(TEXTS, masks=False, **fields) == expected, fields
            assert all(re.fullmatch(regex, walk["text"]) for walk in probe.ask(walks=2, seed=seed, **fields)[1]), fields
        found = [json.dumps(text) for text in TEXTS if re.search(regex, text)]
        assert probe.writable([json.dumps(text) for text in TEXTS], masks=False, schema={"pattern": regex}) == found


def test_a_recursive_grammar(probe):
    allowed = ['{"a": [1, -2.5, {"é\\n": null}], "b": "x y z"}', "[" * 200 + "]" * 200, "1" + " " * 500]
    assert probe.writable([*allowed, "[1,]", "[[]", "01"], gbnf=JSON) == allowed
    walks = probe.ask(walks=30, gbnf=JSON)[1]
    assert len([json.loads(walk["text"]) for walk in walks]) > 20


def test_choices(probe):
    choices = ["", "yes", "yes, and", 'é"\n🦙']
    assert probe.writable([*choices, "ye", "yes,", " yes"], choices=choices) == choices
    assert {walk["text"] for walk in probe.ask(walks=200, choices=choices)[1]} == set(choices)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"choices": []}, "choice: allows no text"),
        ({"regex": "a(b"}, r"regex: .*lacks \)"),
        ({"regex": "a**"}, "nothing to repeat"),
        ({"regex": r"(a)\1"}, r"has \\1"),
        ({"regex": "[b-a]"}, "wrong order"),
        ({"regex": "(?i)a"}, "flag"),
        ({"regex": "(" * 5000}, "nests more than"),
        ({"gbnf": 'start ::= "a"'}, 'grammar: .*lacks the rule "root"'),
        ({"gbnf": "root ::= other"}, 'lacks the rule "other"'),
        ({"gbnf": 'root ::= "a'}, "at its end"),
        ({"gbnf": 'root ::= "a" sum\nsum ::= ""? sum "+" | "1"'}, "left recursion"),
        ({"gbnf": "root ::= <think>"}, "names a token"),
    ],
)
def test_mistakes_are_named(probe, fields, cause):
    with pytest.raises(Refused, match=cause):
        probe.ask(**fields)


def test_damaged_formats_are_refused_or_followed(probe):
    rng, outcomes = random.Random(1), set()
    for _ in range(300):
        name, text = rng.choice([("gbnf", JSON), ("regex", r"^(?=\w)(?<n>[^\d-]|\u{e9}\p{L}){1,3}?\x41$")])
        at = rng.randrange(len(text))
        try:
            probe.ask(["[1]"], **{name: text[:at] + rng.choice(["", *'()[]{}"\\|*é']) + text[at + rng.randrange(3) :]})
            outcomes.add("followed")
        except Refused:
            outcomes.add("refused")
    assert outcomes == {"followed", "refused"}
