"""64 clients at once over every API, some of which leave early or read slowly. `--soak N` makes it longer."""

import collections
import http.client
import json
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from program import CHAT, PATIENCE, TINY, raw_post
from web_socket import ENDINGS, WebSocket

CLIENTS, WAVES = 64, 4
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
WORDS = ["ice", "rock", "valley", "slowly", "moves", "é", "🧊", "<|im_end|>"]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def words(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


def make_body(rng, path):
    """Half of the requests share a system text, which is found in the cache. Eleven rarer ones keep it evicting."""
    system, limit = words(random.Random(max(rng.randrange(-12, 12), 0)), 30), rng.randint(1, 24)
    messages = [{"role": "user", "content": words(rng, rng.randint(1, 20))}]
    if path == MESSAGES:
        return {"system": system, "messages": messages, "max_tokens": limit}
    if path == RESPONSES:
        return {"instructions": system, "input": messages, "max_output_tokens": limit, "store": False}
    body = {"messages": [{"role": "system", "content": system}, *messages], "max_tokens": limit}
    if rng.random() < 0.3:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
        body["reasoning_effort"] = "none"
    return body | {"stream_options": {"include_usage": True}, "logprobs": True}


def check_chat(events):
    *chunks, last, done = events
    choices = [chunk["choices"][0] for chunk in chunks]
    assert done == "[DONE]" and [bool(choice["finish_reason"]) for choice in choices].index(True) == len(choices) - 1
    assert last["usage"]["completion_tokens"] > 0


def check_messages(events):
    order = " ".join(event["type"] for event in events if event["type"] != "ping")
    block = " content_block_start( content_block_delta)* content_block_stop"
    assert re.fullmatch(f"message_start({block})* message_delta message_stop", order), order
    assert events[-2]["usage"]["output_tokens"] > 0


def check_responses(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created" and events[-1]["type"] in ENDINGS[:2], events[-1]
    final = events[-1]["response"]
    streamed = "".join(event["delta"] for event in events if event["type"].endswith("text.delta"))
    parts = (part for item in final["output"] for part in item.get("content") or item.get("summary") or [])
    assert streamed == "".join(part["text"] for part in parts) and final["usage"]["output_tokens"] > 0


def leave(rng, connection):
    time.sleep(rng.choice([0, 0.002, 0.05, 0.3]) * rng.random())
    if rng.random() < 0.5:  # With a reset.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return "left"


def over_http(server, rng, manner):
    path, streamed = rng.choice([CHAT, MESSAGES, RESPONSES]), rng.random() < 0.7
    sent = raw_post(path, make_body(rng, path) | {"stream": streamed})
    with server.connect() as connection:
        connection.sendall(sent[: rng.randrange(len(sent))] if manner == "cut" else sent)
        if manner in ("cut", "impatient"):
            return leave(rng, connection)
        response = http.client.HTTPResponse(connection)
        response.begin()
        body = b""
        while piece := response.read(1000):
            if manner == "interrupting" and streamed and rng.random() < 0.5:
                response.close()
                return leave(rng, connection)
            body += piece
            time.sleep(0.02 if manner == "slow" else 0)
    if response.status == 429:
        return "refused"
    assert response.status == 200, body
    if streamed:
        lines = re.findall(r"(?m)^data: (.*)$", body.decode())
        events = [line if line == "[DONE]" else json.loads(line) for line in lines]
        {CHAT: check_chat, MESSAGES: check_messages, RESPONSES: check_responses}[path](events)
    else:
        assert json.loads(body)["usage"]["completion_tokens" if path == CHAT else "output_tokens"] > 0
    return path


def over_socket(server, rng, manner):
    with WebSocket(server) as client:
        assert client.handshake.status == 101
        lanes = rng.choices("ab", k=rng.randint(1, 2))
        for lane in lanes:
            client.create(**make_body(rng, RESPONSES), stream_id=lane)
        if manner in ("cut", "impatient"):
            return leave(rng, client.connection)
        turns = collections.defaultdict(list)
        while lanes:
            event = client.event()
            if manner == "interrupting" and rng.random() < 0.2:
                return leave(rng, client.connection)
            time.sleep(0.01 if manner == "slow" else 0)
            if event["type"] == "error":
                assert event["status"] == 429, event
                return "refused"
            turns[event["stream_id"]].append(event)
            if event["type"] in ENDINGS:
                check_responses(turns.pop(event["stream_id"]))
                lanes.remove(event["stream_id"])
    return "socket"


def client_life(server, seed, requests):
    rng, endings = random.Random(seed), []
    for _ in range(requests):
        manner = rng.choice(["plain"] * 3 + ["slow", "cut", "impatient", "interrupting"])
        endings.append((over_socket if rng.random() < 0.3 else over_http)(server, rng, manner))
        if rng.random() < 0.1:
            assert server.request("GET", rng.choice(["/health", "/metrics", "/slots"])).status == 200
    return endings


def footprint(server):
    """Once all is over: megabytes of memory that are not files, threads and open files."""
    deadline = time.monotonic() + PATIENCE
    while [server.metrics()[name] for name in ("requests_waiting", "requests_running", "connections")] != [0, 0, 1]:
        assert time.monotonic() < deadline, server.metrics()
        time.sleep(0.02)
    process = Path(f"/proc/{server.process.pid}")
    status = dict(re.findall(r"(?m)^(\w+):\s+(\d+)", (process / "status").read_text()))
    return int(status["VmRSS"]) / 1024, int(status["Threads"]), len(list((process / "fd").iterdir()))


def test_soak(moraine, pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=16")  # Freed memory that it holds back would look leaked.
    requests, endings, footprints = pytestconfig.getoption("--soak"), collections.Counter(), []
    flags = ["--parallel", 4, "--context", 1024, "--threads", 2]
    flags += ["--prefix-ram", "4MiB", "--prefix-dir", tmp_path, "--prefix-disk", "8MiB"]
    with moraine.serve(TINY, *flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for wave in range(WAVES):
            lives = [pool.submit(client_life, server, wave * CLIENTS + index, requests) for index in range(CLIENTS)]
            for life in lives:
                assert not life.exception() or server.process.poll() is None, server.output()[-20_000:]
                endings.update(life.result())
            footprints.append(footprint(server))
        print(dict(endings), footprints)
        assert server.request("GET", "/health").json() == {"status": "ok"}
        assert server.metrics()['prompt_tokens_total{source="cache"}'] > 1000
        assert not re.search("error|Sanitizer", server.output()), server.output()[-20_000:]

    assert min(endings[kind] for kind in (CHAT, MESSAGES, RESPONSES, "socket", "left")) >= 10
    assert 0 < sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) <= 8 * 2**20
    (memory, threads, files), (last_memory, last_threads, last_files) = footprints[1], footprints[-1]
    assert last_memory < 1.1 * memory + 2 and last_threads <= threads and last_files <= files + 2, footprints
