"""The GPU's side under Wine: through the bridge, to a stand-in for the runtime that misbehaves as Windows's does."""

import json
import re
import shutil
import subprocess

import pytest
from wine import BUILD, ROOT, Program, needs_wine, runnable

from hollow import write_hollow  # isort: skip
from program import COMPLETIONS, PATIENCE, TINY  # isort: skip

pytestmark = needs_wine
MIB = 2**20
GRANITE = ROOT / "models/granite/granite-q8_0.gguf"


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Gives what the stand-in has noted under a word."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "bridge/stand-in"))
    monkeypatch.setenv("STAND_IN_REPORT", str(tmp_path / "report"))
    monkeypatch.setenv("BRIDGE_HOLDS_WORK", "1")
    return lambda word: re.findall(rf"(?m)^{word} (\S+)$", (tmp_path / "report").read_text())


@pytest.fixture
def bridged(tmp_path, report):
    """Gives a copy of a program that has the bridge beside it."""
    dlls = {path.name: path for path in [*BUILD.glob("*.dll"), *BUILD.glob("bridge/*.dll")]}
    for name, path in dlls.items():
        (tmp_path / name).symlink_to(path)

    def copy(name):
        shutil.copy(BUILD / f"{name}.exe", tmp_path)
        return runnable(tmp_path / f"{name}.exe", "0")

    return copy


def kernels_for_linux():
    """By the names that nvcc gave them, which its host's half holds too."""
    objects = (ROOT / "build/kernels/CMakeFiles/moraine_cuda.dir").rglob("*.cu.o")
    return {name.decode() for path in objects for name in re.findall(rb"\.nv\.info\.(_Z\w+)", path.read_bytes())}


def test_every_kernel_that_the_host_registers_is_in_its_fatbin(bridged, report):
    bridged("moraine").succeed("--version")
    assert report("missing") == []
    assert len(set(report("kernel"))) > 200 and set(report("kernel")) <= kernels_for_linux()


def test_a_kernel_by_another_name_is_noticed(bridged, report):
    moraine = bridged("moraine")
    exe = moraine.path.with_suffix(".exe")
    exe.write_bytes(
        exe.read_bytes().replace(b".text._ZN7moraine6detail4cuda11copy", b".text._ZN7moraine6detail4cuda11COPY")
    )
    assert "no code for the GPU" in moraine.fail("plan", *moraine.on(TINY))
    assert {re.search("copy_kernel", name)[0] for name in report("missing")} == {"copy_kernel"}


def test_work_starts_although_the_driver_holds_it_back(bridged):
    done = subprocess.run(
        [bridged("test_launches").path], capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0 and "No errors detected" in done.stderr, done


def test_a_server_loads_and_steps_with_such_a_driver(bridged):
    """The prompt is one step. A longer one would need the router's counts, and no kernel runs here."""
    with bridged("moraine").serve(TINY, "--context", 256) as server:
        answer = server.post(COMPLETIONS, prompt=[1, 2, 3], max_tokens=5, ignore_eos=True)
        assert answer["usage"]["completion_tokens"] == 5 and "stand-in" in server.output()


def test_without_a_driver_nvidias_own_runtime_leaves_the_cpu(monkeypatch):
    """Wine has no driver. The runtime then has no words for its error."""
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    moraine = Program(BUILD / "moraine", "0")
    assert re.search(r"no GPU can be used \(.+\)", moraine.fail("plan", *moraine.on(TINY)))
    assert "CPU" in moraine.succeed("plan", "-m", TINY).stdout


def budgets(monkeypatch, local_mib, shared_mib):
    monkeypatch.setenv("STAND_IN_LOCAL_MIB", str(local_mib))
    monkeypatch.setenv("STAND_IN_SHARED_MIB", str(shared_mib))


def test_a_plan_takes_the_budgets_and_not_what_seems_free(bridged, tmp_path, monkeypatch):
    write_hollow(model := tmp_path / "hollow.gguf", "IQ3_XXS")
    moraine = bridged("moraine")

    def plan():
        made = json.loads(moraine.succeed("plan", *moraine.on(model), "--ram", "8G", "--json").stdout)
        (card,) = made["devices"]
        return card["used_bytes"] // MIB, card["reserve_bytes"] // MIB, "pin" in str(made["given_up"] + made["reasons"])

    used, _, pins_less = plan()
    assert used > 11_000 and not pins_less
    budgets(monkeypatch, 8000, 4000)
    used, reserve, pins_less = plan()
    assert 7000 < used <= 8000 - reserve and pins_less
    monkeypatch.setenv("STAND_IN_DISPLAY", "1")
    used, larger_reserve, _ = plan()
    assert 6500 < used <= 8000 - larger_reserve and larger_reserve > reserve


@pytest.mark.skipif(not GRANITE.exists(), reason=f"{GRANITE} is missing")
def test_a_model_stays_within_budgets_that_the_driver_would_let_it_pass(bridged, report, monkeypatch):
    budgets(monkeypatch, 1000, 600)
    with bridged("moraine").serve(GRANITE, "--context", 256) as server:
        assert "stand-in" in server.output()
    assert 700 < max(map(int, report("vram"))) / MIB <= 1000
    assert 200 < max(map(int, report("pinned"))) / MIB <= 600
