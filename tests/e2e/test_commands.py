"""The command line: flags, `logits` and bad files."""

import shutil
import struct
import time

import numpy as np
import pytest
from program import COMPLETIONS, FIXTURES, TINY

MIXED = FIXTURES / "qwen4exp-tiny-mixed"
SHARDS = sorted(MIXED.glob("*.gguf"))
SHORT = TINY.parent / "short.tokens.npy"
F16, EIGHT_BIT = (0.04, 0.005), (0.7, 0.12)  # The largest and the RMS difference that such arithmetic may cause.


def check_close(logits, expected, limits):
    assert (logits.shape, logits.dtype) == (expected.shape, np.float32)
    assert np.abs(logits - expected).max() <= limits[0]
    assert np.sqrt(np.mean((logits - expected) ** 2)) <= limits[1]


@pytest.mark.parametrize(
    ("model", "sequence", "limits"),
    [
        (TINY, "short", F16),
        (TINY, "long", F16),
        (SHARDS[1], "long", EIGHT_BIT),
        (FIXTURES / "qwen35moe-tiny/qwen35moe-tiny-f16.gguf", "long", F16),
        *((FIXTURES / f"other-tiny/{name}-tiny-f16.gguf", name, F16) for name in ("qwen3", "qwen3moe", "qwen35")),
    ],
    ids=lambda value: getattr(value, "stem", None),
)
def test_logits_match_the_reference(moraine, tmp_path, model, sequence, limits):
    tokens, out = model.parent / f"{sequence}.tokens.npy", tmp_path / "out.npy"
    moraine.succeed("logits", *moraine.on(model), "--tokens", tokens, "--out", out)
    check_close(np.load(out), np.load(model.parent / f"{sequence}.logits.npy"), limits)


@pytest.mark.parametrize("last", [1, 5, 99])
def test_logits_of_the_last_positions(moraine, tmp_path, last):
    out = tmp_path / "é 模型.npy"
    moraine.succeed("logits", *moraine.on(TINY), "--tokens", SHORT, "--out", out, "--last", last)
    check_close(np.load(out), np.load(TINY.parent / "short.logits.npy")[-last:], F16)


@pytest.mark.parametrize(
    ("tokens", "words"),
    [([], "at least one"), ([[1, 2], [3, 4]], "one list"), ([1, 384], "384"), ([1] * 129, "129 tokens > 128")],
)
def test_logits_refuses_bad_tokens_and_leaves_no_file(moraine, tmp_path, tokens, words):
    given = tmp_path / "tokens.npy"
    np.save(given, np.array(tokens, np.int32))
    flags = ["--context", 128, "--tokens", given, "--out", tmp_path / "out.npy"]
    assert words in moraine.fail("logits", *moraine.on(TINY), *flags)
    assert list(tmp_path.iterdir()) == [given]


def test_sizes_in_any_spelling_give_the_same_plan(moraine, tmp_path):
    def plan(size):
        flags = ["--ram", size, "--context", 64, "--tokens", SHORT, "--out", tmp_path / "out.npy"]
        return moraine.succeed("logits", "-m", TINY, "--device", "cpu", *flags).stdout.split("loading")[0]

    same = {plan(size) for size in ("0.5GiB", "0.5G", ".5gb", "512 MiB", "512m", "524288KB", "536870912")}
    assert len(same) == 1 and plan("400M") not in same


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--vram", size) for size in ("12", "12X", "12GiBs", "-1G", "0G", "nanG", "1e3G", "99999999999T", "")),
        ("--ram", "lots"),
        ("--device", "gpu"),
        ("--device", "-1"),
        *(("--device", devices) for devices in ("0,", "cpu,0", "0,1,2,3,4")),
        ("--vram", "8G,8"),
        ("--vram-reserve", "150"),
        *(("--layer-split", layers) for layers in ("0", "36,24", "half")),
        ("--kv-resident", "-1"),
        ("--prefill-batch", "0"),
        *(("--yarn", factor) for factor in ("0.5", "nan")),
        *(("--context", tokens) for tokens in ("-1", "4M", "k", "9999999k")),
        ("--threads", "0"),
        ("--kv", "q5_0"),
        ("--port", "65536"),
        ("--unknown", "1"),
    ],
)
def test_a_bad_value_names_its_flag(moraine, flag, value):
    assert flag in moraine.fail("serve", "-m", TINY, "--port", 0, flag, value)


def test_missing_arguments_are_named(moraine):
    assert moraine.fail("serv") == "moraine: unknown argument 'serv'; did you mean serve? (see --help)\n"
    assert "--model" in moraine.fail("chat")
    assert "--out" in moraine.fail("convert", "folder")
    assert "--type" in moraine.fail("convert", "folder", "--out", "out.gguf", "--type", "q4_0")
    assert "--chat-template" in moraine.succeed("serve", "--help").stdout


def test_too_little_memory_is_refused(moraine):
    assert "RAM" in moraine.fail("serve", "-m", TINY, "--device", "cpu", "--port", 0, "--ram", "1MiB")


def refusal_within_a_second(moraine, model, *flags):
    start = time.monotonic()
    line = moraine.fail("serve", *moraine.on(model), "--port", 0, *flags)
    assert time.monotonic() - start < 1
    return line


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        pytest.param(lambda data: b"", "GGUF", id="empty"),
        pytest.param(lambda data: b"<html>Not found</html>" * 9, "GGUF", id="page"),
        pytest.param(lambda data: data[:1000], "truncated", id="cut in the header"),
        pytest.param(lambda data: data[:-1000], str(TINY.stat().st_size - 1000), id="cut in the weights"),
        pytest.param(lambda data: data[:4] + struct.pack("<I", 9) + data[8:], "version 9", id="version"),
        pytest.param(lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:], "damaged", id="tensor count"),
        pytest.param(lambda data: data.replace(b"qwen4exp", b"mamba999"), "mamba999", id="architecture"),
        pytest.param(lambda data: data.replace(b"blk.3.attn_q.", b"blk.3.attn_x."), "blk.3.attn_", id="tensor"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(moraine, tmp_path, damage, words):
    model = tmp_path / "модель é.gguf"
    model.write_bytes(damage(TINY.read_bytes()))
    line = refusal_within_a_second(moraine, model)
    assert model.name in line and words in line


def test_missing_files_are_named(moraine, tmp_path):
    assert "absent.gguf" in refusal_within_a_second(moraine, tmp_path / "absent.gguf")
    assert tmp_path.name in refusal_within_a_second(moraine, tmp_path)
    assert SHARDS[1].name in refusal_within_a_second(moraine, shutil.copy(SHARDS[0], tmp_path))
    assert "absent" in moraine.fail("convert", tmp_path / "absent", "--out", tmp_path / "out.gguf")


def test_a_bad_template_file_is_named(moraine, tmp_path):
    template = tmp_path / "broken.jinja"
    for _ in ("missing", "broken"):
        assert template.name in refusal_within_a_second(moraine, TINY, "--chat-template", template)
        assert template.name in moraine.fail("plan", "-m", TINY, "--vram", "8G", "--chat-template", template)
        template.write_text("{% if %}")


def test_deterministic_gives_the_same_text_on_every_run(moraine):
    def texts():
        with moraine.serve(TINY, "--context", 64, "--seed", -1, "--deterministic") as server:
            server.post(COMPLETIONS, prompt=[1, 2], max_tokens=0)
            answers = [server.post(COMPLETIONS, prompt=[1, 2, 3], max_tokens=30, temperature=2) for _ in range(2)]
        assert answers[0]["timings"]["cache_n"] == 0
        return {answer["choices"][0]["text"] for answer in answers}

    assert len(texts() | texts()) == 1
