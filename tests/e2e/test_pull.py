"""Which files `moraine pull` takes, what it makes of them, and `--model NAME`."""

import json
import random
import re
import resource
import struct
import subprocess

import numpy as np
import pytest
from hub import File, git_id, sha256
from hub_fixtures import ISTA, contents, hub, looks_complete, pull, refusal, store  # noqa: F401
from program import FIXTURES, TINY

# ruff: noqa: F811

HEAD = FIXTURES / "qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"
TABLE = "316b46f3a2dbd68c900f43136ab9449f9dcc3725dfd8c794847c204bc161e113"


def named(*paths):
    """Each file holds its own path."""
    return {path: path.encode() for path in paths}


def labels(line):
    return re.findall(r"(\S+) \(\d+ kB\)", line)


def test_shards_from_a_listing_in_pages_load_by_name(moraine, hub, store, tmp_path, monkeypatch):
    shards = {path.name: path.read_bytes() for path in sorted((FIXTURES / "qwen4exp-tiny-mixed").glob("*.gguf"))}
    hub.add("Org/Repo", named("README.md", "mmproj-F16.gguf") | {f"IQ3_S/{name}": shards[name] for name in shards})
    hub.page_size = 2
    done = moraine.succeed("pull", "https://huggingface.co/Org/Repo")
    model = store / "org--repo--iq3_s" / min(shards)
    assert done.stdout == f"{model}\n" and f"licence: mit ({hub.url}/Org/Repo)" in done.stderr
    assert contents(model.parent) == shards
    assert json.loads(moraine.succeed("models", "--json").stdout)["others"] == [
        {"name": "Org/Repo:IQ3_S", "path": str(model)}
    ]

    flags = ["--vram", "8G", "--ram", "1G", "--context", 64]
    monkeypatch.chdir(tmp_path)
    assert (
        len({moraine.succeed("plan", "-m", name, *flags).stdout for name in (model, "org/repo", "Org/Repo:iq3_s")}) == 1
    )
    assert "moraine pull Org/Repo:Q8_0" in moraine.fail("plan", "-m", "Org/Repo:Q8_0", "--offline")
    assert "moraine pull granite" in moraine.fail("chat", "-m", "granite")
    assert "cannot open" in moraine.fail("plan", "-m", "folder/absent.gguf")
    (tmp_path / "org").mkdir()
    (tmp_path / "org/repo").write_bytes(b"A file of that name comes first.")
    assert "org/repo: " in moraine.fail("plan", "-m", "org/repo")


def test_the_draft_head_lies_where_it_is_found(moraine, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("MORAINE_MODELS", str(tmp_path / "é models"))
    heads = {"MTP/mtp-m-Q4_0.gguf": b"", "MTP/mtp-m-Q8_0.gguf": File(b"", size=10**9), "dflash-m-Q8_0.gguf": b""}
    hub.add("org/repo", heads | {"m-F16.gguf": TINY.read_bytes(), "MTP/mtp-m-shared-Q8_0.gguf": HEAD.read_bytes()})

    def sees_head():
        plan = json.loads(moraine.succeed("plan", "-m", "org/repo", "--vram", "8G", "--ram", "8G", "--json").stdout)
        return plan["draft_head"] or "draft head" in str(plan["given_up"])

    model = pull(moraine, "org/repo", "--no-draft")
    assert model.is_relative_to(tmp_path / "é models") and not sees_head()
    assert set(contents(pull(moraine, "org/repo").parent)) == {"m-F16.gguf", "mtp-m-shared-Q8_0.gguf"} and sees_head()
    assert len(hub.ranges()) == 2


def test_flash_next_gets_its_head_from_another_repository(moraine, hub):
    hub.add(ISTA, named("Q2_0/m-Q2_0.gguf"), card={"license": "apache-2.0"})
    assert re.search("draft head.*--no-draft.*unsloth", refusal(moraine, ISTA))
    hub.add("unsloth/Qwen3.8-Flash-Next-GGUF", named("Q8_0/m-Q8_0.gguf", "MTP/mtp-m-shared-Q8_0.gguf"))
    assert "licence: Qwen Community License" in moraine.succeed("pull", ISTA).stderr
    assert set(contents(pull(moraine, ISTA).parent)) == {"m-Q2_0.gguf", "mtp-m-shared-Q8_0.gguf"}


def test_a_pinned_name_takes_only_the_pinned_files(moraine, hub):
    first, second = (f"Q2_0/Qwen3.8-Flash-Next-GSQ-RCO-Q2_0-0000{n}-of-00002.gguf" for n in (1, 2))
    repository = hub.add(ISTA, {first: File(b"", 9 * 10**8), second: File(b"", 4 * 10**8, TABLE)})
    assert "no longer has that revision" in refusal(moraine, "flash-next-q2_0")
    repository.revision = "ed59f92082b1e93c0e96d60a8b11aab089b52f09"
    assert "none has the SHA-256 69820c02" in refusal(moraine, "flash-next-q2_0", "--no-draft")
    repository.files[first].sha256 = "69820c02ec7d0b45ef2ebb19d6620299db749fe2aded7f39f93c6b88b199b720"
    assert "1.3 GB needs --yes" in refusal(moraine, "Flash-Next-Q2_0", "--no-draft")


@pytest.mark.parametrize(
    ("name", "path", "digest"),
    [
        ("gpt-oss-20b", "gpt-oss-20b-MXFP4.gguf", "27cd6c43"),
        ("gpt-oss-120b", "gpt-oss-120b-MXFP4.gguf", "582bd40f"),
        ("gemma-4-26b", "gemma-4-26B_q4_0-it.gguf", "3eca3b8f"),
        ("gemma-4-31b", "gemma-4-31B_q4_0-it.gguf", "179cfb99"),
        ("qwen3-coder-next", "Qwen3-Coder-Next-Q4_K_M.gguf", "9e6032d2"),
        ("flash-next-gyro-s", "Qwen3.8-Flash-Next-Gyro-S-TQ1_0.gguf", "c6ea1b08"),
        ("flash-next-gyro-m", "Qwen3.8-Flash-Next-Gyro-M-TQ2_0.gguf", "7aa36d15"),
    ],
)
def test_a_name_finds_its_publishers_file(moraine, hub, name, path, digest):
    entry = next(
        each for each in json.loads(moraine.succeed("models", "--json").stdout)["models"] if each["name"] == name
    )
    others = named("other-Q8_0.gguf", "Gyro-S-TQ1_0-noPLE.gguf", "Gyro-M-TQ2_0-noPLE.gguf")
    hub.add(entry["repository"], others | named(path)).revision = entry["revision"]
    assert f"none has the SHA-256 {digest}" in refusal(moraine, name, "--no-draft")


SIZES = named(
    *("m-Q4_K.gguf", "m.q4_k_m.GGUF", "m-BF16.gguf", "m_f16.gguf", "m-IQ3_XXS.gguf", "UD-IQ3_XXS/m-UD-IQ3_XXS.gguf"),
    *("m-UD-Q4_K_XL.gguf", "big-Q8_0.gguf", "small-Q8_0.gguf", "m-Q5_0-00002-of-00002.gguf", "imatrix.gguf"),
)


@pytest.mark.parametrize(
    ("quant", "path"),
    [
        ("q4_k", "m-Q4_K.gguf"),
        ("Q4_K_M", "m.q4_k_m.GGUF"),
        ("F16", "m_f16.gguf"),
        ("iq3_xxs", "m-IQ3_XXS.gguf"),
        ("ud-iq3_xxs", "UD-IQ3_XXS/m-UD-IQ3_XXS.gguf"),
        ("Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("big-q8_0", "big-Q8_0.gguf"),
        ("m-BF16.gguf", "m-BF16.gguf"),
    ],
)
def test_a_quant_means_one_file_to_both_pull_and_model(moraine, hub, quant, path):
    hub.add("org/repo", SIZES)
    model = pull(moraine, f"org/repo:{quant}")
    assert model.read_text() == path and str(model) in moraine.fail("plan", "-m", f"org/repo:{quant}")


def test_a_missing_or_ambiguous_quant_lists_what_there_is(moraine, hub):
    hub.add("org/repo", SIZES)
    every = {"Q4_K", "q4_k_m", "BF16", "f16", "IQ3_XXS", "UD-IQ3_XXS", "UD-Q4_K_XL", "big-Q8_0", "small-Q8_0", "Q5_0"}
    assert set(labels(refusal(moraine, "org/repo"))) == set(labels(refusal(moraine, "org/repo:Q4"))) == every
    assert labels(refusal(moraine, "org/repo:q8_0")) == ["big-Q8_0", "small-Q8_0"]
    assert "lacks shard 1 of 2" in refusal(moraine, "org/repo:Q5_0")


@pytest.mark.parametrize("seed", range(4))
def test_any_listing_stays_in_the_store_and_off_the_terminal(moraine, hub, store, tmp_path, seed):
    draw = random.Random(seed)
    pieces = [*"../ /./ / / \\ \x1b[2J \x9b \0 \n é % %2e ? # : . - _ a A Q4_0 q4_0 UD- F16".split(" "), " ", "x" * 120]
    stems = {"".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(12)} | {"ok-Q2_K", "OK-Q2_K"}
    ends = [[".gguf"], [".GGUF"], ["-00000-of-00001.gguf"], [f"-0000{n}-of-00002.gguf" for n in (1, 2)]]
    sets = [named(*(stem + end for end in draw.choice(ends))) for stem in sorted(stems)]
    hub.add("org/repo", {k: v for each in sets for k, v in each.items()}, card={"license": sorted(stems)})

    reached = []
    for label in labels(listed := refusal(moraine, "org/repo")):
        done = moraine.succeed("pull", f"org/repo:{label.swapcase()}")
        assert re.fullmatch(r"[ -~\n]*", listed + done.stdout + done.stderr)
        reached.append(sorted(contents(store / done.stdout.split("/")[-2]).values()))
    sound = [each for each in sets if not re.search(r"/\.{0,2}/", "/" + min(each))]
    assert sorted(reached) == sorted(sorted(each.values()) for each in sound)
    assert all(path.parent.parent == store for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("seed", range(2))
def test_any_name_is_refused_or_asked_for_as_it_is(moraine, hub, seed):
    draw = random.Random(seed)
    for _ in range(20):
        word = "".join(draw.choices(["a", "B", "1", "-", "_", ".", "..", *"/:?%\x1b é"], [9] * 7 + [1] * 7, k=2))
        name = "x" + draw.choice(["/", "/", "/..", "//", ""]) + word + draw.choice(["", "", ":Q4_0", ":", ":../q"])
        hub.requests.clear()
        line = refusal(moraine, name)
        if valid := re.fullmatch(r"(?a)(x[\w.-]*/[\w-][\w.-]*)/?(:[\w-][\w.-]*)?", name):
            assert [each.path for each in hub.requests] == [f"/api/models/{valid[1]}/revision/main"]
        else:
            assert "is not a model's name" in line and "smollm2" in line and line.isascii() and not hub.requests


@pytest.mark.parametrize("seed", range(2))
def test_any_damage_to_a_reply_is_survived(moraine, hub, store, seed):
    draw = random.Random(seed)
    odd = [None, -1, 2**70, 1.5, True, "", "../\x1b", "f" * 64, [], [[]], {}, {"oid": 1}]

    def damage(body):
        reply = json.loads(body)
        entry = reply if isinstance(reply, dict) else reply[-1]
        entry[draw.choice(sorted(entry))] = draw.choice(odd)
        return json.dumps(reply).encode()

    for n in range(15):
        hub.add(f"org/r{n}", {"m.gguf": b"weights %d" % n})
        hub.faults.clear()
        hub.fail(draw.choice(["/tree/", "/revision/"]), change=damage)
        done = moraine.run("pull", f"org/r{n}")
        assert done.returncode in (0, 1) and re.fullmatch(r"[ -~\n]*", done.stderr), done
        assert [path.read_bytes() for path in store.glob(f"org--r{n}--*/*.gguf")] == [b"weights %d" % n][
            done.returncode :
        ]


def weight_ranges(hub):
    return [each.range for each in hub.requests if each.path.endswith(".safetensors")]


def safetensors(shapes):
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(len(data)).normal(size=shape).astype("<f2").tobytes()
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def checkpoint(config=(), tokenizer=(), tensors=(), shards=1):
    shapes = {"model.embed_tokens.weight": [4, 64], "model.norm.weight": [64]}
    shapes |= {f"model.layers.0.{name}_layernorm.weight": [64] for name in ("input", "post_attention")}
    shapes |= {f"model.layers.0.self_attn.{name}_proj.weight": [64, 64] for name in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{name}_proj.weight": [64, 64] for name in ("gate", "up", "down")} | dict(tensors)
    sizes = {"vocab_size": 4, "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    documents = {
        "config.json": {"model_type": "llama", "num_attention_heads": 1} | sizes | dict(config),
        "tokenizer.json": {
            "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "</s>": 3}, "merges": ["a b"]} | dict(tokenizer),
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        },
        "tokenizer_config.json": {"eos_token": "</s>"},
    }
    places = {name: f"model{f'-{n % shards}' * (shards > 1)}.safetensors" for n, name in enumerate(shapes)}
    if shards > 1:
        documents["model.safetensors.index.json"] = {"weight_map": places}
    files = {file: safetensors({k: v for k, v in shapes.items() if places[k] == file}) for file in places.values()}
    return files | {"chat_template.jinja": b"hi"} | {k: json.dumps(v).encode() for k, v in documents.items()}


@pytest.mark.parametrize(("quant", "kind", "shards"), [("", "q8_0", 1), (":BF16", "bf16", 3)])
def test_a_checkpoint_is_converted(moraine, hub, tmp_path, quant, kind, shards):
    files = checkpoint(shards=shards)
    hub.add("org/Tiny", files | named("README.md", "onnx/model.safetensors", "pytorch_model.bin"))
    (tmp_path / "Tiny").mkdir()
    for name, content in files.items():
        (tmp_path / "Tiny" / name).write_bytes(content)
    moraine.succeed("convert", tmp_path / "Tiny", "--out", tmp_path / "out.gguf", "--type", kind)
    expected = {f"Tiny-{kind}.gguf": (tmp_path / "out.gguf").read_bytes()}

    hub.fail("tokenizer.json", change=lambda body: body.replace(b"a b", b"b a"))
    assert contents(pull(moraine, "org/Tiny" + quant).parent) == expected
    hub.requests.clear()
    assert pull(moraine, "org/Tiny" + quant).name in expected and not weight_ranges(hub)
    assert contents(pull(moraine, "org/Tiny" + quant, "--keep-checkpoint").parent) == expected | files


def test_a_conversion_that_fills_the_disk_needs_no_second_download(moraine, hub, store):
    files = checkpoint(shards=3)
    hub.add("org/tiny", files)
    hub.fail("/tree/", cut=1, stall=True)
    with subprocess.Popen(
        [moraine.path, "pull", "org/tiny:bf16"], stderr=subprocess.PIPE, restore_signals=False
    ) as run:
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, [max(map(len, files.values()))] * 2)
        hub.resume.set()
        assert b"converted: cannot write" in run.stderr.read() and run.wait() == 1
    assert not looks_complete(store)
    hub.requests.clear()
    assert list(contents(pull(moraine, "org/tiny:bf16").parent)) == ["tiny-bf16.gguf"] and not weight_ranges(hub)


def test_a_checkpoint_in_the_hugging_face_cache_is_converted_from_there(moraine, hub, tmp_path):
    files = checkpoint()
    hub.add("org/tiny", files)
    blobs = tmp_path / "cache/huggingface/hub/models--org--tiny/blobs"
    blobs.mkdir(parents=True)
    for name, content in files.items():
        (blobs / (sha256 if name.endswith("safetensors") else git_id)(content)).write_bytes(content)
    assert pull(moraine, "org/tiny").name == "tiny-q8_0.gguf"
    assert hub.ranges() == hub.ranges("/config.json") and sorted(contents(blobs).values()) == sorted(files.values())


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (lambda: checkpoint(config={"model_type": "qwen\x1b"}), 'config.json: model_type is "qwen?"'),
        (lambda: checkpoint(tokenizer={"byte_fallback": True}), "SentencePiece"),
        (lambda: checkpoint(tensors={"vision.weight": [2]}, shards=2), 'tensor "vision.weight" is unsupported'),
        (lambda: checkpoint(config={"intermediate_size": 32}), "config.json implies"),
        (lambda: checkpoint() | {"model.safetensors": b"\xff" * 999}, "not a safetensors file"),
        (lambda: checkpoint() | {"tokenizer.json": File(b"", size=2**27)}, "over 64 MiB"),
        (lambda: checkpoint(shards=2) | {"model.safetensors.index.json": b'{"weight_map": {"a": "../a"}}'}, '"../a"'),
        (lambda: {k: v for k, v in checkpoint().items() if "safetensors" not in k}, 'lacks "model.safetensors"'),
        (lambda: named("README.md"), 'lacks "config.json"'),
    ],
)
def test_what_cannot_be_converted_is_refused_before_its_weights(moraine, hub, store, files, words):
    hub.add("org/tiny", files())
    line = refusal(moraine, "org/tiny")
    assert "cannot be converted" in line and words in line and "unfinished" not in line
    assert all(int(each.split("-")[1]) < 2000 for each in weight_ranges(hub))
    assert not list(store.glob("org*"))


def test_a_checkpoint_has_two_formats(moraine, hub):
    hub.add("org/tiny", checkpoint())
    assert "Q8_0 and BF16, not Q4_0" in refusal(moraine, "org/tiny:Q4_0")
