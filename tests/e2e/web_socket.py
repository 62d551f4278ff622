"""A WebSocket client that does nothing unasked, so that tests can read slowly, skip pings and break the rules."""

import json
import socket
import struct
from typing import Any

from program import Reply, Server

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


def frame_header(kind: int, length: int, last: bool = True) -> bytes:
    """With a mask of zeros, which leaves the payload as it is."""
    first = last << 7 | kind
    if length < 126:
        return struct.pack("!BB4x", first, 128 | length)
    return struct.pack("!BBH4x", first, 254, length) if length < 2**16 else struct.pack("!BBQ4x", first, 255, length)


class WebSocket:
    def __init__(self, server: Server, headers: dict[str, str] | None = None, path: str = "/v1/responses") -> None:
        self.connection = server.connect()
        lines = "".join(f"{n}: {v}\r\n" for n, v in ({"Host": "localhost"} | HANDSHAKE | (headers or {})).items())
        self.connection.sendall(f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode())
        self.handshake = Reply.receive(self.connection)

    def __enter__(self) -> "WebSocket":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def send_frame(self, kind: int, payload: bytes = b"", last: bool = True) -> None:
        self.connection.sendall(frame_header(kind, len(payload), last) + payload)

    def create(self, **body: Any) -> None:
        self.send_frame(TEXT, json.dumps({"type": "response.create"} | body).encode())

    def _read(self, size: int) -> bytes:
        received = b""
        while len(received) < size:
            more = self.connection.recv(size - len(received), socket.MSG_WAITALL)
            if not more:
                raise EOFError
            received += more
        return received

    def frame(self) -> tuple[int, bytes]:
        first, length = self._read(2)
        assert first & 128 and length < 128
        if length >= 126:
            length = int.from_bytes(self._read(2 if length == 126 else 8))
        return first & 15, self._read(length)

    def event(self) -> Any:
        while (found := self.frame())[0] == PING:
            pass
        assert found[0] == TEXT, found
        return json.loads(found[1])

    def turn(self) -> list[Any]:
        """The events up to the end of one response."""
        events = [self.event()]
        while events[-1]["type"] not in ENDINGS:
            events.append(self.event())
        return events

    def farewell(self) -> tuple[int, str]:
        """Reads up to the close frame, and answers it."""
        while (found := self.frame())[0] != CLOSE:
            pass
        self.send_frame(CLOSE, found[1][:2])
        return int.from_bytes(found[1][:2]), found[1][2:].decode()
