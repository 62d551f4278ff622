"""All of our rounding adds at most 5% to the KL divergence that a coarse file has by itself.

The files come from llama.cpp's quantizer: docs/performance.md says how to make them.
"""

import pytest
from divergence import REAL, score


def divergence(program, name, path, out):
    flags = ["--context", 2048, "--tokens", REAL / f"{name}.tokens.npy", "--out", out]
    program.succeed("logits", *program.on(path), *flags)
    return score(name, out)[0]


@pytest.mark.parametrize("size", ["q4_k_m", "q3_k_s"])
@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_our_rounding_adds_little(moraine, on_cpu, pytestconfig, tmp_path, name, size):
    files = {path.stem.lower(): path for path in pytestconfig.getoption("--gguf")}
    coarse, widened = files.get(f"{name}-{size}"), files.get(f"{name}-{size}-f16")
    if not coarse or not widened:
        pytest.skip(f"needs --gguf {name}-{size}.gguf and --gguf {name}-{size}-f16.gguf")
    # On the CPU, float weights meet activations in F32.
    own = divergence(on_cpu, name, widened, tmp_path / "own.npy")
    ours = divergence(moraine, name, coarse, tmp_path / "ours.npy")
    print(f"{name} {size}: KL {own:.5f} by itself, {ours:.5f} here, {ours / own - 1:+.2%}")
    assert ours <= 1.05 * own
