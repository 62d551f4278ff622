"""`moraine plan`, and Strata's configs on it and on `serve`."""

import json
import time

from program import CHAT, COMPLETIONS, TINY

MIB, GIB = 2**20, 2**30
SMALL_CARD = (
    "--expert-cache auto --prefill auto --spec 4 --max-context 81920 --mmap-experts --kv k8v4 --vram-reserve-mib 150 "
    "--spec-min-p 0.5 --adapt-every 1 --adapt-swaps 80 --adapt-decay 0.97"
)
LONG_CONTEXT = "--max-context 262144 --kv int8 --kv-resident 32768 --vram-reserve-mib 1728 --prefill 6400"


def plan(moraine, *flags):
    return json.loads(moraine.succeed("plan", "--json", *flags).stdout)


def write_config(folder, args="", **keys):
    paths = ["--pack", "pack", "--native", TINY.name, "--ple-gguf", "absent.gguf", "--expert-profile", "absent.bin"]
    written = {"exe": "C:\\strata.exe", "cwd": str(TINY.parent), "tokenizer": "absent", "log": "log", "lib_dirs": []}
    config = folder / "strata-test.json"
    config.write_text(json.dumps({"args": paths + args.split(), "gpu": 0, **written, **keys}))
    return config


def test_two_cards_that_are_not_present(moraine):
    start = time.monotonic()
    chosen = plan(moraine, "-m", TINY, "--vram", "16GiB,12GiB", "--arch", "sm_86,sm_120", "--ram", "64GiB")
    assert time.monotonic() - start < 1
    cards = chosen["devices"]
    assert [(card["arch"], card["budget_bytes"]) for card in cards] == [("sm_86", 16 * GIB), ("sm_120", 12 * GIB)]
    assert all(card["used_bytes"] <= card["budget_bytes"] and card["expert_slots"] > 0 for card in cards)
    assert sum(card["layers"] for card in cards) == 4
    assert chosen["ram"]["budget_bytes"] == 64 * GIB and chosen["predicted_token_ms"] > 0 and chosen["reasons"]

    split = plan(moraine, "-m", TINY, "--vram", "16G,12G", "--arch", "sm_89", "--ram", "64G", "--layer-split", 3)
    assert [(card["arch"], card["first_layer"]) for card in split["devices"]] == [("sm_89", 0), ("sm_89", 3)]


def test_a_card_named_twice_is_planned_as_two(moraine):
    chosen = plan(moraine, "-m", TINY, "--device", "0,0", "--vram", "16GiB,12GiB", "--ram", "64GiB")
    assert [(card["device"], card["budget_bytes"]) for card in chosen["devices"]] == [(0, 16 * GIB), (0, 12 * GIB)]


def test_what_does_not_fit_is_refused_with_flags(moraine):
    assert "--ram" in moraine.fail("plan", "-m", TINY, "--vram", "12GiB", "--ram", "1MiB")


def test_the_plan_is_the_one_that_serve_prints(moraine):
    flags = ["--context", 512, "--ram", "1GiB", "--device", "cpu"]
    with moraine.serve(TINY, *flags) as server:
        assert moraine.succeed("plan", "-m", TINY, *flags).stdout.split("\n\n")[0] in server.output()
    assert plan(moraine, "-m", TINY, *flags)["devices"] == []


def test_cards_must_be_counted_alike(moraine):
    assert "--vram" in moraine.fail("plan", "-m", TINY, "--device", "0,1", "--vram", "8G")
    assert "--arch" in moraine.fail("plan", "-m", TINY, "--arch", "sm_86")
    assert "--arch" in moraine.fail("plan", "-m", TINY, "--vram", "8G", "--arch", "sm_61")


def test_a_config_for_a_small_card(moraine, tmp_path):
    config = write_config(tmp_path, SMALL_CARD, model_name="x", port=8080, gpus_asked=True, draft_vocab="en")
    flags = ["--config", config, "--vram", "6143MiB", "--ram", "23GiB"]
    done = moraine.succeed("plan", "--json", *flags)
    chosen = json.loads(done.stdout)
    assert (chosen["context"], chosen["kv"], chosen["devices"][0]["reserve_bytes"]) == (81920, "k8v4", 150 * MIB)
    assert "--adapt-swaps" in done.stderr and "absent.bin" in done.stderr

    chosen = plan(moraine, "--kv", "f16", *flags, "--vram-reserve", "120MiB")
    assert (chosen["context"], chosen["kv"], chosen["devices"][0]["reserve_bytes"]) == (81920, "f16", 120 * MIB)


def test_a_config_for_the_whole_context(moraine, tmp_path):
    chosen = plan(moraine, "--config", write_config(tmp_path, LONG_CONTEXT), "--vram", "12GiB", "--ram", "64GiB")
    assert [chosen[key] for key in ("context", "kv", "kv_resident", "batch")] == [262144, "int8", 32768, 6400]


def test_a_cap_on_the_experts_holds(moraine, tmp_path):
    flags = ["--vram", "12GiB", "--ram", "64GiB"]
    free, capped = (
        plan(moraine, "--config", write_config(tmp_path, args), *flags) for args in ("", "--expert-cache 20")
    )
    assert capped["devices"][0]["expert_slots"] <= 20 < free["devices"][0]["expert_slots"]


def test_parallel_requests_are_planned(moraine):
    one, four = (plan(moraine, "-m", TINY, "--device", "cpu", "--context", 512, "--parallel", n) for n in (1, 4))
    assert (one["parallel"], four["parallel"]) == (1, 4)
    assert four["ram"]["sequence_bytes"] > one["ram"]["sequence_bytes"]
    assert "--prefix-dir" in moraine.fail("plan", "-m", TINY, "--prefix-disk", "1GiB")


def test_serve_follows_a_config_and_runs_nothing(moraine, tmp_path):
    command = f"touch {tmp_path / 'ran'}"
    keys = {"model_name": "mine", "sampling": {"temperature": 0}, "reasoning_effort": "none", "before_load": command}
    (tmp_path / "chat_template.jinja").write_text(
        "{{ messages[0].content }}{% if enable_thinking != false %} b c{% endif %}"
    )
    keys["tokenizer"] = str(tmp_path)
    with moraine.serve(None, "--config", write_config(tmp_path, "--max-context 128", **keys)) as server:
        (model,) = server.request("GET", "/v1/models").json()["data"]
        assert (model["id"], model["max_model_len"]) == ("mine", 128)

        def text(**fields):
            return server.post(COMPLETIONS, prompt=[1, 2], max_tokens=20, **fields)["choices"][0]["text"]

        def prompt_length(**fields):
            chat = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 0}
            return server.post(CHAT, **chat, **fields)["usage"]["prompt_tokens"]

        assert text() == text(temperature=None) == text(temperature=0) != text(temperature=2, seed=1)
        assert prompt_length() == prompt_length(reasoning_effort="none") != prompt_length(reasoning_effort="low")
        assert "warning: ignored before_load" in server.output()
    assert not (tmp_path / "ran").exists()


def test_a_configs_key_is_checked(moraine, tmp_path):
    config = write_config(tmp_path, "--max-context 64", host="0.0.0.0", api_key="secret", parallel=2)
    with moraine.serve(None, "--config", config) as server:
        assert server.request("GET", "/slots").status == 401
        assert len(server.request("GET", "/slots", headers={"x-api-key": "secret"}).json()) == 2
        assert "secret" not in server.output()
