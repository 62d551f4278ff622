"""What the program does in another way on Windows. tests/e2e runs under Wine too, and tests/os has the system calls."""

import json
import os
import shutil
import socket
import stat
import subprocess
import time

import pytest
from wine import BUILD, ROOT, Program, needs_wine, on_drive

from program import COMPLETIONS, PATIENCE, TINY  # isort: skip

pytestmark = needs_wine
WINDOWS, FAULTY = Program(BUILD / "moraine", "cpu"), Program(BUILD / "faulty_moraine", "cpu")
LINUX = Program(ROOT / "build/moraine", "cpu")
SHORT = {"prompt": [1, 2, 3], "max_tokens": 4, "temperature": 0}
LONG = [index % 200 for index in range(300)]


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def far(tmp_path):
    """A folder with spaces and three scripts in a path of over 260 characters, which holds a model."""
    folder = tmp_path.joinpath(*[f"мои 模型 🗻 é {'x' * 60}"] * 4)
    folder.mkdir(parents=True)
    shutil.copy(TINY, folder / "モデル 1.gguf")
    return folder


def text_of(server):
    return server.post(COMPLETIONS, **SHORT)["choices"][0]["text"]


def cached(server):
    return server.post(COMPLETIONS, prompt=[*LONG, 1, 2], max_tokens=1)["timings"]["cache_n"]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_a_strata_config_with_far_paths_answers_as_on_linux(far):
    config = far / "настройки.json"
    entries = {"args": ["--native", on_drive(far / "モデル 1.gguf"), "--max-context", "512"]}
    config.write_text(json.dumps(entries | {"slot_save_path": on_drive(far / "saved é")}), encoding="utf-8")
    with LINUX.serve(TINY, "--context", 512) as server:
        expected = text_of(server)
    with WINDOWS.serve(None, "--config", on_drive(config)) as server:
        assert text_of(server) == expected
        assert cached(server) == 0
    with WINDOWS.serve(None, "--config", on_drive(config)) as server:
        assert cached(server) > 250
    saved = [far / "saved é/moraine", *(far / "saved é/moraine").iterdir()]
    # Wine gives the group whatever it gives the owner.
    assert len(saved) > 2 and [path for path in saved if stat.S_IMODE(path.stat().st_mode) & 0o007] == []


def test_a_far_folder_of_models_is_listed(far):
    with WINDOWS.serve(None, "--models-dir", on_drive(far), "--context", 64) as server:
        assert "モデル 1" in [model["id"] for model in server.request("GET", "/v1/models").json()["data"]]


@pytest.mark.parametrize("flags", [[], ["--yarn", 1.5]], ids=["plain", "yarn"])
@pytest.mark.parametrize(("writer", "reader"), [(LINUX, WINDOWS), (WINDOWS, LINUX)], ids=["to windows", "to linux"])
def test_prefixes_open_on_the_other_system(tmp_path, writer, reader, flags):
    flags = ["--context", 512, "--prefix-dir", tmp_path / "prefixes", *flags]
    with writer.serve(TINY, *flags) as server:
        assert cached(server) == 0
    with reader.serve(TINY, *flags) as server:
        assert cached(server) > 250


@pytest.mark.parametrize(("writer", "reader"), [("linux", "windows"), ("windows", "linux")])
def test_profiles_open_on_the_other_system(tmp_path, writer, reader):
    programs = {"linux": Program(ROOT / "build/faulty_moraine", "cpu"), "windows": FAULTY}
    with programs[writer].serve(TINY, "--context", 64) as server:
        text_of(server)
    (profile,) = tmp_path.glob("cache/moraine/*.bin")
    with programs[reader].serve(TINY, "--context", 64, "--expert-profile", profile) as server:
        assert "warning: " not in server.output().replace("warning: this runner fails on cue", "")
    with programs[reader].serve(TINY, "--context", 64) as server:
        text_of(server)
    assert list(tmp_path.glob("cache/moraine/*.bin")) == [profile]


def test_a_restart_keeps_the_port_the_keys_and_odd_arguments(far):
    (keys := far / "keys.txt").write_bytes(b"secret\r\n")
    key, alias = {"Authorization": "Bearer secret"}, 'a "b\\" \\'
    flags = ["--context", 64, "--api-key-file", on_drive(keys), "--alias", alias]
    with FAULTY.serve(on_drive(far / "モデル 1.gguf"), *flags) as server:
        keys.unlink()
        assert server.request("POST", COMPLETIONS, {"prompt": [301, 1]}, key).status == 503
        server.wait_for(rf"(?s)(ready on http://127\.0\.0\.1:{server.port}\n.*?){{2}}")
        assert server.request("POST", COMPLETIONS, SHORT).status == 401
        assert server.request("POST", COMPLETIONS, SHORT, key).json()["model"] == alias


def test_the_server_ends_with_its_parent():
    with WINDOWS.start(TINY, "--context", 64, status=-9) as server:
        server.wait_for("ready on ")
        server.process.kill()
        deadline = time.monotonic() + 30
        while is_listening(server.port):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        server.process.wait()


def test_two_servers_cannot_share_a_port():
    with WINDOWS.serve(TINY, "--context", 64) as server:
        assert "cannot listen on" in WINDOWS.fail("serve", *WINDOWS.on(TINY), "--port", server.port)


def test_a_log_that_nobody_reads_holds_up_no_answer():
    """As when text is selected in the console."""
    reading, writing = os.pipe()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    os.set_blocking(writing, False)
    os.write(writing, bytes(1 << 20))
    os.set_blocking(writing, True)
    command = [WINDOWS.path, "serve", *WINDOWS.on(TINY), "--context", "64", "--port", str(port)]
    with subprocess.Popen(command, stdout=writing) as process:
        try:
            ask = ["curl", "--silent", "--noproxy", "*", "--fail", "--retry", "30", "--retry-all-errors"]
            ask += ["--retry-delay", "1", "--data", json.dumps(SHORT), f"http://127.0.0.1:{port}{COMPLETIONS}"]
            assert json.loads(subprocess.check_output(ask, timeout=PATIENCE))["usage"]["completion_tokens"] == 4
        finally:
            process.kill()
            os.close(reading)
            os.close(writing)


def test_piped_text_passes_exactly():
    flags = ["chat", *WINDOWS.on(TINY), "--context", 256, "--temp", 0, "--n-predict", 8]
    windows, linux = (program.succeed(*flags, stdin="Grüße\x1a, 世界\r\n".encode()) for program in (WINDOWS, LINUX))
    assert windows.stdout == linux.stdout != ""
    assert "\r" not in WINDOWS.succeed("--help").stdout
