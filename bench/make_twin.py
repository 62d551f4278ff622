#!/usr/bin/env python3
"""Write a twin: a full-size stand-in for a published GGUF.

It has the published file's shapes and formats, and random weights. The answer to token i is token i + 1. Flash-Next's
routing is fitted to the real model's; that of the other models is not. Needs numpy.
"""

import argparse
from pathlib import Path

from twin.families import FAMILIES
from twin.flash_next import SIZES, write_flash_next
from twin.gguf_file import write_gguf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--size", choices=SIZES, default=SIZES[0], help="of Flash-Next")
    which.add_argument("--model", choices=FAMILIES, help="in place of Flash-Next")
    parser.add_argument("--layers", type=int, help="all by default")
    parser.add_argument("--table-share", type=float, default=0.1, help="of Flash-Next's n-gram table")
    parser.add_argument("--hollow", action="store_true", help="headers only, in sparse files: for planning")
    args = parser.parse_args()

    allowed = range(1, FAMILIES[args.model][1] + 1) if args.model else range(4, 49, 4)
    layers = allowed[-1] if args.layers is None else args.layers
    if layers not in allowed:
        parser.error(f"--layers must be from {allowed[0]} to {allowed[-1]}, in steps of {allowed.step}")
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.model:
        write_gguf(args.folder / f"twin-{args.model}.gguf", *FAMILIES[args.model][0](layers), args.hollow)
    else:
        write_flash_next(args.folder, args.size, layers, args.table_share, args.hollow)


if __name__ == "__main__":
    main()
