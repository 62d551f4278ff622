"""A server whose model writes what a test tells it to, and shows what it has read. PYTEST_DONT_REWRITE"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from program import TINY, Program, Server

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
TEMPLATE = Path(__file__).with_name("agent.jinja")
CONTEXT = 2048
END = "<|im_end|>"


def thought(text: str) -> str:
    return f"{text}\n</think>\n\n"


def call(tool: str, /, **arguments: Any) -> str:
    values = {name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()}
    parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    return f"<tool_call>\n<function={tool}>\n{parameters}</function>\n</tool_call>"


@dataclass
class Scripted:
    server: Server
    folder: Path
    speller: Server  # For tokenizing, where `server` is out of reach.

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.port}"

    def tokens(self, text: str) -> list[int]:
        return self.speller.post("/tokenize", content=text)["tokens"]

    def will_say(self, *answers: str | list[str | float]) -> None:
        """Sets the next answers, and forgets what was read. A number among an answer's parts is a pause in seconds."""
        lines = ""
        for answer in answers:
            for part in [answer] if isinstance(answer, str) else answer:
                numbers = self.tokens(part) if isinstance(part, str) else [-round(1000 * part)]
                lines += "".join(f"{number} " for number in numbers)
            lines += "\n"
        (self.folder / "answers").write_text(lines)
        (self.folder / "read").write_text("")

    def has_read(self) -> str:
        """The prompts since `will_say`, less what was cached."""
        tokens = [int(token) for token in (self.folder / "read").read_text().split()]
        return self.speller.post("/detokenize", tokens=tokens)["content"]

    def events(self, path: str, **body: Any) -> list[Any]:
        """Of a Messages or Responses stream, whose framing is checked."""
        reply = self.server.request("POST", path, body | {"stream": True})
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.body
        *events, rest = (event.split("\n") for event in reply.body.decode().split("\n\n"))
        parsed = [json.loads(data.removeprefix("data: ")) for _, data in events]
        assert [name for name, _ in events] == [f"event: {event['type']}" for event in parsed] and rest == [""]
        return parsed


@contextlib.contextmanager
def serve_scripted(
    program: Program,
    folder: Path,
    *flags: Any,
    context: int = CONTEXT,
    template: Path | None = TEMPLATE,
    model: Path = TINY,
) -> Iterator[Scripted]:
    """Without a `template`, the model's own is used."""
    named = ["--chat-template", template] if template else []
    flags = ("--context", context, "--threads", 1, *named, *flags, "--script", folder)
    with program.serve(model, *flags) as server:
        yield Scripted(server, folder, server)


@pytest.fixture(scope="module")
def scripted(faulty: Program, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scripted]:
    with serve_scripted(faulty, tmp_path_factory.mktemp("script"), "--parallel", 2) as running:
        yield running


@pytest.fixture(scope="module")
def uncached(faulty: Program, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scripted]:
    """It reads every prompt from its start."""
    with serve_scripted(faulty, tmp_path_factory.mktemp("script"), "--deterministic") as running:
        yield running
