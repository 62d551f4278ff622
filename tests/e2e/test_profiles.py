"""Expert profiles. `faulty_moraine` ranks the expert whose number is the first token of a prompt."""

import json
import resource
import shutil
import struct

import pytest
from program import COMPLETIONS, FIXTURES, TINY

LAYERS, EXPERTS = 4, 12


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/moraine"


def write_profile(path, ranking, experts=EXPERTS):
    pairs = b"".join(struct.pack("<2H", *divmod(number, experts)) for number in ranking)
    path.write_bytes(b"STRP" + struct.pack("<5I", 1, LAYERS, experts, len(ranking), len(ranking)) + pairs)
    return path


def read_profile(path):
    data = path.read_bytes()
    pairs = data[24 : 24 + 4 * struct.unpack_from("<I", data, 20)[0]]
    return [layer * EXPERTS + expert for layer, expert in struct.iter_unpack("<2H", pairs)]


def learn(program, expert, *flags):
    with program.serve(TINY, "--context", 64, *flags) as server:
        server.post(COMPLETIONS, prompt=[expert, 1], max_tokens=1)
        server.process.terminate()
        server.process.wait()
        return server.output()


def write_config(folder, profile, **keys):
    config = folder / "strata-tiny.json"
    config.write_text(json.dumps({"args": ["--expert-profile", profile], **keys}))
    return config


def test_each_run_builds_on_the_last(faulty, cache):
    learn(faulty, 40)
    learn(faulty, 7)
    learn(faulty, 9, "--expert-profile", "none")
    (saved,) = cache.iterdir()
    assert read_profile(saved) == [7, 40]

    saved.write_bytes(b"STRP")
    assert f"note: ignored an expert profile: {saved}" in learn(faulty, 5)
    assert read_profile(saved) == [5]


def test_a_given_profile_comes_first_and_is_never_written(faulty, cache, tmp_path):
    learn(faulty, 40)
    given = write_profile(tmp_path / "given.bin", [3, 20])
    learn(faulty, 20, "--expert-profile", given)
    (saved,) = cache.iterdir()
    assert (read_profile(given), read_profile(saved)) == ([3, 20], [20, 3])
    assert "not kept" in learn(faulty, 9, "--expert-profile", saved)
    assert read_profile(saved) == [20, 3]


def test_a_profile_for_another_model_is_an_error_only_as_a_flag(faulty, cache, tmp_path):
    other = write_profile(tmp_path / "other.bin", [1], experts=512)
    assert "4 layers of 512" in faulty.fail("plan", *faulty.on(TINY), "--expert-profile", other)
    assert "4 layers of 512" in learn(faulty, 2, "--config", write_config(tmp_path, other.name))


def test_a_config_says_where_to_save(faulty, cache, tmp_path):
    write_profile(tmp_path / "first.bin", [3])
    config = write_config(tmp_path, "first.bin", expert_profile_save="new/learned.bin")
    learn(faulty, 4, "--config", config)
    learn(faulty, 5, "--config", config)
    assert read_profile(tmp_path / "new/learned.bin") == [5, 4, 3] and not cache.exists()


@pytest.mark.parametrize("other", ["strata-tiny.json", "other.bin", "newer.bin"])
def test_only_a_profile_of_this_model_is_replaced(faulty, cache, tmp_path, other):
    write_profile(tmp_path / "other.bin", [1], experts=512)
    (tmp_path / "newer.bin").write_bytes(b"STRP" + struct.pack("<5I", 2, LAYERS, EXPERTS, 0, 0))
    config = write_config(tmp_path, "absent.bin", expert_profile_save=other)
    before = (tmp_path / other).read_bytes()
    assert "is not kept" in learn(faulty, 4, "--config", config) and (tmp_path / other).read_bytes() == before


def test_a_save_that_fails_is_a_note_and_leaves_the_last(faulty, cache):
    learn(faulty, 40)
    with faulty.serve(TINY, "--context", 64) as server:
        server.post(COMPLETIONS, prompt=[7, 1], max_tokens=1)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, 3))
        server.process.terminate()
        server.process.wait()
        assert "is not kept" in server.output()
    (saved,) = cache.iterdir()
    assert read_profile(saved) == [40] and saved.stat().st_mode & 0o077 == 0


def test_a_profile_of_the_first_release_is_used_whole(faulty, cache):
    cache.mkdir(parents=True)
    (old,) = (FIXTURES / "cache-0.1").glob("*.bin")
    shutil.copy(old, cache)
    ranking = read_profile(old)
    learn(faulty, ranking[-1])
    assert len(ranking) == LAYERS * EXPERTS and read_profile(cache / old.name) == ranking[-1:] + ranking[:-1]


def test_a_folder_that_cannot_be_written_is_a_note(faulty, cache):
    cache.parent.write_text("a file")
    assert "note: what the expert cache learns is not kept" in learn(faulty, 2)


def test_chat_keeps_what_it_learned(faulty, cache, tmp_path):
    template = tmp_path / "plain.jinja"
    template.write_text("{{ messages[0].content }}")
    faulty.succeed("chat", *faulty.on(TINY), "--context", 8, "--chat-template", template, stdin=b"#z\n")
    (saved,) = cache.iterdir()
    assert len(read_profile(saved)) == 1
