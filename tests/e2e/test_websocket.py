"""The WebSocket as a transport. What is said over it is tested with the dialects."""

import json
import signal
import time

import pytest
from program import PATIENCE, TINY
from web_socket import BINARY, CLOSE, CONTINUATION, PING, PONG, TEXT, WebSocket, frame_header

SHORT = {"input": "Hi", "max_output_tokens": 3}
ENDLESS = {"input": "Hi", "ignore_eos": True}
WORDY = {"input": "Hi", "instructions": "\x01" * 150_000}  # Its first event repeats them, and fills any buffer.


@pytest.fixture(scope="module")
def strict(on_cpu):
    flags = ["--parallel", 2, "--max-body", "1MiB", "--timeout", 2, "--socket-idle", 1]
    with on_cpu.serve(TINY, "--context", 200_000, *flags) as server:
        yield server


def test_a_message_may_come_in_pieces_with_a_ping_between(tiny):
    message = json.dumps({"type": "response.create"} | SHORT).encode()
    with WebSocket(tiny) as client:
        client.send_frame(TEXT, message[:9], last=False)
        client.send_frame(PING, b"there?")
        assert client.frame() == (PONG, b"there?")
        client.send_frame(CONTINUATION, message[9:])
        assert client.turn()[-1]["response"]["usage"]["output_tokens"] > 0


def test_only_its_path_upgrades(tiny):
    with WebSocket(tiny, path="/v1/nothing") as client:
        assert client.handshake.status == 404


def test_messages_are_read_while_an_answer_is_written(strict):
    with WebSocket(strict) as client:
        client.create(**ENDLESS, stream_id="long")
        assert client.event()["type"] == "response.created"
        client.create(**SHORT, stream_id="short")
        assert client.turn()[-1]["stream_id"] == "short"


@pytest.mark.parametrize("politely", [False, True])
def test_closing_cancels(strict, politely):
    with WebSocket(strict) as client:
        client.create(**ENDLESS)
        strict.wait_for_running(1)
        if politely:
            client.send_frame(CLOSE, (1000).to_bytes(2))
        else:
            client.connection.close()
        assert strict.wait_for_running(0) < 1.5


def test_a_stuck_reader_is_dropped(strict):
    with WebSocket(strict) as client:
        client.create(**WORDY)
        strict.wait_for_running(1)
        assert strict.wait_for_running(0) < 10
        with pytest.raises((EOFError, ConnectionError)):
            client.turn()


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        pytest.param(frame_header(TEXT, 2**20 + 1), 1009, id="large"),
        pytest.param(frame_header(BINARY, 2) + b"{}", 1003, id="binary"),
        pytest.param(frame_header(TEXT, 1) + b"\xff", 1007, id="not-utf-8"),
        pytest.param((frame_header(TEXT, 2) + b"{}") * 1001, 1008, id="flood"),
    ],
)
def test_what_breaks_a_limit_closes_the_socket_with_a_code(strict, sent, code):
    with WebSocket(strict) as client:
        client.connection.sendall(sent)
        assert client.farewell()[0] == code
    assert strict.request("GET", "/health").status == 200


def test_sending_without_reading_is_bounded(moraine):
    with moraine.serve(TINY, "--context", 200_000, "--max-body", "1MiB") as server, WebSocket(server) as client:
        client.create(**WORDY)
        for _ in range(9):
            client.send_frame(TEXT, b" " * 1_000_000)
        time.sleep(0.5)
        code, reason = client.farewell()
        assert code == 1008 and "without reading" in reason


def test_an_unused_socket_is_closed(strict):
    with WebSocket(strict) as client:
        client.create(**SHORT)
        client.turn()
        start = time.monotonic()
        assert client.farewell() == (1000, "idle for 1 seconds")
        assert time.monotonic() - start > 0.5


def test_silence_is_broken_and_a_signal_says_goodbye(on_cpu):
    with on_cpu.serve(TINY, "--context", 200_000) as server:
        with WebSocket(server) as reading, WebSocket(server) as queued, WebSocket(server) as idle:
            reading.create(input="\x01" * 190_000)  # An answer that nobody reads would give up its slot.
            server.wait_for_running(1)
            queued.create(**SHORT)
            assert [queued.event()["type"] for _ in range(3)] == ["response.created"] + ["response.in_progress"] * 2
            assert idle.frame() == (PING, b"")
            server.process.send_signal(signal.SIGTERM)
            assert queued.farewell() == idle.farewell() == (1001, "the server is shutting down")
            assert server.process.wait(PATIENCE) == 0
