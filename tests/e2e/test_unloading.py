"""Giving the memory back, taking it again, and resting in between."""

import contextlib
import json
import re
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from program import CHAT, COMPLETIONS, PATIENCE, TINY, Reply, raw_post
from scripted import END, MESSAGES, RESPONSES, serve_scripted, thought
from web_socket import WebSocket

SHORT = {"prompt": [1, 2, 3], "max_tokens": 4, "temperature": 0}
ASK = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
INPUT = {"input": "Hi", "max_output_tokens": 2}
WATCHING = ["/", "/health", "/metrics", "/props", "/slots", "/v1/models", "/monitor?experts=1"]
MIB = 2**20


def state(server):
    return server.request("GET", "/monitor").json()["state"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def text_of(server):
    return server.post(COMPLETIONS, **SHORT)["choices"][0]["text"]


def memory(server, kind):
    return 1024 * int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


@contextlib.contextmanager
def slow_to_load(scripted):
    assert scripted.server.post("/unload") == {"loaded": False}
    (scripted.folder / "hold").touch()
    try:
        yield
    finally:
        (scripted.folder / "hold").unlink()


def test_an_unloaded_server_says_so_and_a_request_loads_it(tiny):
    expected = text_of(tiny)
    counted = {name: value for name, value in tiny.metrics().items() if "_total" in name}
    for path in ("/unload", "/v1/unload"):
        assert tiny.request("POST", path).json() == {"loaded": False}
    assert tiny.post("/tokenize", content="Hi")["tokens"] and tiny.post(MESSAGES + "/count_tokens", **ASK)
    assert tiny.request("POST", COMPLETIONS, {"prompt": [1] * 513}).status == 400
    seen = {path: tiny.request("GET", path) for path in WATCHING}
    assert {reply.status for reply in seen.values()} == {200}
    assert seen["/health"].json() == {"status": "ok", "loaded": False} and seen["/props"].json()["is_sleeping"]
    assert seen["/v1/models"].json()["data"][0]["status"] == {"value": "unloaded"}
    assert [seen["/monitor?experts=1"].json()[name] for name in ("state", "plan", "experts")] == [
        "unloaded",
        None,
        None,
    ]
    assert tiny.metrics().items() >= (counted | {"loaded": 0, 'prefix_entries{tier="vram"}': 0}).items()

    assert (text_of(tiny), state(tiny), tiny.request("GET", "/props").json()["is_sleeping"]) == (
        expected,
        "ready",
        False,
    )
    after = tiny.metrics()
    assert all(after[name] >= value for name, value in counted.items())
    assert (after["answer_tokens_total"], after["loaded"]) == (counted["answer_tokens_total"] + 4, 1)
    for path in ("/load", "/v1/load"):
        assert (tiny.post("/unload"), tiny.post(path), state(tiny)) == ({"loaded": False}, {"loaded": True}, "ready")
    assert (tiny.post("/load"), tiny.request("GET", "/unload").status) == ({"loaded": True}, 405)


def test_only_requests_keep_the_model_loaded(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path, "--idle-unload", 1) as scripted, WebSocket(scripted.server) as socket:
        server = scripted.server
        scripted.will_say(["a", 1.3, "b" + END])
        assert server.post(COMPLETIONS, prompt="Hello there", temperature=0)["choices"][0]["text"] == "ab"
        answered = time.monotonic()
        wait_until(lambda: all(server.request("GET", path) for path in WATCHING) and state(server) == "unloaded")
        assert time.monotonic() - answered > 0.7
        socket.create(**INPUT)
        assert socket.turn()[-1]["response"]["usage"]["output_tokens"] == 2


def test_conversations_and_what_was_learned_survive(faulty, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with faulty.serve(TINY, "--context", 64) as server:
        text_of(server)
        server.post("/unload")
        assert len(list(tmp_path.glob("moraine/*.bin"))) == 1

    with serve_scripted(faulty, tmp_path, "--prefix-dir", tmp_path / "prefixes") as scripted:
        server = scripted.server
        scripted.will_say(*[thought("So.") + "Yes." + END] * 4)
        with WebSocket(server) as socket:
            socket.create(input="Over a socket. " * 20, store=False)
            earlier = [socket.turn()[-1]["response"], server.post(RESPONSES, input="Over HTTP. " * 20)]
            server.post("/unload")
            assert list(tmp_path.glob("prefixes/*.entry")) and server.metrics()['prefix_entries{tier="disk"}'] > 0
            socket.create(input="And?", previous_response_id=earlier[0]["id"])
            later = [socket.turn()[-1]["response"]]
        later.append(server.post(RESPONSES, input="And?", previous_response_id=earlier[1]["id"]))
    for first, second in zip(earlier, later, strict=True):
        assert second["usage"]["input_tokens_details"]["cached_tokens"] > 0.9 * first["usage"]["input_tokens"]


def test_a_running_request_is_not_cut_off(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path) as scripted, ThreadPoolExecutor() as pool:
        server = scripted.server
        scripted.will_say(["a", 2, "b" + END])
        answer = pool.submit(server.post, COMPLETIONS, prompt="Hello there", temperature=0)
        server.wait_for_running(1)
        for query in ("", "?wait=0", "?wait=0.1"):
            refusal = server.request("POST", "/unload" + query)
            assert (refusal.status, refusal.json()["error"]["code"]) == (409, "model_busy")
        for value in ("soon", "-1", "nan", "1e9", ""):
            assert server.request("POST", f"/unload?wait={value}").json()["error"]["param"] == "wait"
        assert (server.post("/unload?wait=1"), state(server)) == ({"loaded": False}, "unloaded")
        assert answer.result()["choices"][0]["text"] == "ab"


def test_requests_are_kept_alive_during_a_load(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path) as scripted, WebSocket(scripted.server) as socket:
        server = scripted.server
        with server.connect() as streamed, server.connect() as whole:
            with slow_to_load(scripted):
                streamed.sendall(raw_post(MESSAGES, ASK | {"stream": True}, "1.0"))
                whole.sendall(raw_post(CHAT, ASK))
                socket.create(**INPUT, return_progress=True)
                reports = [socket.event() for _ in range(4)][2:]
                assert [0 < each["prompt_progress"]["time_ms"] < 4000 for each in reports] == [True, True]
                assert (state(server), server.request("GET", "/health").status) == ("loading", 200)
                assert server.request("POST", "/unload").status == 409
                assert streamed.recv(12) == b"HTTP/1.0 200"
            assert b"event: message_stop" in streamed.makefile("rb").read()
            assert Reply.receive(whole).json()["usage"]["completion_tokens"] == 2
        assert socket.turn()[-1]["response"]["usage"]["output_tokens"] == 2


def test_a_load_without_memory_is_503_and_can_be_tried_again(moraine):
    with moraine.serve(TINY, "--device", "cpu", "--context", 200_000, "--parallel", 16) as server:
        expected, loaded = text_of(server), memory(server, "VmSize")
        server.post("/unload")
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_AS)
        limit = (loaded + memory(server, "VmSize")) // 2
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, unlimited[1]))
        for path, body in [("/load", {}), (CHAT, ASK), *((each, ASK | {"stream": True}) for each in (CHAT, MESSAGES))]:
            reply = server.request("POST", path, body)
            assert (reply.status, reply.headers["Retry-After"]) == (503, "10"), reply.body
            assert re.fullmatch("the model could not be loaded: .* of RAM", reply.json()["error"]["message"])
        with WebSocket(server) as socket:
            socket.create(**INPUT)
            assert "could not be loaded" in socket.turn()[-1]["response"]["error"]["message"]
        seen = server.request("GET", "/monitor").json()
        assert seen["state"] == "failed" and "of RAM" in seen["error"]
        assert server.request("GET", "/health").json()["status"] == "degraded"

        resource.prlimit(server.process.pid, resource.RLIMIT_AS, unlimited)
        assert text_of(server) == expected and server.request("GET", "/health").json() == {"status": "ok"}


def test_a_signal_during_a_load_tells_those_who_wait(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path) as scripted, slow_to_load(scripted), contextlib.ExitStack() as stack:
        server = scripted.server
        clients = []
        for path in (CHAT, "/load", "/unload?wait=1"):
            clients.append(stack.enter_context(server.connect()))
            clients[-1].sendall(raw_post(path, ASK))
            wait_until(lambda: state(server) == "loading")
        server.process.send_signal(signal.SIGINT)
        for reply in map(Reply.receive, clients):
            assert reply.status == 503 and b"shutting down" in reply.body
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("delay", [0, 0.002, 0.2])
def test_a_signal_around_unloading_loses_no_prefix(moraine, tmp_path, delay):
    flags = ["--context", 1024, "--prefix-dir", tmp_path]
    prompt = [index % 200 for index in range(500)]
    with moraine.serve(TINY, *flags) as server, server.connect() as connection:
        server.post(COMPLETIONS, prompt=prompt, max_tokens=1)
        connection.sendall(raw_post("/unload", {}))
        time.sleep(delay)
        server.process.terminate()
        server.process.wait(PATIENCE)
    with moraine.serve(TINY, *flags) as server:
        assert server.post(COMPLETIONS, prompt=[*prompt, 1, 2], max_tokens=1)["timings"]["cache_n"] > 450


def test_a_strata_config_can_leave_loading_to_the_first_request(moraine, tmp_path):
    (config := tmp_path / "strata-tiny.json").write_text(json.dumps({"lazy_load": True}))
    with moraine.serve(TINY, "--context", 64, "--config", config) as server:
        assert state(server) == "unloaded" and "loading" not in server.output()
        assert len(server.request("GET", "/slots").json()) == 1
        assert server.post(COMPLETIONS, **SHORT)["usage"]["completion_tokens"] == 4


def test_the_ram_comes_back(moraine, pytestconfig, tmp_path):
    checkpoint, model = pytestconfig.getoption("--models") / "smollm2", tmp_path / "model.gguf"
    if not (checkpoint / "config.json").exists():
        pytest.skip(f"{checkpoint} is missing")
    moraine.succeed("convert", checkpoint, "--out", model)
    with moraine.serve(model, "--device", "cpu", "--context", 512) as server:
        texts, sizes = set(), []
        for _ in range(3):
            texts.add(text_of(server))
            loaded = memory(server, "VmRSS")
            server.post("/unload")
            sizes.append((loaded // MIB, memory(server, "VmRSS") // MIB))
    print("MiB loaded and unloaded:", sizes)
    assert len(texts) == 1 and sizes[-1][1] <= sizes[0][1] + 2
    assert all(loaded - unloaded > model.stat().st_size / MIB and unloaded < 64 for loaded, unloaded in sizes)
    model.unlink()


def test_the_card_comes_back_with_its_context(moraine):
    if moraine.device == "cpu":
        pytest.skip("needs a GPU that nothing else uses: --device 0")

    def used():
        query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={moraine.device}"]
        return sum(map(int, subprocess.check_output(["nvidia-smi", *query]).split()))

    before = used()
    with moraine.serve(TINY, "--context", 512, "--deterministic") as server:
        expected = text_of(server)
        for _ in range(2):
            assert used() > before + 100
            server.post("/unload")
            assert used() < before + 32
            assert text_of(server) == expected


def activity(server):
    """How often its threads have been on a CPU, and its time there in ticks."""
    process = Path(f"/proc/{server.process.pid}")
    statuses = "".join(each.read_text() for each in process.glob("task/*/status"))
    times = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", statuses))), sum(map(int, times))


def test_an_idle_server_wakes_no_thread(faulty, tmp_path):
    flags = ["--device", "cpu", "--context", 512, "--threads", 3, "--idle-unload", 600, "--prefix-dir"]
    with faulty.serve(TINY, *flags, tmp_path / "a") as loaded, faulty.serve(TINY, *flags, tmp_path / "b") as unloaded:
        assert text_of(loaded) == text_of(unloaded)
        unloaded.post("/unload")
        time.sleep(0.8)  # This program's watchdog ticks every 0.3 s, until a tick finds no work.
        before = activity(loaded), activity(unloaded)
        time.sleep(1)
        assert (activity(loaded), activity(unloaded)) == before and before[0][0] > 0
