"""A plug-in for pytest, with which the tests of e2e/ run the program for Windows."""

import re

import pytest
from wine import Program

from program import Server  # isort: skip

# Tests that need something which Wine lacks, by parts of their names.
LINUX_ONLY = {
    "Linux's network namespaces": ["test_agents.py"],
    "Linux's terminal": [
        "test_first_run.py",
        "a_line_is_edited",
        "a_paste_of_any_length",
        "ctrl_c_clears_the_line",
        "an_answer_is_text_on_a_terminal",
        "a_closed_terminal",
        "a_terminal_gets_a_bar",
        "a_large_download_needs_consent",
    ],
    "Linux's limits on a process": [
        "a_write_that_fails",
        "a_save_that_fails",
        "fills_the_disk",
        "a_disk_that_fills_up",
        "use_up_the_descriptors",
        "an_update_that_cannot_be_written",
        "a_load_without_memory",
        "when_standard_output_is_closed",
    ],
    "Linux's account of a process": ["the_ram_comes_back"],
    "Linux's symbolic links": ["each_file_is_listed_once", "a_name_picks_the_model_in_every_api"],
    "Linux's names and modes of files": ["an_error_is_one_line_of_text", "a_long_text_is_read_in_blocks"],
    "a temporary folder that Wine does not use": ["planned_from_its_headers"],
    "a check of certificates": ["certificates_are_checked"],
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
        for reason, parts in LINUX_ONLY.items():
            if any(part in item.nodeid for part in parts):
                item.add_marker(pytest.mark.skip(reason=f"needs {reason}"))
