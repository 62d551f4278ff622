"""`moraine models`, and its estimates against the planner."""

import json
import re

import pytest
from hollow import write_hollow
from hub_fixtures import hub, store  # noqa: F401

# ruff: noqa: F811


def models(moraine, *flags):
    listed = json.loads(moraine.succeed("models", "--json", *flags).stdout)
    return listed | {"models": {model["name"]: model for model in listed["models"]}}


def check_estimate(moraine, name, path, vram, ram, experts):
    """Returns the larger error in the bytes on the SSD and in VRAM, as a share of the weights."""
    fit = models(moraine, "--vram", vram, "--ram", ram)["models"][name]["fit"]
    cards = ["--device", "cpu"] if vram == "0" else ["--vram", vram]
    planned = moraine.run("plan", "-m", path, *cards, "--ram", ram, "--json")
    assert (fit is None) == ("does not fit" in planned.stderr), (vram, ram, fit, planned.stderr)
    if fit is None:
        return 0
    plan = json.loads(planned.stdout)
    in_vram = sum(card["expert_bytes"] for card in plan["devices"])
    on_ssd = max(0, experts - in_vram - plan["ram"]["expert_bytes"])
    in_vram += sum(card["dense_bytes"] for card in plan["devices"])
    return max(abs(fit["ssd_bytes"] - on_ssd), abs(fit["vram_bytes"] - in_vram)) / sum(fit.values())


@pytest.mark.parametrize(
    ("size", "pcs"),
    [
        ("IQ3_XXS", [("0", "4G"), ("0", "30G"), ("0", "60G"), ("4G", "14G"), ("12G", "30G"), ("80G", "14G")]),
        ("IQ3_S", [("6G", "22G"), ("8G", "60G"), ("16G,12G", "22G"), ("24G", "30G"), ("2G", "2G")]),
    ],
)
def test_estimates_are_within_3_percent_of_the_planner(moraine, tmp_path, size, pcs):
    name, tensors = f"flash-next-{size.lower()}", write_hollow(tmp_path / "hollow.gguf", size)
    experts = sum(int(tensor["bytes"]) for tensor in tensors if "_exps." in tensor["name"])
    errors = {pc: check_estimate(moraine, name, tmp_path / "hollow.gguf", *pc, experts) for pc in pcs}
    assert max(errors.values()) <= 0.03, errors
    ends = {tensor["shard"]: int(tensor["offset"]) + int(tensor["bytes"]) for tensor in tensors}
    assert models(moraine)["models"][name]["download_bytes"] == sum(ends.values()) + 2_786_568_256 + 907_543_008


@pytest.mark.parametrize(
    ("vram", "ram", "best"),
    [
        ("12G", "60G", "flash-next-iq3_s"),
        ("16G,12G", "24G", "flash-next-iq3_xxs"),
        ("12G", "28G", "flash-next-q2_0"),
        ("8G", "20G", "flash-next-q2_0"),
        ("8G", "6G", "granite"),
        ("0", "28G", "granite"),
        ("0", "60G", "flash-next-iq3_s"),
        ("0", "700M", "smollm2"),
        ("0", "20M", None),
    ],
)
def test_the_recommendation(moraine, vram, ram, best):
    assert models(moraine, "--vram", vram, "--ram", ram)["recommended"] == best
    last = moraine.succeed("models", "--vram", vram, "--ram", ram).stdout.splitlines()[-1]
    assert last == (f"  moraine serve -m {best}" if best else "None of these fits.")


def test_it_shows_what_is_here_without_the_network(moraine, hub, store):
    revision = models(moraine)["models"]["smollm2"]["revision"]
    files = [{"name": "m.gguf", "size": 3, "id": ""}]
    record = {"version": 1, "repository": "a/b", "revision": revision, "quant": "Q8_0", "type": "", "origin": ""}
    assert not store.exists()
    (store / "granite/unfinished").mkdir(parents=True)
    (store / "granite/unfinished/model.safetensors.ac02.partial").write_bytes(b"abc")
    (store / "smollm2").mkdir()
    (store / "smollm2/m.gguf").write_bytes(b"abc")
    (store / "smollm2/moraine.json").write_text(json.dumps(record | {"files": files}))

    text = moraine.succeed("models", "--vram", "12G", "--ram", "16G").stdout
    assert re.search(r"\ngranite +2.7 GB +unfinished +\d+ +\d+ +768 +0 +0 ", text) and re.search(
        r"\nsmollm2 +269 MB +yes ", text
    )
    assert re.search(r"\nflash-next-q2_0 +70.1 GB +no +[\d.]+( +[1-9]\d*){4}  125B", text)
    assert "estimates, and untested on GeForce cards" in text
    paths = {name: model["path"] for name, model in models(moraine)["models"].items() if model["path"]}
    assert paths == {"smollm2": str(store / "smollm2/m.gguf")}
    assert moraine.succeed("pull", "smollm2").stdout == paths["smollm2"] + "\n" and hub.requests == []
