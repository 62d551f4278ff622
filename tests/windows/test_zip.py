"""The zip, unpacked outside the checkout, from a download to an answer."""

import hashlib
import json
import re
import subprocess
import zipfile

import pytest
from wine import BUILD, ROOT, needs_wine, on_drive, runnable

from hub import File, running_hub  # isort: skip
from program import CHAT, FIXTURES  # isort: skip

pytestmark = needs_wine
SYSTEM = r"api-ms-win-.*|kernel32|advapi32|ws2_32|mswsock|shell32|user32|crypt32|secur32|bcrypt|iphlpapi|dnsapi|wldap32"


def cached(name):
    return re.search(rf"(?m)^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text())[1]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zip")
    command = [cached("CMAKE_CPACK_COMMAND"), "--config", BUILD / "CPackConfig.cmake", "-B", folder / "made"]
    made = subprocess.run([*command, "-D", "CPACK_ARCHIVE_COMPRESSION_LEVEL=1"], capture_output=True, text=True)
    assert made.returncode == 0 and "warning" not in made.stderr, made.stdout + made.stderr
    (archive,) = (folder / "made").glob("*-windows-x86_64.zip")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() in archive.with_suffix(".zip.sha256").read_text()
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
    return (folder / archive.stem).rename(folder / "Программы (x64)")


def test_it_needs_nothing_but_windows(unpacked):
    own = {path.stem.lower() for path in unpacked.glob("*.dll")}
    assert {"cudart64_13", "libcurl", "vcruntime140"} <= own
    for file in [unpacked / "moraine.exe", *unpacked.glob("*.dll")]:
        headers = subprocess.check_output([cached("CMAKE_OBJDUMP"), "--private-headers", file], text=True).lower()
        needed = set(re.findall(r"dll name: (\S+)\.dll", headers)) - own
        assert [name for name in needed if not re.fullmatch(SYSTEM, name)] == [], file.name


def test_it_has_the_manual_and_every_licence(unpacked):
    assert [name for name in ("README.md", "LICENSE.txt", "docs/windows.md") if not (unpacked / name).is_file()] == []
    packages = re.findall(r"(?m)^(\S+) \S+: ", (unpacked / "licenses/packages.txt").read_text())
    assert {"libstdcxx-devel_win-64", "libboost-headers", "libutf8proc", "libcurl", "vc14_runtime"} <= set(packages)
    for name in [*packages, "ggml", "cuda-runtime"]:
        assert sum(file.stat().st_size for file in (unpacked / "licenses" / name).glob("*")) > 500, name


@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_it_pulls_a_real_model_and_answers(unpacked, name, tmp_path, monkeypatch):
    if not (ROOT / f"models/{name}/config.json").exists():
        pytest.skip(f"models/{name} is missing")
    record = json.loads((ROOT / f"models/{name}/moraine.json").read_text())
    files = {
        file["name"]: File((ROOT / "models" / name / file["name"]).read_bytes(), sha256=file["id"])
        for file in record["files"][1:]
    }
    chat = json.loads((FIXTURES / f"real/{name}.json").read_text(encoding="utf-8"))["chats"][0]
    moraine = runnable(unpacked / "moraine.exe")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", on_drive(tmp_path / "Müller 的 cache"))
    monkeypatch.setenv("no_proxy", "*")
    for variable in ("MORAINE_MODELS", "HF_HOME", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.add(record["repository"], files, revision=record["revision"])
        hub.fail("model.safetensors", cut=1000, times=3)
        moraine.succeed("pull", name, "--yes")
        assert hub.ranges("model.safetensors")
    assert [path.name for path in tmp_path.rglob("*.gguf")] == [f"{name}-q8_0.gguf"]
    with moraine.serve(name, "--context", 512) as server:
        (choice,) = server.post(CHAT, messages=chat["messages"], temperature=0, max_tokens=30)["choices"]
        assert server.request("GET", "/").status == 200
    assert choice["message"]["content"] == chat["text"].split("<|")[0]
    moraine.succeed("rm", name)
    assert list(tmp_path.rglob("*.gguf")) == []
