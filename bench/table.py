#!/usr/bin/env python3
"""Race servers of the twin, and write a table of their speeds with the machine's ceilings at the time.

    table.py --program build/moraine --twin /dev/shm
    table.py 'llama.cpp=llama-server -m ... --port {port}' --program build/moraine --twin /dev/shm --rows 12GiB
    table.py 'old@6=old/moraine serve ... --port {port}' 'new@6=...' --cases 4096:512 64:512x8
    table.py 'a=...' 'b=...' --tokens tests/fixtures/real/granite.tokens.npy --cases 512:128    (a real model)

With --program, Moraine runs the standard rows, and any other servers join it in each. Servers take turns on the
machine, so each is started again for every repeat, unless it races alone. The ceilings are measured before every start.
All servers get the same prompts, and none gets one twice. A server that fails or answers wrongly gets no figures,
and the exit status is then 1.
"""

import argparse
import json
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from race import FIRST_WORD, ORDINARY, TOPIC_GAP, VOCABULARY_HELP
from servers import PORT, ServerError, serving

BENCH = Path(__file__).resolve().parent
VERSION = 1
RATES = {"decode_tok_s": "Decode", "prompt_tok_s": "Prompt"}
CEILINGS = {
    "vram_gb_s": "VRAM",
    "link_copy_gb_s": "Link, copy",
    "link_mapped_gb_s": "Link, mapped",
    "ram_gb_s": "RAM",
    "ram_six_threads_gb_s": "RAM, 6 threads",
    "disk_gb_s": "Disk",
    "disk_random_reads_s": "Disk, random pages a second",
}

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    prompt: int
    answer: int
    streams: int = 1

    def __str__(self) -> str:
        return f"{self.prompt}:{self.answer}" + (f"x{self.streams}" if self.streams > 1 else "")


@dataclass(frozen=True)
class Server:
    name: str
    command: list[str]
    vram_gib: float | None = None


@dataclass(frozen=True)
class Row:
    title: str
    flags: tuple[str, ...] = ()  # Moraine's. Without --draft it finds the head beside the model.
    vram_gib: float | None = None
    case: Case = Case(4096, 512)


DESKTOP = ("--multiprocessors", "48", "--threads", "6", "--only-avx2")
DRAFTS = ("--draft", "{twin}/mtp-twin-Q8_0.gguf")

ROWS = {
    "desktop": Row("Desktop", DESKTOP, 12),
    "48-draft": Row("48 multiprocessors, resident, draft head", ("--multiprocessors", "48", *DRAFTS)),
    "resident": Row("Resident, no drafts", ("--draft", "none")),
    "draft": Row("Resident, draft head", DRAFTS),
    "parallel": Row("Resident, 8 streams in all", ("--parallel", "8"), case=Case(64, 512, 8)),
    "12GiB": Row("12 GiB", vram_gib=12),
    "6GiB": Row("6 GiB", vram_gib=6),
    "12GiB-6threads": Row("12 GiB, six threads", ("--threads", "6"), 12),
    "6GiB-6threads": Row("6 GiB, six threads", ("--threads", "6"), 6),
    "12GiB-avx2": Row("12 GiB, six threads, AVX2 only", ("--threads", "6", "--only-avx2"), 12),
}


@dataclass
class Prompts:
    """Chooses where in the vocabulary race.py starts. Prompts that differ in their first token share no prefix."""

    vocabulary: int = ORDINARY
    first: int = 1000
    used: set[int] = field(default_factory=set)

    def take(self, case: Case) -> int:
        stride = case.prompt + case.answer + TOPIC_GAP
        # race.py moves a prompt whose answer would leave the spelled tokens.
        offsets = [i * stride + moved for i in range(case.streams) for moved in (0, case.answer + FIRST_WORD)]
        while (starts := {(self.first + offset) % self.vocabulary for offset in offsets}) & self.used:
            self.first += 1
        self.used |= starts
        first, self.first = self.first, self.first + case.streams * stride
        return first


@dataclass
class Entrant:
    server: Server
    tokens: Path | None
    prompts: Prompts
    runs: list[Json] = field(default_factory=list)
    failure: str | None = None

    def time_case(self, port: int, case: Case) -> Json:
        flags = f"--port {port} --wait 0.5 --streams {case.streams} --first {self.prompts.take(case)}".split()
        flags += ["--vocabulary", str(self.prompts.vocabulary)]
        if self.tokens:
            flags += ["--tokens", str(self.tokens)]
        race = [sys.executable, str(BENCH / "race.py"), *flags, f"{case.prompt}:{case.answer}"]
        done = subprocess.run(race, capture_output=True, text=True, check=False)
        result: Json = json.loads(done.stdout.splitlines()[-1]) if done.stdout else {}
        if "right" not in result:
            raise ServerError(f"{case}: {done.stderr.strip().rpartition('\n')[2]}")
        if not result["right"]:
            raise ServerError(f"{case}: the answer was wrong")
        return {"case": str(case), **{key: result[key] for key in ("first_token_s", *RATES)}}

    def take_turn(self, row: str, cases: list[Case], limits: list[str]) -> None:
        ceilings = json.loads(subprocess.check_output(limits))
        label = {"row": row, "server": self.server.name}
        command, began = self.server.command, time.monotonic()
        if self.server.vram_gib:
            command = [sys.executable, str(BENCH / "leave_vram.py"), str(self.server.vram_gib), *command]
        try:
            with serving(command) as port:
                say(label | {"ready_s": round(time.monotonic() - began, 1), "ceilings": ceilings})
                streams = max(case.streams for case in cases)
                self.time_case(port, Case(max(512 // streams, 1), 32, streams))  # Warms up.
                for case in cases:
                    result = self.time_case(port, case)
                    say(label | result)
                    self.runs.append(result | {"ceilings": ceilings})
        except (ServerError, OSError) as error:
            self.failure = str(error)
            say(label | {"failed": self.failure})

    def figures(self, case: Case) -> Json:
        about = {"server": self.server.name, "command": self.server.command, "vram_gib": self.server.vram_gib}
        if self.failure:
            return about | {"case": str(case), "failed": self.failure}
        runs = [run for run in self.runs if run["case"] == str(case)]
        # An answer that came in one piece has no decode rate.
        medians = {rate: median([run[rate] for run in runs if run[rate]] or [0]) or None for rate in RATES}
        return about | {"case": str(case), **medians, "runs": runs}


def say(progress: Json) -> None:
    print(json.dumps(progress), flush=True)


def race_row(row: str, entrants: list[Entrant], cases: list[Case], repeats: int, limits: list[str]) -> list[Json]:
    for turn in [cases * repeats] if len(entrants) == 1 else [cases] * repeats:
        for entrant in entrants:
            if not entrant.failure:
                entrant.take_turn(row, turn, limits)
    return [entrant.figures(case) for case in cases for entrant in entrants]


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 20 else f"{value:.3g}"


def span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(number, (min(values), max(values))))) if values else ""


def markdown(table: Json) -> str:
    measured = [run["ceilings"] for result in table["results"] for run in result.get("runs", ())]
    ceilings = [key for key in CEILINGS if any(key in each for each in measured)]
    lines = [
        ["Machine", "Server", "Case", *RATES.values(), *(CEILINGS[key] for key in ceilings)],
        ["---"] * 3 + ["---:"] * (len(RATES) + len(ceilings)),
    ]
    for result in table["results"]:
        rates = ["failed" if "failed" in result else number(result[rate]) for rate in RATES]
        own = [run["ceilings"] for run in result.get("runs", ())]
        spans = [span([each[key] for each in own if key in each]) for key in ceilings]
        lines.append([result["title"], result["server"], result["case"], *rates, *spans])
    hosts = sorted({f"{each.get('gpu', 'No GPU')}, {each['cores']} cores. " for each in measured})
    caption = f"Tokens a second, the median of {table['repeats']}, and the ceilings of those runs in GB/s."
    return "".join([*hosts, caption, "\n\n", *(f"| {' | '.join(cells)} |\n" for cells in lines)])


def parse_case(text: str) -> Case:
    if not (match := re.fullmatch(r"([1-9]\d*):([1-9]\d*)(?:x([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError(f"expected PROMPT:ANSWER or PROMPT:ANSWERxSTREAMS, not {text!r}")
    return Case(*map(int, match.groups("1")))


def parse_server(text: str) -> Server:
    if not (match := re.fullmatch(r"([^=@|]+)(?:@(\d+(?:\.\d+)?))?=(.+)", text, re.DOTALL)) or PORT not in match[3]:
        raise argparse.ArgumentTypeError(f"expected NAME[@GIB]=COMMAND with {PORT} in the command, not {text!r}")
    return Server(match[1], shlex.split(match[3]), float(match[2]) if match[2] else None)


def twin_model(folder: Path) -> Path:
    return folder / "twin-IQ3_XXS-00001-of-00002.gguf"


def servers_of(row: Row, args: argparse.Namespace) -> list[Server]:
    servers = [Server(each.name, each.command, each.vram_gib or row.vram_gib) for each in args.servers]
    if not args.program:
        return servers
    command = [str(args.program.absolute()), "serve", "-m", str(twin_model(args.twin)), "--port", PORT]
    command += ["--context", "40960", "--expert-profile", "none", *(flag.format(twin=args.twin) for flag in row.flags)]
    return [Server("Moraine", command, row.vram_gib), *servers]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("servers", nargs="*", type=parse_server, metavar="NAME[@GIB]=COMMAND", help="GIB is the VRAM left to it")
    add("--program", type=Path, help="the moraine program, for the standard rows")
    add("--twin", type=Path, metavar="FOLDER", help="where make_twin.py wrote")
    add("--rows", nargs="+", choices=ROWS, metavar="ROW", help=f"some of: {', '.join(ROWS)}")
    add("--cases", nargs="+", type=parse_case, metavar="PROMPT:ANSWER[xSTREAMS]", help="in place of each row's own")
    add("--tokens", type=Path, metavar="FILE", help="the servers run a real model, and read this .npy array of ids")
    add("--vocabulary", type=int, default=ORDINARY, metavar="N", help=VOCABULARY_HELP)
    add("--repeats", type=int, default=3, metavar="N", help="default: 3")
    add("--limits", type=Path, help="the machine_limits program (default: in bench/ of the program's build)")
    add("--disk", type=Path, metavar="FILE", help="add the rate of direct reads from this file to the ceilings")
    add("--out", default="table", metavar="STEM", help="writes STEM.json and STEM.md (default: table)")
    args = parser.parse_args()
    build = args.program.parent if args.program else BENCH.parent / "build"
    args.limits = (args.limits or build / "bench/machine_limits").absolute()
    if not args.servers and not args.program:
        parser.error("expected a server, or --program and --twin")
    if bool(args.program) != bool(args.twin):
        parser.error("--program and --twin go together")
    if args.repeats < 1:
        parser.error("--repeats: expected 1 or more")
    if args.tokens and args.program:
        parser.error("--tokens is for a real model, and --program runs the twin")
    model = args.twin and twin_model(args.twin)
    for path in (args.limits, args.program, model, args.tokens, args.disk, Path(args.out).parent):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    return args


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # Takes the running server along.
    rows = {name: ROWS[name] for name in args.rows or ROWS} if args.program or args.rows else {"given": Row("As given")}
    limits = [str(path) for path in (args.limits, args.disk) if path]
    table: Json = {"version": VERSION, "repeats": args.repeats, "results": []}
    for name, row in rows.items():
        cases = list(dict.fromkeys(args.cases or [row.case]))
        entrants = [Entrant(server, args.tokens, Prompts(args.vocabulary)) for server in servers_of(row, args)]
        for figures in race_row(name, entrants, cases, args.repeats, limits):
            table["results"].append({"row": name, "title": row.title, **figures})
        Path(f"{args.out}.json").write_text(json.dumps(table, indent=1) + "\n")
        Path(f"{args.out}.md").write_text(markdown(table))
    print(markdown(table), end="")
    sys.exit(1 if any("failed" in result for result in table["results"]) else 0)


if __name__ == "__main__":
    main()
