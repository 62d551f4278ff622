"""Tensors, and their values in each format."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

# For each type: (ggml id, values per block, bytes per block, RMS of random codes at scale 1)
TYPES = {
    "F32": (0, 1, 4, 1.0), "F16": (1, 1, 2, 1.0), "BF16": (30, 1, 2, 1.0),
    "Q8_0": (8, 32, 34, 73.9), "Q4_K": (12, 256, 144, 258.0), "Q5_K": (13, 256, 176, 527.0),
    "Q6_K": (14, 256, 210, 1366.0), "IQ2_XXS": (16, 256, 66, 53.4), "IQ2_XS": (17, 256, 74, 55.9),
    "IQ3_XXS": (18, 256, 98, 142.0), "IQ4_NL": (20, 32, 18, 67.5), "IQ3_S": (21, 256, 110, 140.0),
    "IQ2_S": (22, 256, 82, 56.4), "IQ4_XS": (23, 256, 136, 1246.0), "Q2_0": (42, 64, 18, 1.22),
    "Q4_0": (2, 32, 18, 4.64), "MXFP4": (39, 32, 17, 2.93), "NVFP4": (40, 64, 36, 434.0),
    "TQK6": (145, 128, 26, 1.0), "TQK7": (146, 128, 30, 1.0),
}  # fmt: skip


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]
    type: str
    content: Callable[[], np.ndarray] | None = None  # None: random.

    @property
    def size(self) -> int:
        _, values, block_bytes, _ = TYPES[self.type]
        return math.prod(self.shape) // values * block_bytes


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def half_bytes(values: np.ndarray | float) -> np.ndarray:
    return np.asarray(values, np.float16)[..., None].view(np.uint8)


def encode_floats(values: np.ndarray, type_: str) -> np.ndarray:
    values = values.astype(np.float32)
    if type_ == "BF16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16) if type_ == "F16" else values


def encode_q8_0(values: np.ndarray, scale: float) -> np.ndarray:
    codes = np.clip(np.rint(values.reshape(-1, 32) / scale), -127, 127).astype(np.int8)
    return np.hstack([np.broadcast_to(half_bytes(scale), (len(codes), 2)), codes.view(np.uint8)])


def encode_signs(signs: np.ndarray, magnitude: float, type_: str) -> np.ndarray:
    """Blocks of Q5_K, Q6_K or Q8_0 that hold `magnitude` times each of -1, 0, 1."""
    count, step = signs.size // 256, magnitude / 15
    if type_ == "Q8_0":
        return encode_q8_0(signs * np.float32(magnitude), step)
    if type_ == "Q5_K":
        q: np.ndarray = (signs * 15 + 16).astype(np.uint8).reshape(count, 8, 32)
        head = np.concatenate([half_bytes(step), half_bytes(16 * step), np.array([1] * 8 + [17] * 4, np.uint8)])
        high = np.bitwise_or.reduce([(q[:, i] >> 4) << i for i in range(8)])
        low = (q[:, 0::2] & 15) | (q[:, 1::2] << 4)
        return np.hstack([np.broadcast_to(head, (count, 16)), high, low.reshape(count, 128)])
    q = (signs * 15 + 32).astype(np.uint8).reshape(count, 2, 4, 32)
    low = (q[:, :, :2] & 15) | (q[:, :, 2:] << 4)
    high = np.bitwise_or.reduce([(q[:, :, i] >> 4) << 2 * i for i in range(4)])
    tail = np.broadcast_to(np.concatenate([np.ones(16, np.uint8), half_bytes(step)]), (count, 18))
    return np.hstack([low.reshape(count, 128), high.reshape(count, 64), tail])


def random_blocks(rng: np.random.Generator, count: int, type_: str, rms: float) -> Iterator[np.ndarray]:
    """`count` values. NVFP4 ignores `rms`, since its tensors have scales of their own."""
    _, values, block_bytes, code_rms = TYPES[type_]
    if values == 1:
        yield encode_floats(rms * rng.standard_normal(count, np.float32), type_)
        return
    blocks = count // values
    pool_blocks = min(blocks, (8 << 20) // block_bytes | 1)  # Large tensors repeat 8 MiB.
    pool = rng.integers(0, 256, (pool_blocks, block_bytes), np.uint8)
    scale = rms / code_rms * rng.uniform(0.8, 1.2, pool_blocks) * rng.choice((-1, 1), pool_blocks)
    if type_ == "MXFP4":
        pool[:, 0] = np.rint(127 + np.log2(abs(scale)))
    elif type_ == "NVFP4":
        pool[:, :4] = 0x68 + pool[:, :4] % 16  # From 64 to 240.
    else:
        at = 208 if type_ == "Q6_K" else 0
        pool[:, at : at + 2] = half_bytes(scale)
    if type_ in ("Q4_K", "Q5_K"):
        pool[:, 2:4] = half_bytes(scale * (7.5 if type_ == "Q4_K" else 15.5))
    for start in range(0, blocks, pool_blocks):
        yield pool[: blocks - start]
