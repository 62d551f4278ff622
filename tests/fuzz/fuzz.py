"""Seeds each libFuzzer target and runs it. What it has learned, and any input that fails, stay beside the program."""

import argparse
import json
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CALLS = [
    "So.\n<tool_call>\n<function=edit>\n<parameter=text>\né </parameter> END\n</parameter>\n<parameter=line>\n7\n"
    '</parameter>\n<parameter=options>\n{"a": [1]}\n</parameter>\n</function>\n</tool_call>',
    '<think>a</think>\n<tool_call>\n{"name": "edit", "arguments": {"text": "a\\n\\u00e9", "line": 1}}\n</tool_call>',
    '<|tool_call|>[{"arguments": "{}", "name": "ls"}, {"id": 1, "name": "ls", "parameters": null}] Done.',
    "<tool_call><function=ls></function></tool_call> No. <tool_call><function=ls></function></tool_call></think>",
    '<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.edit<|channel|>final<|message|>{"line": 1}',
    '<|channel>thought\na<channel|><|tool_call>call:edit{text:<|"|>a<|"|>,options:{k:[1,None,b]}}<tool_call|>',
]


def safetensors(dtype: str, width: int) -> bytes:
    tensor = {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "weight": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(6 * width)


def seeds() -> dict[str, list[bytes]]:
    templates = [ROOT / "tests/e2e/every_feature.jinja", *(ROOT.parent / "shared/data/templates").glob("*.jinja")]
    return {
        "gguf": [path.read_bytes()[:20_000] for path in sorted((ROOT / "tests/fixtures").rglob("*.gguf"))],
        "safetensors": [safetensors("F32", 4), safetensors("F16", 2), safetensors("BF16", 2)],
        "jinja": [part for path in templates for part in (path.read_bytes(), *path.read_bytes().splitlines()[:80])],
        "calls": [bytes([choice]) + text.encode() for text in CALLS for choice in (0, 33, 69, 96, 97, 122, 129, 161)],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("targets", nargs="*", help="all by default")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    arguments = parser.parse_args()

    failures = 0
    all_seeds = seeds()
    for target in arguments.targets or all_seeds:
        folder = arguments.program.resolve().parent / target
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(all_seeds[target]):
            (folder / "corpus" / f"seed-{index}").write_bytes(seed)
        limits = [f"-max_total_time={arguments.seconds}", "-timeout=120", "-rss_limit_mb=4096"]
        command = [arguments.program.resolve(), f"--target={target}", *limits, "corpus"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        verdict = f"FAILED in {folder}\n{done.stderr[-8000:]}" if done.returncode else done.stderr.splitlines()[-1]
        print(f"{target}: {verdict}", flush=True)
        failures += done.returncode != 0
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
