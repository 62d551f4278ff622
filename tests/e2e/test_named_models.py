"""A request that names a known model is answered by it, and the models take turns."""

import contextlib
import itertools
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hub_fixtures import hub, store  # noqa: F401
from model_file import ModelFile
from program import CHAT, COMPLETIONS, FIXTURES, PATIENCE, TINY, Reply, raw_post
from scripted import END, MESSAGES, RESPONSES, serve_scripted
from web_socket import WebSocket

# ruff: noqa: F811

FIRST = TINY.stem
OTHER = FIXTURES / "qwen35moe-tiny/qwen35moe-tiny-f16.gguf"
SHORT = {"prompt": [1, 2, 3, 4, 5], "max_tokens": 8, "temperature": 0, "ignore_eos": True}
ASK = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
INPUT = {"input": "Hi", "max_tokens": 2}
SMALL = ["--context", 256, "--threads", 1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`twin` has the first model's name, shapes and tokenizer, and other weights."""
    made = tmp_path_factory.mktemp("models")
    shutil.copy(OTHER, made / "other.gguf")
    twin = ModelFile(TINY)
    twin.tensors["token_embd.weight"] = np.roll(twin.tensors["token_embd.weight"], 1, axis=0)
    twin.write(made / "twin/weights.gguf")
    for shard in (FIXTURES / "qwen4exp-tiny-mixed").glob("*.gguf"):
        (made / shard.name).symlink_to(shard)
    (made / "again.gguf").symlink_to(TINY)
    for name in ("damaged.gguf", "twin/mmproj-f16.gguf", ".hidden.gguf", "notes.txt"):
        (made / name).write_bytes(b"GGUF")
    return made


@pytest.fixture(scope="module")
def expected(moraine, folder):
    """What each says when it is served alone."""
    said = {}
    for name, path in {FIRST: TINY, "other": folder / "other.gguf", "twin": folder / "twin/weights.gguf"}.items():
        with moraine.serve(path, *SMALL) as server:
            said[name] = answer(server, "any")[1]
    assert len(set(said.values())) == 3
    return said


@pytest.fixture(scope="module")
def several(moraine, folder):
    with moraine.serve(TINY, *SMALL, "--models-dir", folder) as server:
        yield server


def answer(server, model, **fields):
    reply = server.post(COMPLETIONS, model=model, **SHORT | fields)
    return reply["model"], reply["choices"][0]["text"]


def listed(server):
    return {each["id"]: each["status"]["value"] for each in server.request("GET", "/v1/models").json()["data"]}


def wait_for_line(server, requests):
    deadline = time.monotonic() + PATIENCE
    while server.metrics()["requests_waiting"] != requests:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_each_file_is_listed_once_and_the_loaded_one_first(several):
    assert several.post("/load", model="twin") == {"loaded": True}
    names = listed(several)
    assert list(names) == ["twin", FIRST, "damaged", "other", "qwen4exp-tiny-mixed"]
    assert list(names.values()) == ["loaded"] + ["unloaded"] * 4
    assert several.request("GET", "/v1/models/again").json()["id"] == FIRST
    assert several.request("GET", "/props").json()["model_alias"] == "twin"
    assert several.post("/unload", model="other") == {"loaded": False} and listed(several)["twin"] == "loaded"


def test_a_name_picks_the_model_in_every_api(several, expected):
    for name in ("other", "twin", FIRST):
        assert answer(several, name) == (name, expected[name])
    assert answer(several, "OTHER:latest") == ("other", expected["other"])
    assert answer(several, "again") == (FIRST, expected[FIRST])
    for path, name in ((CHAT, "twin"), (MESSAGES, FIRST), (RESPONSES, "qwen4exp-tiny-mixed")):
        assert several.post(path, model=name, **(INPUT if path == RESPONSES else ASK))["model"] == name
    assert {chunk["model"] for chunk in several.stream(CHAT, model="twin", **ASK)} == {"twin"}
    assert several.post("/tokenize", model=FIRST, content="Hi")["tokens"] and listed(several)["twin"] == "loaded"
    with WebSocket(several) as socket:
        for name in (FIRST, "twin", "gpt-4"):
            socket.create(model=name, input="Hi", max_output_tokens=2)
        assert [socket.turn()[-1]["response"]["model"] for _ in range(3)] == [FIRST, "twin", "twin"]


def test_any_other_name_gets_the_loaded_model_and_is_no_path(several, folder, expected):
    answer(several, "other")
    twin = folder / "twin/weights.gguf"
    for name in ("gpt-4", "", None, 7, str(twin), "twin/weights.gguf", f"../{folder.name}/twin", "twin\0", ".hidden"):
        assert answer(several, name) == ("other", expected["other"])


def test_a_failed_load_leaves_the_earlier_model(moraine, folder, expected, tmp_path):
    shutil.copy(folder / "damaged.gguf", tmp_path)
    late = ModelFile(TINY)  # Only an engine finds this.
    late.keys["general.sampling.top_p"] = 7.0
    late.write(tmp_path / "late.gguf")
    with moraine.serve(TINY, *SMALL, "--models-dir", tmp_path) as server:
        for name, state in (("damaged", "loaded"), ("late", "unloaded")):
            reply = server.request("POST", COMPLETIONS, SHORT | {"model": name, "stream": True})
            assert reply.status == 503 and f"{name}.gguf" in reply.json()["error"]["message"]
            with WebSocket(server) as socket:
                socket.create(model=name, input="Hi")
                assert socket.event()["status"] == 503
            assert listed(server)[FIRST] == state and server.request("GET", "/health").json()["status"] == "ok"
            assert answer(server, "gpt-4") == (FIRST, expected[FIRST])
        shutil.copy(OTHER, tmp_path / "damaged.gguf")
        assert answer(server, "damaged") == ("damaged", expected["other"])


def test_a_stored_response_belongs_to_its_model(several):
    kept = several.post(RESPONSES, model=FIRST, **INPUT)["id"]
    refused = several.request("POST", RESPONSES, INPUT | {"model": "twin", "previous_response_id": kept})
    assert refused.json()["error"]["code"] == "previous_response_not_found"
    assert several.post(RESPONSES, model=FIRST, previous_response_id=kept, **INPUT)["model"] == FIRST
    with WebSocket(several) as socket:
        socket.create(model=FIRST, input="Hi", max_output_tokens=2, store=False)
        socket.create(model="twin", input="So", previous_response_id=socket.turn()[-1]["response"]["id"])
        assert socket.turn()[-1]["error"]["code"] == "previous_response_not_found"


def test_a_saved_prefix_belongs_to_its_model(moraine, folder, tmp_path):
    def read(model):
        reply = server.post(COMPLETIONS, model=model, **SHORT | {"prompt": list(range(1, 301)), "max_tokens": 0})
        return reply["timings"]["cache_n"] > 0

    with moraine.serve(TINY, "--context", 512, "--models-dir", folder, "--prefix-dir", tmp_path) as server:
        assert [read(name) for name in (FIRST, "twin", FIRST, "twin")] == [False, False, True, True]


def test_the_first_models_template_is_not_used_for_another(moraine, folder, tmp_path):
    (tmp_path / "template").write_text("Own: {{ messages[-1].content }}")
    with moraine.serve(TINY, *SMALL, "--models-dir", folder, "--chat-template", tmp_path / "template") as server:
        assert server.post("/apply-template", model=FIRST, **ASK)["prompt"] == "Own: Hi"
        assert "<|im_start|>" in server.post("/apply-template", model="twin", **ASK)["prompt"]


def test_pulled_models_are_known_at_once(moraine, hub, expected):
    hub.add("org/repo", {"m-Q8_0.gguf": OTHER.read_bytes()})
    with moraine.serve(TINY, *SMALL) as server:
        assert answer(server, "org/repo:Q8_0") == (FIRST, expected[FIRST]) and hub.ranges() == []
        moraine.succeed("pull", "org/repo")
        assert list(listed(server)) == [FIRST, "org/repo:Q8_0"]
        assert answer(server, "org/repo:Q8_0") == ("org/repo:Q8_0", expected["other"])


def test_a_folder_alone_loads_nothing_until_it_is_asked(moraine, folder, expected, tmp_path):
    with moraine.serve(None, *SMALL, "--models-dir", folder) as server:
        assert set(listed(server).values()) == {"unloaded"}
        assert answer(server, "other") == ("other", expected["other"])
    assert "has no GGUF model" in moraine.fail("serve", "--models-dir", tmp_path)
    assert "no such folder" in moraine.fail("serve", "-m", TINY, "--models-dir", tmp_path / "absent")


def test_without_a_model_it_serves_those_that_were_pulled(moraine, hub, expected):
    assert "--model is required" in moraine.fail("serve")
    hub.add("org/repo", {"m-Q8_0.gguf": OTHER.read_bytes()})
    moraine.succeed("pull", "org/repo")
    with moraine.serve(None, *SMALL) as server:
        assert listed(server) == {"org/repo:Q8_0": "unloaded"}
        assert answer(server, "gpt-4") == ("org/repo:Q8_0", expected["other"])


def test_each_model_and_alias_of_the_command_line_is_known(moraine, expected):
    more = ["-m", "absent.gguf", "--model", TINY, "-a", "one,two", "--tags", "small"]
    with moraine.serve(OTHER, *SMALL, *more) as server:
        assert listed(server) == {"one": "loaded", OTHER.stem: "unloaded"} and "absent.gguf: no such" in server.output()
        entry = server.request("GET", "/v1/models/two").json()
        assert (entry["aliases"], entry["tags"]) == (["one", "two"], ["small"])
        assert answer(server, OTHER.stem) == (OTHER.stem, expected["other"])
        assert answer(server, "two") == ("one", expected[FIRST])


def test_loading_may_be_left_to_an_order(moraine, folder, expected):
    with moraine.serve(TINY, *SMALL, "--models-dir", folder, "--no-models-autoload") as server:
        assert b"/models/load" in server.request("POST", COMPLETIONS, SHORT | {"model": "other"}).body
        assert server.post("/models/load", model="other") == {"success": True}
        assert answer(server, "other") == ("other", expected["other"])
        assert server.post("/models/unload", model="other") == {"success": True}
        assert set(listed(server).values()) == {"unloaded"} and server.request("GET", "/models/load").status == 404


def test_a_running_answer_ends_first_and_the_line_keeps_its_order(faulty, folder, tmp_path):
    with serve_scripted(faulty, tmp_path, "--models-dir", folder, "--parallel", 2) as scripted:
        server = scripted.server

        def send(model, line):
            connection = stack.enter_context(server.connect())
            connection.sendall(raw_post(COMPLETIONS, {"model": model, "prompt": model, "max_tokens": 2000}))
            server.wait_for_running(1)
            wait_for_line(server, line)
            return connection

        with contextlib.ExitStack() as stack:
            scripted.will_say(["a", *[0.05, "."] * 1200], *["b" + END] * 3)
            running = send(FIRST, 0)
            send("twin", 1).close()
            wait_for_line(server, 0)
            assert "changing to" not in server.output()
            waiting = [send(name, place + 1) for place, name in enumerate(["twin", FIRST, "twin"])]
            assert "changing to" not in server.output() and server.request("POST", "/unload").status == 409
            running.close()
            assert [Reply.receive(each).json()["model"] for each in waiting] == ["twin", FIRST, "twin"]
            assert re.findall(r"changing to the model (.*)", server.output()) == ["twin", FIRST]


def test_a_stop_waits_for_no_load(faulty, folder, tmp_path):
    with serve_scripted(faulty, tmp_path, "--models-dir", folder) as scripted, scripted.server.connect() as waiting:
        (tmp_path / "hold").touch()
        waiting.sendall(raw_post(COMPLETIONS, SHORT | {"model": "twin"}))
        scripted.server.wait_for(r"(?s)changing to.*loading 100%")
        report = scripted.server.request("GET", "/monitor").json()
        assert (report["state"], report["model"], listed(scripted.server)["twin"]) == ("loading", "twin", "loading")
        scripted.server.process.terminate()
        assert Reply.receive(waiting).status == 503 and scripted.server.process.wait(PATIENCE) == 0


def test_a_fault_in_another_model_restarts_the_server(faulty, folder):
    with faulty.serve(TINY, *SMALL, "--models-dir", folder) as server:
        reply = server.request("POST", COMPLETIONS, {"model": "twin", "prompt": [301, 1]})
        assert reply.json()["error"]["code"] == "device_lost"
        server.wait_for(r"(?s)restarting: .*ready on ")
        assert [answer(server, name)[0] for name in ("gpt-4", "twin")] == [FIRST, "twin"]


def test_a_model_that_fails_to_load_again_leaves_the_earlier_one(moraine, expected, tmp_path):
    path = shutil.copy(OTHER, tmp_path / "other.gguf")
    with moraine.serve(TINY, *SMALL, "--models-dir", tmp_path) as server:
        assert [answer(server, name)[0] for name in ("other", FIRST)] == ["other", FIRST]
        path.write_bytes(b"GGUF")
        assert server.request("POST", "/load", {"model": "other"}).json()["error"]["code"] == "load_failed"
        assert answer(server, "gpt-4") == (FIRST, expected[FIRST])
        shutil.copy(OTHER, path)
        assert answer(server, "other") == ("other", expected["other"])


def test_eight_clients_alternate_with_flat_memory(several, expected, pytestconfig):
    """Each of the four waves lasts for `--soak` seconds."""

    def alternate(client, end):
        for turn in itertools.count():
            if turn >= 2 and time.monotonic() > end:
                return turn
            name = (FIRST, "other")[(client + turn) % 2]
            assert answer(several, name) == (name, expected[name])

    def wave():
        with ThreadPoolExecutor(8) as clients:
            turns.extend(clients.map(alternate, range(8), [time.monotonic() + pytestconfig.getoption("--soak")] * 8))
        several.post("/unload?wait=1")
        process = Path(f"/proc/{several.process.pid}")
        kibibytes = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
        return kibibytes, len([each for each in (process / "fd").iterdir() if each.is_file()])

    turns, before = [], several.metrics()["requests_total"]
    memory, files = zip(*(wave() for _ in range(4)), strict=True)
    print("KiB after each wave:", memory, "swaps:", several.output().count("changing to"), "answers:", turns)
    assert memory[-1] - memory[1] < 4096 and files[-1] == files[0]
    assert several.metrics()["requests_total"] == before + sum(turns)
