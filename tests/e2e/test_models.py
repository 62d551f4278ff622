"""`moraine models`, and its estimates against the planner."""

import csv
import io
import json
import re
import struct

import pytest
from hub_fixtures import hub, store  # noqa: F401
from program import ROOT, TINY

# ruff: noqa: F811

FLASH_NEXT = {
    "block_count": 48,
    "embedding_length": 2560,
    "attention.head_count": 24,
    "attention.indexer.top_k": 2048,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 48,
    "ssm.inner_size": 6144,
    "expert_count": 512,
    "expert_used_count": 10,
    "expert_feed_forward_length": 640,
    "expert_shared_feed_forward_length": 640,
    "hyper_connection.low_rank": 320,
    "ple.heads_per_ngram": 8,
    "embedding_length_per_layer_input": 160,
}


def models(moraine, *flags):
    listed = json.loads(moraine.succeed("models", "--json", *flags).stdout)
    return listed | {"models": {model["name"]: model for model in listed["models"]}}


def tiny_values():
    """Each key of the tiny Flash-Next, with its value as encoded."""
    data = TINY.read_bytes()
    file = io.BytesIO(data)

    def number(form):
        return struct.unpack(form, file.read(struct.calcsize(form)))[-1]

    def skip(kind):
        if kind == 9:
            element = number("<I")
            return [skip(element) for _ in range(number("<Q"))]
        return file.read(number("<Q") if kind == 8 else [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind])

    values = {}
    for _ in range(number("<IIQQ")):
        key, start = skip(8).decode(), file.tell()
        skip(number("<I"))
        values[key] = data[start : file.tell()]
    return values


def write_hollow(path, size):
    """The published file of that size, with a hole for its weights."""
    changes = {key: struct.pack("<II", 4, value) for key, value in FLASH_NEXT.items()} | {
        "attention.compress_ratios": struct.pack("<IIQ48i", 9, 5, 48, *[4] * 48),
        "ple.head_vocab_sizes": struct.pack("<IIQ16Q", 9, 10, 16, *[20_000_003] * 16),
        "ple.head_offsets": struct.pack("<IIQ16Q", 9, 10, 16, *[0] * 16),
    }
    values = tiny_values() | {f"qwen4exp.{key}": value for key, value in changes.items()}
    values.pop("qwen4exp.attention.recurrent_layers", None)
    lines = (ROOT / f"bench/data/tensors-gsq-rco-{size}.tsv").read_text().splitlines()[1:]
    tensors = list(csv.DictReader(lines, delimiter="\t"))

    def text(name):
        return struct.pack("<Q", len(name)) + name.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values)) + b"".join(text(k) + values[k] for k in values)
    end = 0
    for tensor in tensors:
        shape = [int(extent) for extent in tensor["shape"].split("x")]
        header += text(tensor["name"]) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, int(tensor["type_id"]), end
        )
        end += -(-int(tensor["bytes"]) // 32) * 32
    with path.open("wb") as file:
        file.write(header)
        file.truncate(-(-len(header) // 32) * 32 + end)
    return tensors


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
    assert models(moraine)["models"][name]["download_bytes"] == sum(ends.values()) + 2_786_568_256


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
    assert re.search(r"\ngranite +2.7 GB +unfinished +VRAM ", text) and re.search(r"\nsmollm2 +269 MB +yes ", text)
    assert re.search(r"\nflash-next-q2_0 +69.2 GB +no +VRAM \d+% RAM \d+% SSD \d+% ", text)
    paths = {name: model["path"] for name, model in models(moraine)["models"].items() if model["path"]}
    assert paths == {"smollm2": str(store / "smollm2/m.gguf")}
    assert moraine.succeed("pull", "smollm2").stdout == paths["smollm2"] + "\n" and hub.requests == []
