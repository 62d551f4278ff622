"""Does what someone outside the project does: runs an installation, and builds the examples against the library."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from program import CHAT, FIXTURES, ROOT, Server  # noqa: E402

BUILD = ROOT / "build"
CHECKPOINT = ROOT / "models/smollm2"
VECTORS = FIXTURES / "quant-vectors/quant-vectors.gguf"
EXAMPLE_NAMES = sorted(folder.name for folder in (ROOT / "docs/examples").iterdir())
QUESTION = "What is the capital of France?"
GLIBC = r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|util))[.-]"
DRIVER = r"lib(cuda|nvidia)[.-]"


def attempt(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cached(name):
    """A setting of the project's own build."""
    return re.search(rf"(?m)^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text())[1]


def bare_environment():
    """Where CMake finds a C++ compiler, and none of the engine's dependencies."""
    return {"PATH": os.defpath, "CXX": cached("CMAKE_CXX_COMPILER")}


def make_repository(folder):
    """A git URL of the working tree, without its tests."""
    for name in ("cmake", "docs", "include", "kernels", "server"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("CMakeLists.txt", "LICENSE", "README.md", "CHANGELOG.md", "environment.yml", "environment-cuda.yml"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Add everything")
    return folder.as_uri()


def configure_command(source, build, **settings):
    tools = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={cached('CMAKE_MAKE_PROGRAM')}"]
    return [cached("CMAKE_COMMAND"), "-S", source, "-B", build, *tools, *(f"-D{k}={v}" for k, v in settings.items())]


def configure_examples(folder, examples, names, env=None, **settings):
    """Returns the build folder, and what CMake said."""
    shutil.copytree(Path(__file__).with_name("outside"), folder, dirs_exist_ok=True)
    shutil.copytree(examples, folder / "examples", dirs_exist_ok=True)
    command = configure_command(folder, folder / "build", EXAMPLES=";".join(names), **settings)
    return folder / "build", run(*command, env=env)


def build(folder, *flags, env=None):
    return run(cached("CMAKE_COMMAND"), "--build", folder, "--parallel", len(os.sched_getaffinity(0)), *flags, env=env)


def convert(prefix, out):
    run(prefix / "bin/moraine", "convert", CHECKPOINT, "--out", out, "--type", "q8_0", env={}, cwd="/")
    return out


def check_serves_by_itself(prefix, model, folder):
    """With no environment and no --device, it answers as transformers does, and loads nothing from elsewhere."""
    chat = json.loads((FIXTURES / "real/smollm2.json").read_text(encoding="utf-8"))["chats"][0]
    command = [prefix / "bin/moraine", "serve", "-m", model, "--context", "512", "--port", "0"]
    log = folder / "log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out, env={}, cwd=folder) as process:
        try:
            server = Server(process, log)
            server.wait_for("ready on ")
            (choice,) = server.post(CHAT, messages=chat["messages"], temperature=0, max_tokens=30)["choices"]
            page = server.request("GET", "/")
            mapped = set(re.findall(r"(?m) (/.*\.so[.\d]*)$", Path(f"/proc/{process.pid}/maps").read_text()))
            process.terminate()
            assert process.wait(60) == 0, server.output()
        finally:
            process.kill()
    assert choice["message"]["content"] == chat["text"].split("<|")[0]
    assert page.status == 200
    own = {path for path in map(Path, mapped) if not re.match(f"{GLIBC}|{DRIVER}", path.name)}
    assert own == set(prefix.glob("lib*/moraine/*"))
    assert not [path for path in mapped if path.startswith(str(ROOT))]
    return log.read_text(encoding="utf-8")


def check_reads_a_tensor(program, name):
    """Against the floats that ggml decodes its first row to."""
    types = json.loads(VECTORS.with_name("index.json").read_text())["types"]
    expected = np.fromfile(VECTORS, np.float32, 512, offset=types[name]["file_offsets"]["quantized.f32"])
    said, *values = run(program, VECTORS, f"{name}.quantized").split()
    assert said == name
    assert np.array_equal(np.array(values, np.float32), expected)


def check_engine_examples(programs, model):
    call, answer = run(programs / "tools", model).split("\n", 1)
    assert call == 'temperature{"city":"Oslo"}' and "7" in answer
    assert run(programs / "schema", model) == '{"capital":"Paris"}\n'
    word, chance = run(programs / "logits", model, "The capital of France is the city of").rsplit(" ", 1)
    assert word == '" Paris"' and 0.9 < float(chance) < 1


def public_headers(include, target=r"\w+"):
    """Those that the manual lists for a CMake target."""
    section = (ROOT / "docs/library.md").read_text(encoding="utf-8").split("## Public headers")[1].split("\n## ")[0]
    rows = " ".join(re.findall(rf"(?m)^\| ([^|]+) \|.*\| {target} \|$", section))
    patterns = re.findall(r"`(\w+/[\w*]+\.(?:hpp|cuh))`", rows)
    found = [sorted((include / "moraine").glob(pattern)) for pattern in patterns]
    assert found and all(found), patterns
    return sorted({header for headers in found for header in headers})


def errors_alone(header, include, *flags):
    """What the compiler has against a source that includes nothing else."""
    command = [cached("CMAKE_CXX_COMPILER"), "-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", "-"]
    done = attempt(*command, f"-I{include}", *flags, input=f'#include "{header}"\n')
    return done.stderr if done.returncode else ""
