"""Random schemas, values that have a fair chance of matching them, and the many ways to spell one value."""

import json
from decimal import Decimal

NAMES = ["a", "b", "ab", "id", "é", 'q"\\', "x y"]
NUMBERS = [0, 1, -1, 2, 3, 5, 6, 12, -7, 100, 0.5, 2.5, -0.25, 0.3, 3e-4, 2.5e-7, 6.022e23, 1234567890123456789]
STRINGS = ["", "a", "b", "ab", "abc", "aab", "12", "null", "a\nb", " é", "🦙", "é🦙", '"\\/', "\x01\t", "C:\\a", "[a]"]
STRINGS += ["2024-02-29", "2023-02-29", "1.2.3.4", "1.2.3.256", "a<b>", "</parameter>"]
PATTERNS = ["^a", "b$", "^[a-c]{2,3}$", r"\d", "^.+$", "^[^a]*$", "é|🦙", "^(ab|a)*$", r"^\w?$", r"\\", "^(?!a)"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.choice(TYPES if depth > 0 else TYPES[:5])
    if kind == "array":
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == "object":
        return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice({"null": [None], "boolean": [True, False], "string": STRINGS}.get(kind, NUMBERS))


def changed(rng, value):
    """A neighbour, which is often just valid or just not."""
    if isinstance(value, list) and rng.random() < 0.9:
        at = rng.randint(0, len(value))
        return (
            value[:at] + rng.choice([[], [changed(rng, [*value, 0][at])], [*value[at : at + 1]] * 2]) + value[at + 1 :]
        )
    if isinstance(value, dict) and rng.random() < 0.9:
        name = rng.choice([*value, *value, rng.choice(NAMES)])
        others = {key: member for key, member in value.items() if key != name}
        return others if rng.random() < 0.25 else others | {name: changed(rng, value.get(name))}
    if isinstance(value, str) and rng.random() < 0.8:
        return rng.choice([value[1:], value + rng.choice("abé"), rng.choice(STRINGS)])
    if type(value) in (int, float) and rng.random() < 0.8:
        return rng.choice([-value, rng.choice(NUMBERS), rng.choice(NUMBERS) + rng.choice([1, -1, 0.5])])
    return random_value(rng, 1)


def random_schema(rng, depth, kind=None):
    def inner():
        return rng.random() < 0.7 if rng.random() < 0.1 else random_schema(rng, depth - 1)

    def alike():
        return random_schema(rng, depth - 1, kind if rng.random() < 0.7 else None)

    def some(values, most):
        return rng.sample(values, rng.randint(1, most))

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    numbers = {name: lambda: rng.choice(NUMBERS) for name in bounds}
    numbers["multipleOf"] = lambda: rng.choice([2, 3, 0.5, 0.1, 1e-4, 1000])
    own = {
        "integer": numbers,
        "number": numbers,
        "string": {
            "minLength": lambda: rng.randrange(4),
            "maxLength": lambda: rng.randrange(5),
            "pattern": lambda: rng.choice(PATTERNS),
            "format": lambda: rng.choice(["date", "ipv4", "colour", "colour"]),
        },
        "array": {
            "items": inner,
            "prefixItems": lambda: [inner() for _ in range(rng.randint(1, 2))],
            "uniqueItems": lambda: True,
            "minItems": lambda: rng.randrange(3),
            "maxItems": lambda: rng.randrange(4),
        },
        "object": {
            "properties": lambda: {name: inner() for name in some(NAMES, 4)},
            "required": lambda: some(NAMES, 2),
            "additionalProperties": lambda: rng.choice([False, True, inner()]),
            "patternProperties": lambda: {pattern: inner() for pattern in some(PATTERNS, 2)},
            "propertyNames": lambda: rng.choice([{"enum": some(NAMES, 5)}, random_schema(rng, 0, "string")]),
            "minProperties": lambda: rng.randrange(3),
            "maxProperties": lambda: rng.randint(1, 3),
            "dependentRequired": lambda: {rng.choice(NAMES): some(NAMES, 2)},
            "dependentSchemas": lambda: {rng.choice(NAMES): alike()},
        },
    }
    kind = kind or rng.choice(TYPES + ["array", "object", "object"] * depth if depth > 0 else TYPES[:5])
    schema = rng.choice([{"type": kind}] * 4 + [{"type": sorted({kind, rng.choice(TYPES)})}, {}])
    for name, make in own.get(kind, {}).items():
        chance = 0.8 if name in ("properties", "items") else 0.12 if name.startswith(("dep", "propertyN")) else 0.3
        if rng.random() < chance and (depth > 0 or kind in TYPES[:5]):
            schema[name] = make()
    if schema.get("uniqueItems"):
        strings = rng.choice([random_schema(rng, 0, "string"), {"enum": some(STRINGS, 3)}])
        schema["items"] = strings | {"type": "string"}
        schema.pop("prefixItems", None)
    general = [
        lambda: {"enum": [random_value(rng, 1) for _ in range(8)]},
        lambda: {"$ref": rng.choice(["#/$defs/small", "#/$defs/tree"])},
    ]
    combined = [
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [alike() for _ in range(rng.randint(2, 3))]},
        lambda: {"oneOf": [{"properties": {"id": {"const": n}, "a": inner()}, "required": ["id"]} for n in (1, "a")]},
        lambda: {"not": rng.choice([alike(), {"const": random_value(rng)}])},
        lambda: {"if": alike()} | {name: alike() for name in some(["then", "else"], 2)},
    ]
    if depth > 0 and rng.random() < 0.45:
        return schema | rng.choice(combined)()
    return rng.choice(general)() if rng.random() < 0.15 else schema


def random_root(rng, kind=None):
    tree = {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}]}
    return random_schema(rng, 2, kind) | {"$defs": {"small": {"type": "integer", "maximum": 9}, "tree": tree}}


def spell_string(rng, text):
    def spellings(letter):
        units = letter.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join("\\u" + rng.choice([unit, unit.upper()]) for unit in units)
        plain = json.dumps(letter, ensure_ascii=False)[1:-1]
        return [plain] * 4 + [
            plain if "0" <= letter <= "~" and letter != "\\" else escaped,
            "\\/" if letter == "/" else plain,
        ]

    return '"' + "".join(rng.choice(spellings(letter)) for letter in text) + '"'


def spell_number(rng, number):
    value = Decimal(repr(number))
    plain = f"{value:f}"
    ways = [repr(number) if abs(number) < 1 else plain, plain, plain + ("0" if "." in plain else ".0")]
    if value != 0 and (abs(value) < 1 or len(value.normalize().as_tuple().digits) == 1):  # Not 4.5e1 for an integer.
        ways += [f"{value:e}", f"{value:E}".replace("+", "")]
    return rng.choice(ways)


def spell(rng, value):
    """With keys in any order, and any white space."""

    def blank():
        return rng.choice(["", "", "", " ", "\n  ", "\t", "\r\n"])

    def listed(opening, parts, closing):
        return (
            opening + blank() + ",".join(blank() * (i > 0) + part + blank() for i, part in enumerate(parts)) + closing
        )

    if isinstance(value, list):
        return listed("[", [spell(rng, item) for item in value], "]")
    if isinstance(value, dict):
        names = rng.sample(list(value), len(value))
        return listed("{", [f"{spell(rng, name)}{blank()}:{blank()}{spell(rng, value[name])}" for name in names], "}")
    if isinstance(value, str):
        return spell_string(rng, value)
    return spell_number(rng, value) if type(value) in (int, float) else json.dumps(value)
