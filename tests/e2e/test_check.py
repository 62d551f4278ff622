"""`moraine check`: it passes on a sound build, names a planted fault, and says nothing of its user."""

import getpass
import json
import re
import shutil
import socket

import pytest
from program import FIXTURES, TINY, Program

MIXED = FIXTURES / "qwen4exp-tiny-mixed/qwen4exp-tiny-mixed-00001-of-00002.gguf"
ENCODER = FIXTURES / "vision/mmproj-qwen4exp-tiny-bf16.gguf"
PARTS = {"mixer input", "n-grams", "DeltaNet", "block choice", "attention", "FFN input", "routing", "experts", "logits"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def planted(faulty, monkeypatch):
    def plant(kind, most_rows=65536):
        monkeypatch.setenv("PLANTED_TYPE", kind)
        monkeypatch.setenv("PLANTED_ROWS", str(most_rows))
        return Program(faulty.path, "cpu")

    return plant


def test_every_format_passes_without_a_model(moraine):
    report = json.loads(moraine.succeed("check", "--json", *moraine.on(None)).stdout)
    assert report["passed"] and report["wrong"] == [] and "layers" not in report
    pc = report["pc"]
    assert min(pc["ram_gb_s"], pc["disk_gb_s"], pc["disk_reads_s"], pc["free_ram_bytes"]) > 0
    assert len(pc["gpus"]) == (moraine.device != "cpu")
    assert all(min(gpu["vram_gb_s"], gpu["link_copy_gb_s"], gpu["launch_us"]) > 0 for gpu in pc["gpus"])
    fastest, tiered, *in_graphs = report["kernels"]
    assert [run["parts"][-1]["part"] for run in in_graphs] == ["repeated run"] * 2 * len(pc["gpus"])
    assert fastest["experts"]["ssd"] == 0 and tiered["experts"]["ram"] > 0 and tiered["experts"]["ssd"] > 0
    for run in (fastest, tiered):
        assert {part["part"] for part in run["parts"]} >= PARTS
        experts = [part for part in run["parts"] if part["part"] == "experts"]
        assert {part["formats"] for part in experts} >= {"F32", "BF16", "Q8_0", "Q2_K", "IQ1_M", "MXFP4", "TQK4"}
        assert all(0 < part["step_error"] < 0.03 for part in experts)


def test_a_model_is_checked_through_every_tier_and_stays_private(moraine, tmp_path, monkeypatch):
    monkeypatch.setenv("MORAINE_API_KEY", "key-of-mine")
    (tmp_path / "home-of-mine").mkdir()
    model = shutil.copy(TINY, tmp_path / "home-of-mine/model-of-mine.gguf")
    shutil.copy(ENCODER, tmp_path / "home-of-mine/mmproj-of-mine.gguf")
    text, as_json = (moraine.succeed("check", *moraine.on(model), *flags).stdout for flags in ([], ["--json"]))
    layers = json.loads(as_json)["layers"]
    assert {part["layer"] for part in layers["parts"]} == {0, 1, 2, 3} and layers["layers_left"] == 0
    assert {part["part"] for part in layers["parts"]} >= PARTS
    assert [tier for tier, count in layers["experts"].items() if count == 0] == ["vram"] * (moraine.device == "cpu")
    assert text.endswith("\nPassed\n") and "Model    qwen4exp, 4 layers" in text and "Context  " in text
    assert json.loads(as_json)["encoder"]["passed"] and re.search(r"\nThe picture encoder .* ok\n", text)
    for private in ("of-mine", re.escape(socket.gethostname()), rf"\b{re.escape(getpass.getuser())}\b", r"/\w+/"):
        assert not re.search(private, text + as_json)


def test_a_wrong_kernel_and_its_layers_are_named(planted):
    done = planted("Q5_K").run("check", "--device", "cpu", "-m", MIXED, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and not report["passed"]
    assert re.search(r"\nmoraine: wrong results from kernels of \w+ \(Q5_K\) .* and layer \d's .*Q5_K", done.stderr)
    for run in (*report["kernels"], report["layers"]):
        wrong = [part for part in run["parts"] if not part["passed"]]
        assert wrong and all("Q5_K" in part["formats"] for part in wrong)


def test_a_fault_in_steps_alone_is_told_apart(planted):
    done = planted("BF16", most_rows=4).run("check", "--device", "cpu", "-m", MIXED)
    wrong = re.findall(r"(?m)^WRONG +(.*)", done.stdout)
    assert done.returncode == 1 and done.stdout.endswith("\nFAILED\n")
    assert all(name.endswith(" in steps") for name in wrong)
    for part in ("mixer input", "n-grams", "block choice", "routing"):
        assert any(name.startswith(f"kernels of {part} (BF16)") for name in wrong)


def test_a_wrong_encoder_is_named(faulty, monkeypatch):
    monkeypatch.setenv("PLANTED_PATCH", "1")
    done = faulty.run("check", "--device", "cpu", "-m", TINY, "--mmproj", ENCODER)
    assert done.returncode == 1 and done.stderr.endswith("moraine: wrong results from kernels of the picture encoder\n")
    assert done.stdout.endswith(" WRONG\n\nWRONG    kernels of the picture encoder\nFAILED\n")


def test_a_model_that_does_not_fit_still_gets_the_report(moraine):
    done = moraine.run("check", "--device", "cpu", "-m", TINY, "--ram", "1MiB")
    assert done.returncode == 1 and "does not fit" in done.stderr
    assert "\nDisk " in done.stdout and done.stdout.endswith("\nNot finished\n")
