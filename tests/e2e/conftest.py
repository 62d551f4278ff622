"""Options and fixtures of the tests that run the `moraine` program."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from program import ROOT, TINY, Program, Server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--program", type=Path, default=ROOT / "build/moraine", help="the moraine program to test")
    parser.addoption("--device", default="cpu", help="its --device: cpu or a GPU's number")
    parser.addoption("--models", type=Path, default=ROOT / "models", help="holds the checkpoints smollm2 and granite")
    parser.addoption("--seed", type=int, default=Program.seed, help="its --seed: the tests must pass with any")
    parser.addoption("--soak", type=int, default=1, help="the requests of each client in each wave of the soak")
    parser.addoption(
        "--gguf",
        type=Path,
        action="append",
        default=[],
        help="a converted model to use instead of converting one, named like smollm2-q8_0.gguf; may be repeated",
    )


@pytest.fixture(scope="session")
def moraine(pytestconfig: pytest.Config) -> Program:
    option = pytestconfig.getoption
    return Program(option("--program").resolve(), option("--device"), seed=option("--seed"))


@pytest.fixture(scope="session")
def on_cpu(moraine: Program) -> Program:
    """For tests that need a tiny model to be slow: a long prompt to last, or a draft head to be worth loading."""
    return replace(moraine, device="cpu")


@pytest.fixture(scope="session")
def faulty(moraine: Program) -> Program:
    return replace(moraine, path=moraine.path.with_name("faulty_moraine"))


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps learned expert profiles out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def tiny(moraine: Program) -> Iterator[Server]:
    with moraine.serve(TINY, "--context", 512, "--max-body", "16MiB") as server:
        yield server
