"""The functions that take utf8proc's place on Windows, compiled for Linux and compared with it."""

import ctypes
import random
import subprocess
import sys

import pytest
from wine import BUILD, ROOT, needs_wine

sys.path.append(str(ROOT / "cmake/windows"))
from utf8proc_tables import CASEFOLD, CHARACTERS, COMPOSE, STABLE, Library  # noqa: E402

pytestmark = needs_wine


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    ours = tmp_path_factory.mktemp("utf8proc") / "ours.so"
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{BUILD}", f"-I{BUILD / 'portable'}"]
    source = ["-xc++", ROOT / "cmake/windows/utf8proc.hpp"]
    subprocess.run([ROOT / ".env/bin/x86_64-conda-linux-gnu-g++", "-w", *flags, *source, "-o", ours], check=True)
    return Library(str(ours)), Library(str(ROOT / ".env/lib/libutf8proc.so"))


def facts(library, code):
    encoded = ctypes.create_string_buffer(4)
    size = library.calls.utf8proc_encode_char(code, encoded)
    library.calls.utf8proc_category_string.restype = ctypes.c_char_p
    parts = library.parts(code, STABLE | COMPOSE), library.parts(code, CASEFOLD)
    return library.kind(code), library.calls.utf8proc_category_string(code), library.cases(code), parts, encoded[:size]


def test_characters_are_the_same(libraries):
    ours, theirs = libraries
    codes = [*CHARACTERS[:0x20000], *CHARACTERS[0x20000::61], *range(0x2F800, 0x2FA20), CHARACTERS[-1]]
    assert [code for code in codes if facts(ours, code) != facts(theirs, code)] == []


def test_marks_are_composed_alike(libraries):
    ours, theirs = libraries
    words = [parts for code in CHARACTERS[:0x20000] if len(parts := theirs.parts(code, STABLE | COMPOSE)) > 1]
    rare = [word for word in words if not 0x1100 <= word[0] < 0x1200] + words[2000:2050]
    draw = random.Random(1)
    words += [draw.choice(rare) + draw.choice(rare)[draw.randrange(2) :] for _ in range(30_000)]
    assert [word for word in words if ours.composed(word) != theirs.composed(word)] == []
