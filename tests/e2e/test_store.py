"""Models that have been pulled: updates, `pull --verify`, `list`, `rm` and `run`."""

import json
import re
import resource
import shutil
import subprocess

import pytest
from hub_fixtures import FIRST, SECOND, SHARDS, contents, hub, pull, refusal, store  # noqa: F401
from program import FIXTURES, TINY
from test_pull import checkpoint

# ruff: noqa: F811

HEAD = {"mtp-m-Q8_0.gguf": b"head"}


def damage(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def listed(moraine):
    return [line.split()[0] for line in moraine.succeed("list").stdout.splitlines()[1:]]


def test_verify_fetches_only_what_is_damaged(moraine, hub):
    hub.add("org/repo", SHARDS | HEAD)
    folder = pull(moraine, "org/repo").parent
    for name in (None, SECOND, *HEAD):
        hub.requests.clear()
        if name:
            damage(folder / name)
        assert contents(pull(moraine, "org/repo", "--verify").parent) == SHARDS | HEAD
        assert len(hub.ranges()) == len(hub.ranges(name or "?")) == bool(name)


def test_verify_converts_again_from_a_kept_checkpoint(moraine, hub):
    hub.add("org/tiny", checkpoint())
    model = pull(moraine, "org/tiny", "--keep-checkpoint")
    sound = contents(model.parent)
    assert "converting" not in moraine.succeed("pull", "org/tiny", "--verify").stderr
    damage(model)
    hub.requests.clear()
    assert contents(pull(moraine, "org/tiny", "--verify").parent) == sound and hub.ranges(".safetensors") == []


def test_an_update_keeps_the_head_until_another_takes_its_place(moraine, hub):
    hub.add("org/repo", SHARDS | HEAD)
    pull(moraine, "org/repo")
    newer, other_head = {"m-Q4_0.gguf": b"newer"}, {"mtp-n-Q8_0.gguf": b"other"}
    hub.add("org/repo", newer | other_head)
    assert contents(pull(moraine, "org/repo", "--no-draft").parent) == newer | HEAD
    assert contents(pull(moraine, "org/repo").parent) == newer | other_head


def test_an_update_keeps_a_kept_checkpoint(moraine, hub):
    hub.add("org/tiny", checkpoint())
    pull(moraine, "org/tiny", "--keep-checkpoint")
    newer = checkpoint(shards=2)
    hub.add("org/tiny", newer)
    assert contents(pull(moraine, "org/tiny").parent).items() > newer.items()
    hub.add("org/tiny", {"m-Q8_0.gguf": b"published"})
    assert contents(pull(moraine, "org/tiny").parent) == newer | {"m-Q8_0.gguf": b"published"}


def test_a_pull_replaces_no_file_of_the_users(moraine, hub):
    hub.add("org/repo", SHARDS | HEAD)
    own = pull(moraine, "org/repo", "--no-draft").with_name(*HEAD)
    own.write_bytes(b"my own head")
    assert "did not come from a pull" in refusal(moraine, "org/repo") and own.read_bytes() == b"my own head"
    own.write_bytes(*HEAD.values())
    assert contents(pull(moraine, "org/repo").parent) == SHARDS | HEAD


@pytest.mark.parametrize("most", [0, 100], ids=["file", "record"])
def test_an_update_that_cannot_be_written_leaves_the_model(moraine, hub, most):
    hub.add("org/repo", SHARDS)
    folder = pull(moraine, "org/repo").parent
    hub.add("org/repo", {"m-Q4_0.gguf": b"newer"})
    done = subprocess.run(
        [moraine.path, "pull", "org/repo"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
    )
    assert done.returncode == 1 and b"cannot write" in done.stderr
    assert listed(moraine) == ["org/repo:Q4_0"] and (folder / FIRST).read_bytes() == SHARDS[FIRST]


def test_the_records_of_the_first_release_are_used_whole(moraine, hub, store):
    files = {"org--repo--q4_0": {"m-Q4_0.gguf": b"weights"} | HEAD, "org--tiny--q8_0": {"tiny-q8_0.gguf": bytes(33344)}}
    for (name, own), record in zip(files.items(), ("downloaded.json", "converted.json"), strict=True):
        (store / name).mkdir(parents=True)
        shutil.copy(FIXTURES / "cache-0.1" / record, store / name / "moraine.json")
        for file, content in own.items():
            (store / name / file).write_bytes(content)
    hub.add("org/repo", files["org--repo--q4_0"])
    hub.add("org/tiny", checkpoint())
    assert listed(moraine) == ["org/repo:Q4_0", "org/tiny:Q8_0"]
    assert contents(pull(moraine, "org/repo", "--verify").parent) == files["org--repo--q4_0"]
    assert contents(pull(moraine, "org/tiny").parent) == files["org--tiny--q8_0"] and not hub.ranges("safetensors")
    assert pull(moraine, "org/tiny", "--verify").read_bytes().startswith(b"GGUF")


def test_rm_deletes_what_was_pulled_and_nothing_else(moraine, hub, store, tmp_path):
    hub.add("org/repo", SHARDS | HEAD | {"m-Q8_0.gguf": b"large", "m-F16.gguf": b"larger"})
    small, large = (pull(moraine, f"org/repo:{quant}").parent for quant in ("Q4_0", "Q8_0"))
    assert re.search(rf"org/repo:Q4_0 +501 kB  {small / FIRST}\n", moraine.succeed("list").stdout)
    assert "several sizes" in moraine.fail("rm", "org/repo")
    for other in ("org/absent", "..", small, small / FIRST):
        assert "not a model that has been pulled" in moraine.fail("rm", "org/repo:Q4_0", other)
    assert len(listed(moraine)) == 2

    (small / "notes.txt").write_bytes(b"mine")
    (small / SECOND).unlink()
    assert "but not the other files" in moraine.succeed("rm", "ORG/repo:q4_0").stdout
    assert contents(small) == {"notes.txt": b"mine"} and contents(large) == {"m-Q8_0.gguf": b"large"} | HEAD
    hub.fail("m-F16", cut=2)
    hub.fail("m-F16", status=403)
    refusal(moraine, "org/repo:F16")
    moraine.succeed("rm", "org/repo", "org/repo:F16")
    assert sorted(path.name for path in store.iterdir()) == [".locks", small.name]
    assert json.loads(moraine.succeed("models", "--vram", 0, "--json").stdout)["others"] == []


def test_run_pulls_once_and_answers(moraine, hub):
    hub.add("org/repo", {"m-F16.gguf": TINY.read_bytes()})
    flags = ["--device", moraine.device, "-c", 64, "--temp", 0, "-n", 5]
    answers = {moraine.succeed("run", name, "Hello", *flags).stdout for name in ("hf.co/org/repo", "org/repo", TINY)}
    assert answers == {moraine.succeed("chat", "-m", TINY, *flags, stdin=b"Hello").stdout} and len(hub.ranges()) == 1
