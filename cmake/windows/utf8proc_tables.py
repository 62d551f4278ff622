"""Writes what the Linux toolchain's utf8proc says of every character, as the tables of utf8proc.hpp."""

import ctypes
import sys
from collections.abc import Iterable
from pathlib import Path

CHARACTERS = range(0x110000)
STABLE, COMPOSE, CASEFOLD = 1 << 1, 1 << 3, 1 << 10
UNASSIGNED, PRIVATE = 0, 29

Codes = tuple[int, ...]


class Library:
    def __init__(self, path: str) -> None:
        self.calls = ctypes.CDLL(path)
        self.calls.utf8proc_get_property.restype = ctypes.POINTER(ctypes.c_int16)

    def kind(self, code: int) -> Codes:
        """The category and the combining class."""
        return tuple(self.calls.utf8proc_get_property(code)[:2])

    def cases(self, code: int) -> Codes:
        return self.calls.utf8proc_tolower(code), self.calls.utf8proc_toupper(code), self.calls.utf8proc_totitle(code)

    def parts(self, code: int, options: int) -> Codes:
        out = (ctypes.c_int32 * 4)()
        return tuple(out[: self.calls.utf8proc_decompose_char(code, out, ctypes.c_ssize_t(4), options, None)])

    def composed(self, codes: Codes) -> Codes:
        text = (ctypes.c_int32 * len(codes))(*codes)
        return tuple(text[: self.calls.utf8proc_normalize_utf32(text, ctypes.c_ssize_t(len(codes)), STABLE | COMPOSE)])


def table(name: str, rows: Iterable[Codes]) -> str:
    return f"constexpr row {name}[] = {{\n" + "".join(f"{{{', '.join(map(str, row))}}},\n" for row in rows) + "};\n"


def main() -> None:
    library = Library(sys.argv[1])
    kinds = [library.kind(code) for code in CHARACTERS]
    letters = [code for code in CHARACTERS if kinds[code][0] not in (UNASSIGNED, PRIVATE)]
    decomposed, folded = (
        {code: parts for code in letters if (parts := library.parts(code, options)) != (code,)}
        for options in (STABLE | COMPOSE, CASEFOLD)
    )
    pairs = sorted(
        (*library.composed(parts[:-1]), parts[-1], code)
        for code, parts in decomposed.items()
        if library.composed(parts) == (code,)
    )
    tables = {
        "kinds": [(code, *kinds[code]) for code in CHARACTERS if code == 0 or kinds[code] != kinds[code - 1]],
        "cases": [(code, *cases) for code in letters if (cases := library.cases(code)) != (code,) * 3],
        "decompositions": [(code, *parts) for code, parts in decomposed.items()],
        "foldings": [(code, *parts) for code, parts in folded.items()],
        "pairs": pairs,
    }
    Path(sys.argv[2]).write_text("".join(table(name, rows) for name, rows in tables.items()), encoding="utf-8")


if __name__ == "__main__":
    main()
