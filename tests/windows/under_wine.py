"""A plug-in for pytest, with which the tests of e2e/ run the program for Windows."""

import re

import pytest
from wine import Program

from program import Server  # isort: skip

# Tests that work the program through something that only Linux has, by a pattern for their names.
LINUX_ONLY = {
    "network namespaces": r"test_agents\.py",
    "terminal": r"test_first_run\.py|a_line_is_edited|a_paste_of_any|ctrl_c_clears|an_answer_is_text_on|a_closed_terminal"
    r"|a_terminal_gets_a_bar|a_large_download_needs_consent",
    "limits on a process": r"a_write_that_fails|a_save_that_fails|fills_the_disk|a_disk_that_fills|use_up_the_descriptors",
    "check of certificates, which Wine leaves out": r"certificates_are_checked",
}


def on_linux(text):
    """Wine shows the whole of Linux as drive Z, and the tests' files are all under /tmp."""
    return re.sub(r"(?:Z:)?([\\/]+tmp[\\/][^\n\"]*)", lambda path: re.sub(r"\\+", "/", path[1]), text)


@pytest.fixture(scope="session", autouse=True)
def paths_as_on_linux():
    run, output = Program.run, Server.output

    def translated(*arguments, **more):
        done = run(*arguments, **more)
        done.stdout, done.stderr = on_linux(done.stdout), on_linux(done.stderr)
        return done

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "run", translated)
        patch.setattr(Server, "output", lambda server: on_linux(output(server)))
        yield


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, pattern in LINUX_ONLY.items():
            if re.search(pattern, item.nodeid):
                item.add_marker(pytest.mark.skip(reason=f"needs Linux's {reason}"))
