"""Our Jinja subset against Python's Jinja2, set up as transformers sets it up.

Jinja2 renders each case here, and the program test_text then has to give the same bytes or fail where Jinja2 did.
"""

import json
import random
import struct
import subprocess
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import pytest
from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, LoopControlExtension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from program import ROOT

NOW = 1_770_000_000
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

Variables = dict[str, Any]
Compare = Callable[..., float]


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def tojson(
    x: Any, ensure_ascii: Any = False, indent: Any = None, separators: Any = None, sort_keys: Any = False
) -> str:
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Generation(Extension):
    """The statement with which transformers marks the assistant's text. It changes no output."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


@cache
def compile_template(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[LoopControlExtension, Generation]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = datetime.fromtimestamp(NOW).strftime
    return environment.from_string(source)


def run_cases(program: Path, folder: Path, cases: Iterable[tuple[str, Variables]], may_refuse: bool = False) -> float:
    """Returns the share of the cases that Jinja2 could render."""
    written = []
    for source, given in cases:
        variables = {"messages": [], "tools": None, "documents": None, "add_generation_prompt": True} | given
        try:
            text = compile_template(source).render(variables | TOKENS)
        except (TemplateError, TypeError, ValueError, ArithmeticError, AttributeError, LookupError):
            text = None
        written.append({"source": source, "variables": variables, "text": text})
    path = folder / "cases.json"
    path.write_text(json.dumps({"now": NOW, "may_refuse": may_refuse, "cases": written} | TOKENS))
    command = [str(program), "--run_test=templates/jinja2_cases", "--no_color_output", "--", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, timeout=300)
    assert result.returncode == 0, result.stdout[:8000] + result.stderr
    return sum(case["text"] is not None for case in written) / len(written)


@pytest.fixture
def compare(pytestconfig: pytest.Config, tmp_path: Path) -> Compare:
    return partial(run_cases, pytestconfig.getoption("--program").parent / "tests/test_text", tmp_path)


def random_text(rng: random.Random) -> str:
    words = ["word", "Oslo", " ", "\n", "\n\n", "\t", "\r\n", "\u3000", "\u00a0", "\u200b", "\x00", "\x1f", "\x7f"]
    words += ["'", '"', "\\", "<&>", "é", "冰川", "🦙", "{{ x }}", "<|im_end|>", "<think>", "</think>"]
    text = "".join(rng.choices(words, k=rng.randrange(8)))
    return f"<tool_response>{text}</tool_response>" if rng.random() < 0.05 else text


def random_object(rng: random.Random, depth: int = 2) -> Variables:
    def item() -> Any:
        if depth > 0 and rng.random() < 0.3:
            inner = random_object(rng, depth - 1)
            return rng.choice([inner, list(inner.values())])
        numbers = [0, -7, 2**64 - 1, 0.5, 1.0, 1e-7, 1e21, rng.uniform(-1e3, 1e3)]
        return rng.choice([None, True, False, random_text(rng), random_text(rng), *numbers])

    return {rng.choice(["city", "items", "type", random_text(rng)]): item() for _ in range(rng.randrange(4))}


def random_message(rng: random.Random, role: str) -> Variables:
    message: Variables = {"role": role, "content": random_text(rng)}
    if rng.random() < 0.06:
        parts = [{"type": "text", "text": random_text(rng)}, {"type": "image_url", "image_url": {}}, {"type": "video"}]
        message["content"] = rng.choice([None, parts[:1], rng.choices(parts, k=3)])
    if role == "assistant" and rng.random() < 0.5:
        message["reasoning_content"] = random_text(rng)
    if role == "assistant" and rng.random() < 0.5:
        message["tool_calls"] = []
        for _ in range(rng.randrange(3)):
            call = {"name": "get_weather", "arguments": random_object(rng) if rng.random() < 0.95 else "{}"}
            message["tool_calls"].append(rng.choice([call, {"type": "function", "function": call}]))
    return message


def random_chat(rng: random.Random) -> Variables:
    roles = rng.choice([[], [], ["system"], ["system"], ["system"], ["developer", "system"]]) + ["user"]
    roles += rng.choices(["user", "assistant", "tool", "system"], weights=[10, 15, 10, 1], k=rng.randrange(6))
    tools = [{"type": "function", "function": {"name": name, "parameters": random_object(rng)}} for name in "ab"]
    optional = {
        "tools": tools[: rng.randrange(3)],
        "add_generation_prompt": False,
        "enable_thinking": rng.random() < 0.5,
        "preserve_thinking": rng.random() < 0.5,
        "reasoning_effort": rng.choice(["low", "medium", "high", "xhigh", "max"]),
        "add_vision_id": True,
        "documents": [{"text": random_text(rng)}, {"text": random_text(rng)}],
        "controls": {"citations": True, "length": "short"},
    }
    chosen = {name: value for name, value in optional.items() if rng.random() < 0.4}
    return {"messages": [random_message(rng, role) for role in roles]} | chosen


def compare_chats(compare: Compare, source: str) -> None:
    rng = random.Random(1)
    assert compare([(source, random_chat(rng)) for _ in range(300)]) > 0.5


@pytest.mark.parametrize("name", ["Qwen3.5", "Qwen3.8-Flash-Next", "Qwen3.8-Flash-Next.official"])
def test_qwen_templates(compare: Compare, name: str) -> None:
    path = ROOT.parent / "shared" / "data" / "templates" / f"{name}.jinja"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    compare_chats(compare, path.read_text())


@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_checkpoint_templates(compare: Compare, pytestconfig: pytest.Config, name: str) -> None:
    path = pytestconfig.getoption("--models") / name / "tokenizer_config.json"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    compare_chats(compare, json.loads(path.read_text())["chat_template"])


def test_a_template_of_our_own(compare: Compare) -> None:
    compare_chats(compare, (Path(__file__).parent / "every_feature.jinja").read_text())


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_statements(compare: Compare) -> None:
    sources = [
        "{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
        "{% if 0 %}a{% elif '' %}b{% elif [0] %}{% set x = 'c' %}{% else %}d{% endif %}{{ x }}",
        "{% for a, (b, c) in [(1, 'xy'), [2, [3, 4]]] %}{{ a }}{{ b }}{{ c }}{% endfor %}{% set p, q = 5, 6 %}{{ q }}",
        "{% for c in 'aé冰' %}{{ loop.index }}/{{ loop.length }}{{ loop.revindex }}{{ loop.revindex0 }}{% endfor %}",
        "{% for i in 1, 2 %}{% for j in 'ab' %}{{ loop.previtem }}{{ loop['nextitem'] }}{% endfor %}"
        "{{ loop.last }}{% endfor %}",
        "{% set n = namespace(done=false) %}{% for i in range(9) if not n.done %}"
        "{{ i }}{% set n.done = i > 2 %}{% endfor %}",
        "{% for i in range(9) if i % 2 %}{{ i }}{{ loop.index0 }}{{ loop.last }}{% endfor %}",
        "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}"
        "{{ i }}{% endfor %}",
        "{% for i in x %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
        "{% set text %} a{% set inner = 1 %}{{ inner }} {% endset %}{{ text|trim }}{{ inner }}",
        "{% macro m(a, b=a ~ '!', c=3) %}{{ a }}{{ b }}{{ c }}{{ top }}{{ i }}{% endmacro %}{% set top = 't' %}"
        "{% for i in [1] %}{{ m(1) }}{{ m('x', c=none) }}{{ m() }}{% endfor %}",
        "{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}",
        "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(5)|length }}",
        r"""{{ 'a\tb\x41\u00e9\U0001F999\101\q\'' "\"" }}{{ '}}' }}{{ {'a': {'b': 1}} }}{{ 1e3 }}{{ [[7]].0.0 }}""",
        "{{ 1 < 2 <= 2 != 3 }}{{ not 1 == 2 }}{{ -2|string|length if 0 else 1 + 2 * 3 - 4 }}{{ 'a' ~ 2 * 3 + 'b' }}",
        "{{ strftime_now('%d %b %Y, %A %-d %B %H:%M:%S %%') }}{{ strftime_now is defined }}",
        "{% set s = {'items': 1} %}{{ s['items'] }}{{ s.items is number }}{{ s.items()|list }}",
    ]
    assert compare([(source, {}) for source in sources]) == 1


def test_white_space_control(compare: Compare) -> None:
    rng = random.Random(2)

    def part() -> str:
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = ["{%" + left + " set x = 1 " + right + "%}", "{#" + left + " note " + right + "#}"]
        tags.append("{{" + left + " 'v' " + right.strip("+") + "}}")
        return rng.choice([*tags, *tags, "a", " ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "{ ", "}"])

    assert compare([("".join(part() for _ in range(rng.randrange(12))), {}) for _ in range(1500)]) == 1


def test_floats_and_characters_print_as_in_python(compare: Compare) -> None:
    rng = random.Random(3)
    floats = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(1000)]
    floats += [digits * 10.0**power for digits in (1, -1.5, 9.999999999999998, 0.0) for power in range(-8, 24)]
    characters = "".join(map(chr, [*range(0x800), *range(0x2000, 0x2070), 0xE000, 0xFEFF, 0x1F999, 0xE0001, 0x10FFFF]))
    source = "{{ x }}{{ x|tojson }}{{ x|tojson(ensure_ascii=true) }}{{ x[0].split() }}"
    assert compare([(source, {"x": [characters, floats]})]) == 1


# Each @ stands for another expression. A generator is read at once, as Python would delay its errors.
FORMS = [
    *(f"(@ {operator} @)" for operator in "+ - * / // % ~ == != < >= in and or".split()),
    *"(-@) @[@] @[@:] @[:@] @[@:@:@] @[-2::-1] @.a @.0 [@,@] (@,) {'k':@}".split(),
    *(f"(@|{name})" for name in "first last length list safe string trim tojson join items|list select|list".split()),
    *(f"(@|{call})" for call in "default(@) default(@,true) trim(@) join(@) replace(@,@) replace(@,@,1)".split()),
    *(f"(@|tojson({arguments}))" for arguments in ["indent=2", "indent=0", "sort_keys=true", "separators=(',',':')"]),
    *(f"(@|{call}|list)" for call in ["reject('equalto', @)", "selectattr('a')", "rejectattr('a', 'in', [1])"]),
    *(f"(@ is {name})" for name in "defined undefined none boolean true false integer float number".split()),
    *(f"(@ is not {name})" for name in ["string", "mapping", "iterable", "sequence", "eq 1", "ne(@)"]),
    *(f"s.{call}" for call in "strip(@) lstrip(@) rstrip(@) split(@) split(@,1) startswith(@) replace(@,@)".split()),
    *(f"@.{call}" for call in "strip() split() endswith(('b','é')) get(@) get('z',@)".split()),
    *(f"(@.{name}()|list)" for name in ["items", "keys", "values"]),
    *["(@ not in @)", "(not @)", "(@ if @ else @)", "(@ if @)", "(range(@, @)|list)", "('<'|safe + @)"],
]
ATOMS = "missing none true false 0 1 2 (-1) (-3) 2.5 '' 'a' 'b' 'é' s s s t numbers records d d [] () {}".split()
DATA = {
    "s": " a,b  é,<b ",
    "t": "b,",
    "numbers": [3, 1, 0, 2],
    "records": [{"a": 1}, {"a": 0}, {}],
    "d": {"b": [], "a": "x"},
}


def test_random_expressions(compare: Compare) -> None:
    rng = random.Random(4)

    def expression(depth: int) -> str:
        if depth == 0:
            # Jinja2 folds constants with other rules than it evaluates by, and `keep` stops that.
            return f"keep.get(0, {rng.choice(ATOMS)})"
        first, *rest = rng.choice(FORMS).split("@")
        return first + "".join(expression(rng.randrange(depth)) + text for text in rest)

    cases = [("{{ " + expression(1 + i % 3) + " }}", DATA | {"keep": {}}) for i in range(6000)]
    assert compare(cases, may_refuse=True) > 0.4
