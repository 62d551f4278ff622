#!/usr/bin/env python3
"""Write a full-size stand-in for Flash-Next's picture encoder.

It has the published BF16 file's shapes and types, and random weights. A twin in the same folder finds it by itself,
unless it gets --mmproj none.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import numpy as np
from twin.formats import Tensor, encode_floats, generator
from twin.gguf_file import write_gguf
from twin.weights import RESIDUAL_RMS

TOWER, HEADS, HIDDEN, PATCH, TABLE, WINDOW = 1152, 16, 4304, 16, 48, 2


def normal(name: str, shape: tuple[int, ...], type_: str, deviation: float, mean: float = 0) -> Tensor:
    def content(count: int) -> np.ndarray:
        return encode_floats(mean + deviation * generator(name).standard_normal(count, np.float32), type_)

    return Tensor(name, shape, type_, partial(content, math.prod(shape)))


def matrix(name: str, columns: int, rows: int, gain: float = 1) -> list[Tensor]:
    weight = normal(f"{name}.weight", (columns, rows), "BF16", gain / math.sqrt(columns))
    return [weight, normal(f"{name}.bias", (rows,), "F32", 0.02)]


def norm(name: str) -> list[Tensor]:
    return [normal(f"{name}.weight", (TOWER,), "F32", 0.05, 1), normal(f"{name}.bias", (TOWER,), "F32", 0.02)]


def tensors(blocks: int, width: int) -> list[Tensor]:
    found = [normal(f"v.patch_embd.weight{frame}", (PATCH, PATCH, 3, TOWER), "F32", 0.04) for frame in ("", ".1")]
    found.append(normal("v.patch_embd.bias", (TOWER,), "F32", 0.02))
    found.append(normal("v.position_embd.weight", (TOWER, TABLE**2), "F32", 0.5))
    for block in (f"v.blk.{number}" for number in range(blocks)):
        found += norm(f"{block}.ln1") + matrix(f"{block}.attn_qkv", TOWER, 3 * TOWER)
        found += matrix(f"{block}.attn_out", TOWER, TOWER, 0.2) + norm(f"{block}.ln2")
        found += matrix(f"{block}.ffn_up", TOWER, HIDDEN) + matrix(f"{block}.ffn_down", HIDDEN, TOWER, 0.2)
    joined = WINDOW**2 * TOWER
    # Its rows are about as large as the twin's embeddings.
    return (
        found + norm("v.post_ln") + matrix("mm.0", joined, joined) + matrix("mm.2", joined, width, 1.5 * RESIDUAL_RMS)
    )


def metadata(blocks: int, width: int) -> dict[str, object]:
    vision = {
        "embedding_length": TOWER, "block_count": blocks, "attention.head_count": HEADS,
        "feed_forward_length": HIDDEN, "projection_dim": width, "patch_size": PATCH, "spatial_merge_size": WINDOW,
        "attention.layer_norm_epsilon": 1e-6, "image_size": TABLE * PATCH,
        "image_mean": np.full(3, 0.5, np.float32), "image_std": np.full(3, 0.5, np.float32),
        "is_deepstack_layers": np.zeros(blocks, np.bool_),
    }  # fmt: skip
    general = {
        "general.architecture": "clip", "general.type": "mmproj", "general.name": "twin",
        "clip.projector_type": "qwen3vl_merger", "clip.has_vision_encoder": True, "clip.use_gelu": True,
    }  # fmt: skip
    return general | {f"clip.vision.{key}": value for key, value in vision.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--blocks", type=int, choices=range(1, 28), default=27, metavar="1..27")
    parser.add_argument("--width", type=int, default=2560, help="the model's embedding length")
    parser.add_argument("--hollow", action="store_true", help="the header only, in a sparse file: for planning")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    sizes = args.blocks, args.width
    write_gguf(args.folder / "mmproj-twin-BF16.gguf", metadata(*sizes), tensors(*sizes), args.hollow)


if __name__ == "__main__":
    main()
