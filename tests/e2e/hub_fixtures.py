"""What the tests of `pull` and `models` share: a hub, and a store and caches of their own."""

import os
import random
from pathlib import Path

import pytest
from hub import running_hub

FIRST, SECOND = "m-Q4_0-00001-of-00002.gguf", "m-Q4_0-00002-of-00002.gguf"
SHARDS = {FIRST: random.Random(1).randbytes(300_000), SECOND: random.Random(2).randbytes(200_000)}
ISTA = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "MORAINE_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "20")
    return tmp_path / "cache/moraine/models"


@pytest.fixture(autouse=True)
def hub(store, monkeypatch):
    with running_hub() as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url + "/")
        yield running


def pull(moraine, *arguments):
    """The path that it printed."""
    (line,) = moraine.succeed("pull", *arguments).stdout.splitlines()
    return Path(line)


def refusal(moraine, *arguments):
    """Its last line."""
    done = moraine.run("pull", *arguments)
    assert (done.returncode, done.stdout) == (1, ""), done
    assert done.stderr.splitlines()[-1].startswith("moraine: ")
    return done.stderr.splitlines()[-1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "moraine.json"}


def looks_complete(store):
    return [*store.rglob("*.gguf"), *store.rglob("moraine.json")]
