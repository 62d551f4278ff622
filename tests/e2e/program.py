"""Runs the `moraine` program, and talks to its server on loopback."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "qwen4exp-tiny/qwen4exp-tiny-f16.gguf"
TINY_CHAT = json.loads((TINY.parent / "index.json").read_text(encoding="utf-8"))["sequences"]["chat"]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE = 300  # Seconds. Only a hang takes this long.


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response: http.client.HTTPResponse) -> "Reply":
        return cls(response.status, response.headers, response.read())

    @classmethod
    def receive(cls, connection: socket.socket) -> "Reply":
        response = http.client.HTTPResponse(connection)
        response.begin()
        return cls.read(response)

    def json(self) -> Any:
        return json.loads(self.body.decode())


def raw_post(path: str, body: Any, version: str = "1.1") -> bytes:
    content = json.dumps(body).encode()
    return f"POST {path} HTTP/{version}\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


class Server:
    def __init__(self, process: subprocess.Popen, log: Path) -> None:
        self.process = process
        self._log = log
        self.port = int(self.wait_for(r"listening on http://[\d.]+:(\d+)\n")[1])

    def output(self) -> str:
        return self._log.read_text(encoding="utf-8")

    def wait_for(self, pattern: str) -> re.Match:
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.output())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output()
            time.sleep(0.005)
        return found

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def request(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Reply:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, content, {"Content-Type": "application/json"} | (headers or {}))
            return Reply.read(connection.getresponse())

    def post(self, path: str, **body: Any) -> Any:
        reply = self.request("POST", path, body)
        assert reply.status == 200, reply.body
        return reply.json()

    def stream(self, path: str, **body: Any) -> list[Any]:
        """The chunks of a streamed answer, whose framing is checked."""
        reply = self.request("POST", path, body | {"stream": True})
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.body
        *events, done, rest = (event for event in reply.body.decode().split("\n\n") if not event.startswith(":"))
        assert (done, rest) == ("data: [DONE]", "")
        assert all(event.startswith("data: {") and "\n" not in event for event in events)
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def metrics(self) -> dict[str, float]:
        text = self.request("GET", "/metrics").body.decode()
        return {name: float(value) for name, value in re.findall(r"(?m)^moraine_(\S+) (\S+)$", text)}

    def wait_for_running(self, requests: int) -> float:
        """The seconds that it took until the engine had this many."""
        start = time.monotonic()
        while self.metrics()["requests_running"] != requests:
            assert time.monotonic() - start < PATIENCE
            time.sleep(0.01)
        return time.monotonic() - start

    def wait_for_pause(self) -> int:
        """The length at which an answer has stopped growing."""
        lengths = [0]
        while lengths[-1] == 0 or lengths[-3:] != lengths[-1:] * 3:
            assert len(lengths) < PATIENCE * 5
            time.sleep(0.2)
            lengths.append(sum(slot["n_decoded"] for slot in self.request("GET", "/slots").json()))
        return lengths[-1]

    def renders_as(self, tokens: list[int], **chat: Any) -> bool:
        """Whether a chat's prompt is exactly these tokens: only then does a longer prompt find them all cached."""
        length = self.post(CHAT, **chat, max_tokens=0)["usage"]["prompt_tokens"]
        cached = self.post(COMPLETIONS, prompt=[*tokens, 0], max_tokens=0)["timings"]["cache_n"]
        return length == cached == len(tokens)


@dataclass
class Program:
    path: Path
    device: str
    serve_words: tuple[str, ...] = ("serve",)
    seed: int = 1  # Of requests that name none, so that no test depends on luck.

    def run(self, *arguments: Any, stdin: bytes = b"") -> subprocess.CompletedProcess:
        command = [self.path, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE, check=False)
        return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), done.stderr.decode())

    def on(self, model: Path | None) -> list[str]:
        return [*(["-m", str(model)] if model else []), "--device", self.device]

    def succeed(self, *arguments: Any, stdin: bytes = b"") -> subprocess.CompletedProcess:
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done

    def fail(self, *arguments: Any) -> str:
        """The one line with which the program gave up."""
        done = self.run(*arguments)
        assert done.returncode in (1, 2), done
        assert re.fullmatch(r"moraine: .+\n", done.stderr), done.stderr
        return done.stderr

    @contextlib.contextmanager
    def start(self, model: Path | None, *flags: Any, status: int = 0) -> Iterator[Server]:
        """A server that listens, but may still be loading. It has to end with `status` afterwards."""
        command = [self.path, *self.serve_words, *self.on(model), *map(str, ["--port", 0, "--seed", self.seed, *flags])]
        with (
            tempfile.NamedTemporaryFile() as log,
            subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT) as process,
        ):
            try:
                server = Server(process, Path(log.name))
                yield server
                process.terminate()
                assert process.wait(PATIENCE) == status, server.output()
            finally:
                process.kill()

    @contextlib.contextmanager
    def serve(self, model: Path | None, *flags: Any) -> Iterator[Server]:
        with self.start(model, *flags) as server:
            server.wait_for("ready on ")
            yield server
