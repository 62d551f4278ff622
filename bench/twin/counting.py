"""An embedding, a head and a tokenizer with which any model counts: the answer to token i is token i + 1."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from twin.formats import Tensor, encode_q8_0, encode_signs, generator
from twin.weights import RESIDUAL_RMS

TOP_LOGIT = 30.0
# Shares of router-logit variance, with correlation lengths in tokens; fitted to Flash-Next's routing on code.
CONSTANT_SHARE, KEY_SHARE = 0.064, 0.19
DRIFTS = ((0.372, 1500.0), (0.095, 10.8), (0.279, 2.8))
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def drift(noise: np.ndarray, length: float) -> np.ndarray:
    """Each value of a row fades over `length` tokens, and noise takes its place. Rows have a multiple of 64 values."""
    keep, steps = math.exp(-1 / length), np.arange(64)
    fading = np.triu(keep ** np.abs(steps - steps[:, None])) * math.sqrt(1 - keep**2)
    runs = noise.reshape(len(noise), -1, 64) @ fading
    before = np.empty(runs.shape[:2])
    last = noise[:, -1]
    for run in range(runs.shape[1]):
        before[:, run] = last
        last = runs[:, run, -1] + keep**64 * before[:, run]
    runs += before[..., None] * keep ** (steps + 1)
    return runs.reshape(noise.shape)


@dataclass
class Counting:
    """An embedding is: context, key seen by all, key hidden from drafts."""

    vocabulary: int
    ordinary: int  # The tokens that it counts through.
    width: int
    key_dims: int
    hard_share: float = 0  # Tokens whose successor the draft head gets wrong.
    embedding_scale: float = 1  # What the model multiplies a row by.
    last_gate: float = 1  # What it multiplies the head's input by.
    more_specials: dict[int, str] = field(default_factory=dict)

    @property
    def context_dims(self) -> int:
        return self.width - 2 * self.key_dims

    def tensors(self, head_type: str) -> list[Tensor]:
        head, shape = cache(self.head), (self.width, self.vocabulary)
        _ = self.keys  # Made before the two threads that need it.
        return [
            Tensor("token_embd.weight", shape, "Q8_0", lambda: self.embedding),
            Tensor("output.weight", shape, head_type, lambda: head(head_type)),
        ]

    @cached_property
    def keys(self) -> np.ndarray:
        """Row i is the sign pattern that makes the head choose token i."""
        return generator("keys").integers(0, 2, (self.vocabulary, self.key_dims), np.int8) * 2 - 1

    @cached_property
    def embedding(self) -> np.ndarray:
        rng, count, rms = generator("embedding"), self.vocabulary, RESIDUAL_RMS / self.embedding_scale
        following = (np.arange(count) + 1) % self.ordinary
        hard = rng.random(count) < self.hard_share
        decoy_strength = np.where(hard, rng.uniform(0.25, 0.55, count), 0).astype(np.float32)[:, None]
        key_strength = np.sqrt(1 - decoy_strength**2)
        decoy = rng.integers(0, self.ordinary, count)
        all_keys, blocks = self.keys, np.empty((count, self.width // 32, 34), np.uint8)

        def fill(block: int) -> None:
            start = block * 32
            if start < self.context_dims:
                local = generator(f"context {block}")
                x = math.sqrt(CONSTANT_SHARE) * local.choice((-1.0, 1.0), (32, 1))
                for share, length in DRIFTS:
                    x = x + math.sqrt(share) * drift(local.standard_normal((32, count), np.float32), length)
                x = x.T * math.sqrt(self.width / self.context_dims)
            else:
                hidden, at = divmod(start - self.context_dims, self.key_dims)
                columns = all_keys[:, at : at + 32]
                key = columns[following] * key_strength
                x = key * hard[:, None] if hidden else np.where(hard[:, None], columns[decoy] * decoy_strength, key)
                x = x * math.sqrt(KEY_SHARE * self.width / self.key_dims)
            blocks[:, block] = encode_q8_0(x * rms, rms * 6 / 127)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, range(self.width // 32)))
        return blocks

    def head(self, type_: str) -> np.ndarray:
        magnitude = TOP_LOGIT / (self.last_gate * math.sqrt(KEY_SHARE * self.width * self.key_dims))
        parts = (
            np.hstack([np.zeros((len(k), self.context_dims), np.int8), k, k]) for k in np.array_split(self.keys, 64)
        )
        return np.vstack([encode_signs(part, magnitude, type_) for part in parts])

    def tokenizer_metadata(self) -> dict[str, object]:
        """Bytes, then words that spell their own id (" t1234"), then Qwen's special tokens."""
        special = dict(enumerate(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], self.ordinary)) | self.more_specials
        plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
        tokens = [chr(c) for c in plain] + [chr(256 + i) for i in range(68)] + ["Ġt"]
        tokens += [f"Ġt{i}" for i in range(len(tokens), self.ordinary)]
        tokens += [special.get(i, f"[PAD{i}]") for i in range(self.ordinary, self.vocabulary)]
        kinds = [1] * self.ordinary + [3 if t[:2] == "<|" else 4 if t[0] == "<" else 5 for t in tokens[self.ordinary :]]
        return {
            "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen35", "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.token_type": np.array(kinds, np.int32), "tokenizer.ggml.merges": ["Ġ t"],
            "tokenizer.ggml.eos_token_id": self.ordinary + 2, "tokenizer.ggml.bos_token_id": self.ordinary,
            "tokenizer.ggml.add_bos_token": False,
            "tokenizer.chat_template": CHAT_TEMPLATE,
        }  # fmt: skip

    def metadata(self, architecture: str, model: dict[str, object]) -> dict[str, object]:
        general = {"general.architecture": architecture, "general.name": "twin"}
        return general | {f"{architecture}.{key}": value for key, value in model.items()} | self.tokenizer_metadata()
