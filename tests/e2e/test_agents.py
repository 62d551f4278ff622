"""The real Claude Code and Codex, with the settings of docs/clients.md, each run a tool for a scripted model.

They get a home of their own and no other environment. Where the system allows it, they and the server also get a
network of their own, which has only loopback.
"""

import importlib.util
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from program import PATIENCE, Program
from scripted import END, TEMPLATE, Scripted, call, serve_scripted, thought

pytest_plugins = ["scripted"]
CONTEXT = 65536
NOTE = "The password is heron."
RAISE_LOOPBACK = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"

CODEX_CONFIG = """
model_provider = "moraine"
model_context_window = {context}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.moraine]
name = "Moraine"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MORAINE_API_KEY"
supports_websockets = {websockets}
stream_max_retries = 0
"""


def shipped(package, path):
    return Path(importlib.util.find_spec(package).submodule_search_locations[0]) / path


@dataclass
class Desk:
    model: Scripted
    enter: list[str]
    home: Path

    def run(self, *command, **environment):
        done = subprocess.run(
            [*self.enter, *command],
            env={"HOME": str(self.home), "PATH": "/usr/bin:/bin"} | environment,
            cwd=self.home / "work",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr + self.model.server.output()
        return done


@pytest.fixture(scope="module")
def isolated(faulty, scripted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolated")
    inside = ["unshare", "-rn", "sh", "-c", f'{shlex.join([sys.executable, "-c", RAISE_LOOPBACK])} && exec "$0" "$@"']
    allowed = subprocess.run([*inside, "true"], capture_output=True, check=False).returncode == 0
    wrapper = folder / "moraine"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*inside * allowed, str(faulty.path)])} "$@"\n')
    wrapper.chmod(0o755)
    # With the tiny vocabulary an agent's prompt has 60,000 tokens, so the model reads only the ends of its parts.
    brief = folder / "brief.jinja"
    source = TEMPLATE.read_text().replace("tool | tojson", "tool.function.name")
    brief.write_text(re.sub(r"(message(s\[0])?\.content)( \+| }})", r"\1[:150] + \1[150:][-150:]\3", source))
    program = Program(wrapper, faulty.device)
    with serve_scripted(program, folder, "--api-key", "made-up", context=CONTEXT, template=brief) as model:
        model.speller = scripted.server
        yield model, ["nsenter", f"--target={model.server.process.pid}", "-U", "-n", "--preserve-credentials"] * allowed


@pytest.fixture
def desk(isolated, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/note.txt").write_text(NOTE + "\n")
    return Desk(*isolated, tmp_path)


def test_claude_code(desk):
    reading = call("Read", file_path=str(desk.home / "work/note.txt"))
    desk.model.will_say(thought("I will read it.") + reading + END, thought("I see.") + "It is heron." + END)
    done = desk.run(
        *(shipped("claude_agent_sdk", "_bundled/claude"), "-p", "What is the password?", "--output-format", "json"),
        ANTHROPIC_BASE_URL=desk.model.url,
        ANTHROPIC_AUTH_TOKEN="made-up",
        ANTHROPIC_MODEL="moraine",
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=str(CONTEXT),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        ENABLE_TOOL_SEARCH="false",
    )
    result = json.loads(done.stdout)
    assert (result["result"], result["num_turns"], result["is_error"]) == ("It is heron.", 2, False)
    read = desk.model.has_read()
    assert NOTE in read and "x-anthropic-billing-header" not in read
    assert read.count("What is the password?") == 1, "the second turn did not find the first in the cache"
    assert result["usage"]["cache_read_input_tokens"] > 0.5 * result["usage"]["input_tokens"]


def codex(desk, websockets, answers, *flags):
    desk.model.will_say(*[END] * websockets, *answers)  # Its warm-up takes one.
    (desk.home / ".codex").mkdir()
    settings = CODEX_CONFIG.format(url=desk.model.url, context=CONTEXT, websockets=str(websockets).lower())
    (desk.home / ".codex/config.toml").write_text(settings)
    command = [shipped("codex_cli_bin", "bin/codex"), "exec", "--skip-git-repo-check", *flags, "What is the password?"]
    done = desk.run(*command, MORAINE_API_KEY="made-up")
    assert not re.search("Reconnecting|Falling back", done.stderr), done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("websockets", [False, True])
def test_codex(desk, websockets):
    reading = call("exec_command", cmd="cat note.txt", login=False)
    answers = thought("I will read it.") + reading + END, thought("I see.") + "It is heron." + END
    assert codex(desk, websockets, answers, "--model", "moraine") == "It is heron."
    read = desk.model.has_read()
    assert NOTE in read and read.count("What is the password?") == 1


def test_f32_codex_applies_a_patch(desk):
    patching = call("apply_patch", input='*** Begin Patch\n*** Add File: new.txt\n+It is "héron".\n*** End Patch\n')
    answers = thought("I will write it.") + patching + END, thought("Done.") + "Written." + END
    assert codex(desk, True, answers, "--model", "gpt-5.5", "--sandbox", "workspace-write") == "Written."
    assert (desk.home / "work/new.txt").read_text(encoding="utf-8") == 'It is "héron".\n'
