"""/metrics, /props, /slots and /monitor."""

import json
import re

from program import COMPLETIONS, FIXTURES, ROOT, TINY, raw_post


def test_metrics_are_in_the_format_of_prometheus(tiny):
    reply = tiny.request("GET", "/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    family = r'# HELP (\w+) .+\n# TYPE \1 (?:counter|gauge)\n(?:\1(?:\{\w+="\w+"\})? [\d.e+-]+\n)+'
    assert re.fullmatch(f"(?:{family})+", reply.body.decode())
    names = re.findall(family, reply.body.decode())
    assert len(set(names)) == len(names) > 10


def test_metrics_count_what_the_answers_report(moraine):
    with moraine.serve(TINY, "--context", 512, "--parallel", 2) as server:
        assert server.metrics()["answer_tokens_per_second"] == 0
        prompts = [[7] * 200, [7] * 200 + [8] * 50]
        answers = [server.post(COMPLETIONS, prompt=each, max_tokens=5, ignore_eos=True) for each in prompts]
        server.wait_for_running(0)
        found = server.metrics()
    cached = answers[1]["timings"]["cache_n"]
    assert cached > 0
    assert found['prompt_tokens_total{source="cache"}'] == cached
    assert found['prompt_tokens_total{source="computed"}'] == 450 - cached
    assert [found[name] for name in ("answer_tokens_total", "requests_total", "slots", "healthy")] == [10, 2, 2, 1]
    assert found["answer_tokens_per_second"] > 0 and found["prompt_tokens_per_second"] > 0
    assert sum(value for name, value in found.items() if name.startswith("expert_picks_total")) > 0
    assert sum(value for name, value in found.items() if name.startswith("prefix_entries")) > 0


def test_props_describe_the_model(tiny):
    props = tiny.request("GET", "/props").json()
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (512, 1)
    assert (props["model_alias"], props["model_path"], props["modalities"]["vision"]) == (TINY.stem, str(TINY), False)
    assert "<|im_start|>" in props["chat_template"] and props["build_info"].startswith("moraine 0.")
    assert props["default_generation_settings"]["params"]["temperature"] > 0
    assert tiny.request("POST", "/props", {}).status == 405


def test_slots_show_work_but_no_text(moraine):
    with moraine.serve(TINY, "--context", 200_000, "--parallel", 2) as server, server.connect() as connection:
        length = len(server.post("/tokenize", content="private words")["tokens"])
        connection.sendall(raw_post(COMPLETIONS, {"prompt": "private words", "ignore_eos": True}))
        server.wait_for_running(1)
        slots = server.request("GET", "/slots").json()
    assert [(slot["id"], slot["n_ctx"]) for slot in slots] == [(0, 200_000), (1, 200_000)]
    assert [slot["n_prompt_tokens"] for slot in slots if slot["is_processing"]] == [length]
    assert all(isinstance(value, int) for slot in slots for value in slot.values())


def test_the_monitor_has_the_plan_and_every_field_of_the_status(moraine):
    flags = ["--context", 512, "--ram", "1GiB"]
    planned = json.loads(moraine.succeed("plan", *moraine.on(TINY), *flags, "--json").stdout)
    with moraine.serve(TINY, *flags) as server:
        server.post(COMPLETIONS, prompt=[1, 2, 3], max_tokens=5, ignore_eos=True)
        seen = server.request("GET", "/monitor").json()
        experts = server.request("GET", "/monitor?a&experts=1&b=2").json()["experts"]
        assert "experts" not in seen | server.request("GET", "/monitor?my_experts=1&experts=0").json()
    assert (seen["state"], seen["model"], seen["plan"].keys()) == ("ready", TINY.stem, planned.keys() - {"estimate"})
    assert seen["plan"]["ram"] == planned["ram"] and seen["status"]["answer_tokens"] == 5
    header = re.sub("//.*", "", (ROOT / "include/moraine/engine/status.hpp").read_text())
    for name, found in [("engine_status", seen["status"]), ("slot_status", seen["status"]["slots"][0])]:
        members = re.search(rf"(?s)struct {name} {{(.*?)}};", header)[1]
        assert set(re.findall(r"([a-z_]+)(?: = \w+)?[,;]", members)) == found.keys()
    assert experts == {"layers": 4, "per_layer": 12, "tiers": [12 * ("r" if moraine.device == "cpu" else "v")] * 4}


def test_a_dense_model_has_no_expert_map(moraine):
    with moraine.serve(FIXTURES / "other-tiny/qwen3-tiny-f16.gguf", "--context", 64) as server:
        assert server.request("GET", "/monitor?experts=1").json()["experts"] is None
