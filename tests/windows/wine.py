"""Runs the programs of the tests' build for Windows under Wine."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from program import ROOT, Program  # noqa: E402

BUILD = ROOT / "build-wine"
LAUNCHER = Path(__file__).with_name("launcher.py")

needs_wine = pytest.mark.skipif(
    not (BUILD / "moraine.exe").exists() or not shutil.which("wine"), reason=f"Wine or {BUILD} is missing"
)


def runnable(exe, device="cpu"):
    script = exe.with_suffix("")
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(LAUNCHER), str(exe)])} "$@"\n')
    script.chmod(0o755)
    return Program(script, device)


def on_drive(path):
    """Wine shows the whole of Linux as drive Z."""
    return "Z:" + str(path).replace("/", "\\")
