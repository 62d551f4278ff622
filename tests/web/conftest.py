"""Fixtures of the tests that drive the page in headless Chromium, against the program with a scripted model."""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "e2e"))

from program import ROOT, Program  # noqa: E402
from scripted import serve_scripted  # noqa: E402
from tab import PATIENCE_MS, Tab  # noqa: E402

PROGRAMS = ["chromium-headless-shell", "chromium"]  # The first opens a tab in a third of the time.
FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def browser():
    path = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not path:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture(scope="session")
def program(pytestconfig, tmp_path_factory):
    path = pytestconfig.getoption("--program", ROOT / "build/moraine").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield Program(path.with_name("faulty_moraine"), "cpu")


@pytest.fixture(scope="module")
def model(browser, program, tmp_path_factory):
    with serve_scripted(program, tmp_path_factory.mktemp("script")) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens the page in a new profile. In the end, none of its tabs may have thrown or asked another origin."""
    tabs = []

    def open_tab(url, beside=None, before="", **options):
        if beside:
            profile = beside.page.context
        else:
            profile = stack.enter_context(browser.new_context(reduced_motion="reduce", **options))
            profile.add_init_script(before)
        tabs.append(Tab(profile.new_page(), url))
        return tabs[-1]

    with contextlib.ExitStack() as stack:
        yield open_tab
    for tab in tabs:
        assert tab.faults == []
        assert [url for url in tab.requests if url.split("/")[2] != tab.host] == []


@pytest.fixture
def tab(visit, model):
    return visit(model.url)
