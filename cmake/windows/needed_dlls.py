"""Prints, as a CMake list, the named DLLs of a folder and those of it that they load."""

import argparse
import re
import subprocess
from pathlib import Path

PART_OF_WINDOWS = r"api-ms-win-|ucrtbase"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objdump")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", help="without .dll")
    arguments = parser.parse_args()

    present = {path.stem.lower(): path for path in arguments.folder.glob("*.dll")}
    needed = [present[name] for name in arguments.names]
    for path in needed:  # It grows on the way.
        headers = subprocess.check_output([arguments.objdump, "--private-headers", path], text=True).lower()
        for name in re.findall(r"dll name: (\S+)\.dll", headers):
            if name in present and present[name] not in needed and not re.match(PART_OF_WINDOWS, name):
                needed.append(present[name])
    print(*needed, sep=";", end="")


if __name__ == "__main__":
    main()
