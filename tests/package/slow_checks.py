"""Checks of the library that take minutes. pytest runs them only if this file is named."""

import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from outsider import (
    CHECKPOINT,
    EXAMPLE_NAMES,
    FIXTURES,
    QUESTION,
    ROOT,
    attempt,
    build,
    cached,
    check_engine_examples,
    check_reads_a_tensor,
    check_serves_by_itself,
    configure_examples,
    convert,
    errors_alone,
    make_repository,
    run,
)

EXAMPLES = ROOT / "docs/examples"
Q4_0, Q8_0, Q1_0 = 2, 8, 41


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """A build from a git URL, with the program, one of the quantized formats, and one from outside."""
    folder = tmp_path_factory.mktemp("fetched")
    settings = {
        "GIT_URL": make_repository(folder / "repository"),
        "MORAINE_CUDA": "OFF",
        "MORAINE_FORMATS": "q8_0",
        "MORAINE_EXTRA_FORMATS": "examples/format/q1_0.hpp",
    }
    user, _ = configure_examples(folder / "user", EXAMPLES, EXAMPLE_NAMES, **settings)
    assert not re.search("spdlog|moraine_server|test_", (user / "build.ninja").read_text().replace(str(folder), ""))
    configure_examples(folder / "user", EXAMPLES, EXAMPLE_NAMES, MORAINE_SERVER="ON", MORAINE_INSTALL="ON")
    build(user)
    return user


@pytest.fixture(scope="module")
def prefix(fetched, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(cached("CMAKE_COMMAND"), "--install", fetched, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def model(prefix, tmp_path_factory):
    if not (CHECKPOINT / "config.json").exists():
        pytest.skip(f"{CHECKPOINT} is missing")
    return convert(prefix, tmp_path_factory.mktemp("model") / "smollm2.gguf")


def replace_tensor(model, out, name, type_id, encode):
    """Copies a file, but for one tensor, whose bytes pass through `encode`."""
    file = bytearray(model.read_bytes())
    position, entries = file.index(struct.pack("<Q", 17) + b"token_embd.weight"), []
    for _ in range(*struct.unpack_from("<Q", file, 8)):
        (length,) = struct.unpack_from("<Q", file, position)
        (rank,) = struct.unpack_from("<I", file, position + 8 + length)
        end = position + 12 + length + 8 * rank
        entries.append(
            (file[position + 8 : position + 8 + length].decode(), end, *struct.unpack_from("<IQ", file, end))
        )
        position = end + 12
    data = -(-position // 32) * 32
    index = [entry[0] for entry in entries].index(name)
    start, end = (data + entry[3] for entry in entries[index : index + 2])
    file[start:end] = encoded = encode(bytes(file[start:end]))
    struct.pack_into("<I", file, entries[index][1], type_id)
    for _, place, _, offset in entries[index + 1 :]:
        struct.pack_into("<Q", file, place + 4, offset + len(encoded) - (end - start))
    out.write_bytes(file)
    return out


def test_the_installed_program_serves_a_real_model_by_itself(prefix, model, tmp_path):
    check_serves_by_itself(prefix, model, tmp_path)


def test_the_examples_run(fetched, model):
    for program in ("stream", "stream_from_plugin"):
        assert "Paris" in run(fetched / program, model, QUESTION)
    check_engine_examples(fetched, model)
    for name in ("Q8_0", "Q1_0"):
        check_reads_a_tensor(fetched / "tensor", name)
    assert run(fetched / "on_cpu") == "0 of 300 results are wrong\n"
    assert run(fetched / "check_format") == "decode agrees\nlinear agrees\n"


def test_the_installation_has_the_list_of_its_engine(prefix, model, tmp_path):
    folder, _ = configure_examples(tmp_path, EXAMPLES, ["stream", "tensor"], CMAKE_PREFIX_PATH=prefix)
    build(folder)
    assert "Paris" in run(folder / "stream", model, QUESTION)
    check_reads_a_tensor(folder / "tensor", "Q1_0")


def test_a_format_that_was_left_out_is_refused(prefix, model, tmp_path):
    name = "blk.3.ffn_down.weight"
    file = replace_tensor(model, tmp_path / "q4_0.gguf", name, Q4_0, lambda old: bytes(len(old) // 34 * 18))
    done = attempt(prefix / "bin/moraine", "plan", "-m", file)
    assert done.returncode == 1 and f"tensor {name} has the type Q4_0" in done.stderr


def test_the_engine_runs_a_format_from_outside(prefix, model, tmp_path):
    """A matrix of signs gives the same logits in Q1_0 as in Q8_0."""
    name, scale = "blk.28.ffn_down.weight", np.float16(0.125).tobytes()

    def signs(old):
        return np.frombuffer(old, np.int8).reshape(-1, 34)[:, 2:] >= 0

    def as_q8_0(old):
        return b"".join(scale + block.tobytes() for block in np.where(signs(old), 1, -1).astype(np.int8))

    def as_q1_0(old):
        return b"".join(
            scale + np.packbits(block, bitorder="little").tobytes() for block in signs(old).reshape(-1, 128)
        )

    def logits(file):
        np.save(tmp_path / "tokens.npy", np.load(FIXTURES / "real/smollm2.tokens.npy")[:20])
        run(
            prefix / "bin/moraine",
            "logits",
            "-m",
            file,
            "--tokens",
            tmp_path / "tokens.npy",
            "--out",
            tmp_path / "o.npy",
        )
        return np.load(tmp_path / "o.npy")

    expected = logits(replace_tensor(model, tmp_path / "twin.gguf", name, Q8_0, as_q8_0))
    assert not np.array_equal(logits(model), expected)
    assert np.array_equal(logits(replace_tensor(model, tmp_path / "twin.gguf", name, Q1_0, as_q1_0)), expected)


def test_every_header_compiles_by_itself(tmp_path):
    include, others = ROOT / "include", ["-isystem", cached("MORAINE_hwloc_INCLUDE_DIR")]

    def errors(header):
        if header.suffix == ".hpp":
            return errors_alone(header, include, *others, *(["-march=haswell"] if header.parent.name == "x86" else []))
        source = tmp_path / f"{header.parent.name}_{header.stem}.cu"
        source.write_text(f'#include "{header}"\n')
        flags = ["-std=c++20", "--expt-relaxed-constexpr", "-ccbin", cached("CMAKE_CXX_COMPILER"), f"-I{include}"]
        done = attempt(cached("CMAKE_CUDA_COMPILER"), *flags, "--ptx", source, cwd=tmp_path)
        return done.stderr if done.returncode else ""

    headers = [*include.rglob("*.hpp"), *include.rglob("*.cuh")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        assert [said for said in pool.map(errors, headers) if said] == []
