"""`moraine pull` against a hub that misbehaves, and on a machine where things go wrong."""

import contextlib
import os
import pty
import random
import re
import resource
import signal
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hub import File, running_hub, sha256
from hub_fixtures import FIRST, SECOND, SHARDS, contents, hub, looks_complete, pull, refusal, store  # noqa: F401
from program import PATIENCE, TINY

# ruff: noqa: F811

TOKEN = "hf_secretsecret"


@pytest.fixture(autouse=True)
def sharded(hub):
    return hub.add("org/repo", SHARDS)


@pytest.fixture
def impatient(monkeypatch):
    """Also shortens the pauses between attempts."""
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")


def start(moraine, *arguments, **more):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([moraine.path, "pull", *arguments], **pipes | more)


def wait_for_bytes(store, name, size):
    deadline = time.monotonic() + PATIENCE
    while [path.stat().st_size for path in store.rglob(f"{name}.*.partial")] != [size]:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def flip(body):
    return body[:-9] + bytes([body[-9] ^ 1]) + body[-8:]


def test_a_cut_connection_is_resumed_for_as_long_as_it_brings_something(moraine, hub):
    hub.fail(FIRST, cut=30_000, times=9)
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert hub.ranges(FIRST) == [f"bytes={at}-299999" for at in range(0, 300_000, 30_000)]


def test_a_server_that_ignores_the_range(moraine, hub):
    hub.fail(FIRST, cut=100_000)
    hub.fail(FIRST, ignore_range=True)
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert len(hub.ranges(FIRST)) == 2


def test_a_silent_server_is_left_and_asked_again(moraine, hub, impatient):
    hub.fail(SECOND, cut=1000, stall=True)
    done = moraine.succeed("pull", "org/repo")
    assert "nothing arrived for 1 s" in done.stderr and hub.ranges(SECOND)[-1] == "bytes=1000-199999"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"status": 503}, "HTTP 503"),
        ({"cut": 0}, "could not get " + SECOND),
        ({"cut": 500, "ignore_range": True}, "could not get " + SECOND),
        ({"headers": {"Content-Range": "bytes 5000-199999/200000"}}, "lacked some of the bytes"),
        ({"status": 429}, "rate limit"),
    ],
)
def test_attempts_are_bounded_and_the_next_run_carries_on(moraine, hub, store, impatient, fault, words):
    hub.fail(SECOND, cut=1000)
    hub.fail(SECOND, times=99, **fault)
    assert words in refusal(moraine, "org/repo")
    assert len(hub.ranges(SECOND)) <= 7 and not looks_complete(store)
    hub.faults.clear()
    hub.requests.clear()
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert hub.ranges() == ["bytes=1000-199999"]


def test_wrong_bytes_are_fetched_again_once(moraine, hub, store):
    hub.fail(SECOND, change=flip, times=3)
    assert f"{SECOND} does not have the SHA-256" in refusal(moraine, "org/repo")
    assert len(hub.ranges(SECOND)) == 2 and not looks_complete(store) and not list(store.rglob(SECOND + "*"))
    assert contents(pull(moraine, "org/repo").parent) == SHARDS


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_faults_gives_the_right_files_or_none(moraine, hub, store, impatient, seed):
    draw = random.Random(seed)
    for _ in range(8):
        where = draw.choice([FIRST, SECOND, SECOND, "/tree/", "/revision/"])
        kinds = [{"status": 500}, {"cut": draw.randrange(2 ** draw.randrange(4, 19))}]
        if where in SHARDS:
            kinds += [{"change": flip}, {"change": lambda body: body + b"more"}, {"change": lambda body: body[:-70]}]
        hub.fail(where, ignore_range=draw.random() < 0.3, **draw.choice(kinds))
    for _ in range(8):
        if (done := moraine.run("pull", "org/repo")).returncode == 0:
            break
        assert done.returncode == 1 and not looks_complete(store)
    assert contents(store / "org--repo--q4_0") == SHARDS


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_pull_is_no_model_and_resumes(moraine, hub, store, stop, status):
    hub.fail(SECOND, cut=50_000, stall=True)
    with start(moraine, "org/repo") as process:
        wait_for_bytes(store, SECOND, 50_000)
        process.send_signal(stop)
        assert process.wait(PATIENCE) == status and process.stdout.read() == b""
    assert not looks_complete(store)
    assert "moraine pull org/repo:Q4_0" in moraine.fail("plan", "-m", "org/repo:Q4_0", "--offline")
    hub.requests.clear()
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert hub.ranges() == ["bytes=50000-199999"]


def test_a_disk_that_fills_up(moraine, hub, store):
    hub.fail("/tree/", cut=1, stall=True)
    with start(moraine, "org/repo") as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (123_456, 123_456))
        hub.resume.set()
        assert b"cannot write" in process.stderr.read() and process.wait() == 1
    assert not looks_complete(store)
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert hub.ranges(FIRST)[-1] == "bytes=123456-299999"


def test_too_little_disk_is_found_before_anything_is_fetched(moraine, hub, store):
    hub.add("org/huge", {f"m-{n:05}-of-00099.gguf": File(b"%d" % n, size=10**13) for n in range(1, 100)})
    assert re.search("needs 990000.1 GB in .* is free; MORAINE_MODELS", refusal(moraine, "org/huge", "--yes"))
    assert hub.ranges() == [] and [path.name for path in store.iterdir()] == [".locks"]


def test_two_pulls_at_once_download_once(moraine, hub, store):
    hub.fail(SECOND, cut=50_000, stall=True)
    with start(moraine, "org/repo") as first:
        wait_for_bytes(store, SECOND, 50_000)
        with start(moraine, "ORG/repo:q4_0") as second:
            assert b"waiting" in second.stderr.readline()
            hub.resume.set()
            assert first.communicate()[0] == second.communicate()[0] != b""
    assert contents(store / "org--repo--q4_0") == SHARDS and hub.ranges() == ["bytes=0-299999", "bytes=0-199999"]


def test_a_new_revision_replaces_the_old_only_once_it_is_whole(moraine, hub, store):
    folder = pull(moraine, "org/repo").parent
    (folder / "notes.txt").write_bytes(b"mine")
    newer = {"m-Q4_0.gguf": b"newer" * 999}
    hub.add("org/repo", newer)
    hub.fail("m-Q4_0.gguf", status=403)
    assert "HTTP 403" in refusal(moraine, "org/repo")
    assert contents(folder) == SHARDS | {"notes.txt": b"mine"}
    assert pull(moraine, "org/repo") == folder / "m-Q4_0.gguf"
    assert contents(folder) == newer | {"notes.txt": b"mine"}


def test_a_missing_or_cut_file_is_mended(moraine, hub):
    folder = pull(moraine, "org/repo").parent
    pull(moraine, "org/repo")
    assert len(hub.ranges()) == 2
    os.truncate(folder / SECOND, 5)
    assert "moraine pull" in moraine.fail("plan", "-m", "org/repo", "--offline")
    assert contents(pull(moraine, "org/repo").parent) == SHARDS and len(hub.ranges()) == 3


def test_a_record_of_another_version_is_left_alone_and_a_damaged_one_is_replaced(moraine, hub):
    record = pull(moraine, "org/repo").with_name("moraine.json")
    sound = record.read_text()
    for damaged in ("", sound[:50], sound.replace(SECOND, "../../outside")):
        record.write_text(damaged)
        assert pull(moraine, "org/repo").name == FIRST and record.read_text() == sound
    record.write_text(sound.replace('"version":1', '"version":2'))
    assert "newer Moraine" in refusal(moraine, "org/repo") and "newer" in moraine.fail("plan", "-m", "org/repo:q4_0")
    assert len(hub.ranges()) == 2


def test_sizes_share_a_shard_on_disk(moraine, hub, sharded):
    sharded.files |= {FIRST.replace("Q4", "Q8"): File(b"other"), SECOND.replace("Q4", "Q8"): File(SHARDS[SECOND])}
    small, large = (pull(moraine, f"org/repo:{quant}") for quant in ("Q4_0", "Q8_0"))
    assert small.with_name(SECOND).samefile(large.with_name(SECOND.replace("Q4", "Q8")))
    assert len(hub.ranges("00002-of")) == 1
    assert "several sizes" in moraine.fail("plan", "-m", "org/repo")


@pytest.mark.parametrize(
    ("variable", "below"), [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")]
)
def test_sound_files_in_the_hugging_face_cache_are_used(moraine, hub, tmp_path, monkeypatch, variable, below):
    monkeypatch.setenv(variable, str(tmp_path / "theirs"))
    blobs = tmp_path / "theirs" / below / "models--another--name/blobs"
    blobs.mkdir(parents=True)
    cached = {sha256(SHARDS[FIRST]): SHARDS[FIRST], sha256(SHARDS[SECOND]): flip(SHARDS[SECOND])}
    for name, content in cached.items():
        (blobs / name).write_bytes(content)
    model = pull(moraine, "org/repo")
    assert contents(model.parent) == SHARDS and model.samefile(blobs / sha256(SHARDS[FIRST]))
    assert (hub.ranges(FIRST), hub.ranges(SECOND)) == ([], ["bytes=0-199999"]) and contents(blobs) == cached


def test_a_cache_on_another_file_system_is_copied(moraine, hub, tmp_path, monkeypatch, sharded):
    if os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev or not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        monkeypatch.setenv("HF_HUB_CACHE", cache)
        snapshot = Path(cache, "models--org--repo/snapshots", sharded.revision)
        snapshot.mkdir(parents=True)
        (snapshot / FIRST).write_bytes(SHARDS[FIRST])
        model = pull(moraine, "org/repo")
    assert contents(model.parent) == SHARDS and hub.ranges(FIRST) == []


def test_the_token_goes_to_the_hub_alone_and_is_never_shown(moraine, hub, sharded, monkeypatch):
    sharded.token, hub.page_size = TOKEN, 1
    assert re.search(f"gated: ask for access at {hub.url}/org/repo, and set HF_TOKEN", refusal(moraine, "org/repo"))
    monkeypatch.setenv("HF_TOKEN", f" {TOKEN}\r\n")
    hub.fail("/revision/", status=401, headers={"X-Error-Message": f"Bad \x1b[2J{TOKEN}"})
    assert "Bad ?[2J[HF_TOKEN]" in refusal(moraine, "org/repo")
    hub.requests.clear()
    assert TOKEN not in moraine.succeed("pull", "org/repo").stderr
    assert {(each.to_hub, each.authorization) for each in hub.requests} == {(True, f"Bearer {TOKEN}"), (False, None)}
    assert not any("/tree/" in each.path for each in hub.requests if not each.to_hub)
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\r\nX-Other: 1")
    assert refusal(moraine, "org/repo") == "moraine: HF_TOKEN: expected printable ASCII without spaces"


@pytest.mark.parametrize(
    ("variable", "below"), [("HF_TOKEN_PATH", ""), ("HF_HOME", "token"), ("XDG_CACHE_HOME", "huggingface/token")]
)
def test_the_token_of_a_login_is_sent(moraine, hub, sharded, tmp_path, monkeypatch, variable, below):
    sharded.token = TOKEN
    monkeypatch.setenv(variable, str(tmp_path / "theirs"))
    file = tmp_path / "theirs" / below
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("hf_stale")
    assert f"the token in {file} has no access" in refusal(moraine, "org/repo")
    file.write_text(f"\ufeff{TOKEN}\r\n")
    for name, value in (("HF_TOKEN", "hf_other"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")):
        monkeypatch.setenv(name, value)
        assert "is gated" in refusal(moraine, "org/repo")
        monkeypatch.delenv(name)
    assert contents(pull(moraine, "org/repo").parent) == SHARDS
    assert not any(each.authorization for each in hub.requests if not each.to_hub)


def test_refusals_name_their_cause(moraine, hub, monkeypatch):
    assert re.search("org/absent: not found at .* or private and in need of HF_TOKEN", refusal(moraine, "org/absent"))
    hub.fail(FIRST, status=403, headers={"X-Error-Code": "GatedRepo"})
    assert "is gated" in refusal(moraine, "org/repo")
    hub.fail("/revision/", status=429, headers={"RateLimit": '"api";r=0;t=241'})
    assert "rate limit is reached; try again in 241 s, or set HF_TOKEN" in refusal(moraine, "org/repo")
    hub.fail("/tree/", change=lambda _: b"<html>Sign in to the Wi-Fi</html>")
    assert "list of files: not valid JSON" in refusal(moraine, "org/repo")
    hub.fail("/tree/", times=999, headers={"Link": '</?recursive=true>; rel="next"'})
    assert "more than 100 pages" in refusal(moraine, "org/repo")
    monkeypatch.setenv("HF_ENDPOINT", "file:///etc")
    assert "HF_ENDPOINT" in refusal(moraine, "org/repo")


def test_a_short_rate_limit_is_waited_for(moraine, hub):
    hub.fail(FIRST, status=429, headers={"Retry-After": "1"})
    began = time.monotonic()
    assert "rate limit is reached; trying again in 1 s" in moraine.succeed("pull", "org/repo").stderr
    assert time.monotonic() - began >= 1


def test_certificates_are_checked_and_https_never_leads_to_http(moraine, tmp_path, monkeypatch, impatient):
    pem = tmp_path / "hub.pem"
    make = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    made = subprocess.run([*make.split(), "-keyout", "-"], capture_output=True, check=True)
    pem.write_bytes(made.stdout)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with running_hub(tls) as secure:
        secure.add("org/repo", SHARDS)
        monkeypatch.setenv("HF_ENDPOINT", secure.url.replace("//", "//me:password@"))
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        assert re.match(f"moraine: cannot reach {secure.url}: .*certificate", refusal(moraine, "org/repo"))
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert '"http"' in refusal(moraine, "org/repo") and secure.ranges() == []
        secure.storage_url = secure.url
        assert contents(pull(moraine, "org/repo").parent) == SHARDS


def on_terminal(moraine, typed, *arguments):
    """The exit status, and what the terminal was sent."""
    outside, inside = pty.openpty()
    os.write(outside, typed)
    with start(moraine, *arguments, stdin=inside, stderr=inside) as process:
        os.close(inside)
        shown = b""
        with contextlib.suppress(OSError), open(outside, "rb", buffering=0) as screen:
            while part := screen.read(4096):
                shown += part
    return process.returncode, shown.decode()


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(moraine, hub):
    hub.fail(FIRST, cut=150_000)
    hub.fail(FIRST, status=503)  # The pause that follows is long enough for a bar.
    hub.fail(FIRST, cut=1000)
    status, shown = on_terminal(moraine, b"", "org/repo")
    assert status == 0 and re.search(rf"{FIRST}\r\n\r\[#{{15,29}} +\] +\d+% of 300 kB, \d+ .B/s, .* left", shown)
    hub.add("org/other", {"m.gguf": b"x" * 2_000_000})
    lines = moraine.succeed("pull", "org/other").stderr
    assert lines.endswith("\ndownloading m.gguf 100% of 2 MB\n") and not re.search("[\r\x1b]", lines)


def test_a_large_download_needs_consent_and_a_model_that_would_run(moraine, hub, store):
    header = TINY.read_bytes().replace(b"qwen4exp", b"mamba999")
    hub.add("org/large", {"m.gguf": File(header, size=1_200_000_000)}, card={"license": "other", "license_name": "odd"})
    assert refusal(moraine, "org/large") == "moraine: a download of 1.2 GB needs --yes, or a terminal"
    for typed in (b"\n", b"no\n", b"\x04"):
        status, shown = on_terminal(moraine, typed, "org/large")
        assert status == 1 and re.search(r"licence: odd \(.*\s+Download 1.2 GB to .*\? \[y/N\]", shown)
    assert hub.ranges() == []
    assert re.search("would not run: m.gguf: .*mamba999", on_terminal(moraine, b" Yes\n", "org/large")[1])
    assert hub.ranges() == [f"bytes=0-{2**24 - 1}"] and [path.name for path in store.iterdir()] == [".locks"]

    hub.add("org/large", {"m.gguf": File(TINY.read_bytes(), size=1_200_000_000)})
    hub.fail("m.gguf")
    hub.fail("m.gguf", status=403)
    assert "the hub refused m.gguf" in refusal(moraine, "org/large", "-y") and not looks_complete(store)
    assert hub.ranges()[-1] == f"bytes=0-{2**30 - 1}"


def test_the_trial_before_a_download_needs_no_sparse_files(moraine, hub):
    header = TINY.read_bytes().replace(b"qwen4exp", b"mamba999")
    hub.add("org/large", {"m.gguf": File(header, size=1_200_000_000)})
    hub.fail("/tree/", cut=1, stall=True)
    with start(moraine, "org/large", "--yes") as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**25, 2**25))  # A file with holes would exceed this.
        hub.resume.set()
        assert re.search(b"would not run: m.gguf: .*mamba999", process.stderr.read()) and process.wait() == 1
