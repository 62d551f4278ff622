#!/usr/bin/env python3
"""Run hard setups on the twin, with the memory really taken away.

A  IQ3_S on a 16 GiB and a 12 GiB card (the first GPU, twice), at batches of 8,192 and 7,168
B  IQ3_XXS on 6,143 MiB of VRAM and 23 GiB of RAM, from a Strata config, with reserves of 150 and 120 MiB
C  IQ3_XXS on 12 GiB with the full context, at batches of 6,400, 5,632 and 3,200
S  the small PC: B's memory with default flags

Each run checks the answers, that free VRAM does not fall after start-up, and that the plan's total is within 2% of what
the driver reports. Prints JSON lines; exits 1 if a run fails. Twins that FOLDER lacks are made there. B and S need one
on a disk, since a file in /dev/shm is RAM, and the right to make a cgroup.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from servers import PORT, serving

BENCH = Path(__file__).resolve().parent
MIB, GIB = 2**20, 2**30
PLAN_TOLERANCE = 0.02


@dataclass(frozen=True)
class Run:
    size: str
    vram_gib: float
    cases: str  # As race.py takes them.
    context: int
    reserve_mib: int = 128
    batch: int | None = None
    kv: str = "f16"
    kv_resident: int | None = None
    cards_gib: tuple[int, ...] = ()
    ram_gib: int | None = None
    from_config: bool = False
    checked: str = "--prompt 2300"  # What layer_check looks at.


RUNS = {
    **{
        f"A{batch}": Run(
            "IQ3_S",
            28,
            "1:16 20000:64",
            40_960,
            batch=batch,
            cards_gib=(16, 12),
            checked=f"--prompt {batch + 300} --layers 0,3,30,34,47",
        )
        for batch in (8192, 7168)
    },
    **{
        f"B{reserve}": Run(
            "IQ3_XXS", 6143 / 1024, "1:16 512:128 8192:256", 81_920, reserve, kv="k8v4", ram_gib=23, from_config=True
        )
        for reserve in (150, 120)
    },
    **{
        f"C{batch}": Run(
            "IQ3_XXS",
            12,
            "165000:32 262000:32",
            262_144,
            1728,
            batch,
            "int8",
            32_768,
            checked="--prompt 262000 --layers 0,47",
        )
        for batch in (6400, 5632, 3200)
    },
    "S": Run("IQ3_XXS", 6, "512:32 8192:256", 40_960, ram_gib=23, checked=""),
}


def shard(folder: Path, size: str, number: int = 1) -> Path:
    return folder / f"twin-{size}-0000{number}-of-00002.gguf"


def flags_of(run: Run, folder: Path, gib: str, mib: str) -> list[str]:
    """`gib` and `mib` follow the sizes: moraine takes units, and layer_check does not."""
    flags = {
        "--model": shard(folder, run.size),
        "--device": ",".join("0" for _ in run.cards_gib) or "0",
        "--vram": ",".join(f"{size}{gib}" for size in run.cards_gib),
        "--vram-reserve": f"{run.reserve_mib}{mib}",
        "--context": run.context,
        "--kv": run.kv,
        "--kv-resident": run.kv_resident,
        "--prefill-batch": run.batch,
    }
    return [word for flag, value in flags.items() if value for word in (flag, str(value))]


def write_config(run: Run, folder: Path, scratch: Path) -> Path:
    """A config as Strata's installer writes it. Only the GGUF files that it names exist."""
    tuning = (
        f"--expert-profile profile.bin --expert-cache auto --prefill auto --spec 4 --max-context {run.context} "
        f"--mmap-experts --kv {run.kv} --vram-reserve-mib {run.reserve_mib} --spec-min-p 0.5 --adapt-every 1 "
        "--adapt-swaps 80 --adapt-decay 0.97"
    )
    files = ["--pack", "pack", "--native", str(shard(folder, run.size)), "--ple-gguf", str(shard(folder, run.size, 2))]
    config = {
        "exe": "strata-engine",
        "cwd": str(scratch),
        "args": files + tuning.split(),
        "tokenizer": "tokenizer",
        "model_name": "twin",
        "log": "engine.log",
        "lib_dirs": ["lib"],
        "port": 8080,
        "gpu": 0,
        "gpus_asked": True,
        "draft_vocab": "draft_vocab.bin",
    }
    path = scratch / "strata-twin.json"
    path.write_text(json.dumps(config))
    return path


def ask_driver(field: str) -> str:
    query = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True, timeout=60).strip()


def free_vram_mib() -> int:
    return int(ask_driver("memory.free"))


def own_cgroup() -> Path:
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return Path("/sys/fs/cgroup" + (f"/memory{groups['memory']}" if "memory" in groups else groups[""]))


@contextmanager
def limited_ram(parent: Path, size: int) -> Iterator[list[str]]:
    """Yields the words that make the command after them run in a new cgroup of that size."""
    group = parent / f"moraine-scenario-{os.getpid()}"
    group.mkdir()
    try:
        limits = [path for name in ("memory.max", "memory.limit_in_bytes") if (path := group / name).exists()]
        if not limits:
            sys.exit(f"the children of {parent} cannot have memory limits; name another with --cgroup")
        limits[0].write_text(str(size))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def serve_and_measure(run: Run, program: list[str], flags: list[str], cases: list[str]) -> dict[str, object]:
    """Returns the figures, and under "failed" the checks that did not hold."""
    # Given sizes, the plan is for cards that it imagines.
    cards = ["--arch", "sm_" + ask_driver("compute_cap").replace(".", "")] if run.cards_gib else []
    plan = json.loads(subprocess.check_output([*program, "plan", "--json", *flags, *cards]))
    planned = sum(device["used_bytes"] for device in plan["devices"]) / MIB
    before, began = free_vram_mib(), time.monotonic()
    with serving([*program, "serve", *flags, "--port", PORT]) as port:
        start_seconds = time.monotonic() - began
        at_start = least = free_vram_mib()
        with subprocess.Popen([sys.executable, BENCH / "race.py", "--port", str(port), *cases]) as race:
            while race.poll() is None:
                time.sleep(0.25)
                least = min(least, free_vram_mib())
    taken = before - at_start
    checks = {
        "answers": race.returncode == 0,
        "free VRAM": least >= at_start,
        "the plan's total": abs(planned - taken) <= PLAN_TOLERANCE * taken,
        "context": plan["context"] == run.context,
        "batch": run.batch in (None, plan["batch"]),
    }
    return {
        "start_s": round(start_seconds, 1),
        "planned_mib": round(planned),
        "taken_mib": taken,
        "free_mib": at_start,
        "least_free_mib": least,
        "failed": [name for name, holds in checks.items() if not holds],
    }


def play(name: str, args: argparse.Namespace) -> bool:
    """Runs with the VRAM already taken away."""
    run, folder = RUNS[name], args.folder.resolve()
    with TemporaryDirectory() as scratch, ExitStack() as limits:
        program = [str(args.program)]
        if run.ram_gib:
            program = limits.enter_context(limited_ram(args.cgroup or own_cgroup(), run.ram_gib * GIB)) + program
        flags = flags_of(run, folder, "GiB", "MiB")
        if run.from_config:
            flags = ["--config", str(write_config(run, folder, Path(scratch)))]
        result = serve_and_measure(
            run, program, [*flags, "--expert-profile", "none"], (args.cases or run.cases).split()
        )
    print(json.dumps({"run": name, **result}), flush=True)
    if not args.layer_check or not run.checked:
        return not result["failed"]
    # The reference needs RAM of its own, so here the engine is only told its limit.
    ram = ["--ram", str(run.ram_gib)] if run.ram_gib else []
    check = [args.layer_check, *flags_of(run, folder, "", ""), *ram, *run.checked.split()]
    layers_right = subprocess.call(check, stdout=sys.stderr) == 0
    print(json.dumps({"run": name, "layers_right": layers_right}), flush=True)
    return layers_right and not result["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=["A", "B", "C", *RUNS], default=list(RUNS), help="default: all")
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build/moraine")
    parser.add_argument("--layer-check", type=Path, help="also check the layers, with this build of tests/layer_check")
    parser.add_argument("--cases", help="race.py's cases in one argument, in place of each run's own")
    parser.add_argument("--cgroup", type=Path, help="where to make the cgroup that limits RAM (default: in our own)")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        sys.exit(0 if play(args.inside, args) else 1)

    failed = []
    for name, run in RUNS.items():
        if not name.startswith(tuple(args.only)):
            continue
        if not shard(args.folder, run.size, 2).exists():
            subprocess.check_call([sys.executable, BENCH / "make_twin.py", args.folder, "--size", run.size])
        again = [sys.executable, __file__, *sys.argv[1:], "--inside", name]
        if subprocess.call([sys.executable, str(BENCH / "leave_vram.py"), str(run.vram_gib), *again]) != 0:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
