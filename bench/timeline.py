#!/usr/bin/env python3
"""Show where the GPU's time goes while a server reads a prompt of the twin, and while it answers.

    timeline.py 32768:1 4096:256 64:128x8 -- build/moraine serve -m TWIN --parallel 8 --port {port}

Kernels overlap, so each moment is charged to the running kernel that ends first: the others mostly wait for it.
Without one it goes to "copy" or "idle". Recording slows decode by up to a third, mostly as "idle". The records stay in
timeline.tsv.
"""

import argparse
import heapq
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from race import TOPIC_GAP, ask
from servers import PORT, serving
from table import Case, Prompts, parse_case

RECORDS = Path("timeline.tsv")
LEAST_SHARE = 0.003


class Interval(NamedTuple):
    start: float
    end: float
    name: str


def kernel_name(signature: str) -> str:
    """Keeps a template's layout and numbers, but not its format: those vary from layer to layer."""
    name, _, arguments = re.sub(r"^void |\w+::|\(anonymous namespace\)::|\(.*", "", signature).partition("<")
    return " ".join([name, *re.findall(r"\b(?:rows|tiles|\d+)\b", arguments)])


def read_records(path: Path) -> list[Interval]:
    fields = [line.split("\t") for line in path.read_text().splitlines()]
    names = {signature: kernel_name(signature) for signature in {each[-1] for each in fields}}
    return sorted(Interval(int(start) / 1e9, int(end) / 1e9, names[name]) for start, end, *_, name in fields)


def charges(records: Iterable[Interval], phase: Interval) -> dict[str, float]:
    """Seconds by name. The records are in the order of their starts."""
    seconds: dict[str, float] = defaultdict(float)
    running: list[tuple[bool, float, str]] = []
    now = phase.start
    within = [each for each in records if each.end > phase.start and each.start < phase.end]
    for start, end, name in [*within, Interval(phase.end, phase.end, "")]:
        while now < start:
            while running and running[0][1] <= now:
                heapq.heappop(running)
            _, until, owner = running[0] if running else (True, start, "idle")
            seconds[owner] += min(until, start) - now
            now = min(until, start)
        heapq.heappush(running, (name == "copy", end, name))
    return seconds


def play(port: int, prompts: Prompts, case: Case) -> list[Interval]:
    """Returns the times of the prompts and of the answers."""
    first, stride = prompts.take(case), case.prompt + case.answer + TOPIC_GAP
    base, start = f"http://127.0.0.1:{port}", time.monotonic()
    with ThreadPoolExecutor(case.streams) as pool:
        jobs = [pool.submit(ask, base, first + i * stride, case.prompt, case.answer) for i in range(case.streams)]
        firsts, lasts, rights = zip(*(job.result() for job in jobs), strict=True)
    if not all(rights):
        sys.exit(f"{case}: the answer was wrong")
    phases = [Interval(start, max(firsts), f"{case}, prompt"), Interval(max(firsts), max(lasts), f"{case}, answer")]
    return phases[: min(case.answer, 2)]


def report(records: list[Interval], phase: Interval) -> str:
    whole = phase.end - phase.start
    shares = sorted(((seconds / whole, name) for name, seconds in charges(records, phase).items()), reverse=True)
    lines = [f"{share:7.1%} {1e3 * share * whole:9.1f} ms  {name}" for share, name in shares if share >= LEAST_SHARE]
    return "\n".join([f"{phase.name}: {1e3 * whole:.1f} ms", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=parse_case, metavar="PROMPT:ANSWER[xSTREAMS]")
    built = Path(__file__).resolve().parents[1] / "build/bench/libtimeline_recorder.so"
    parser.add_argument("--recorder", type=Path, default=built, help="default: in build/bench")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, command = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if not any(PORT in word for word in command):
        parser.error(f"expected -- and a server's command with {PORT} in it")
    if not args.recorder.exists():
        parser.error(f"{args.recorder} does not exist; ./run tests builds it")

    RECORDS.unlink(missing_ok=True)
    prompts = Prompts()
    with serving(["env", f"CUDA_INJECTION64_PATH={args.recorder.absolute()}", *command]) as port:
        play(port, prompts, Case(512, 32))  # Warms up.
        phases = [phase for case in args.cases for phase in play(port, prompts, case)]
    if not RECORDS.exists():
        sys.exit("the server left no records; did it use a GPU?")
    records = read_records(RECORDS)
    print("\n\n".join(report(records, phase) for phase in phases))


if __name__ == "__main__":
    main()
