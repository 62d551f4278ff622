"""Scores the logits of a real model against the references of tests/fixtures/real."""

from pathlib import Path

import numpy as np
from program import FIXTURES

REAL = FIXTURES / "real"


def score(name: str, logits: Path) -> tuple[float, float]:
    """The mean KL divergence and the perplexity of a file from `moraine logits`, which is then removed."""
    ours = np.load(logits).astype(np.float64)
    logits.unlink()
    ours -= ours.max(axis=1, keepdims=True)
    ours -= np.log(np.exp(ours).sum(axis=1, keepdims=True))

    def with_rest(logprobs: np.ndarray) -> np.ndarray:
        """All tokens outside the reference's likeliest count as one more outcome."""
        top = np.exp(logprobs.astype(np.float64))
        return np.column_stack([top, np.maximum(1 - top.sum(axis=1), 1e-12)])

    p = with_rest(np.load(REAL / f"{name}.top_logprobs.npy"))
    q = with_rest(np.take_along_axis(ours, np.load(REAL / f"{name}.top_ids.npy"), axis=1))
    following = np.load(REAL / f"{name}.tokens.npy")[1:]
    surprise = -ours[np.arange(len(following)), following].mean()
    return float((p * np.log(p / q)).sum(axis=1).mean()), float(np.exp(surprise))
