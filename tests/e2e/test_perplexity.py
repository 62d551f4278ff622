"""`moraine perplexity`, against the same figures worked out from `moraine logits`."""

import json
import random

import numpy as np
import pytest
from model_file import ModelFile
from program import FIXTURES, TINY

CHUNK = 48
WORDS = "the river carried stones naïve 氷河 down <|im_end|> to, a valley.\n".split(" ")


def write_text(path, words):
    path.write_text(" ".join(random.Random(1).choices(WORDS, k=words)), encoding="utf-8")
    return path


def score(moraine, text, *flags, model=TINY):
    done = moraine.succeed("perplexity", *moraine.on(model), "--text", text, "-c", CHUNK, "--json", *flags)
    assert "scoring " in done.stderr
    return json.loads(done.stdout)


def tokens_of(tiny, text):
    return tiny.post("/tokenize", content=text.read_text(encoding="utf-8"), parse_special=False)["tokens"]


def logprobs(moraine, model, chunks, folder):
    rows = []
    for chunk in chunks:
        np.save(folder / "in.npy", np.array(chunk, np.int32))
        moraine.succeed("logits", *moraine.on(model), "--tokens", folder / "in.npy", "--out", folder / "out.npy")
        rows.append(np.load(folder / "out.npy")[len(chunk) // 2 : -1].astype(np.float64))
    logits = np.concatenate(rows)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_the_figures_are_those_of_the_logits(moraine, tiny, tmp_path):
    coarse = ModelFile(TINY)
    coarse.tensors["token_embd.weight"] = np.round(coarse.tensors["token_embd.weight"], 1)
    other, text = coarse.write(tmp_path / "coarse.gguf"), write_text(tmp_path / "text", 30)
    tokens = tokens_of(tiny, text)
    chunks = [tokens[start : start + CHUNK] for start in range(0, len(tokens), CHUNK)]
    assert len(chunks) > 1 and 3 <= len(chunks[-1]) < CHUNK
    truth = [token for chunk in chunks for token in chunk[len(chunk) // 2 + 1 :]]
    first, second = (logprobs(moraine, model, chunks, tmp_path) for model in (TINY, other))
    losses = [-rows[range(len(truth)), truth] for rows in (first, second)]
    divergences = (np.exp(first) * (first - second)).sum(axis=1)

    saved = score(moraine, text, "--save", tmp_path / "saved")
    assert (saved["tokens"], saved["chunks"]) == (len(truth), len(chunks))
    assert saved["perplexity"] == pytest.approx(np.exp(losses[0].mean()), rel=1e-3)
    error = np.exp(losses[0].mean()) * losses[0].std(ddof=1) / len(truth) ** 0.5
    assert saved["perplexity_error"] == pytest.approx(error, rel=1e-3)
    compared = score(moraine, text, "--against", tmp_path / "saved", model=other)
    assert compared["saved_perplexity"] == pytest.approx(saved["perplexity"], rel=1e-5)
    assert compared["perplexity"] == pytest.approx(np.exp(losses[1].mean()), rel=1e-3)
    assert divergences.mean() > 1e-4
    assert [compared["kl"], compared["kl_max"]] == pytest.approx([divergences.mean(), divergences.max()], rel=1e-2)
    assert compared["top_token_agreement"] == pytest.approx((first.argmax(axis=1) == second.argmax(axis=1)).mean())
    same = score(moraine, text, "--against", tmp_path / "saved")
    assert same["kl"] < 1e-6 and same["top_token_agreement"] == 1
    assert score(moraine, text, "--against", tmp_path / "saved", "--kv", "q4_0")["kl"] > same["kl"]


def test_a_long_text_is_read_in_blocks_however_it_was_saved(moraine, tiny, tmp_path):
    small = FIXTURES / "other-tiny/qwen3-tiny-f16.gguf"
    text = write_text(tmp_path / "text", 12_000)
    with moraine.serve(small, "--context", 64) as server:
        tokens = tokens_of(server, text)
    assert text.stat().st_size > 2**16
    (tmp_path / "windows").write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n"))
    score(moraine, tmp_path / "windows", "--save", tmp_path / "saved", model=small)
    data, read = (tmp_path / "saved").read_bytes(), []
    assert (tmp_path / "saved").stat().st_mode & 0o077 == 0  # It holds the text.
    place, row_bytes = 16, 8 + 2 * int.from_bytes(data[12:16], "little")
    while place < len(data):
        count = int.from_bytes(data[place : place + 4], "little")
        read += np.frombuffer(data, "<i4", count, place + 4).tolist()
        place += 4 + 4 * count + (count - count // 2 - 1) * row_bytes
    assert read == tokens[: len(read)] and len(tokens) - len(read) < 3


def test_what_cannot_be_compared_is_named(moraine, tmp_path):
    text, saved = write_text(tmp_path / "text", 60), tmp_path / "saved"

    def refusal(*flags, model=TINY):
        done = moraine.run("perplexity", *moraine.on(model), "--text", text, "-c", CHUNK, *flags)
        assert done.returncode in (1, 2) and done.stdout == ""
        return done.stderr.splitlines()[-1]

    assert score(moraine, text, "--chunks", 2, "--save", saved)["chunks"] == 2
    done = moraine.succeed("perplexity", *moraine.on(TINY), "-f", text, "-c", CHUNK, "--against", saved)
    assert "the saved run ends" in done.stderr and "Same top token  100.00%" in done.stdout
    assert "another text, --context or tokenizer" in refusal("--against", saved, "-c", 32)
    assert "is not a file of" in refusal("--against", TINY)
    assert str(text) in refusal("--save", text) and text.stat().st_size > 0
    saved.write_bytes(saved.read_bytes()[:-9])
    assert str(saved) in refusal("--against", saved)
    text.write_text("")
    assert "too short" in refusal("--save", tmp_path / "unfinished")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["saved", "text"]
