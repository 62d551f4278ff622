"""Keep-alive, cancellation, limits, back-pressure and shutdown."""

import contextlib
import json
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import COMPLETIONS, PATIENCE, TINY, Reply, raw_post

CONTEXT = 200_000
SHORT = {"prompt": [1, 2, 3], "max_tokens": 4, "temperature": 0}
ENDLESS = {"prompt": [1, 2, 3], "ignore_eos": True}
LONG_PROMPT = {"prompt": [5] * (CONTEXT - 1), "max_tokens": 1}


@pytest.fixture(scope="module")
def roomy(moraine):
    """Its context takes long to fill, so a request that is not cancelled holds up the next."""
    with moraine.serve(TINY, "--context", CONTEXT) as server:
        yield server


@pytest.fixture(scope="module")
def strict(moraine):
    with moraine.serve(TINY, "--context", CONTEXT, "--max-body", "1MiB", "--timeout", 2) as server:
        yield server


def read_until(connection: socket.socket, wanted: bytes) -> bytes:
    received = b""
    while wanted not in received:
        more = connection.recv(65536)
        assert more, received
        received += more
    return received


@contextlib.contextmanager
def busy(server):
    """With a prompt, since an answer that nobody reads gives up its slot."""
    with server.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, LONG_PROMPT | {"prompt": [6] * (CONTEXT - 1)}))
        server.wait_for_running(1)
        yield


def test_one_connection_serves_many_requests(tiny):
    with tiny.connect() as connection:
        for body, status in ((SHORT, 200), (SHORT | {"stream": True}, 200), ({}, 400), (SHORT, 200)):
            connection.sendall(raw_post(COMPLETIONS, body))
            assert Reply.receive(connection).status == status


def test_a_request_sent_during_an_answer_is_kept(tiny):
    with tiny.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, ENDLESS | {"stream": True}))
        received = read_until(connection, b"data: ")
        connection.sendall(raw_post("/tokenize", {"content": ""}))
        assert b"data: [DONE]" in received + read_until(connection, b'{"tokens":[]}')


def test_a_client_that_expects_100_continue(tiny):
    head, body = raw_post(COMPLETIONS, SHORT).split(b"\r\n\r\n")
    with tiny.connect() as connection:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
        connection.sendall(body)
        assert Reply.receive(connection).status == 200


def test_http_1_0_gets_a_stream_without_chunks(tiny):
    with tiny.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, SHORT | {"stream": True}, version="1.0"))
        reply = Reply.receive(connection)
    assert "Transfer-Encoding" not in reply.headers
    assert reply.body.startswith(b"data: {") and reply.body.endswith(b"data: [DONE]\n\n")


def test_concurrent_requests_get_their_own_answers(tiny):
    def ask(first):
        return tiny.post(COMPLETIONS, **SHORT | {"prompt": [first, 9, 9]})["choices"][0]["text"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(32))) == [ask(first) for first in range(32)]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("body", [ENDLESS, LONG_PROMPT], ids=["answer", "prompt"])
def test_closing_the_connection_cancels(roomy, body, stream):
    logged = len(roomy.output())
    with roomy.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, body | {"stream": stream}))
        roomy.wait_for_running(1)
    start = time.monotonic()
    roomy.post(COMPLETIONS, **SHORT)
    roomy.wait_for_running(0)
    assert time.monotonic() - start < 5
    assert "cancelled" in roomy.output()[logged:]


def test_a_busy_server_answers_light_routes_and_bounds_its_queue(roomy):
    with busy(roomy), contextlib.ExitStack() as waiting:
        for _ in range(64):
            connection = waiting.enter_context(roomy.connect())
            connection.sendall(raw_post(COMPLETIONS, SHORT | {"stream": True}))
            assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 200 ")
        refusal = roomy.request("POST", COMPLETIONS, SHORT)
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        assert roomy.request("GET", "/health").status == 200
        assert roomy.post("/tokenize", content="a")["tokens"]
        assert b"\r\n: " in read_until(connection, b"\n\n")  # A comment keeps a silent stream alive.


def test_light_routes_answer_while_long_prompts_are_tokenized(roomy):
    long_text = raw_post("/tokenize", {"content": "many words " * 100_000})
    with contextlib.ExitStack() as stack:
        heavy = [stack.enter_context(roomy.connect()) for _ in range(6)]
        for connection in heavy:
            connection.sendall(long_text)
        assert roomy.post("/v1/messages/count_tokens", messages=[{"role": "user", "content": "Hi"}])["input_tokens"]
        for path in ("/health", "/v1/models", "/metrics"):
            assert roomy.request("GET", path).status == 200
        assert len(select.select(heavy, [], [], 0)[0]) < 3
        assert [Reply.receive(connection).status for connection in heavy] == [200] * 6


def test_a_slow_reader_holds_its_answer_back_and_loses_nothing(roomy):
    tokens = 4000
    with roomy.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20, "max_tokens": tokens}))
        assert roomy.wait_for_pause() < tokens / 2
        *events, done, _ = Reply.receive(connection).body.decode().split("\n\n")
    choices = [json.loads(event[6:])["choices"][0] for event in events if event.startswith("data: ")]
    assert sum(len(choice["logprobs"]["tokens"]) for choice in choices if choice["logprobs"]) == tokens
    assert done == "data: [DONE]"


def test_a_stuck_reader_is_dropped(strict):
    with strict.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20}))
        strict.wait_for("stopped reading")
        strict.wait_for_running(0)


def test_idle_and_unfinished_requests_time_out(strict):
    with strict.connect() as silent, strict.connect() as in_header, strict.connect() as in_body:
        in_header.sendall(b"POST /tokenize HT")
        in_body.sendall(raw_post("/tokenize", {"content": "a"})[:-1])
        start = time.monotonic()
        assert silent.recv(1) == in_header.recv(1) == in_body.recv(1) == b""
        assert 1 < time.monotonic() - start < 10


def test_a_body_past_the_limit_is_refused_however_it_is_framed(roomy, strict):
    for server, framing, limit in (
        (roomy, f"Content-Length: {2**25 + 1}\r\n\r\n", 2**25),
        (strict, f"Transfer-Encoding: chunked\r\n\r\n{2**20:x}\r\n{' ' * 2**20}\r\n1\r\n", 2**20),
    ):
        with server.connect() as connection:
            connection.sendall(f"POST /v1/messages HTTP/1.1\r\n{framing}".encode())
            reply = Reply.receive(connection)
        assert (reply.status, reply.json()["error"]["type"]) == (413, "request_too_large")
        assert str(limit) in reply.json()["error"]["message"]


def test_large_bodies_share_a_limit_that_spares_small_ones(strict):
    almost = raw_post("/tokenize", {"content": "a" * 1_000_000})[:-1]
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(strict.connect()) for _ in range(9)]
        for connection in senders:
            connection.sendall(almost)
        refusal = Reply.receive(select.select(senders, [], [], PATIENCE)[0][0])
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert strict.post("/tokenize", content="a")["tokens"]


def test_connections_past_the_limit_are_turned_away(moraine):
    with moraine.serve(TINY, "--context", 64, "--max-connections", 2) as server, server.connect() as first:
        with server.connect():
            refusal = server.request("GET", "/health")
            assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1") and b"2 connections" in refusal.body
            first.sendall(raw_post(COMPLETIONS, SHORT))
            assert Reply.receive(first).status == 200
        deadline = time.monotonic() + 5
        while server.request("GET", "/health").status != 200:
            assert time.monotonic() < deadline


def test_each_of_a_crowd_past_the_limit_is_told_so(moraine):
    with moraine.serve(TINY, "--context", 64, "--max-connections", 1) as server, contextlib.ExitStack() as stack:
        first, *crowd = [stack.enter_context(server.connect()) for _ in range(40)]
        for connection in crowd:
            connection.sendall(raw_post(COMPLETIONS, SHORT))
        for connection in crowd[:-5]:  # The last ones are still waiting when the server stops.
            with connection:
                assert Reply.receive(connection).status == 503
        first.sendall(raw_post(COMPLETIONS, SHORT))
        assert Reply.receive(first).status == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_ends_open_requests_with_their_dialects_error(moraine, number):
    talk = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
    requests = [
        (COMPLETIONS, ENDLESS | {"stream": True}, 200, b'data: {"error":'),
        ("/v1/messages", talk | {"stream": True}, 200, b"event: error\n"),
        ("/v1/responses", {"input": "Hi", "stream": True}, 200, b"event: response.failed\n"),
        ("/v1/messages", talk, 503, b'{"type":"error"'),
    ]
    with moraine.serve(TINY, "--context", CONTEXT) as server, contextlib.ExitStack() as stack:
        idle, *clients = (stack.enter_context(server.connect()) for _ in range(len(requests) + 1))
        for connection, (path, body, _, _) in zip(clients, requests, strict=True):
            connection.sendall(raw_post(path, body))
            server.wait_for_running(1)
        while server.metrics()["requests_waiting"] < len(requests) - 1:
            time.sleep(0.01)
        server.process.send_signal(number)
        for connection, (_, _, status, ending) in zip(clients, requests, strict=True):
            reply = Reply.receive(connection)
            assert reply.status == status and b"shutting down" in reply.body.split(ending)[1]
        assert idle.recv(1) == b""
        assert server.process.wait(PATIENCE) == 0


def test_a_signal_leaves_the_prefixes_for_the_next_server(moraine, tmp_path):
    flags = ["--context", 2048, "--prefix-dir", tmp_path / "préfixes", "--prefix-disk", "64MiB"]
    prompt = [index % 200 for index in range(1500)]
    with moraine.serve(TINY, *flags) as server:
        assert server.post(COMPLETIONS, prompt=prompt, max_tokens=1)["timings"]["cache_n"] == 0
    with moraine.serve(TINY, *flags) as server:
        assert server.post(COMPLETIONS, prompt=[*prompt, 1, 2], max_tokens=1)["timings"]["cache_n"] > 1400


def test_a_port_in_use_is_reported_before_loading(moraine, tiny):
    done = moraine.run("serve", *moraine.on(TINY), "--port", tiny.port)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"--port {tiny.port}" in done.stderr and "in use" in done.stderr
