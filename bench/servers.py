"""Starts and stops the servers that benchmarks time."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

PORT = "{port}"


class ServerError(Exception):
    pass


def is_healthy(port: int) -> bool:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=2).close()
    except OSError:
        return False
    return True


@contextmanager
def running(command: list[str], patience: float = 600) -> Iterator[tuple[int, int]]:
    """Runs the command with a free port in place of {port}, and yields that and its pid once the model has loaded.

    What the server prints goes to standard error.
    """
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port: int = unused.getsockname()[1]
    with subprocess.Popen([word.replace(PORT, str(port)) for word in command], stdout=sys.stderr) as server:
        try:
            deadline = time.monotonic() + patience
            while not is_healthy(port):
                if server.poll() is not None:
                    raise ServerError(f"the server ended with status {server.returncode}")
                if time.monotonic() > deadline:
                    raise ServerError(f"the server was not ready within {patience:g} s")
                time.sleep(0.05)
            yield port, server.pid
        finally:
            server.terminate()
            try:
                server.wait(60)
            except subprocess.TimeoutExpired:
                server.kill()
                raise ServerError("the server did not stop within 60 s") from None


@contextmanager
def serving(command: list[str], patience: float = 600) -> Iterator[int]:
    """The same, for those that need only the port."""
    with running(command, patience) as (port, _):
        yield port
