"""How fast on my PC: `moraine plan` with cards by name, with given rates, and before a download."""

import json
import re
import struct

import pytest
from hollow import write_hollow
from hub import File
from hub_fixtures import ISTA, hub, store  # noqa: F401
from program import FIXTURES, TINY

# ruff: noqa: F811

GIB = 2**30
HEAD = FIXTURES / "qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"
PC = ("--ram", "56G", "--threads", 8)


def plan(moraine, model, *flags):
    return json.loads(moraine.succeed("plan", "--json", "-m", model, *flags).stdout)


@pytest.fixture(scope="module")
def flash_next(tmp_path_factory):
    path = tmp_path_factory.mktemp("hollow") / "hollow.gguf"
    write_hollow(path, "IQ3_S")
    return path


def test_cards_have_names(moraine):
    for spelling in ("4070ti", "RTX 4070 Ti", "NVIDIA GeForce RTX 4070-TI"):
        (card,) = plan(moraine, TINY, "--arch", spelling)["devices"]
        assert (card["name"], card["arch"]) == ("RTX 4070 Ti", "sm_89") and 11 * GIB < card["budget_bytes"] < 12 * GIB
    cards = plan(moraine, TINY, "--arch", "5080,3060", "--layer-split", 2)["devices"]
    assert [(card["arch"], card["reserve_bytes"] / GIB) for card in cards] == [("sm_120", 0.5), ("sm_86", 0.125)]
    assert plan(moraine, TINY, "--arch", "4060ti", "--vram", "16G")["devices"][0]["budget_bytes"] == 16 * GIB
    for wrong in ("1080", "", "rtx", "5080,sm_86"):
        assert "--arch" in moraine.fail("plan", "-m", TINY, "--arch", wrong)
        assert "--arch" in moraine.fail("models", "--arch", wrong)


def test_a_better_card_is_faster(moraine, flash_next):
    speeds = [plan(moraine, flash_next, "--arch", card, *PC)["estimate"] for card in ("2060", "3060", "5070", "5090")]
    for rates in (
        [each["answer_per_second"] for each in speeds],
        [each["prompt_per_second"]["32768"] for each in speeds],
    ):
        assert rates == sorted(set(rates))


def test_the_text_has_speeds_and_counts_that_add_up(moraine, flash_next):
    flags = ["--vram", "16GiB,12GiB", "--ram", "50GiB"]
    text = moraine.succeed("plan", "-m", flash_next, *flags).stdout
    estimate = plan(moraine, flash_next, *flags)["estimate"]
    counts = [
        list(map(int, each)) for each in re.findall(r"of (\d+) experts, (\d+) in VRAM, (\d+) in RAM and (\d+)", text)
    ]
    assert len(counts) == 2 and all(each[0] == sum(each[1:]) for each in counts)
    assert [sum(tier) for tier in zip(*counts, strict=True)] == [24576, *estimate["experts"].values()]
    assert float(re.search(r"Answers +about (\S+) tokens", text)[1]) == pytest.approx(
        estimate["answer_per_second"], 0.05
    )
    said = dict(re.findall(r"a prompt of (\d+) tokens in about \S+ s, which is (\S+) a second", text))
    assert {tokens: float(rate) for tokens, rate in said.items()} == pytest.approx(estimate["prompt_per_second"], 0.05)
    assert "estimates, and untested on GeForce cards" in text and "not present" not in text


def test_rates_can_be_given(moraine, flash_next):
    rates = "--multiprocessors 40 --vram-rate 600 --link-rate 12 --ram-rate 70 --disk-rate 0.5 --disk-reads 9e4".split()
    assert plan(moraine, flash_next, "--arch", "5080", *PC, *rates)["estimate"]["given"] == {
        "devices": [{"multiprocessors": 40, "vram_gb_s": 600, "link_gb_s": 12}],
        "ram_gb_s": 70,
        "disk_gb_s": 0.5,
        "disk_reads_s": 9e4,
    }
    for wrong in ("0", "-1", "nan", "fast"):
        assert "--link-rate" in moraine.fail("plan", "-m", TINY, "--link-rate", wrong)


def test_this_pc_is_measured(moraine):
    first, second = (plan(moraine, TINY, "--device", "cpu", "--context", 300)["estimate"] for _ in range(2))
    assert list(first["prompt_per_second"]) == ["256", "300"]
    assert 0.1 < first["given"]["ram_gb_s"] != second["given"]["ram_gb_s"] < 2000


@pytest.mark.parametrize("pc", ["5070 56G", "3060 26G", "5080,3060 50G", "4060 56G", "2060 26G", "5090 56G"])
def test_models_agrees_with_plan(moraine, flash_next, pc):
    flags = ["--arch", pc.split()[0], "--ram", pc.split()[1], "--threads", 8]
    exact = plan(moraine, flash_next, *flags)["estimate"]
    listed = json.loads(moraine.succeed("models", "--json", *flags).stdout)["models"]
    assert all(model["estimate"] for model in listed if model["fit"])
    (rough,) = (model["estimate"] for model in listed if model["name"] == "flash-next-iq3_s")
    assert rough["answer_per_second"] == pytest.approx(exact["answer_per_second"], 0.15)
    assert rough["prompt_per_second"]["4096"] == pytest.approx(exact["prompt_per_second"]["4096"], 0.15)
    assert rough["experts"]["ssd"] == pytest.approx(exact["experts"]["ssd"], abs=0.03 * 24576)
    # KV and the embedding take as much as 1,000 experts, and may lie in either memory.
    assert rough["experts"]["vram"] == pytest.approx(exact["experts"]["vram"], abs=1000)


def fetched(hub):
    return sum(int(last) + 1 - int(first) for first, last in (each[6:].split("-") for each in hub.ranges()))


def test_a_model_is_planned_from_its_headers(moraine, hub, store, tmp_path, monkeypatch):
    """The header is as long as the real one, with its tokenizer."""
    tokenizer = {"general.description": struct.pack("<IQ", 8, 11_000_000) + b"x" * 11_000_000}
    path = tmp_path / "m-IQ3_XXS.gguf"
    write_hollow(path, "IQ3_XXS", tokenizer)
    with path.open("rb") as file:
        files = {f"IQ3_XXS/{path.name}": File(file.read(12_000_000), size=path.stat().st_size)}
    pinned = json.loads(moraine.succeed("models", "--json", "--vram", 0).stdout)["models"][0]["revision"]
    hub.add(ISTA, files, revision=pinned)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))

    flags = ["--arch", "5080", *PC, "--draft", "none"]
    assert plan(moraine, "flash-next-iq3_xxs", *flags) == plan(moraine, path, *flags)
    assert fetched(hub) == 17 * 2**20
    said = moraine.run("plan", "-m", "flash-next-iq3_xxs", "--device", "cpu", "--ram", "1G", "--draft", "none").stderr
    assert f"moraine: {path.name} does not fit" in said and "headers alone" in said
    assert not store.exists() and not list((tmp_path / "temporary").iterdir())


def test_shards_and_the_draft_head_count_before_the_download(moraine, hub):
    shards = sorted((FIXTURES / "qwen4exp-tiny-mixed").glob("*.gguf"))
    hub.add("org/shards", {shard.name: shard.read_bytes() for shard in shards})
    hub.add("org/head", {"m-F16.gguf": TINY.read_bytes(), "MTP/mtp-m-Q8_0.gguf": HEAD.read_bytes()})
    flags = ["--arch", "5080", *PC]
    assert plan(moraine, "org/shards", *flags) == plan(moraine, shards[0], *flags)
    assert (
        plan(moraine, "org/head", *flags) == plan(moraine, TINY, "--draft", HEAD, *flags) != plan(moraine, TINY, *flags)
    )


def test_what_cannot_be_planned_before_the_download_is_refused(moraine, hub):
    hub.add("org/checkpoint", {"model.safetensors": b"", "config.json": b"{}"})
    hub.add("org/junk", {"m.gguf": b"junk" * 400_000})
    assert "once `moraine pull` has converted it" in moraine.fail("plan", "-m", "org/checkpoint")
    assert moraine.fail("plan", "-m", "org/junk").startswith("moraine: m.gguf: ")
    assert "not found" in moraine.fail("plan", "-m", "org/absent")
    hub.requests.clear()
    assert "moraine pull org/junk" in moraine.fail("plan", "-m", "org/junk", "--offline") and hub.requests == []
