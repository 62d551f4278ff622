"""What becomes of a command's output: files, standard output, the log and errors."""

import contextlib
import http.client
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
from program import COMPLETIONS, FIXTURES, PATIENCE, TINY, Reply, Server
from test_pull import checkpoint

SHORT = TINY.parent / "short.tokens.npy"
HEAD = FIXTURES / "qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"
PROFILE = FIXTURES / "cache-0.1/qwen4exp-e4c90e81.bin"
PROMPT = list(range(5, 205))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


@pytest.fixture(params=["logits", "convert"])
def writing(request, moraine, tmp_path):
    """A command that lacks only --out, and reads every file in tmp_path/in."""
    folder = tmp_path / "in"
    folder.mkdir()
    if request.param == "convert":
        for name, content in checkpoint(shards=2).items():
            (folder / name).write_bytes(content)
        return ["convert", folder]
    shards = [shutil.copy(path, folder) for path in sorted((FIXTURES / "qwen4exp-tiny-mixed").glob("*.gguf"))]
    named = {"--tokens": SHORT, "--expert-profile": PROFILE, "--chat-template": FIXTURES.parent / "e2e/agent.jinja"}
    shutil.copy(HEAD, folder)  # Is found without being named.
    flags = [word for flag, path in named.items() for word in (flag, shutil.copy(path, folder))]
    return ["logits", *moraine.on(shards[0]), "--context", 64, *flags]


def test_no_command_writes_onto_what_it_reads(moraine, writing, tmp_path):
    before = contents(tmp_path / "in")
    for number, path in enumerate(before):
        link = tmp_path / f"link{number}"
        link.symlink_to(path) if number % 2 else link.hardlink_to(path)
        for out in (path, link):
            assert "one of the inputs" in moraine.fail(*writing, "--out", out)
    assert contents(tmp_path / "in") == before


def test_a_write_that_fails_leaves_the_earlier_file(moraine, writing, tmp_path):
    out = tmp_path / "out"
    moraine.succeed(*writing, "--out", out)
    before = contents(tmp_path)
    for most in (0, 100, out.stat().st_size - 1):
        command = [moraine.path, *map(str, writing), "--out", out]
        done = subprocess.run(command, capture_output=True, preexec_fn=limited(resource.RLIMIT_FSIZE, most))
        assert done.returncode == 1 and b"out: cannot write: File too large" in done.stderr
        assert contents(tmp_path) == before


def test_progress_never_goes_into_the_file_when_standard_output_is_closed(moraine, writing, tmp_path):
    moraine.succeed(*writing, "--out", tmp_path / "usual")
    command = [moraine.path, *map(str, writing), "--out", tmp_path / "out"]
    assert subprocess.run(command, preexec_fn=lambda: os.closerange(0, 3)).returncode == 1
    assert (tmp_path / "out").read_bytes() == (tmp_path / "usual").read_bytes()


@pytest.mark.parametrize(
    "line", ["--version", "serve --help", "models --vram 0", "list", "plan", "chat Hello", "bench"]
)
def test_lost_output_is_reported(moraine, line):
    words = line.split()
    if words[0] in ("plan", "chat", "bench"):
        words += [*moraine.on(TINY), "--context", "300", "-n", "2"]
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as broken:
        for out, cause in ((full, b"No space"), (broken, b"Broken pipe")):
            done = subprocess.run([moraine.path, *words], input=b"", stdout=out, stderr=subprocess.PIPE)
            assert done.returncode == 1 and b"moraine: cannot write standard output: " + cause in done.stderr


def test_an_error_is_one_line_of_text(moraine, tmp_path):
    line = moraine.fail("plan", "-m", tmp_path / "a\x1b[2J\r\n\x9b\udc9bé.gguf")
    assert "a\\x1b[2J \\x9b\ufffdé.gguf" in line


class PipedServer(Server):
    """Its log is a pipe, which is read only until it is ready."""

    def __init__(self, process):
        self.process = process
        self.port = int(next(line for line in process.stdout if line.startswith(b"ready on")).split(b":")[-1])


@contextlib.contextmanager
def piped_server(moraine, *flags, **how):
    command = [moraine.path, "serve", *moraine.on(TINY), "--context", "256", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pipesize=4096, **how) as process:
        try:
            yield PipedServer(process)
        finally:
            process.kill()


@pytest.mark.parametrize("reader", ["has left", "is stalled"])
def test_a_log_cannot_stop_the_server(moraine, reader):
    with piped_server(moraine) as server:
        if reader == "has left":
            server.process.stdout.close()
        for _ in range(150):
            server.post(COMPLETIONS, prompt=[5], max_tokens=1)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert server.process.stderr.read().count(b"cannot write the log") == (reader == "has left")


def test_a_reader_that_comes_back_is_told_what_it_missed(moraine):
    requests = 9000
    with piped_server(moraine) as server:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)) as connection:
            for _ in range(requests):
                connection.request("GET", "/" + "x" * 99)
                connection.getresponse().read()
        kept = 0
        while not (line := server.process.stdout.readline()).startswith(b"note: "):
            assert line.endswith(b"\n") and b"404" in line
            kept += 1
        assert line.startswith(b"note: %d lines were dropped" % (requests - kept))


@pytest.mark.parametrize("disposition", [signal.SIG_DFL, signal.SIG_IGN], ids=["terminal", "nohup"])
def test_a_closed_terminal_stops_the_server_as_a_signal_does(moraine, tmp_path, disposition):
    folder = ("--prefix-dir", tmp_path / "prefixes")
    with piped_server(moraine, *folder, preexec_fn=lambda: signal.signal(signal.SIGHUP, disposition)) as server:
        server.post(COMPLETIONS, prompt=PROMPT, max_tokens=1)
        for _ in range(20):
            server.process.send_signal(signal.SIGHUP)
            time.sleep(0.002)
        if disposition == signal.SIG_IGN:
            server.post(COMPLETIONS, prompt=[5], max_tokens=1)
            server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    with piped_server(moraine, *folder) as server:
        assert server.post(COMPLETIONS, prompt=[*PROMPT, 1], max_tokens=1)["timings"]["cache_n"] > 0


def test_clients_cannot_use_up_the_descriptors(moraine):
    with (
        piped_server(moraine, preexec_fn=limited(resource.RLIMIT_NOFILE, 256)) as server,
        contextlib.ExitStack() as all,
    ):
        clients = [all.enter_context(server.connect()) for _ in range(300)]
        for client in clients[64:]:  # Those that the limit leaves room for stay open.
            with client:
                assert Reply.receive(client).status == 503
            assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 200
