"""`--draft`, and `moraine bench`."""

import json
import shutil

import pytest
from program import COMPLETIONS, FIXTURES, TINY

HEAD = FIXTURES / "qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"


def drafting(moraine, model, *flags):
    chosen = json.loads(moraine.succeed("plan", "--json", *moraine.on(model), "--context", 512, *flags).stdout)
    ram = chosen["ram"]
    parts = ("overhead", "dense", "sequence", "scratch", "expert", "prefix")
    assert ram["used_bytes"] == sum(ram[f"{part}_bytes"] for part in parts)
    return chosen["draft_head"], chosen["draft_tokens"]


def test_the_head_is_named_found_or_turned_off(on_cpu, tmp_path):
    model = shutil.copy(TINY, tmp_path)
    assert drafting(on_cpu, model) == (False, 7)
    assert drafting(on_cpu, model, "--draft", HEAD) == (True, 7)
    shutil.copy(HEAD, tmp_path)
    assert drafting(on_cpu, model) == (True, 7)
    assert drafting(on_cpu, model, "--draft", "none") == drafting(on_cpu, model, "--deterministic") == (False, 0)
    assert "not a draft head" in on_cpu.fail("serve", *on_cpu.on(model), "--port", 0, "--draft", TINY)
    assert "absent.gguf" in on_cpu.fail("plan", *on_cpu.on(model), "--draft", "absent.gguf")


def test_drafts_are_counted_and_leave_the_text_alone(on_cpu):
    answers, drafted = [], []
    for choice in (HEAD, "none"):
        with on_cpu.serve(TINY, "--context", 512, "--draft", choice) as server:
            reply = server.post(COMPLETIONS, prompt="Hello", max_tokens=24, temperature=0, ignore_eos=True)
            answers.append((reply["choices"], reply["usage"]))
            drafted.append(server.metrics()["draft_tokens_total"])
    assert answers[0] == answers[1]
    assert drafted[0] > 0 and drafted[1] == 0


def test_bench_accounts_for_a_whole_step(moraine):
    flags = [*moraine.on(TINY), "--draft", HEAD, "--context", 256, "--answer", 40]
    results = [json.loads(moraine.succeed("bench", *flags, "--prompt", 100, "--json").stdout) for _ in range(3)]
    # The last step ends after the answer does, and much later if the system holds it up. So the calmest run counts.
    result = min(results, key=lambda each: each["step_ms"]["total"] * each["steps"] * each["answer_per_second"])
    assert (result["prompt_tokens"], result["answer_tokens"]) == (100, 40)
    assert result["steps"] + result["accepted_drafts"] == 39
    total = result["step_ms"].pop("total")
    assert list(result["step_ms"]) == ["dense", "hits", "cpu", "link", "disk", "drafting", "sampling"]
    assert sum(result["step_ms"].values()) == pytest.approx(total)
    assert total * result["steps"] <= 1000 * 39 / result["answer_per_second"] + total

    assert "Prompt   216 tokens" in moraine.succeed("bench", *flags).stdout
    assert "exceed the context of 256" in moraine.fail("bench", *flags, "--prompt", 217)
