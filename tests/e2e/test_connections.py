"""Keep-alive, cancellation and shutdown."""

import contextlib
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


def read_until(connection: socket.socket, wanted: bytes) -> bytes:
    received = b""
    while wanted not in received:
        more = connection.recv(65536)
        assert more, received
        received += more
    return received


@contextlib.contextmanager
def busy(server):
    with server.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, ENDLESS | {"stream": True}))
        read_until(connection, b"data: ")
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
        time.sleep(0.2)
    start = time.monotonic()
    roomy.post(COMPLETIONS, **SHORT)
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_a_busy_server(moraine, number):
    with moraine.serve(TINY, "--context", CONTEXT) as server, busy(server), server.connect():
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE) == 0


def test_a_port_in_use_is_reported_before_loading(moraine, tiny):
    done = moraine.run("serve", *moraine.on(TINY), "--port", tiny.port)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"--port {tiny.port}" in done.stderr and "in use" in done.stderr
