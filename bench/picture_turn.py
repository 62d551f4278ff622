#!/usr/bin/env python3
"""Time the first token after a picture, and after as many tokens of text, in Moraine or llama.cpp.

Each picture is a new square PNG, so no cache has it, and its time includes the upload and decoding. It is then
sent again after a letter: a server that has kept the encoder's rows spends `again_s` on the model alone. The first
round only warms up. Prints one JSON line with the medians. The twin needs the encoder of make_encoder.py.
"""

import argparse
import base64
import json
import random
import statistics
import struct
import time
import urllib.request
import zlib
from typing import Any

from race import FIRST_WORD, ORDINARY, wait_until_ready

CELL = 4  # Pixels of one colour, each way. This gives a file about as large as a screenshot's.


def new_picture(side: int) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    cells = side // CELL
    lines = (b"\0" + b"".join(random.randbytes(3) * CELL for _ in range(cells)) for _ in range(cells))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", cells * CELL, cells * CELL, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(line * CELL for line in lines)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def first_token(url: str, body: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """Returns the seconds, and the reply."""
    data = json.dumps(body | {"model": "twin", "max_tokens": 1, "temperature": 0}).encode()
    began = time.monotonic()
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"Content-Type": "application/json"}), None, 600
    ) as reply:
        answer: dict[str, Any] = json.load(reply)
    return time.monotonic() - began, answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--side", type=int, default=1024, help="in pixels; 1,024 gives Qwen's encoders 1,024 tokens")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--vocabulary", type=int, default=ORDINARY, help="text has ids below this")
    args = parser.parse_args()

    base = f"http://127.0.0.1:{args.port}"
    wait_until_ready(base, 180)

    def ask(parts: list[Any]) -> tuple[float, int]:
        seconds, reply = first_token(f"{base}/v1/chat/completions", {"messages": [{"role": "user", "content": parts}]})
        return seconds, reply["usage"]["prompt_tokens"]

    rounds = []
    for _ in range(args.rounds + 1):
        url = "data:image/png;base64," + base64.b64encode(new_picture(args.side)).decode()
        part = {"type": "image_url", "image_url": {"url": url}}
        picture, tokens = ask([part])
        again, _ = ask([{"type": "text", "text": "A"}, part])
        words, start = args.vocabulary - FIRST_WORD, random.randrange(args.vocabulary)
        prompt = [FIRST_WORD + (start + i) % words for i in range(tokens)]
        # With an encoder, llama.cpp takes ids only on this route.
        rounds.append((picture, again, first_token(f"{base}/completion", {"prompt": prompt})[0]))
    picture, again, text = map(statistics.median, zip(*rounds[1:], strict=True))
    times = {"picture_s": picture, "again_s": again, "text_s": text, "added_s": picture - text}
    print(json.dumps({"prompt_tokens": tokens} | {name: round(value, 3) for name, value in times.items()}))


if __name__ == "__main__":
    main()
