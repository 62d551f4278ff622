"""Failed reads, GPU faults and stalls. `faulty_moraine` is the program with a runner that fails on cue."""

import os
import re
import shutil

import pytest
from program import COMPLETIONS, PATIENCE, TINY

SHORT = {"prompt": [1, 2, 3], "max_tokens": 4, "temperature": 0}
LOSE_DEVICE, STALL = {"prompt": [301, 1]}, {"prompt": [302, 1]}


def text_of(server):
    return server.post(COMPLETIONS, **SHORT)["choices"][0]["text"]


def check_fault(reply, words):
    problem = reply.json()["error"]
    assert (reply.status, problem["code"]) == (503, "device_lost") and words in problem["message"]


def wait_for_start(server, number):
    server.wait_for(rf"(?s)(ready on http://127\.0\.0\.1:{server.port}\n.*?){{{number}}}")


def test_a_failed_read_ends_one_request(moraine, tmp_path):
    model = shutil.copy(TINY, tmp_path)
    with moraine.serve(model, "--context", 64) as server:
        expected = text_of(server)
        os.truncate(model, 0)
        failed = server.request("POST", COMPLETIONS, SHORT | {"prompt": [9, 8, 7]})
        cause = failed.json()["error"]["message"]
        assert failed.status == 500 and TINY.name in cause
        assert server.request("GET", "/health").json() == {"status": "degraded", "last_error": cause}

        shutil.copyfile(TINY, model)
        assert text_of(server) == expected
        assert server.request("GET", "/health").json() == {"status": "ok"}


@pytest.mark.parametrize("in_place", [True, False], ids=["overwritten", "renamed over"])
def test_a_model_that_changes_under_the_server_is_never_mixed_with_the_old(moraine, tmp_path, in_place):
    model, other, content = shutil.copy(TINY, tmp_path), tmp_path / "other.gguf", TINY.read_bytes()
    # Two layers swap some of their weights.
    other.write_bytes(re.sub(rb"blk\.([02])(?=\.ffn_)", lambda name: b"blk.%d" % (2 - int(name[1])), content))
    with moraine.serve(other, "--context", 64) as server:
        new = text_of(server)
    with moraine.serve(model, "--context", 64) as server:
        old = text_of(server)
        shutil.copyfile(other, model) if in_place else other.replace(model)
        if in_place:
            failed = server.request("POST", COMPLETIONS, SHORT | {"prompt": [9, 8, 7]})
            assert "overwritten while in use" in failed.json()["error"]["message"]
        else:
            assert text_of(server) == old
        server.request("POST", "/unload?wait=1")
        assert text_of(server) == new != old


@pytest.mark.parametrize(("cue", "words"), [(LOSE_DEVICE, "illegal"), (STALL, "no progress")], ids=["fault", "stall"])
def test_the_server_comes_back_on_its_port(faulty, cue, words):
    with faulty.serve(TINY, "--context", 64) as server:
        assert server.output().count("warning: this runner fails on cue") == 1
        expected = text_of(server)
        check_fault(server.request("POST", COMPLETIONS, cue), words)
        check_fault(server.request("GET", "/health"), words)
        wait_for_start(server, 2)
        assert server.request("GET", "/health").json() == {"status": "ok", "restarts": 1}
        assert text_of(server) == expected


def test_the_fourth_fault_ends_the_server(faulty):
    with faulty.start(TINY, "--context", 64, status=1) as server:
        for number in range(1, 5):
            wait_for_start(server, number)
            check_fault(server.request("POST", COMPLETIONS, LOSE_DEVICE), "illegal")
        server.process.wait(PATIENCE)
        assert "moraine: gave up after 3 restarts in 10 minutes: an illegal memory access" in server.output()


def test_a_signal_stops_a_faulted_server(faulty):
    with faulty.serve(TINY, "--context", 64) as server:
        check_fault(server.request("POST", COMPLETIONS, LOSE_DEVICE), "illegal")
