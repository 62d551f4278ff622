"""Python's Jinja2, set up as transformers sets it up, as the reference for our templates.

Jinja2 renders each case here, and the program test_text then has to give the same bytes or fail where Jinja2 did.
"""

import json
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Environment, Template, TemplateError, nodes
from jinja2.ext import ExprStmtExtension, Extension, LoopControlExtension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment

NOW = 1_770_000_000
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

Variables = dict[str, Any]

FAULTS = (TemplateError, TypeError, ValueError, ArithmeticError, AttributeError, LookupError, AssertionError)


class RefusalError(Exception):
    """The template's own verdict, after which it gets no second try."""


def raise_exception(message: str) -> NoReturn:
    raise RefusalError(message)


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
def make_environment(mutable: bool) -> Environment:
    kind = SandboxedEnvironment if mutable else ImmutableSandboxedEnvironment
    extensions = [LoopControlExtension, ExprStmtExtension, Generation]
    environment = kind(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = datetime.fromtimestamp(NOW).strftime
    return environment


@cache
def compile_template(source: str, mutable: bool) -> Template:
    return make_environment(mutable).from_string(source)


def render(source: str, variables: Variables, mutable: bool) -> str | None:
    """Tries the variables of transformers, then those of llama.cpp."""
    now = datetime.fromtimestamp(NOW)
    of_llama_cpp = {"datetime": now.strftime("%b %d %Y"), "date_string": now.strftime("%d %b %Y")}
    of_llama_cpp |= {"functions": ""} | variables
    if variables["tools"] is None:
        del of_llama_cpp["tools"]
    with suppress(RefusalError):
        for given in ({"documents": None} | variables, of_llama_cpp):
            with suppress(*FAULTS):
                return compile_template(source, mutable).render(json.loads(json.dumps(given)) | TOKENS)
    return None


class Comparison:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program = program.parent / "tests/test_text"
        self.path = folder / "cases.json"

    def __call__(
        self, cases: Iterable[tuple[str, Variables]], gaps: Sequence[str] = (), mutable: bool = False
    ) -> float:
        """Returns the share of the cases that Jinja2 could render. We may refuse only what `gaps` names."""
        written = []
        for source, given in cases:
            variables: Variables = {"messages": [], "tools": None, "add_generation_prompt": True, **given}
            written.append({"source": source, "variables": variables, "text": render(source, variables, mutable)})
        self.path.write_text(json.dumps({"now": NOW, "gaps": gaps, "cases": written} | TOKENS))
        command = [str(self.program), "--run_test=templates/jinja2_cases", "--no_color_output", "--", str(self.path)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, timeout=300)
        assert result.returncode == 0, result.stdout[:8000] + result.stderr
        return sum(case["text"] is not None for case in written) / len(written)
