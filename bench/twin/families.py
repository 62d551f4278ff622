"""gpt-oss, Gemma 4 and Qwen3-Coder-Next. Their routing is not fitted: the routers see Flash-Next's inputs."""

import math
from collections.abc import Callable

import numpy as np

from twin.counting import Counting
from twin.formats import Tensor
from twin.weights import constant, router_gains

Twin = tuple[dict[str, object], list[Tensor]]


def in_layer(layer: int, table: dict[str, tuple[str, tuple[int, ...]]]) -> list[Tensor]:
    """A name without an ending is that of weights."""
    names = {name: name if "." in name or name == "ssm_a" else name + ".weight" for name in table}
    return [Tensor(f"blk.{layer}.{names[name]}", shape, type_) for name, (type_, shape) in table.items()]


def gpt_oss(layers: int) -> Twin:
    """ggml-org's file of gpt-oss-120b."""
    width, experts = 2880, 128
    counting = Counting(201_088, 199_998, width, 640)
    matrices = {
        "attn_q": ("Q8_0", (width, 4096)), "attn_k": ("Q8_0", (width, 512)), "attn_v": ("Q8_0", (width, 512)),
        "attn_output": ("Q8_0", (4096, width)), "ffn_gate_inp": ("F32", (width, experts)),
    } | {f"ffn_{part}_exps": ("MXFP4", (width, width, experts)) for part in ("gate", "up", "down")}  # fmt: skip
    table = matrices | {f"{name}.bias": ("F32", shape[1:]) for name, (_, shape) in matrices.items()}
    tensors = [*counting.tensors("Q8_0"), Tensor("output_norm.weight", (width,), "F32")]
    for layer in range(layers):
        tensors += in_layer(layer, table | {"attn_norm": ("F32", (width,)), "attn_sinks": ("F32", (64,))})
        tensors.append(router_gains(f"blk.{layer}.post_attention_norm.weight", width))
    model: dict[str, object] = {
        "block_count": layers, "context_length": 131072, "embedding_length": width, "feed_forward_length": width,
        "attention.head_count": 64, "attention.head_count_kv": 8, "attention.key_length": 64,
        "attention.value_length": 64, "attention.sliding_window": 128, "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 150000.0, "rope.scaling.type": "yarn", "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096, "expert_count": experts, "expert_used_count": 4,
        "expert_feed_forward_length": width,
    }  # fmt: skip
    return counting.metadata("gpt-oss", model), tensors


def gemma4(layers: int) -> Twin:
    """Google's Q4_0 file of 26B-A4B. There the embedding is the head too, but such a model could not count."""
    width, dense, narrow, experts = 2816, 2112, 704, 128
    counting = Counting(262_144, 261_888, width, 640, embedding_scale=math.sqrt(width))
    slides = np.arange(layers) % 6 != 5
    turning = np.where(np.arange(256) < 64, 1, 1e30).astype(np.float32)
    tensors = [*counting.tensors("Q6_K"), Tensor("output_norm.weight", (width,), "F32")]
    tensors += [] if slides.all() else [Tensor("rope_freqs.weight", (256,), "F32", lambda: turning)]
    norms = "attn_norm post_attention_norm ffn_norm post_ffw_norm pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2"
    for layer in range(layers):
        size, kv_heads = (256, 8) if slides[layer] else (512, 2)
        table: dict[str, tuple[str, tuple[int, ...]]] = {
            "attn_q": ("Q4_0", (width, 16 * size)), "attn_k": ("Q4_0", (width, kv_heads * size)),
            "attn_output": ("Q4_0", (16 * size, width)), "attn_k_norm": ("F32", (size,)),
            "ffn_gate": ("Q4_0", (width, dense)), "ffn_up": ("Q4_0", (width, dense)),
            "ffn_down": ("Q4_0", (dense, width)), "ffn_gate_inp": ("F32", (width, experts)),
            "ffn_gate_up_exps": ("Q4_0", (width, 2 * narrow, experts)),
            "ffn_down_exps": ("Q4_0", (narrow, width, experts)),
        }  # fmt: skip
        table |= {name: ("F32", (width,)) for name in norms.split()}
        tensors += in_layer(layer, table | ({"attn_v": table["attn_k"]} if slides[layer] else {}))
        # The model does not scale its scores down, but does so to its routers' input.
        tensors += [
            constant(f"blk.{layer}.attn_q_norm.weight", size, 1 / math.sqrt(size)),
            router_gains(f"blk.{layer}.ffn_gate_inp.scale", width, size=math.sqrt(width)),
            constant(f"blk.{layer}.ffn_down_exps.scale", experts, 1),
            constant(f"blk.{layer}.layer_output_scale.weight", 1, 1),
        ]
    model: dict[str, object] = {
        "block_count": layers, "context_length": 262144, "embedding_length": width, "feed_forward_length": dense,
        "attention.head_count": 16, "attention.head_count_kv": np.where(slides, 8, 2).astype(np.int32),
        "attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": slides, "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0, "final_logit_softcapping": 30.0,
        "expert_count": experts, "expert_used_count": 8,
        "expert_feed_forward_length": narrow,
    }  # fmt: skip
    sizes = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    model |= {f"{key}_swa": 256 for key in sizes} | {"rope.freq_base_swa": 1e4}
    if not slides.all():
        model |= dict.fromkeys(sizes, 512) | {"rope.freq_base": 1e6}
    return counting.metadata("gemma4", model), tensors


def qwen3next(layers: int) -> Twin:
    """Unsloth's Q4_K_M file of Qwen3-Coder-Next. Of its types, only the first layer's are known. Which layers get more
    bits follows llama.cpp's rule for that size."""
    width, narrow, experts = 2048, 512, 512
    counting = Counting(151_936, 151_643, width, 512)
    tensors = [*counting.tensors("Q6_K"), Tensor("output_norm.weight", (width,), "F32")]
    for layer in range(layers):
        finer = "Q6_K" if layer < 6 or layer >= 42 or layer % 3 == 2 else "Q4_K"
        table: dict[str, tuple[str, tuple[int, ...]]] = {
            "attn_q": ("Q4_K", (width, 8192)), "attn_k": ("Q4_K", (width, 512)), "attn_v": (finer, (width, 512)),
            "attn_output": ("Q4_K", (4096, width)), "attn_q_norm": ("F32", (256,)), "attn_k_norm": ("F32", (256,)),
        } if layer % 4 == 3 else {
            "attn_qkv": ("Q5_K", (width, 8192)), "attn_gate": ("Q4_K", (width, 4096)), "ssm_ba": ("Q4_K", (width, 64)),
            "ssm_out": ("Q4_K", (4096, width)), "ssm_conv1d": ("F32", (4, 8192)), "ssm_a": ("F32", (32,)),
            "ssm_dt.bias": ("F32", (32,)), "ssm_norm": ("F32", (128,)),
        }  # fmt: skip
        table |= {
            "attn_norm": ("F32", (width,)), "ffn_gate_inp": ("F32", (width, experts)),
            "ffn_gate_exps": ("Q4_K", (width, narrow, experts)), "ffn_up_exps": ("Q4_K", (width, narrow, experts)),
            "ffn_down_exps": (finer, (narrow, width, experts)), "ffn_gate_inp_shexp": ("F32", (width,)),
            "ffn_gate_shexp": ("MXFP4", (width, narrow)), "ffn_up_shexp": ("MXFP4", (width, narrow)),
            "ffn_down_shexp": (finer, (narrow, width)),
        }  # fmt: skip
        tensors += [*in_layer(layer, table), router_gains(f"blk.{layer}.post_attention_norm.weight", width)]
    model: dict[str, object] = {
        "block_count": layers, "context_length": 262144, "embedding_length": width, "feed_forward_length": 5120,
        "full_attention_interval": 4, "attention.head_count": 16, "attention.head_count_kv": 2,
        "attention.key_length": 256, "attention.value_length": 256, "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 64, "rope.freq_base": 5e6, "ssm.conv_kernel": 4, "ssm.state_size": 128,
        "ssm.group_count": 16, "ssm.time_step_rank": 32, "ssm.inner_size": 4096, "expert_count": experts,
        "expert_used_count": 10, "expert_feed_forward_length": narrow, "expert_shared_feed_forward_length": narrow,
    }  # fmt: skip
    return counting.metadata("qwen3next", model), tensors


# Each with its number of layers.
FAMILIES: dict[str, tuple[Callable[[int], Twin], int]] = {
    "gpt-oss-120b": (gpt_oss, 36),
    "gemma-4-26b": (gemma4, 30),
    "qwen3-coder-next": (qwen3next, 48),
}
