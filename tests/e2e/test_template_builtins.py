"""Each filter, test, method and operator against Python's Jinja2: alone on a table of values, then mixed at random."""

import random
import re
import unicodedata
from itertools import product

import pytest
from jinja2.filters import FILTERS
from jinja2.tests import TESTS
from jinja_reference import Comparison

# Each @ stands for a value. Generators are read into lists, since Python prints only their addresses.
OPERATORS = [
    *(f"(@ {operator} @)" for operator in "+ - * / // % ** ~ == != < <= > >= in and or".split()),
    *"(-@) (+@) @[@] @[@:] @[:@] @[@:@:@] @[-2::-1] @.a @.0 [@,@] (@,) {'k':@} {@:1} ('<'|safe+@)".split(),
    *["(@ not in @)", "(not @)", "(@ if @ else @)", "(@ if @)", "range(@, @)", "dict(@, k=@)", "namespace(k=@)"],
]
PLAIN_FILTERS = """abs attr('a') capitalize center center(@) count d(@) default default(@,true) dictsort dictsort(true)
    dictsort(by='value',reverse=true) e escape filesizeformat filesizeformat(true) first float float(@) forceescape
    format(@) format(a=@) groupby('a') groupby('a',@) groupby(0,case_sensitive=true) indent indent(@,true)
    indent(1,blank=true) int int(@) int(base=16) int(base=0) join join(@) join(attribute='a') last length list lower max
    max(true) min min(attribute='a') pprint replace(@,@) replace('a',@,1) round round(1) round(-1) round(none)
    round(1,'ceil') round(0,'floor') safe sort sort(true) sort(case_sensitive=true) sort(attribute='a,b') string
    striptags sum sum('a') sum(start=@) title tojson tojson(indent=2) tojson(indent=0) tojson(indent='\\t')
    tojson(sort_keys=true) tojson(separators=(',',':')) tojson(true) trim trim(@) truncate(4) truncate(5,true,'…',0)
    truncate(6,leeway=0) upper urlencode wordcount wordwrap(3) xmlattr xmlattr(false)""".split()
LAZY_FILTERS = """batch(2) batch(3,@) items map('upper') map('default',@,boolean=true) map(attribute='a')
    map(attribute='a.0',default=@) reject reject('equalto',@) rejectattr('a','in',[1]) reverse select select('>',@)
    select('divisibleby',num=2) selectattr('a') selectattr(0,'odd') slice(2) slice(3,@) unique unique(true)
    unique(attribute='a')""".split()
STRING_METHODS = """capitalize() casefold() center(8) center(9,'é') count(@) endswith(@) endswith(('b','é'),0,-1)
    expandtabs() expandtabs(3) find(@) format(@) format_map(@) index(@) isalnum() isalpha() isascii() isdecimal()
    isdigit() isidentifier() islower() isnumeric() isprintable() isspace() istitle() isupper() join(@) ljust(6) lower()
    lstrip(@) maketrans(@) partition(@) removeprefix(@) removesuffix(@) replace(@,'-') replace('a',@,1) rfind(@)
    rindex(@) rjust(6,'.') rpartition(@) rsplit() rsplit(@) rsplit(@,1) rstrip(@) split() split(@) split(@,maxsplit=1)
    splitlines() splitlines(true) startswith(@) strip() strip(@) swapcase() title()
    translate(''.maketrans('ab','éa',',')) upper() zfill(6)""".split()
OTHER_METHODS = "copy() fromkeys('ab',@) get(@) get('z',@) items() keys() values()".split()
WITH_ARGUMENT = "divisibleby sameas in eq equalto ne gt greaterthan ge lt lessthan le".split()
FORMS = {
    "operators": OPERATORS,
    "filters": [*(f"(@|{call})" for call in PLAIN_FILTERS), *(f"(@|{call}|list)" for call in LAZY_FILTERS)],
    "methods": [f"@.{call}" for call in STRING_METHODS + OTHER_METHODS],
    "tests": [
        *(f"(@ is {name})" for name in TESTS if name.isalpha() and name not in WITH_ARGUMENT),
        *(f"(@ is not {name}(@))" for name in WITH_ARGUMENT if name != "sameas"),
        *(f"(@ is sameas {other})" for other in ["none", "false", "true", "1"]),
    ],
}
STRINGS = [
    "",
    "a",
    "b,",
    " a,b  é,<b> ",
    "Hello wORLD-x (it's)",
    "l1\n\n\tl2\r\nΑΣ ß\n",
    "-12",
    " 0x1_F",
    "2.50",
    "%s{}",
]
NUMBERS = [0, 1, 2, -3, 1250, 2.5, -0.25]
COLLECTIONS = [
    [],
    [3, 1, 0, 1.0],
    ["b", "A", "a"],
    [[1, "x"], [0, "y"]],
    [{"a": 1, "b": 2}, {"a": 0}, {"a": 1, "b": 0}],
]
COLLECTIONS += [{}, {"b": [], "a": "x"}, {"B": "<", "a": "z"}]
VALUES = [..., None, True, False, *STRINGS, *NUMBERS, *COLLECTIONS]  # The first stands for an undefined one.
GAPS = ["printing a function", "printing a range", "bits", "complex", "views of dicts", "of a number", "pprint"]


@pytest.fixture
def compare(pytestconfig, tmp_path):
    return Comparison(pytestconfig.getoption("--program"), tmp_path)


def test_the_tables_are_whole():
    def names(calls):
        return {call.partition("(")[0] for call in calls}

    assert set(FILTERS) - names(PLAIN_FILTERS + LAZY_FILTERS) == {"random", "urlize"}
    assert {name for name in dir(str) if name[0] != "_"} - names(STRING_METHODS) == {"encode"}


@pytest.mark.parametrize("group", FORMS)
def test_each_on_every_kind_of_value(compare, group):
    rng = random.Random(1)
    cases = []
    for form in FORMS[group]:
        first, *rest = form.split("@")
        names = "xyzw"[: len(rest)]
        source = "{{ [" + first + "".join(name + text for name, text in zip(names, rest, strict=True)) + "] }}"
        for subject, _ in product(VALUES, range(1 if len(names) == 1 else 8)):
            values = zip(names, [subject, *rng.choices(VALUES, k=3)], strict=False)
            cases.append((source, {name: value for name, value in values if value is not ...}))
    assert compare(cases, GAPS) > 0.15


def test_random_expressions(compare):
    rng = random.Random(4)
    forms = [form for group in FORMS.values() for form in group if "**" not in form and "sameas 1" not in form]
    data = {f"v{i}": value for i, value in enumerate(VALUES) if value is not ...}
    atoms = [*(f"v{i}" for i in range(len(VALUES))), "(v7|safe)", "(v5, v15)", "range(v16)"]

    def expression(depth):
        if depth == 0:
            return rng.choice(atoms)
        first, *rest = rng.choice(forms).split("@")
        return first + "".join(expression(rng.randrange(depth)) + text for text in rest)

    sources = ["{{ " + expression(2 + i % 2) + " }}" for i in range(4000)]
    cases = [(source, {name: data[name] for name in re.findall(r"v\d+", source) if name in data}) for source in sources]
    assert compare(cases, [*GAPS, "striptags"]) > 0.3


def test_searches_count_characters(compare):
    rng = random.Random(5)
    calls = [f"s.{name}(p, a, b)" for name in "find rfind count startswith endswith".split()]
    calls += ["s.split(p or none, a or 0)", "s.rsplit(p or none, a or 0)", "s.replace(p, '-', b or 0)"]
    source = "{{ " + ", ".join(calls) + " }}"

    def case():
        text, part = ("".join(rng.choices("aé ", k=rng.randrange(size))) for size in (8, 3))
        start, end = rng.choices([None, *range(-8, 9)], k=2)
        return source, {"s": text, "p": part, "a": start, "b": end}

    assert compare(case() for _ in range(1500)) == 1


def test_number_formats(compare):
    rng = random.Random(6)
    values = [
        0,
        7,
        -42,
        1234567,
        2**64 - 1,
        True,
        0.0,
        -0.0,
        -0.004,
        0.5,
        2.675,
        1e-5,
        -1234.5,
        1e16,
        100.0,
        "aé冰",
        None,
    ]

    def spell(*choices):
        return "".join(rng.choice(options.split("|")) for options in choices)

    def case(source, spec):
        return source, {"f": spec, "x": rng.choice(values), "y": rng.randrange(-4, 9)}

    cases = []
    for _ in range(2500):
        spec = spell("|||<|>|^|=|é^|0=|*<", "|||+|-| ", "|||||z", "||||#", "|||0", "|5|12", "|||,|_", "||.0|.3|.17")
        cases.append(case("{{ f.format(x) }}", "{:" + spec + rng.choice(["", "", "", *"bcdoxXneEfFgG%s"]) + "}"))
        spec = spell("||-|0|+| |#|0+|-0|#0", "|5|12", "||.|.0|.3|.17") + rng.choice("sracdiuoxXeEfFgG")
        cases.append(case("{{ f % x }}", "a%%%" + spec))
    pieces = [
        "{}",
        "{0}",
        "{1}",
        "{k}",
        "{k[a]}",
        "{k.a!r}",
        "{0:{1}}",
        "{",
        "}",
        "{{",
        "}}",
        "{!s:>4}",
        ":",
        "!",
        "[",
        "é",
    ]
    cases += [case("{{ f.format(x, y, k={'a': x}) }}", "".join(rng.choices(pieces, k=3))) for _ in range(600)]
    pieces = ["%s", "%*s", "%.*f", "%(a)s", "%(b)s", "%", "%%", "(", "%ld", "é"]
    for source in ["{{ f % (y, x) }}", "{{ f % {'a': x} }}"]:
        cases += [case(source, "".join(rng.choices(pieces, k=2))) for _ in range(200)]
    assert compare(cases) > 0.4


def test_numbers_round_add_and_parse(compare):
    rng = random.Random(7)
    source = "{{ x|round(n), x|round(n, 'ceil'), x // y, x % y, [x, y, 0.1, 3, -x]|sum, x|filesizeformat, x|int }}"

    def number():
        return rng.choice([rng.randrange(1, 9999), rng.randrange(1, 9999) / 8, rng.uniform(0, 10 ** rng.randrange(12))])

    cases = [
        (source, {"x": number(), "y": number() * rng.choice([1, -1]), "n": rng.randrange(-3, 5)}) for _ in range(500)
    ]
    parts = [*"0179-+._e x", "٣", "0x", "0b", "F", "inf", "NaN", "e-400"]
    source = "{{ s|int(-1), s|int(-1, 0), s|int(-1, 16), s|float(-1) }}"
    cases += [(source, {"s": "".join(rng.choices(parts, k=rng.randrange(5)))}) for _ in range(1500)]
    assert compare(cases, ["64 bits"]) > 0.95


def test_words_wrap_and_change_case(compare):
    rng = random.Random(8)
    parts = [*"aaBé1---  .'\n\t\u00a0ΣΣǅ", "word", "long-lived", "--", "<i>", "<!-- > -->", "&amp;"]
    calls = ["wordwrap(n)", "wordwrap(n, false)", "wordwrap(n, true, '|', false)", "title", "lower", "capitalize"]
    source = (
        "{{ " + ", ".join(f"s|{call}" for call in [*calls, "wordcount", "striptags"]) + ", s.title(), s.istitle() }}"
    )
    texts = ["".join(rng.choices(parts, k=rng.randrange(14))) for _ in range(1500)]
    assert compare((source, {"s": text, "n": rng.randrange(1, 12)}) for text in texts) == 1


def test_characters_have_pythons_cases_and_classes(compare):
    # Our libraries know a later Unicode than Python 3.12, in which these changed.
    changed = "ƛɤʕꟓꟕ"
    codes = [*range(0x3000), *range(0x4E00, 0x4F00), *range(0xA640, 0xAC00), *range(0xFB00, 0xFB20), 0x10400, 0x1D7D8]
    known = [c for c in map(chr, codes) if unicodedata.category(c) != "Cn" and c not in changed]
    calls = [call for call in STRING_METHODS if call.startswith("is") and call != "isidentifier()"]
    calls += ["lower()", "upper()", "title()", "casefold()", "swapcase()"]
    source = "{% for c in s %}{{ c }}" + "".join(f"{{{{ c.{call} }}}}" for call in calls) + "{% endfor %}"
    assert compare((source, {"s": "".join(known[i : i + 8])}) for i in range(0, len(known), 8)) == 1
