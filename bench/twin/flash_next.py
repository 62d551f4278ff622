"""Qwen3.8-Flash-Next, with its draft head. Its routing is fitted to the real model's."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from twin.counting import Counting
from twin.formats import TYPES, Tensor, encode_q8_0, generator
from twin.gguf_file import write_gguf
from twin.weights import RESIDUAL_RMS, constant, rms_of, role_of, router_gains

DATA = Path(__file__).resolve().parents[1] / "data"
SIZES = ("IQ3_XXS", "IQ3_S", "NVFP4", "Gyro-S")
WIDTH = 2560
SPECIAL = {
    248053: "<|vision_start|>", 248054: "<|vision_end|>", 248056: "<|image_pad|>",
    248058: "<tool_call>", 248059: "</tool_call>", 248066: "<tool_response>",
    248067: "</tool_response>", 248068: "<think>", 248069: "</think>",
}  # fmt: skip
COUNTING = Counting(248_320, 248_044, WIDTH, 640, hard_share=0.3, last_gate=0.5, more_specials=SPECIAL)


def drifting(tensor: Tensor) -> Tensor:
    return router_gains(tensor.name, WIDTH, 4) if role_of(tensor) == "hc_ffn_norm" else tensor


def published_tensors(size: str) -> list[Tensor]:
    lines = (DATA / f"tensors-gsq-rco-{size}.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return [drifting(Tensor(r["name"], tuple(map(int, r["shape"].split("x"))), r["type"])) for r in rows]


def type_in(size: str, tensor: Tensor) -> str:
    """For a size of which no list of tensors is published, but only the types of each kind."""
    role = role_of(tensor)
    if role.endswith("_exps"):
        return "NVFP4" if size == "NVFP4" else "TQK7" if "down" in role else "TQK6"
    if len(tensor.shape) == 1 or min(tensor.shape) < 64 or role == "ffn_gate_inp" or "indexer" in tensor.name:
        return tensor.type
    if size == "NVFP4":
        return "Q8_0"
    if role == "per_layer_token_embd" or role.startswith("output_hc_"):
        return "IQ4_NL"
    if role.startswith("hc_") or tensor.shape[0] % 256 != 0:
        return "Q8_0"
    return "Q6_K" if role in ("output", "attn_qkv", "attn_v") else "Q5_K"


def expert_scales(weights: Tensor) -> Tensor:
    return constant(weights.name.replace(".weight", ".scale"), weights.shape[2], rms_of(weights) / TYPES["NVFP4"][3])


def gyro_metadata(experts: list[Tensor]) -> dict[str, object]:
    rotation = {
        "version": 1, "block_size": 128, "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension", "sign_mode": "explicit", "sign_widths": np.array([640, WIDTH], np.int32),
        "sign_values": generator("rotation").choice(np.array([-1, 1], np.int32), 640 + WIDTH),
        "weight_names": [t.name for t in experts],
    }  # fmt: skip
    return {"agention.trellis.state_bits": 15} | {f"prism.hadamard.{key}": value for key, value in rotation.items()}


def draft_tensors(published: list[Tensor], layer: int) -> list[Tensor]:
    """A Q8_0 draft head, with copies of the embedding and head, that passes on the visible key."""
    tensors = [t for t in published if t.name in ("token_embd.weight", "output.weight")]
    for t in published:
        if t.name.startswith(("blk.3.", "output_hc_")):
            name = t.name.removeprefix("blk.3.").replace("output_hc_", "nextn.hc_head_")
            kept = t.type == "F32" or "indexer" in name
            type_ = t.type if kept else "F32" if "gate_inp" in name else "Q8_0"
            tensors.append(drifting(Tensor(f"blk.{layer}.{name}", t.shape, type_)))
    visible = (np.arange(WIDTH) < WIDTH - COUNTING.key_dims).astype(np.float32)
    identity = encode_q8_0(np.eye(WIDTH, 2 * WIDTH, dtype=np.float32) * RESIDUAL_RMS, 0.5)
    return tensors + [
        Tensor(f"blk.{layer}.nextn.enorm.weight", (WIDTH,), "F32", lambda: visible),
        Tensor(f"blk.{layer}.nextn.hnorm.weight", (4 * WIDTH,), "F32"),
        Tensor(f"blk.{layer}.nextn.eh_proj.weight", (2 * WIDTH, WIDTH), "Q8_0", lambda: identity),
    ]


def model_metadata(layers: int, head_rows: np.ndarray, draft: bool) -> dict[str, object]:
    ratios = [4 if layer % 4 == 3 else 0 for layer in range(layers)] + [4] * draft
    model: dict[str, object] = {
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
    return COUNTING.metadata("qwen4exp", model)


def write_flash_next(folder: Path, size: str, layers: int, table_share: float, hollow: bool) -> None:
    is_listed = size.startswith("IQ")
    listed = published_tensors(size if is_listed else "IQ3_S")
    if not is_listed:
        listed = [replace(t, type=type_in(size, t)) for t in listed]
    ends = {t.name: t for t in COUNTING.tensors(next(t.type for t in listed if t.name == "output.weight"))}
    published = [ends.get(t.name, t) for t in listed]
    tensors = [t for t in published if t.name[:4] != "blk." or int(t.name.split(".")[1]) < layers]
    experts = [t for t in tensors if role_of(t).endswith("_exps")]
    tensors += [expert_scales(t) for t in experts if t.type == "NVFP4"]

    extra = np.array([3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171], np.uint64)
    head_rows = extra + np.uint64(20_000_000 * table_share)
    table = next(t for t in tensors if t.name == "per_layer_token_embd.weight")
    table.shape = (160, -(-int(head_rows.sum()) // 128) * 128)

    def split(number: int) -> dict[str, object]:
        return {
            "split.no": np.uint16(number),
            "split.count": np.uint16(2),
            "split.tensors.count": np.int32(len(tensors)),
        }

    stem = folder / f"twin-{size}"
    first = model_metadata(layers, head_rows, draft=False) | split(0)
    first |= gyro_metadata(experts) if size == "Gyro-S" else {}
    write_gguf(Path(f"{stem}-00001-of-00002.gguf"), first, [t for t in tensors if t is not table], hollow)
    write_gguf(Path(f"{stem}-00002-of-00002.gguf"), split(1), [table], hollow)
    draft = model_metadata(layers, head_rows, draft=True)
    write_gguf(folder / "mtp-twin-Q8_0.gguf", draft, draft_tensors(published, layers), hollow)
