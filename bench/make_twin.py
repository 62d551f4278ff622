#!/usr/bin/env python3
"""Write the twin: a full-size stand-in for a published Qwen3.8-Flash-Next GGUF.

It has the published file's shapes and per-tensor types, random weights, and routing fitted to
the real model's. The answer to token i is token i + 1. Needs numpy and scipy.
"""

import argparse
import csv
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.signal import lfilter  # type: ignore[import-untyped, import-not-found, unused-ignore]

DATA = Path(__file__).resolve().parent / "data"
VOCAB, ORDINARY, WIDTH = 248_320, 248_044, 2560
CONTEXT_DIMS, KEY_DIMS = 1280, 640  # An embedding is: context, key seen by all, key hidden from drafts.
RESIDUAL_RMS = 32.0  # Keeps the f16 block scales of the small output projections normal.
TOP_LOGIT = 30.0
HARD_SHARE = 0.3  # Tokens whose successor the draft head gets wrong.
# Shares of router-logit variance, with correlation lengths in tokens; fitted to the real model's routing on code.
CONSTANT_SHARE, KEY_SHARE = 0.064, 0.19
DRIFTS = ((0.372, 1500.0), (0.095, 10.8), (0.279, 2.8))
# Of the routers' inputs in neighbouring layers. A router then finds 43% of its picks from the input of the layer
# before, where Strata reports about half for the real model.
LAYER_CORRELATION = 0.8

# For each type: (ggml id, values per block, bytes per block, RMS of random codes at scale 1)
TYPES = {
    "F32": (0, 1, 4, 1.0), "F16": (1, 1, 2, 1.0), "BF16": (30, 1, 2, 1.0),
    "Q8_0": (8, 32, 34, 73.9), "Q4_K": (12, 256, 144, 258.0), "Q5_K": (13, 256, 176, 527.0),
    "Q6_K": (14, 256, 210, 1366.0), "IQ2_XXS": (16, 256, 66, 53.4), "IQ2_XS": (17, 256, 74, 55.9),
    "IQ3_XXS": (18, 256, 98, 142.0), "IQ4_NL": (20, 32, 18, 67.5), "IQ3_S": (21, 256, 110, 140.0),
    "IQ2_S": (22, 256, 82, 56.4), "IQ4_XS": (23, 256, 136, 1246.0), "Q2_0": (42, 64, 18, 1.22),
}  # fmt: skip
# Output RMS for unit input, where not 1. Each block adds about 2% to the residual.
GAINS = {
    "ssm_out": 0.04 * RESIDUAL_RMS, "attn_output": 0.1 * RESIDUAL_RMS,
    "ffn_down_exps": 0.08 * RESIDUAL_RMS, "ffn_down_shexp": 0.04 * RESIDUAL_RMS,
    "ple_value": 0.04 * RESIDUAL_RMS, "per_layer_token_embd": math.sqrt(160),
    "ffn_gate_exps": 2.0, "ffn_up_exps": 2.0, "ffn_gate_shexp": 2.0, "ffn_up_shexp": 2.0,
    "ffn_gate_inp": 2.0,
}  # fmt: skip
SPECIAL = {
    248044: "<|endoftext|>", 248045: "<|im_start|>", 248046: "<|im_end|>",
    248053: "<|vision_start|>", 248054: "<|vision_end|>", 248056: "<|image_pad|>",
    248058: "<tool_call>", 248059: "</tool_call>", 248066: "<tool_response>",
    248067: "</tool_response>", 248068: "<think>", 248069: "</think>",
}  # fmt: skip
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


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
    """Blocks of Q5_K or Q6_K that hold `magnitude` times each of -1, 0, 1."""
    count, step = signs.size // 256, magnitude / 15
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


def drifted_signs(layer: int) -> np.ndarray:
    """The residual hardly changes, so this makes each layer see it otherwise. Its own routing is none the worse."""
    flips = generator("drift").random((layer + 1, WIDTH)) < (1 - LAYER_CORRELATION) / 2
    return np.where(flips.sum(axis=0) % 2 == 0, 1, -1)


def random_content(tensor: Tensor) -> Iterator[np.ndarray]:
    rng, count = generator(tensor.name), math.prod(tensor.shape)
    role = tensor.name.removesuffix(".weight").removesuffix(".bias").rsplit(".", 1)[-1]
    gain = 0.2 if "hc_" in role and role.endswith("_up") else GAINS.get(role, 1.0)
    rms = gain / math.sqrt(tensor.shape[0])
    _, values, block_bytes, code_rms = TYPES[tensor.type]
    if role == "hc_ffn_norm":
        signs = np.tile(drifted_signs(int(tensor.name.split(".")[1])), count // WIDTH)
        yield encode_floats(signs * (1 + 0.05 * rng.standard_normal(count)), tensor.type)
    elif "norm" in role:
        yield encode_floats(1 + 0.05 * rng.standard_normal(count), tensor.type)
    elif role == "ssm_a":
        yield encode_floats(-np.exp(rng.uniform(-5, 0, count)), tensor.type)
    elif values == 1:
        yield encode_floats(rms * rng.standard_normal(count, np.float32), tensor.type)
    else:
        blocks = count // values
        pool_blocks = min(blocks, (8 << 20) // block_bytes | 1)  # Large tensors repeat 8 MiB.
        pool = rng.integers(0, 256, (pool_blocks, block_bytes), np.uint8)
        scale = rms / code_rms * rng.uniform(0.8, 1.2, pool_blocks) * rng.choice((-1, 1), pool_blocks)
        at = 208 if tensor.type == "Q6_K" else 0
        pool[:, at : at + 2] = half_bytes(scale)
        if tensor.type in ("Q4_K", "Q5_K"):
            pool[:, 2:4] = half_bytes(scale * (7.5 if tensor.type == "Q4_K" else 15.5))
        for start in range(0, blocks, pool_blocks):
            yield pool[: blocks - start]


@cache
def keys() -> np.ndarray:
    """Row i is the sign pattern that makes the head choose token i."""
    return generator("keys").integers(0, 2, (VOCAB, KEY_DIMS), np.int8) * 2 - 1


@cache
def embedding() -> np.ndarray:
    rng = generator("embedding")
    following = (np.arange(VOCAB) + 1) % ORDINARY
    hard = rng.random(VOCAB) < HARD_SHARE
    decoy_strength = np.where(hard, rng.uniform(0.25, 0.55, VOCAB), 0).astype(np.float32)[:, None]
    key_strength = np.sqrt(1 - decoy_strength**2)
    decoy = rng.integers(0, ORDINARY, VOCAB)
    all_keys, blocks = keys(), np.empty((VOCAB, WIDTH // 32, 34), np.uint8)

    def fill(block: int) -> None:
        start = block * 32
        if start < CONTEXT_DIMS:
            local = generator(f"context {block}")
            x = math.sqrt(CONSTANT_SHARE) * local.choice((-1.0, 1.0), (32, 1))
            for share, length in DRIFTS:
                keep, noise = math.exp(-1 / length), local.standard_normal((32, VOCAB), np.float32)
                drift, _ = lfilter([math.sqrt(1 - keep**2)], [1, -keep], noise, zi=keep * noise[:, -1:])
                x = x + math.sqrt(share) * drift
            x = x.T * math.sqrt(WIDTH / CONTEXT_DIMS)
        else:
            hidden, at = divmod(start - CONTEXT_DIMS, KEY_DIMS)
            columns = all_keys[:, at : at + 32]
            key = columns[following] * key_strength
            x = key * hard[:, None] if hidden else np.where(hard[:, None], columns[decoy] * decoy_strength, key)
            x = x * math.sqrt(KEY_SHARE * WIDTH / KEY_DIMS)
        blocks[:, block] = encode_q8_0(x * RESIDUAL_RMS, RESIDUAL_RMS * 6 / 127)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(WIDTH // 32)))
    return blocks


@cache
def head(type_: str) -> np.ndarray:
    magnitude = TOP_LOGIT / (0.5 * math.sqrt(KEY_SHARE * WIDTH * KEY_DIMS))  # The last gate halves x.
    parts = (np.hstack([np.zeros((len(k), CONTEXT_DIMS), np.int8), k, k]) for k in np.array_split(keys(), 64))
    return np.vstack([encode_signs(part, magnitude, type_) for part in parts])


def published_tensors(size: str) -> list[Tensor]:
    lines = (DATA / f"tensors-gsq-rco-{size}.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return [Tensor(r["name"], tuple(map(int, r["shape"].split("x"))), r["type"]) for r in rows]


def draft_tensors(published: list[Tensor], layer: int) -> list[Tensor]:
    """A Q8_0 draft head, with copies of the embedding and head, that passes on the visible key."""
    tensors = [t for t in published if t.name in ("token_embd.weight", "output.weight")]
    for t in published:
        if t.name.startswith(("blk.3.", "output_hc_")):
            name = t.name.removeprefix("blk.3.").replace("output_hc_", "nextn.hc_head_")
            kept = t.type == "F32" or "indexer" in name
            type_ = t.type if kept else "F32" if "gate_inp" in name else "Q8_0"
            tensors.append(Tensor(f"blk.{layer}.{name}", t.shape, type_))
    visible = (np.arange(WIDTH) < CONTEXT_DIMS + KEY_DIMS).astype(np.float32)
    identity = encode_q8_0(np.eye(WIDTH, 2 * WIDTH, dtype=np.float32) * RESIDUAL_RMS, 0.5)
    return tensors + [
        Tensor(f"blk.{layer}.nextn.enorm.weight", (WIDTH,), "F32", lambda: visible),
        Tensor(f"blk.{layer}.nextn.hnorm.weight", (4 * WIDTH,), "F32"),
        Tensor(f"blk.{layer}.nextn.eh_proj.weight", (2 * WIDTH, WIDTH), "Q8_0", lambda: identity),
    ]


def tokenizer_metadata() -> dict[str, object]:
    """Bytes, then words that spell their own id (" t1234"), then the real special tokens."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(c) for c in plain] + [chr(256 + i) for i in range(68)] + ["Ġt"]
    tokens += [f"Ġt{i}" for i in range(len(tokens), ORDINARY)]
    tokens += [SPECIAL.get(i, f"[PAD{i}]") for i in range(ORDINARY, VOCAB)]
    kinds = [1] * ORDINARY + [3 if t[:2] == "<|" else 4 if t[0] == "<" else 5 for t in tokens[ORDINARY:]]
    return {
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen35", "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": np.array(kinds, np.int32), "tokenizer.ggml.merges": ["Ġ t"],
        "tokenizer.ggml.eos_token_id": 248046, "tokenizer.ggml.bos_token_id": 248044,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }  # fmt: skip


def model_metadata(layers: int, head_rows: np.ndarray, draft: bool) -> dict[str, object]:
    ratios = [4 if layer % 4 == 3 else 0 for layer in range(layers)] + [4] * draft
    model = {
        "block_count": len(ratios), "context_length": 262144, "embedding_length": WIDTH,
        "full_attention_interval": 4, "attention.head_count": 24, "attention.head_count_kv": 2,
        "attention.key_length": 256, "attention.value_length": 256,
        "attention.layer_norm_rms_epsilon": 1e-6, "rope.dimension_count": 64, "rope.freq_base": 1e7,
        "rope.dimension_sections": np.array([11, 11, 10, 0], np.int32), "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 128, "attention.indexer.top_k": 2048,
        "attention.compress_ratios": np.array(ratios, np.int32), "ssm.conv_kernel": 4, "ssm.state_size": 128,
        "ssm.group_count": 16, "ssm.time_step_rank": 48, "ssm.inner_size": 6144, "expert_count": 512,
        "expert_used_count": 10, "expert_feed_forward_length": 640,
        "expert_shared_feed_forward_length": 640, "hyper_connection.count": 4,
        "hyper_connection.low_rank": 320,
    }  # fmt: skip
    model |= {"nextn_predict_layers": 1} if draft else {
        "ple.layers": np.array([1], np.int32), "ple.ngram_size": 3, "ple.heads_per_ngram": 8, "ple.conv_kernel": 4,
        "embedding_length_per_layer_input": 160, "ple.eos_token_id": 248044, "ple.image_token_id": 248056,
        "ple.layer_multipliers": np.array([23703573157769, 20109073645365, 8052911324071], np.uint64),
        "ple.head_vocab_sizes": head_rows, "ple.head_offsets": np.cumsum(head_rows) - head_rows,
    }  # fmt: skip
    general = {"general.architecture": "qwen4exp", "general.name": "twin"}
    return general | {f"qwen4exp.{k}": v for k, v in model.items()} | tokenizer_metadata()


def text(value: str) -> bytes:
    data = value.encode()
    return struct.pack("<Q", len(data)) + data


def typed(value: object) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    array = np.asarray(value, {bool: np.bool_, int: np.uint32, float: np.float32}.get(type(value)))
    code = {"uint16": 2, "uint32": 4, "int32": 5, "float32": 6, "bool": 7, "uint64": 10}[array.dtype.name]
    return (struct.pack("<IIQ", 9, code, array.size) if array.ndim else struct.pack("<I", code)) + array.tobytes()


def write_gguf(path: Path, metadata: dict[str, object], tensors: list[Tensor], hollow: bool) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(text(key) + typed(value) for key, value in metadata.items())
    offsets, entries = [0], []
    for t in tensors:
        layout = f"<I{len(t.shape)}QIQ"
        entries.append(text(t.name) + struct.pack(layout, len(t.shape), *t.shape, TYPES[t.type][0], offsets[-1]))
        offsets.append(offsets[-1] + t.size + -t.size % 32)
    header += b"".join(entries)
    header += bytes(-len(header) % 32)
    path.write_bytes(header)
    os.truncate(path, len(header) + offsets[-1])

    def write(tensor: Tensor, offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(len(header) + offset)
            parts = [tensor.content()] if tensor.content else random_content(tensor)
            if sum(file.write(np.ascontiguousarray(part)) for part in parts) != tensor.size:
                raise RuntimeError(f"{tensor.name} has the wrong size")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, [] if hollow else tensors, offsets))
    print(f"{path}  {path.stat().st_size / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", choices=("IQ3_XXS", "IQ3_S"), default="IQ3_XXS")
    parser.add_argument("--layers", type=int, choices=range(4, 49, 4), default=48)
    parser.add_argument("--table-share", type=float, default=0.1, help="of the 28.8 GB n-gram table")
    parser.add_argument("--hollow", action="store_true", help="headers only, in sparse files: for planning")
    args = parser.parse_args()

    published = published_tensors(args.size)
    tensors = [t for t in published if t.name[:4] != "blk." or int(t.name.split(".")[1]) < args.layers]
    by_name = {t.name: t for t in tensors}
    by_name["token_embd.weight"].type, by_name["token_embd.weight"].content = "Q8_0", embedding
    by_name["output.weight"].content = lambda: head(by_name["output.weight"].type)
    extra = np.array([3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171], np.uint64)
    head_rows = extra + np.uint64(20_000_000 * args.table_share)
    table = by_name["per_layer_token_embd.weight"]
    table.shape = (160, -(-int(head_rows.sum()) // 128) * 128)

    def split(number: int) -> dict[str, object]:
        return {
            "split.no": np.uint16(number),
            "split.count": np.uint16(2),
            "split.tensors.count": np.int32(len(tensors)),
        }

    keys()
    args.folder.mkdir(parents=True, exist_ok=True)
    stem = args.folder / f"twin-{args.size}"
    first = model_metadata(args.layers, head_rows, draft=False) | split(0)
    write_gguf(Path(f"{stem}-00001-of-00002.gguf"), first, [t for t in tensors if t is not table], args.hollow)
    write_gguf(Path(f"{stem}-00002-of-00002.gguf"), split(1), [table], args.hollow)
    draft = model_metadata(args.layers, head_rows, draft=True)
    write_gguf(args.folder / "mtp-twin-Q8_0.gguf", draft, draft_tensors(published, args.layers), args.hollow)


if __name__ == "__main__":
    main()
