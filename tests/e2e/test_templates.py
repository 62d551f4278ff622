"""Whole templates, statements and literals against Python's Jinja2."""

import json
import random
import struct
from pathlib import Path
from typing import Any

import pytest
from jinja_reference import Comparison, Variables
from program import ROOT


@pytest.fixture
def compare(pytestconfig: pytest.Config, tmp_path: Path) -> Comparison:
    return Comparison(pytestconfig.getoption("--program"), tmp_path)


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


def compare_chats(compare: Comparison, source: str) -> None:
    rng = random.Random(1)
    assert compare([(source, random_chat(rng)) for _ in range(300)]) > 0.5


@pytest.mark.parametrize("name", ["Qwen3.5", "Qwen3.8-Flash-Next", "Qwen3.8-Flash-Next.official"])
def test_qwen_templates(compare: Comparison, name: str) -> None:
    path = ROOT.parent / "shared" / "data" / "templates" / f"{name}.jinja"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    compare_chats(compare, path.read_text())


@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_checkpoint_templates(compare: Comparison, pytestconfig: pytest.Config, name: str) -> None:
    path = pytestconfig.getoption("--models") / name / "tokenizer_config.json"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    compare_chats(compare, json.loads(path.read_text())["chat_template"])


def test_a_template_of_our_own(compare: Comparison) -> None:
    compare_chats(compare, (Path(__file__).parent / "every_feature.jinja").read_text())


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_statements(compare: Comparison) -> None:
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
        "{% set s = {'update': 1} %}{{ s['update'] }}{{ s.update is defined }}{{ 'a'.title is defined }}",
        "{% for x in [1, [2, [3], []], 4] if x != 4 recursive %}{{ loop.depth }}{{ loop.depth0 }}"
        "{{ '(' ~ loop(x) ~ ')' if x is iterable else x }}{% else %}none{% endfor %}",
        ""
        "{% for x in 'aabA' %}{{ loop.cycle('-', '+') }}{{ loop.changed(x) }}{{ loop|length }}"
        "{{ loop.other }}{% endfor %}",
        "{% macro m(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, b=3) }}{{ m(*'xy', **{'c': 4}) }}",
        "{% macro m(kwargs=1, caller=2) %}{{ kwargs }}{{ caller }}{% endmacro %}{{ m() }}{{ m(3, 4) }}",
        "{% macro m(t) %}<{{ t }}{{ caller(1) if caller }}>{% endmacro %}{{ m(0) }}{% for i in 'ab' %}"
        "{% call(a, b=2) m(i) %}{{ a }}{{ b }}{{ i }}{% call(c) m(a) %}{{ c }}{{ b }}{% endcall %}"
        "{% endcall %}{% endfor %}",
        "{% macro outer(a) %}{% macro inner() %}{{ a }}{{ b }}{% endmacro %}{% set b = 2 %}{{ inner() }}{% endmacro %}"
        "{{ outer(1) }}{{ inner is defined }}{% for i in 'ab' %}{% macro m() %}{{ i }}"
        "{% endmacro %}{{ m() }}{% endfor %}",
        "{% macro m(a) %}{{ a }}!{% endmacro %}{% set f = {'g': m, 'h': 'a b'.split, 'r': range} %}"
        "{{ f.g(1) }}{{ f['h']() }}{{ f.r(2) }}{{ ('a'|attr('upper'))() }}{{ m is callable }}",
        "{% filter upper|replace('A', x) %}a{% set x = 'b' %}c{% endfilter %}{% set t|trim|list %} de "
        "{% endset %}{{ t }}",
        "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% set c = 3 %}{% endwith %}{{ a }}{{ c }}"
        "{% with %}{% endwith %}",
        "{% set a = 1 %}{% for i in 'x' %}{% block p %}{{ a }}{{ i }}{% endblock p %}"
        "{% block q scoped %}{{ i }}{% endblock %}{% endfor %}",
        "{% print 1, 'a' %}{% if true: %}b{% else: %}c{% endif %}{% autoescape false %}{{ '<' }}{% endautoescape %}",
        "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}{% for i in 'abc' %}{{ j() }}{{ c.next() }}{{ c.current }}"
        "{% endfor %}{{ c.reset() }}{{ c.current }}",
        "{% set n = namespace({'a': 1}, b=2) %}{% set n.a, c = 3, 4 %}{% set n.d %}e{% endset %}{{ n }}{{ n['a'] }}",
        "{% set g = range(9)|select %}{{ g|first }}{{ 3 in g }}{% for i in g %}{{ i }}{% break %}{% endfor %}"
        "{{ g|list }}{{ g|list }}",
        "{% set g = [{'a': {'b': 1}}, {}]|map(attribute='a.b') %}{{ g|first }}{% set never_read = 5|items %}",
        "{% for k, v in [{'a': 'X'}, {'a': 'x'}]|groupby('a') %}{{ k }}{{ v }}{% endfor %}"
        "{% for g in [{}]|groupby('a', 0) %}{{ g.grouper }}{{ g.list }}{% endfor %}",
        r"{% set größe = 0x1F + 0b1_1 + 0o7 + 1_000 %}{{ größe }}{{ 1_0.2_5e0_1 }}{{ 1e999 > 1 }}{{ '\é' }}",
        "{{ 2 ** 3 ** 2 }}{{ 2 * 3 ** 2 }}{{ 2 ** -1 }}{{ 18446744073709551615 }}{{ {(1, 2): 3}[1, 2] }}",
        "{{ strftime_now('%z%Z|%f|%k|%_d|%^b|%P|%s') }}{{ 'a' + datetime }}{{ date_string }}{{ tools is defined }}",
        "{% if false %}{{ x|nothing }}{{ x is nothing }}{{ nothing() }}{% include 'x' %}{% endif %}",
    ]
    assert compare([(source, {}) for source in sources]) == 1


def test_random_programs_scope_their_variables_alike(compare):
    rng = random.Random(6)
    simple = ["{{ V }}", "{{ V }}", "{% set V = N %}", "{% set V = V ~ N %}", "{% set n.x = V %}", "{{ n.x }}"]
    blocks = [
        "{% if V %}@{% else %}@{% endif %}",
        "{% for V in [N, 0] if V != 1 %}@{{ loop.last }}{% else %}@{% endfor %}",
        "{% for i in 'xy' %}@{% if V %}{% continue %}{% endif %}@{% endfor %}",
        "{% with V = V %}@{% endwith %}",
        "{% set V %}@{% endset %}",
        "{% filter trim %}@{% endfilter %}",
        "{% macro m(V=N) %}@{% endmacro %}{% set V = N %}{{ m() }}",
        "{% call(V) twice() %}@{% endcall %}",
    ]

    def program(depth):
        source = "".join(rng.choices(simple + (blocks if depth else []), k=rng.randrange(1, 4)))
        fill = {"V": lambda: rng.choice("ab"), "N": lambda: str(rng.randrange(4)), "@": lambda: program(depth - 1)}
        return "".join(fill[letter]() if letter in fill else letter for letter in source)

    start = "{% set n = namespace(x=0) %}{% macro twice() %}{{ caller(1) }}{{ caller(0) }}{% endmacro %}"
    assert compare((start + program(3) + "{{ a }}{{ b }}", {}) for _ in range(300)) == 1


def test_lists_and_dicts_change_as_in_python(compare):
    rng = random.Random(5)
    steps = "l.append(@) l.extend([@,@]) l.extend(l) l.insert(@,@) l.pop() l.pop(@) l.remove(@) l.reverse() l.sort()"
    steps += " l.sort(reverse=true) same.clear() d.update({@:@}) d.update([(@,@)],k=@) d.pop(@) d.pop(@,@) d.popitem()"
    steps += " d.setdefault(@,@) d.setdefault(@) d.clear()"

    def step():
        first, *rest = rng.choice(steps.split()).split("@")
        return "{{ " + first + "".join(str(rng.randrange(-2, 5)) + text for text in rest) + " }}{{ same }}{{ d }}"

    start = "{% set same = l %}{% set copy = l.copy() %}{% do d.update({1: 2, 3: 4}) %}"
    sources = [start + step() + step() + step() + "{{ copy }}" for _ in range(150)]
    sources.append("{% for i in l %}{{ i }}{% if i > 1 %}{% do l.append(i - 1) %}{% endif %}{% endfor %}")
    assert compare([(source, {"l": [3, 1, 2], "d": {}}) for source in sources], mutable=True) > 0.5


def test_white_space_control(compare: Comparison) -> None:
    rng = random.Random(2)

    def part() -> str:
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = ["{%" + left + " set x = 1 " + right + "%}", "{#" + left + " note " + right + "#}"]
        inner = rng.choice(["", "\n", " {{ x }}\n ", "{% if %}"])
        tags.append(
            "{%" + left + " raw " + rng.choice(["", "-"]) + "%}" + inner + "{%" + right + "endraw" + left + "%}"
        )
        tags.append("{{" + left + " 'v' " + right.strip("+") + "}}")
        return rng.choice([*tags, *tags, "a", " ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "{ ", "}"])

    assert compare([("".join(part() for _ in range(rng.randrange(12))), {}) for _ in range(1500)]) == 1


def test_floats_and_characters_print_as_in_python(compare: Comparison) -> None:
    rng = random.Random(3)
    floats = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(1000)]
    floats += [digits * 10.0**power for digits in (1, -1.5, 9.999999999999998, 0.0) for power in range(-8, 24)]
    characters = "".join(map(chr, [*range(0x800), *range(0x2000, 0x2070), 0xE000, 0xFEFF, 0x1F999, 0xE0001, 0x10FFFF]))
    source = "{{ x }}{{ x|tojson }}{{ x|tojson(ensure_ascii=true) }}{{ x[0].split() }}"
    assert compare([(source, {"x": [characters, floats]})]) == 1
