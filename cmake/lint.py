"""Runs every formatter check and linter, and fails if any of them objects.

clang-tidy reads the compile commands of a build configured with CUDA and the tests, and those of such a build for
Windows if one is named.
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
CXX_SUFFIXES = (".hpp", ".ipp", ".cpp", ".cuh", ".cu", ".c")
TYPE_CHECK_FLAGS = ("--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck", "--target", "es2023")
FOR_WINDOWS = r"/windows\b|^kernels/host/os\.cpp$|/console_editor\.cpp$"
BEHIND_BRIDGE = "tests/windows/stand_in_runtime.cpp"  # It is a library for Linux.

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


def compile_commands(build: Path) -> dict[Path, dict[str, str]]:
    return {Path(entry["file"]): entry for entry in json.loads((build / "compile_commands.json").read_text())}


def tidy(source: Path | str, *flags: str) -> Command:
    return ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(source), "--", *flags]


def tidy_commands(build: Path) -> dict[str, Command]:
    entries = compile_commands(build)
    # The generated kernels instantiate the same templates, each for one format, so one of them stands for all.
    generated = sorted(path for path in entries if path.is_relative_to(build / "kernels"))
    compiler = next(shlex.split(entry["command"])[0] for path, entry in entries.items() if path.suffix == ".cpp")
    target, sysroot = (
        subprocess.check_output([compiler, question], text=True).strip()
        for question in ("-dumpmachine", "-print-sysroot")
    )
    return {
        os.path.relpath(path, ROOT): tidy(path, f"--target={target}", f"--sysroot={sysroot}", *compiler_flags(entry))
        for path, entry in entries.items()
        if path not in generated[:-1]
    }


def windows_tidy_commands(build: Path) -> dict[str, Command]:
    """For what only that build compiles. One test's flags serve all of it."""
    entry = compile_commands(build)[ROOT / "tests/windows/launch_test.cpp"]
    compiler, target = shlex.split(entry["command"])[:2]
    flags = [target, "-ccc-install-dir", str(Path(compiler).parent), *compiler_flags(entry), "-Iserver", f"-I{build}"]
    own = [path for path in sources(".cpp") if re.search(FOR_WINDOWS, path)]
    commands = {path: tidy(path, *flags) for path in own}
    commands["utf8proc"] = tidy(build / "moraine_needs__utf8proc.cpp", *flags, "-DUTF8PROC_STATIC")
    commands[BEHIND_BRIDGE] = tidy(BEHIND_BRIDGE, *compiler_flags(entry))
    return commands


def passes(name: str, command: Command) -> bool:
    start = time.monotonic()
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    verdict = f"FAILED\n{result.stdout}" if result.returncode else "ok"
    print(f"{time.monotonic() - start:5.0f} s  {name}: {verdict}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--windows", type=Path, metavar="FOLDER", help="the build folder for Windows")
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
    if arguments.windows:
        commands = windows_tidy_commands(arguments.windows.resolve())
        checks |= {f"clang-tidy for Windows {name}": command for name, command in commands.items()}
    chosen = {name: command for name, command in checks.items() if re.search(arguments.only, name)}
    if not chosen:
        parser.error(f"no check matches {arguments.only!r}")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(passes, chosen, chosen.values())).count(False)
    print(f"{failures} of {len(chosen)} checks failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
