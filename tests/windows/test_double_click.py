"""The first run in a console of its own, which Wine makes of a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
import time
import urllib.request

import pytest
from wine import BUILD, ROOT, needs_wine, on_drive

from hub_fixtures import hub, store  # noqa: F401  # isort: skip
from program import PATIENCE, TINY  # isort: skip
from test_chat import Terminal  # isort: skip

# ruff: noqa: F811

pytestmark = needs_wine
QUESTION = r"Download it \(.*\)\? \[y/N, or another model's name\]"


class Console(Terminal):
    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.shown[-2000:]
            self.pump()

    def enter(self, line):
        """Wine takes the terminal over only when the program first reads."""
        self.until(lambda: not termios.tcgetattr(self.screen)[3] & termios.ICANON)
        self.type(line + "\r")

    def status(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode


@pytest.fixture(autouse=True)
def opened(store, tmp_path, monkeypatch):
    """The file in which a stand-in for the browser notes its addresses."""
    browser = tmp_path / "browser.sh"
    browser.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/opened"\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", on_drive(browser))
    monkeypatch.setenv("XDG_CACHE_HOME", on_drive(tmp_path / "cache"))
    monkeypatch.setenv("LLAMA_ARG_PORT", "0")
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "256")
    return tmp_path / "opened"


@contextlib.contextmanager
def double_clicked():
    screen, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", 100, 400, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    command = ["setsid", "--ctty", ROOT / "cmake/windows/wine", BUILD / "moraine.exe"]
    with subprocess.Popen(command, **streams) as run:
        try:
            yield Console(run, screen)
        finally:
            run.send_signal(signal.SIGKILL)
            os.close(screen)
            os.close(inside)


def check_serves_and_opens(console, opened):
    (url,) = console.expect(r"ready on (http://[\d.:]+)\r")
    console.until(lambda: opened.exists() and opened.read_text())
    assert opened.read_text() == url + "\n"
    opened.unlink()
    with urllib.request.urlopen(url + "/v1/models") as reply:
        assert json.load(reply)["data"][0]["id"] == "m-F16"
    console.type("\x03")
    assert console.status() == 0


def test_it_downloads_serves_and_opens_the_page_and_then_serves_at_once(hub, opened):
    hub.add("org/repo", {"m-F16.gguf": TINY.read_bytes()})
    with double_clicked() as console:
        console.expect(QUESTION)
        assert hub.requests == []
        console.enter("org/repo")
        check_serves_and_opens(console, opened)
    hub.requests.clear()
    with double_clicked() as console:
        check_serves_and_opens(console, opened)
        assert b"Download" not in console.shown and hub.requests == []


def test_an_error_stays_on_the_screen(hub):
    with double_clicked() as console:
        console.expect(QUESTION)
        console.enter("org/absent")
        console.expect(r"(?s)moraine: .*not found.*Press Enter to close this window")
        time.sleep(0.5)
        assert console.process.poll() is None
        console.enter("")
        assert console.status() == 1
