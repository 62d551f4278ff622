"""Expert profiles. `faulty_moraine` ranks the expert whose number is the first token of a prompt."""

import json
import struct

import pytest
from program import COMPLETIONS, TINY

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


def test_a_folder_that_cannot_be_written_is_a_note(faulty, cache):
    cache.parent.write_text("a file")
    assert "note: what the expert cache learns is not kept" in learn(faulty, 2)


def test_chat_keeps_what_it_learned(faulty, cache, tmp_path):
    template = tmp_path / "plain.jinja"
    template.write_text("{{ messages[0].content }}")
    faulty.succeed("chat", *faulty.on(TINY), "--context", 8, "--chat-template", template, stdin=b"#z\n")
    (saved,) = cache.iterdir()
    assert len(read_profile(saved)) == 1
