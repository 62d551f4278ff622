"""bench/table.py and bench/chart.py, on a mock server that counts."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

import numpy
import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"
MOCK = shlex.join([sys.executable, str(Path(__file__).with_name("counting_server.py"))])
SVG = "{http://www.w3.org/2000/svg}"


def write_program(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has a build whose RAM is 100 GB/s faster each time it is measured."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(BENCH)
    Path("bench").mkdir()
    report = """printf '{"cores": 2, "ram_gb_s": %d00}' $(wc -l < measured)"""
    write_program(Path("bench/machine_limits"), f"echo >> measured; {report}")
    write_program(Path("moraine"), f'exec {MOCK} "$@"')
    Path("twin-IQ3_XXS-00001-of-00002.gguf").touch()


def run(script, *arguments):
    return subprocess.run([sys.executable, BENCH / script, *arguments], capture_output=True, text=True, timeout=60)


def race(*arguments):
    return run("table.py", *arguments, "--limits", "bench/machine_limits")


def mock(name, flags=""):
    return f"{name}={MOCK} --port {{port}} --name {name} {flags}"


def logged(key):
    return [event for line in Path("log").read_text().splitlines() if key in (event := json.loads(line))]


def results():
    return json.loads(Path("table.json").read_text())["results"]


def test_servers_take_turns_on_the_same_prompts_each_with_its_own_ceilings():
    assert race(mock("a"), mock("b"), "--cases", "16:8x2", "--repeats", "2").returncode == 0
    assert [start["name"] for start in logged("flags")] == ["a", "b", "a", "b"]
    assert not any(Path(f"/proc/{start['pid']}").exists() for start in logged("flags"))
    a, b = (sorted(event["first"] for event in logged("first") if event["name"] == name) for name in "ab")
    assert a == b and len(set(a)) == 8
    assert [[run["ceilings"]["ram_gb_s"] for run in each["runs"]] for each in results()] == [[100, 300], [200, 400]]
    *_, line_a, line_b = Path("table.md").read_text().splitlines()
    assert "| a | 16:8x2 |" in line_a and line_a.endswith("| 100 to 300 |") and line_b.endswith("| 200 to 400 |")


def test_a_real_model_reads_the_given_tokens_and_must_answer_at_full_length():
    numpy.save("ids.npy", [7, 8, 40_000])
    servers = mock("whole"), mock("short", "--fault miscounts")
    assert race(*servers, "--tokens", "ids.npy", "--cases", "16:8", "--repeats", "2").returncode == 1
    whole, short = results()
    assert whole["decode_tok_s"] > 0 and "wrong" in short["failed"]
    prompts = [event for event in logged("first") if event["name"] == "whole"]
    assert len({event["first"] for event in prompts}) == 4
    assert all(event["then"] == [7, 8, 40_000, 7, 8] for event in prompts)


def test_prompts_keep_to_a_smaller_vocabulary():
    assert race(mock("a"), "--vocabulary", "9000", "--cases", "16:8", "--repeats", "5").returncode == 0
    firsts = {event["first"] for event in logged("first")}
    assert len(firsts) == 6 and max(firsts) < 9000


def test_a_standard_row_starts_moraine_once():
    done = run("table.py", "--program", "moraine", "--twin", ".", "--rows", "resident", "--cases", "16:8")
    assert done.returncode == 0, done.stderr
    [start], [result] = logged("flags"), results()
    assert " ".join(start["flags"]).endswith("00002.gguf --context 40960 --expert-profile none --draft none")
    assert len(result["runs"]) == 3
    assert result["decode_tok_s"] == median(run["decode_tok_s"] for run in result["runs"]) > 0
    assert done.stdout.endswith(Path("table.md").read_text())


@pytest.mark.parametrize(
    ("fault", "cause"), [("miscounts", "answer was wrong"), ("refuses", "status 3"), ("dies", "closed connection")]
)
def test_a_faulty_server_fails_the_race_and_is_not_started_again(fault, cause):
    assert race(mock("a", f"--fault {fault}"), mock("b", "--fault refuses"), "--cases", "16:8").returncode == 1
    assert [start["name"] for start in logged("flags")] == ["a", "b"]
    assert cause in results()[0]["failed"] and "decode_tok_s" not in results()[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a=server --port 80"], "{port}"),
        ([mock("a"), "--cases", "16"], "PROMPT:ANSWER"),
        (["--program", "moraine", "--twin", "bench"], "00002.gguf does not exist"),
    ],
)
def test_bad_arguments_start_nothing(arguments, cause):
    done = race(*arguments)
    assert done.returncode == 2 and cause in done.stderr.splitlines()[-1]
    assert not Path("measured").exists()


def test_prompts_do_not_repeat_when_they_go_round_the_vocabulary():
    from table import ORDINARY, TOPIC_GAP, Case, Prompts

    prompts, case = Prompts(), Case(ORDINARY // 4 - TOPIC_GAP - 8, 8)
    assert len({prompts.take(case) % ORDINARY for _ in range(20)}) == 20


def test_a_server_may_name_its_vram():
    from table import Server, parse_server

    assert parse_server("a@6.5=run 'x=y z' {port}") == Server("a", ["run", "x=y z", "{port}"], 6.5)


def test_bars_are_to_scale():
    figures = [
        {"row": row, "title": f"<{row}>", "server": "Moraine", "case": "4096:512", "decode_tok_s": rate}
        for row, rate in (("resident", 200), ("6GiB", 50))
    ]
    Path("table.json").write_text(json.dumps({"version": 1, "results": figures}))
    chart = ElementTree.fromstring(run("chart.py", "table.json", "--given", "peer", "resident=100").stdout)
    widths = [float(bar.get("width")) for bar in chart.iter(f"{SVG}rect")][2:]  # After the legend's.
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.5, 0.25], abs=0.001)
    assert {"<resident>", "peer", "200", "100", "50"} <= {text.text for text in chart.iter(f"{SVG}text")}
    assert "resident, 6GiB" in run("chart.py", "table.json", "--given", "peer", "8GiB=1").stderr
