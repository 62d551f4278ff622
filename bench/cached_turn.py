#!/usr/bin/env python3
"""Time the first token of a short turn in a long conversation with a server of the twin.

The turn is timed straight after the last answer, and again after another request has had the slot. Prints one JSON line
for each; exits 1 on a wrong answer.
"""

import argparse
import json
import sys
import time

from race import ask, wait_until_ready

FIRST, OTHER, ANSWER = 1000, 200_000, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--history", type=int, default=65_536, help="tokens before the first turn")
    parser.add_argument("--turn", type=int, default=200, help="tokens that a turn adds")
    args = parser.parse_args()

    base, length = f"http://127.0.0.1:{args.port}", args.history
    wait_until_ready(base, 180)
    all_right = ask(base, FIRST, length, ANSWER)[2]
    for displaced in (False, True) * 3:
        if displaced:
            all_right &= ask(base, OTHER + length % 10_000, 64, 2)[2]
        length += ANSWER + args.turn
        began = time.monotonic()
        first_token, _, right = ask(base, FIRST, length, ANSWER)
        all_right &= right
        result = {"displaced": displaced, "first_token_s": round(first_token - began, 3), "right": right}
        print(json.dumps(result), flush=True)
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
