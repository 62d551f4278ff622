"""Random weights, of sizes that leave the residual nearly as the embedding made it."""

import math
from collections.abc import Iterator

import numpy as np

from twin.formats import Tensor, encode_floats, generator, random_blocks

RESIDUAL_RMS = 32.0  # Keeps the f16 block scales of the small output projections normal.
# Of the routers' inputs in neighbouring layers. A router then finds 43% of its picks from the input of the layer
# before, where Strata reports about half for the real model.
LAYER_CORRELATION = 0.8
# Output RMS for unit input, where not 1. Each block adds about 2% to the residual.
GAINS = {
    "ssm_out": 0.04 * RESIDUAL_RMS, "attn_output": 0.1 * RESIDUAL_RMS,
    "ffn_down_exps": 0.08 * RESIDUAL_RMS, "ffn_down_shexp": 0.04 * RESIDUAL_RMS,
    "ple_value": 0.04 * RESIDUAL_RMS, "per_layer_token_embd": math.sqrt(160),
    "ffn_gate_exps": 2.0, "ffn_up_exps": 2.0, "ffn_gate_shexp": 2.0, "ffn_up_shexp": 2.0,
    "ffn_gate_inp": 2.0,
}  # fmt: skip


def role_of(tensor: Tensor) -> str:
    return tensor.name.removesuffix(".weight").removesuffix(".bias").rsplit(".", 1)[-1]


def rms_of(tensor: Tensor) -> float:
    role = role_of(tensor)
    return (0.2 if "hc_" in role and role.endswith("_up") else GAINS.get(role, 1.0)) / math.sqrt(tensor.shape[0])


def constant(name: str, count: int, value: float) -> Tensor:
    return Tensor(name, (count,), "F32", lambda: np.full(count, value, np.float32))


def router_gains(name: str, width: int, streams: int = 1, size: float = 1) -> Tensor:
    """Their signs make each layer see the residual otherwise, which itself hardly changes. No layer's own routing is
    any different for it."""

    def content() -> np.ndarray:
        flips = generator("drift").random((int(name.split(".")[1]) + 1, width)) < (1 - LAYER_CORRELATION) / 2
        signs = np.tile(np.where(flips.sum(axis=0) % 2 == 0, 1, -1), streams)
        return encode_floats(size * signs * (1 + 0.05 * generator(name).standard_normal(streams * width)), "F32")

    return Tensor(name, (streams * width,), "F32", content)


def random_content(tensor: Tensor) -> Iterator[np.ndarray]:
    rng, count = generator(tensor.name), math.prod(tensor.shape)
    if "norm" in role_of(tensor):
        yield encode_floats(1 + 0.05 * rng.standard_normal(count), tensor.type)
    elif role_of(tensor) == "ssm_a":
        yield encode_floats(-np.exp(rng.uniform(-5, 0, count)), tensor.type)
    else:
        yield from random_blocks(rng, count, tensor.type, rms_of(tensor))
