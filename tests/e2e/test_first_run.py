"""`moraine` with no arguments, at a terminal."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.request

import pytest
from hub_fixtures import hub, store  # noqa: F401
from program import PATIENCE, TINY

pty = pytest.importorskip("pty")
from test_chat import Terminal  # noqa: E402

# ruff: noqa: F811

QUESTION = r"Download it \(\d[\d.]* [GM]B\)\? \[y/N, or another model's name\] "


@pytest.fixture(autouse=True)
def opened(tmp_path, monkeypatch):
    """The file in which a stand-in for the browser notes its addresses."""
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/opened"\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setenv("LLAMA_ARG_PORT", "0")
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "256")
    return tmp_path / "opened"


@contextlib.contextmanager
def started(moraine, own_window=False):
    screen, inside = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    with subprocess.Popen([moraine.path], start_new_session=own_window, **streams) as run:
        try:
            yield Terminal(run, screen)
        finally:
            run.kill()
            os.close(screen)
            os.close(inside)


def offer(terminal):
    """The name that it offers. A build or a PC that cannot use its card asks about the CPU first."""
    if terminal.expect(r"(Use the CPU|With \d+ cores)") == ["Use the CPU"]:
        terminal.type("\n")
    (name,) = terminal.expect(r"(?s)ANSWER +PROMPT.*\n(\S+) suits this PC. Its licence: ")
    terminal.expect(QUESTION)
    return name


def status_at_end(terminal):
    status = terminal.process.wait(PATIENCE)
    terminal.pump()
    return status


def check_serves_and_opens(terminal, opened):
    (url,) = terminal.expect(r"ready on (\S+)\r")
    deadline = time.monotonic() + PATIENCE
    while not (opened.exists() and opened.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert opened.read_text() == url + "\n"
    opened.unlink()
    with urllib.request.urlopen(url + "/v1/models") as reply:
        assert json.load(reply)["data"][0]["id"] == "m-F16"
    terminal.process.send_signal(signal.SIGINT)
    assert status_at_end(terminal) == 0


def test_it_downloads_serves_and_opens_the_page_and_then_serves_at_once(moraine, hub, opened):
    hub.add("org/repo", {"m-F16.gguf": TINY.read_bytes()})
    with started(moraine) as terminal:
        offer(terminal)
        assert hub.requests == []
        terminal.type("what?\n")
        terminal.expect(QUESTION)
        terminal.type(" org/repo \n")
        terminal.expect(r"(?s)downloading m-F16.gguf.*100% of")
        check_serves_and_opens(terminal, opened)
    hub.requests.clear()
    with started(moraine) as terminal:
        check_serves_and_opens(terminal, opened)
        assert b"?" not in terminal.shown and hub.requests == []


@pytest.mark.parametrize("keys", ["\n", "n\n", "No\n", "\x04"])
def test_nothing_is_downloaded_without_a_yes(moraine, hub, store, opened, keys):
    with started(moraine) as terminal:
        offer(terminal)
        terminal.type(keys)
        assert status_at_end(terminal) == 0 and b"Nothing was downloaded" in terminal.shown
    assert hub.requests == [] and not store.exists() and not opened.exists()


def test_a_download_that_has_begun_is_offered_again(moraine, store):
    (store / "smollm2/unfinished").mkdir(parents=True)
    (store / "smollm2/unfinished/model.safetensors.5af5.partial").write_bytes(b"abc")
    with started(moraine) as terminal:
        assert offer(terminal) == "smollm2"


@pytest.mark.parametrize("own_window", [False, True])
def test_a_yes_pulls_the_offer_and_an_error_stays_in_a_window_of_its_own(moraine, hub, own_window):
    listed = json.loads(moraine.succeed("models", "--json", "--vram", 0).stdout)["models"]
    with started(moraine, own_window) as terminal:
        name = offer(terminal)
        terminal.type("y\n")
        if own_window:
            terminal.expect(r"moraine: .*\r\nPress Enter to close this window.")
            time.sleep(0.2)
            assert terminal.process.poll() is None
            terminal.type("\n")
        assert status_at_end(terminal) == 1 and b"not found at" in terminal.shown
    assert next(model["repository"] for model in listed if model["name"] == name) in hub.requests[0].path


@pytest.mark.parametrize("agrees", [False, True])
def test_a_card_that_cannot_be_used_gets_advice_and_the_offer_of_the_cpu(faulty, hub, opened, monkeypatch, agrees):
    monkeypatch.setenv("PLANTED_CARD", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    hub.add("org/repo", {"m-F16.gguf": TINY.read_bytes()})
    with started(faulty) as terminal:
        (advice,) = terminal.expect(r"warning: (.*)\r\nUse the CPU for now, which is much slower\? \[Y/n\] ")
        if not os.path.exists("/dev/nvidiactl"):
            assert "no NVIDIA driver" in advice and "580 or newer" in advice or "no CUDA backend" in advice
        terminal.type("\n" if agrees else "n\n")
        if not agrees:
            assert status_at_end(terminal) == 0 and hub.requests == []
            return
        terminal.expect("(?s)cores, no GPU and.*" + QUESTION)
        terminal.type("org/repo\n")
        check_serves_and_opens(terminal, opened)


def test_without_a_terminal_it_prints_its_help(moraine, hub):
    assert moraine.succeed().stdout == moraine.succeed("--help").stdout and hub.requests == []
