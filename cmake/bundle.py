"""Copies shared libraries into an installation, with the licences of the conda packages that they come from.

Prints each file that it writes.
"""

import argparse
import json
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

LICENCE_FILE = r"(Library/)?share/(licenses/|doc/[^/]+/LICEN[CS]E)"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    license: str
    prefix: Path
    texts: tuple[Path, ...]


def licence_texts(prefix: Path, record: dict[str, Any]) -> tuple[Path, ...]:
    texts = [prefix / file for file in record["files"] if re.match(LICENCE_FILE, file)]
    if unpacked := record.get("extracted_package_dir"):  # Most packages leave theirs in the installer's cache.
        texts += [text for text in Path(unpacked, "info/licenses").rglob("*") if text.is_file()]
    return tuple(texts)


@cache
def packages_of(prefix: Path) -> dict[str, Package]:
    """By the paths of their files, from `prefix` on."""
    owners: dict[str, Package] = {}
    records = [json.loads(path.read_text(encoding="utf-8")) for path in (prefix / "conda-meta").glob("*.json")]
    texts = {record["name"]: licence_texts(prefix, record) for record in records}
    for record in records:
        # GCC's static libraries leave their licence to the shared ones.
        own = texts[record["name"]] or texts.get(record["name"].partition("-devel_")[0], ())
        package = Package(record["name"], record["version"], record.get("license", "unknown"), prefix, own)
        owners |= dict.fromkeys(record["files"], package)
    return owners


def package_of(file: Path) -> Package | None:
    file = file.resolve()
    prefix = next((folder for folder in file.parents if (folder / "conda-meta").is_dir()), None)
    return packages_of(prefix).get(str(file.relative_to(prefix))) if prefix else None


def without_prefix(library: bytes, prefix: Path) -> bytes:
    """conda writes its prefix into libraries, as the place of their settings and plug-ins.

    On another machine anyone might own that folder, so it becomes a path of the same length that cannot exist.
    """
    old = bytes(prefix)
    return library.replace(old, b"/dev/null".ljust(len(old), b"/")) if len(old) >= len("/dev/null") else library


def write(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # A running program may have it mapped.
    path.write_bytes(contents)
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, required=True, help="the folder for the libraries")
    parser.add_argument("--licenses", type=Path, required=True, help="the folder for the licences")
    parser.add_argument(
        "--libraries", type=Path, nargs="*", default=[], help="under the names that the loader asks for"
    )
    parser.add_argument("--linked-in", type=Path, nargs="*", default=[], help="files that only need their licence")
    arguments = parser.parse_args()

    index = set()
    for file in arguments.libraries + arguments.linked_in:
        package = package_of(file)
        if file in arguments.libraries:
            contents = file.read_bytes()
            write(arguments.into / file.name, without_prefix(contents, package.prefix) if package else contents)
            shutil.copymode(file, arguments.into / file.name)
        if not package or not package.texts:
            print(f"warning: found no licence for {file}; add it before you distribute this", file=sys.stderr)
        if package and (line := f"{package.name} {package.version}: {package.license}\n") not in index:
            index.add(line)
            for text in package.texts:
                write(arguments.licenses / package.name / text.name, text.read_bytes())
    heading = "The program uses these conda-forge packages, whose recipes name their sources.\n\n"
    write(arguments.licenses / "packages.txt", (heading + "".join(sorted(index))).encode())


if __name__ == "__main__":
    main()
