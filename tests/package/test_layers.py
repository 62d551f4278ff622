"""The layering that docs/architecture.md describes, read from the sources' includes."""

import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from outsider import public_headers

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "include/moraine"
LAYERS = "core os format gguf convert picture text chat cpu cuda memory model vision plan engine check grammar".split()
# The order within each folder that has several. Anywhere, detail/ comes first and impl/ last.
INNER_LAYERS = {
    "include/moraine/os": "linux windows",
    "include/moraine/picture": "codecs",
    "include/moraine/text": "tokenizer jinja",
    "include/moraine/chat": "reply syntax history",
    "include/moraine/cuda": "tuning ptx warp block device",
    "include/moraine/model": "arch blocks",
    "include/moraine/engine": "runner prefix decode schedule",
    "include/moraine/grammar": "text schema match",
    "server": "web options api http strata hub cli",
    "server/api": "anthropic openai responses llama ollama",
}
# What the server may include besides the public headers. None of it knows about inference.
UTILITIES = "core/base.hpp core/quote.hpp text/utf8.hpp os/*.hpp convert/npy.hpp".split()
SERVER_ONLY = r"boost/(beast|asio)|spdlog/|CLI/|curl/|histedit\.h"
LIBRARIES = r"cuda\w*|immintrin|pcre2|utf8proc|jpeglib|jerror|png"
GENERATED = r"page_files\.inc$"
# What may be included outside os/ besides the standard library, whose headers have no dot in their names.
PORTABLE = rf"[^.]+$|{SERVER_ONLY}|(boost|cub|openssl|webp)/|({LIBRARIES})\.h$|{GENERATED}"


def sources(*folders):
    suffixes = (".hpp", ".ipp", ".cpp", ".cuh", ".cu", ".in")
    found = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    assert found
    return found


def name(path):
    return str(path.relative_to(ROOT))


@cache
def includes(source):
    """Our own files as paths, and other projects' headers as names."""
    own, foreign = [], []
    roots = (source.parent, LIBRARY.parent, ROOT / "server")
    for included in re.findall(r'(?m)^\s*#\s*include\s*["<]([^">@]+)[">]', source.read_text(encoding="utf-8")):
        found = [path.resolve() for path in (root / included for root in roots) if path.is_file()]
        if found:
            own.append(found[0])
        elif included.startswith("moraine/"):
            raise FileNotFoundError(f"{name(source)} includes {included}")
        else:
            foreign.append(included)
    return own, foreign


def reached(source):
    seen, waiting = set(), [source]
    while waiting:
        if (file := waiting.pop()) not in seen:
            seen.add(file)
            waiting += includes(file)[0]
    return seen


def upward_includes(root, layers):
    def rank(path):
        return layers.index(path.relative_to(root).parts[0])

    files = {file for file in sources(*root.glob("*/")) if file.relative_to(root).parts[0] in layers}
    return {(name(a), name(b)) for a in files for b in includes(a)[0] if b in files and rank(b) > rank(a)}


def test_the_order_is_the_manuals_and_has_every_folder():
    rows = re.findall(r"(?m)^\| (`\w+/`[^|]*) \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert re.findall(r"`(\w+)/`", " ".join(rows)) == LAYERS
    assert sorted(path.name for path in LIBRARY.iterdir()) == sorted(LAYERS)


def test_each_folder_includes_only_those_above_it():
    assert upward_includes(LIBRARY, LAYERS) == set()


def inner_folders():
    return sorted(
        path for path in [*LIBRARY.rglob("*"), ROOT / "server", *(ROOT / "server").rglob("*")] if path.is_dir()
    )


@pytest.mark.parametrize("root", [root for root in inner_folders() if any(root.glob("*/"))], ids=name)
def test_inner_folders_are_in_order_too(root):
    own = [path.name for path in root.glob("*/") if path.name not in ("detail", "impl")]
    layers = INNER_LAYERS.get(name(root), " ".join(own[:1])).split()
    assert set(own) <= set(layers), "give the new folder its place in INNER_LAYERS"
    assert upward_includes(root, ["detail", *layers, "impl"]) == set()


def test_no_includes_go_in_a_circle():
    TopologicalSorter({source: includes(source)[0] for source in sources("include", "server")}).prepare()


@pytest.mark.parametrize(("folder", "most"), [(ROOT / "server", 4), (LIBRARY / "engine", 10)])
def test_no_folder_becomes_a_heap(folder, most):
    assert sum(path.is_file() for path in folder.iterdir()) <= most


def test_the_library_and_its_cuda_files_know_nothing_of_the_server():
    for source in sources("include", "kernels"):
        own, foreign = includes(source)
        assert [name(file) for file in own if not file.is_relative_to(LIBRARY)] == [], name(source)
        assert [header for header in foreign if re.match(SERVER_ONLY, header)] == [], name(source)


def test_no_other_cuda_file_reaches_beast():
    for source in (file for file in sources("server", "tests", "bench", "docs") if file.suffix in (".cu", ".cuh")):
        headers = [header for file in reached(source) for header in includes(file)[1]]
        assert [header for header in headers if re.match(SERVER_ONLY, header)] == [], name(source)


def test_the_server_reaches_no_kernel():
    for source in sources("server"):
        kernels = [file for file in reached(source) if re.match(r"include/moraine/(cpu|cuda)/|kernels/", name(file))]
        assert kernels == [], name(source)


def test_only_os_makes_system_calls():
    others = [file for file in sources("include", "kernels", "server") if not file.is_relative_to(LIBRARY / "os")]
    found = {(name(file), header) for file in others for header in includes(file)[1] if not re.match(PORTABLE, header)}
    assert found == set()
    assert [name(file) for file in others if re.search(r'"/(proc|sys|dev)/', file.read_text(encoding="utf-8"))] == []


def test_only_os_knows_the_system():
    others = [file for file in sources("include", "kernels", "server") if not file.is_relative_to(LIBRARY / "os")]
    assert [name(file) for file in others if re.search(r"_WIN32|__linux__", file.read_text(encoding="utf-8"))] == []


def test_the_library_has_no_type_whose_size_differs_between_the_systems():
    """A kernel's arguments are laid out twice: by nvcc for Linux, and by Clang for Windows."""
    for file in (file for file in sources("include", "kernels") if not file.is_relative_to(LIBRARY / "os")):
        code = re.sub(r'//.*|"(?:[^"\\\n]|\\.)*"|long (long|double)', "", file.read_text(encoding="utf-8"))
        assert not re.search(r"\b(long|wchar_t)\b", code), name(file)


def test_only_os_handles_signals_and_changes_the_environment():
    others = [file for file in sources("include", "kernels", "server") if not file.is_relative_to(LIBRARY / "os")]
    words = r"<csignal>|\b(std::signal|std::raise|sigaction|setenv|putenv|unsetenv)\("
    found = [name(file) for file in others if re.search(words, file.read_text(encoding="utf-8"))]
    assert found == ["server/http/server.cpp"]  # It names the signals that Asio waits for.


def test_the_server_uses_no_impl_or_detail_file():
    for source in sources("server"):
        assert [
            name(file) for file in includes(source)[0] if {"impl", "detail"} & set(file.relative_to(ROOT).parts)
        ] == []


def test_definitions_are_compiled_once_and_are_no_private_headers():
    for source in sources("include", "kernels", "server", "tests", "bench", "docs"):
        if source.parent == ROOT / "kernels/host" or source == LIBRARY / "gguf/src.hpp":
            continue
        definitions = [file for file in includes(source)[0] if file.suffix == ".ipp"]
        own_folder = LIBRARY / "os" if source.parent == LIBRARY / "os/impl" else source.parent  # It picks a system.
        assert all(source.suffix == ".ipp" and file.is_relative_to(own_folder) for file in definitions), name(source)


def test_the_server_names_only_plain_utilities_in_detail():
    """A public header also brings in private names."""
    plain = r"os::\w+|message|quote|[gm]ib|\w*npy\w*|\w*utf8\w*|(first|append)_character"
    text = "".join(source.read_text(encoding="utf-8") for source in sources("server"))
    assert {word for word in re.findall(r"\bdetail::((?:os::)?\w+)", text) if not re.fullmatch(plain, word)} == set()
    assert not re.search(r"namespace [\w: =]*detail", text)


def test_the_server_uses_only_public_headers_and_plain_utilities():
    allowed = {*public_headers(LIBRARY.parent), *(file for each in UTILITIES for file in LIBRARY.glob(each))}
    allowed |= {file for file in reached(LIBRARY / "engine/engine.hpp") if file.parent == LIBRARY / "engine"}
    used = {(source, file) for source in sources("server") for file in includes(source)[0]}
    private = {
        (name(source), name(file)) for source, file in used if file.is_relative_to(LIBRARY) and file not in allowed
    }
    assert private == set()
