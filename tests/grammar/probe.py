"""Asks grammar_probe what a constraint lets a model write, and the `jsonschema` package what is valid."""

import json
import random
import subprocess
from fractions import Fraction
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker

PROGRAM = Path(__file__).resolve().parents[2] / "build/tests/grammar_probe"
# What a template shows for each syntax to be detected.
SYNTAXES = {
    "xml": "<function=",
    "json": "<tool_call>",
    "list": "<|tool_call|>",
    "bare": '{"name": "probe_tool", "parameters": {"key"',
    "harmony": "<|start|>assistant<|channel|>",
    "gemma": "<|turn><turn|>",
}
PIECES = [*'"""{}[],:  \\\n01259.-eabx<>/', "é", "🦙", "true", "null", "id", "\\u00", "\\n", "</", "parameter"]
MARKUP = [
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "<function=",
    "<parameter=",
    "\n</parameter>\n",
    "</function>",
    *'<|channel|> <|message|> <|end|> <|tool_call> <tool_call|> <|"|> a<| "|>, a: :{ None'.split(),
]


def words():
    """Tokens that cross every kind of boundary, some of them within a character."""
    rng = random.Random(1)
    joined = ["".join(rng.choices(PIECES, k=rng.randint(2, 4))).encode() for _ in range(150)]
    cut = [word[1:] if rng.random() < 0.5 else word[:-1] for word in joined if not word.isascii()]
    usual = ['{"', '":', '": "', '",', '"}', '"]', "}]", "ab", "abc", "aé", "éé", "false", "  ", "\n  ", "12", "x y z"]
    return sorted({*joined, *cut, *(word.encode() for word in [*PIECES, *MARKUP, *usual])} - {b""})


class Refused(Exception):
    pass


class Probe:
    def __init__(self, syntax="json", **options):
        self.process = subprocess.Popen(
            [PROGRAM, SYNTAXES[syntax]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", **options
        )
        print(json.dumps([list(word) for word in words() if len(word) > 1]), file=self.process.stdin)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        assert self.process.wait(60) == 0

    def ask(self, texts=(), **fields):
        """`fields` are a format (`schema`, `regex`, `gbnf`, `choices`), `tools`, `required`, `parallel`, and these.
        With `guessing`, true or false, texts avoid detours as walks do. `hold` keeps the constraint until `release`.
        With `begun`, the prompt has the answer's header. With `last`, only so many last bytes must be in their masks.

        Returns what a client would get for each text, or None if it cannot be written, and for each random walk.
        """
        question = {"texts": list(texts), "walks": 0, "seed": 0, "strict": True, "masks": True, "tools": []} | fields
        print(json.dumps(question), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise Refused(answer["error"])
        return answer["texts"], [walk for walk in answer["walks"] if walk]

    def writable(self, texts, **fields):
        return [text for text, read in zip(texts, self.ask(texts, **fields)[0], strict=True) if read]


def exact(text: str) -> Any:
    """JSON with numbers that are not rounded, and with no key twice."""

    def number(spelling):
        value = Fraction(spelling)
        return int(value) if value.denominator == 1 else value

    def members(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, parse_float=number, object_pairs_hook=members)


def in_python(schema):
    """Python's patterns differ from ECMAScript's in what `$` and the classes match."""

    def translated(pattern):
        return "(?a:" + pattern.replace("$", r"\Z") + ")"

    if isinstance(schema, list):
        return [in_python(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result = {name: in_python(part) for name, part in schema.items()}
    if "pattern" in result:
        result["pattern"] = translated(result["pattern"])
    if "patternProperties" in result:
        result["patternProperties"] = {translated(name): part for name, part in result["patternProperties"].items()}
    return result


def judge(schema):
    """Says whether a JSON text is valid."""
    formats = FormatChecker(["date", "ipv4"])
    validator = Draft202012Validator(in_python(exact(json.dumps(schema))), format_checker=formats)
    return lambda text: validator.is_valid(exact(text))
