"""Runs every formatter check and linter, and fails if any of them objects.

clang-tidy reads the compile commands of a build configured with CUDA and the tests.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("include", "kernels", "server", "tests", "bench", "cmake", "docs")
CXX_SUFFIXES = (".hpp", ".ipp", ".cpp", ".cuh", ".cu")
TYPE_CHECK_FLAGS = ("--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck", "--target", "es2023")

Command = list[str]


def sources(*suffixes: str) -> list[str]:
    found = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)
    return sorted(str(path.relative_to(ROOT)) for path in found)


def compiler_flags(entry: dict[str, str]) -> Command:
    """The flags of a g++ or nvcc command that change what the source means, as Clang spells them."""
    words = shlex.split(entry["command"])
    flags = ["-std=c++20"]
    for previous, word in zip(words, words[1:], strict=False):
        if previous == "-isystem":
            flags += [previous, word]
        elif re.match(r"-[DIm]", word):
            flags.append(word)
    if entry["file"].endswith(".cu"):
        # The host pass parses device code too. It skips only what `__CUDA_ARCH__` guards.
        toolkit = Path(words[0]).resolve().parent.parent / "targets/x86_64-linux"
        flags += ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-nocudalib", "-Wno-unknown-cuda-version"]
        flags += ["-isystem", str(toolkit / "include/cccl")]
    return flags


def tidy_commands(build: Path) -> dict[str, Command]:
    entries = {Path(entry["file"]): entry for entry in json.loads((build / "compile_commands.json").read_text())}
    # The generated kernels instantiate the same templates, each for one format, so one of them stands for all.
    generated = sorted(path for path in entries if path.is_relative_to(build / "kernels"))
    compiler = next(shlex.split(entry["command"])[0] for path, entry in entries.items() if path.suffix == ".cpp")
    target, sysroot = (
        subprocess.check_output([compiler, question], text=True).strip()
        for question in ("-dumpmachine", "-print-sysroot")
    )
    return {
        os.path.relpath(path, ROOT): [
            *("clang-tidy", "--quiet", "--config-file=.clang-tidy", str(path), "--"),
            *(f"--target={target}", f"--sysroot={sysroot}", *compiler_flags(entry)),
        ]
        for path, entry in entries.items()
        if path not in generated[:-1]
    }


def passes(name: str, command: Command) -> bool:
    start = time.monotonic()
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    verdict = f"FAILED\n{result.stdout}" if result.returncode else "ok"
    print(f"{time.monotonic() - start:5.0f} s  {name}: {verdict}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--only", default="", help="a regular expression for the names of the checks to run")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    os.environ["CONDA_PREFIX"] = sys.prefix  # Where the launchers of eslint and tsc look for their code.
    python = sources(".py")
    checks = {
        "clang-format": ["clang-format", "--dry-run", "--Werror", *sources(*CXX_SUFFIXES)],
        "ruff format": ["ruff", "format", "--diff", *python],
        "ruff check": ["ruff", "check", *python],
        "mypy": ["mypy", "--strict", *(path for path in python if not path.startswith("tests/"))],
        "eslint": ["eslint", "--max-warnings", "0", *sources(".js", ".mjs")],
        "tsc": ["tsc", *TYPE_CHECK_FLAGS, *sources(".js")],
    }
    checks |= {f"clang-tidy {name}": command for name, command in tidy_commands(arguments.build.resolve()).items()}
    chosen = {name: command for name, command in checks.items() if re.search(arguments.only, name)}
    if not chosen:
        parser.error(f"no check matches {arguments.only!r}")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(passes, chosen, chosen.values())).count(False)
    print(f"{failures} of {len(chosen)} checks failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
