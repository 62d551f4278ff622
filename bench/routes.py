#!/usr/bin/env python3
"""Time llama.cpp's and Ollama's routes, and the costly fields, each on a small and a large input.

Each request is sent once before it is timed, so its prompt is cached unless the route has to score it. On a model with
few weights and a real vocabulary, the times are then the server's own. Prints tables of the least CPU time that
the server took, which other programs disturb far less than they do the clock.
"""

import argparse
import ctypes
import json
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from servers import PORT, running

Body = dict[str, Any]
CONTEXT = 8192


def words(count: int) -> str:
    """About a token each."""
    some = "the ice moves down a valley and leaves its stones in long ridges".split()
    return " ".join(some[i * i % 997 % len(some)] for i in range(count))


def chat(turns: int, each: int = 15) -> list[Body]:
    return [{"role": ("assistant", "user")[(turns - i) % 2], "content": words(each)} for i in range(turns)]


def choice_grammar(count: int) -> str:
    return "root ::= " + " | ".join(f'"stone {i}"' for i in range(count))


@dataclass
class Case:
    name: str
    path: str
    body: Callable[[int], Body]
    sizes: tuple[int, int]


ONE, NATIVE_ONE = {"max_tokens": 1}, {"options": {"num_predict": 1}, "stream": False}
LONG = {"prompt": "Hi", "logit_bias": {"stone": 100}, "stream": True}
CASES = [
    Case("`/completion`, words", "/completion", lambda n: ONE | {"prompt": words(n)}, (10, 4000)),
    Case("`/completion`, streamed tokens", "/completion", lambda n: LONG | {"n_predict": n}, (4, 256)),
    Case(
        "The same with `timings_per_token` and `n_probs`",
        "/completion",
        lambda n: LONG | {"n_predict": n, "timings_per_token": True, "n_probs": 20},
        (4, 256),
    ),
    Case(
        "`/infill`, words",
        "/infill",
        lambda n: ONE | {"input_prefix": words(n // 2), "input_suffix": words(n // 2)},
        (10, 4000),
    ),
    Case("`/apply-template`, messages", "/apply-template", lambda n: {"messages": chat(n)}, (1, 10_000)),
    Case(
        "`/tokenize` with pieces, words",
        "/tokenize",
        lambda n: {"content": words(n), "with_pieces": True},
        (10, 200_000),
    ),
    Case("`n`, choices", "/v1/completions", lambda n: ONE | {"prompt": words(10), "n": n}, (2, 64)),
    Case("A list of prompts", "/v1/completions", lambda n: ONE | {"prompt": [words(10)] * n}, (2, 64)),
    Case(
        "`echo` with `logprobs`, words",
        "/v1/completions",
        lambda n: {"prompt": words(n), "echo": True, "logprobs": 5, "max_tokens": 0},
        (10, 1000),
    ),
    Case(
        "`logit_bias`, entries",
        "/v1/completions",
        lambda n: ONE | {"prompt": "Hi", "logit_bias": dict.fromkeys(range(n), -1)},
        (1, 30_000),
    ),
    Case(
        "`grammar`, alternatives",
        "/completion",
        lambda n: ONE | {"prompt": "Hi", "grammar": choice_grammar(n)},
        (2, 5000),
    ),
    Case("`/api/chat`, messages", "/api/chat", lambda n: NATIVE_ONE | {"messages": chat(n)}, (1, 200)),
    Case("`/api/generate`, words", "/api/generate", lambda n: NATIVE_ONE | {"prompt": words(n)}, (10, 4000)),
    Case(
        "`/api/generate`, streamed tokens",
        "/api/generate",
        lambda n: LONG | {"raw": True, "options": {"num_predict": n}},
        (4, 256),
    ),
]
LOOKUPS: list[tuple[str, Body | None]] = [
    ("/v1/models", None),
    ("/v1/models/first", None),
    ("/api/tags", None),
    ("/api/ps", None),
]
LOOKUPS += [("/api/show", {"model": "first"}), ("/metrics", None)]


def cpu_clock(pid: int) -> int:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    return clock.value


def best_time(url: str, body: Body | None, rounds: int, clock: int) -> str:
    """In milliseconds, or else the status of a refusal, as for a model that cannot fill in."""
    data, times = None if body is None else json.dumps(body).encode(), []
    try:
        for _ in range(1 + rounds):
            began = time.clock_gettime(clock)
            with urllib.request.urlopen(url, data) as reply:
                reply.read()
            time.sleep(0.01)  # A thread's time is counted once it pauses.
            times.append(time.clock_gettime(clock) - began)
    except urllib.error.HTTPError as refusal:
        print(refusal.read().decode(), file=sys.stderr)
        return f"status {refusal.code}"
    return f"{1000 * min(times[1:]):,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: build/moraine serve -m MODEL")
    args = parser.parse_args()

    flags = ["--port", PORT, "--context", str(CONTEXT), "--alias", "first", "--metrics", "--draft", "none"]
    with running([*args.command, *flags, "--threads", "1"]) as (port, pid):
        base, timing = f"http://127.0.0.1:{port}", (args.rounds, cpu_clock(pid))
        print("| Request | Small | CPU ms | Large | CPU ms |\n|---|---:|---:|---:|---:|")
        for case in CASES:
            cells = [f"{size:,} | {best_time(base + case.path, case.body(size), *timing)}" for size in case.sizes]
            print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
        print("\n| Route | CPU ms |\n|---|---:|")
        for path, body in LOOKUPS:
            print(f"| `{path}` | {best_time(base + path, body, *timing)} |", flush=True)


if __name__ == "__main__":
    main()
