"""The files in docs/deploy: two servers behind the real HAProxy, and the systemd unit."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass

import pytest
from program import CHAT, COMPLETIONS, PATIENCE, ROOT, TINY, Server, raw_post
from scripted import END, MESSAGES, RESPONSES, serve_scripted
from web_socket import WebSocket

DEPLOY = ROOT / "docs/deploy"
KEY = {"x-api-key": "made-up"}
SYSTEM = "All of these conversations have the same instructions. " * 2000
LIMITS = {"max_tokens": 1, "max_output_tokens": 1}


def tool(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(f"{name} is not installed")


class Proxy(Server):
    def __init__(self, port):
        self.port = port


@contextlib.contextmanager
def proxy_for(*servers):
    program = tool("haproxy")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {f"MORAINE_REPLICA_{n}": f"127.0.0.1:{each.port}" for n, each in enumerate(servers, 1)}
        addresses["MORAINE_LISTEN"] = f"fd@{listener.fileno()}"
        command = [program, "-dW", "-f", DEPLOY / "haproxy.cfg"]  # A warning is an error.
        process = subprocess.Popen(command, env=addresses, pass_fds=[listener.fileno()])
        port = listener.getsockname()[1]
    with process:
        try:
            yield Proxy(port)
        finally:
            process.kill()


@dataclass
class Cluster:
    proxy: Proxy
    replicas: list[Server]


@contextlib.contextmanager
def two_replicas(moraine, folder):
    """Their names tell them apart. Their template cuts messages short, which makes a long one quick."""
    (template := folder / "template.jinja").write_text("{% for m in messages %}{{ m.content[:60] }}{% endfor %}")
    flags = ["--context", 512, "--threads", 1, "--chat-template", template, "--api-key", KEY["x-api-key"]]
    with contextlib.ExitStack() as stack:
        for name in "ab":
            (folder / f"{name}.gguf").symlink_to(TINY)
        replicas = [stack.enter_context(moraine.serve(folder / f"{name}.gguf", *flags)) for name in "ab"]
        yield Cluster(stack.enter_context(proxy_for(*replicas)), replicas)


@pytest.fixture(scope="module")
def cluster(moraine, tmp_path_factory):
    with two_replicas(moraine, tmp_path_factory.mktemp("replicas")) as running:
        yield running


def history(opening, turn, part=None):
    first = [{"type": part, "text": opening}] if part and turn % 2 else opening  # Clients change between the forms.
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    return [{"role": "user", "content": first}, *later * turn]


def prefixed(*roles):
    return [{"role": role, "content": SYSTEM} for role in roles]


def ask(proxy, path, headers=None, **body):
    reply = proxy.request("POST", path, body | LIMITS, KEY | (headers or {}))
    assert reply.status == 200, reply.body
    if not body.get("stream"):
        return reply.json()
    return {name: re.search(rf'"{name}":"(\w+)"', reply.body.decode())[1] for name in ("id", "model")}


def over_socket(proxy, headers):
    with WebSocket(proxy, KEY | headers) as client:
        client.create(input="Hi", **LIMITS)
        return client.turn()[-1]["response"]


def chained(proxy, name, turn, last):
    link = {"previous_response_id": last["id"]} if last else {}
    return ask(proxy, RESPONSES, instructions=SYSTEM, input="Go on." if last else name, stream=turn % 2 == 0, **link)


def as_codex(proxy, name, turn, _):
    headers = {"session-id": "shared with its subagents", "thread-id": name}
    return over_socket(proxy, headers) if turn % 2 else ask(proxy, RESPONSES, headers, input=history("Same", turn))


# Each takes one turn of the conversation `name`.
STYLES = {
    "chat": lambda p, name, turn, _: ask(p, CHAT, messages=history(name, turn, "text")),
    "system": lambda p, name, turn, _: ask(p, CHAT, messages=prefixed("system") + history(name, turn, "text")),
    "developer": lambda p, name, turn, _: ask(
        p, CHAT, messages=prefixed("system", "developer") + history(name, turn, "text")
    ),
    "messages": lambda p, name, turn, _: ask(p, MESSAGES, system=SYSTEM, messages=history(name, turn, "text")),
    "responses": lambda p, name, turn, _: ask(
        p, RESPONSES, instructions=SYSTEM, input=history(name, turn, "input_text") if turn else name
    ),
    "items": lambda p, name, turn, _: ask(
        p, RESPONSES, input=prefixed(*["developer"] * (1 + turn // 2)) + history(name, turn, "input_text")
    ),
    "claude": lambda p, name, turn, _: ask(
        p, MESSAGES, {"X-Claude-Code-Session-Id": name}, messages=history("Same", turn)
    ),
    "subagents": lambda p, name, turn, _: ask(
        p, MESSAGES, {"X-Claude-Code-Session-Id": "one", "x-claude-code-agent-id": name}, messages=history("Same", turn)
    ),
    "codex": as_codex,
    "chained": chained,
}


@pytest.mark.parametrize("style", STYLES)
def test_conversations_spread_and_each_stays(cluster, style):
    # With an odd number of them, taking the replicas in turn would move each one every time.
    last, seen = {}, {f"{style} {number}": set() for number in range(5)}
    for turn in range(4):
        for name, replicas in seen.items():
            last[name] = STYLES[style](cluster.proxy, name, turn, last.get(name))
            replicas.add(last[name]["model"])
    assert {tuple(replicas) for replicas in seen.values()} == {("a",), ("b",)}, seen


def test_conversations_carry_on_while_a_replica_is_stopped(moraine, tmp_path):
    with two_replicas(moraine, tmp_path) as cluster:
        talks = [(style, f"{style} {number}") for style in STYLES if style != "chained" for number in range(3)]
        assert {STYLES[style](cluster.proxy, name, 0, None)["model"] for style, name in talks} == {"a", "b"}
        stored = {each["model"]: each for each in (chained(cluster.proxy, f"Chain {n}", 1, None) for n in range(4))}
        cluster.replicas[0].process.terminate()
        cluster.replicas[0].process.wait(PATIENCE)
        for turn in (1, 2):
            assert {STYLES[style](cluster.proxy, name, turn, None)["model"] for style, name in talks} == {"b"}
        assert chained(cluster.proxy, "", 1, stored["b"])["model"] == "b"
        lost = cluster.proxy.request("POST", RESPONSES, {"input": "Hi", "previous_response_id": stored["a"]["id"]}, KEY)
        assert lost.json()["error"]["code"] == "previous_response_not_found"


def test_the_replicas_guards_hold_behind_the_proxy(cluster):
    def status(headers):
        return cluster.proxy.request("GET", "/v1/models", headers={"Host": "llm.example"} | headers).status

    assert (status({}), status(KEY), status(KEY | {"Origin": "http://llm.example"})) == (401, 200, 200)
    assert status(KEY | {"Origin": "https://site.example"}) == 403


def test_streams_pass_at_once_and_leaving_cancels(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path, context=100_000) as scripted:
        with proxy_for(scripted.server, scripted.server) as proxy:
            scripted.will_say(["a", 1.5, "b" + END])
            with proxy.connect() as connection:
                connection.sendall(raw_post(COMPLETIONS, {"prompt": "Hi there", "temperature": 0, "stream": True}))
                lines = connection.makefile("rb")
                next(line for line in lines if b'"text":"a"' in line)
                early = time.monotonic()
                next(line for line in lines if b'"text":"b"' in line)
                assert time.monotonic() - early > 0.7
                lines.close()
            scripted.server.wait_for_running(0)
            with proxy.connect() as connection:
                connection.sendall(raw_post(COMPLETIONS, {"prompt": "Endless", "ignore_eos": True}))
                scripted.server.wait_for_running(1)
            scripted.server.wait_for_running(0)
            assert scripted.server.metrics()["answer_tokens_total"] < 50_000


def test_the_unit_is_sound(moraine, tmp_path):
    unit = (DEPLOY / "moraine.service").read_text().replace("/opt/moraine/bin/moraine", str(moraine.path))
    (copy := tmp_path / "moraine.service").write_text(unit)
    done = subprocess.run([tool("systemd-analyze"), "verify", copy], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "moraine.service" not in done.stderr, done.stderr


def test_the_units_command_line_serves(moraine, tmp_path):
    line = re.search(r"(?m)^ExecStart=(.*)", (DEPLOY / "moraine.service").read_text().replace("\\\n", ""))[1]
    flags = [re.sub(r"\$\{(CREDENTIALS|STATE)_DIRECTORY}", str(tmp_path), word) for word in shlex.split(line)[2:]]
    (tmp_path / "keys").write_text(KEY["x-api-key"])
    with moraine.serve(None, *flags, "-m", TINY, "--host", "127.0.0.1", "--port", 0, "--context", 64) as server:
        assert [server.request("GET", "/props", headers=each).status for each in ({}, KEY)] == [401, 200]
    assert (tmp_path / "prefixes").is_dir()
