"""Real weights, converted by `moraine convert`, against references from transformers in float32."""

import json
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from divergence import REAL, score
from program import CHAT, COMPLETIONS, PATIENCE, raw_post
from sdks import WAYS, WEATHER, connect

LIMITS = {"q8_0": (0.006, 0.015), "bf16": (0.001, 0.005)}  # Mean KL; relative change in perplexity.
SURE_GAP = 1  # Rounding may flip a greedy step whose two best logits are closer than this.


@dataclass
class Model:
    name: str
    type: str
    path: Path
    reference: dict

    def array(self, kind):
        return np.load(REAL / f"{self.name}.{kind}.npy")


def checkpoint(config, name):
    folder = config.getoption("--models") / name
    if not (folder / "config.json").exists():
        pytest.skip(f"{folder} is missing")
    return folder


@pytest.fixture(scope="module", params=[f"{name}-{kind}" for name in ("smollm2", "granite") for kind in LIMITS])
def model(request, moraine, tmp_path_factory):
    name, kind = request.param.split("-")
    reference = json.loads((REAL / f"{name}.json").read_text(encoding="utf-8"))
    ready = {path.stem.lower(): path for path in request.config.getoption("--gguf")}
    if request.param in ready:
        yield Model(name, kind, ready[request.param], reference)
        return
    path = tmp_path_factory.mktemp("converted") / f"{request.param}.gguf"
    moraine.succeed("convert", checkpoint(request.config, name), "--out", path, "--type", kind)
    yield Model(name, kind, path, reference)
    path.unlink()


@pytest.fixture(scope="module")
def server(moraine, model):
    with moraine.serve(model.path, "--context", 512) as running:
        yield running


def test_kl_and_perplexity(moraine, model, tmp_path):
    out = tmp_path / "logits.npy"
    flags = ["--context", 2048, "--tokens", REAL / f"{model.name}.tokens.npy", "--out", out]
    moraine.succeed("logits", *moraine.on(model.path), *flags)
    check_accuracy(model, out)


def test_granite_runs_in_half_its_size(moraine, model, tmp_path):
    if (model.name, model.type) != ("granite", "q8_0"):
        pytest.skip("only for Granite in Q8_0")
    out = tmp_path / "logits.npy"
    flags = ["--device", "cpu", "--ram", "768MiB", "--tokens", REAL / "granite.tokens.npy", "--out", out]
    peak_kib = 0
    with subprocess.Popen([moraine.path, "logits", "-m", model.path, *flags], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kib = int(found[1]) if found else peak_kib
            time.sleep(0.01)
    print(f"peak RAM {peak_kib / 1024:.0f} MiB")
    assert process.returncode == 0 and 0 < peak_kib <= 768 * 1024
    check_accuracy(model, out)


def test_the_expert_map_follows_granites_cache(moraine, model):
    if (model.name, model.type) != ("granite", "q8_0"):
        pytest.skip("only for Granite in Q8_0")
    flags = ["--device", "cpu", "--ram", "768MiB", "--context", 2048]
    with moraine.serve(model.path, *flags) as server, server.connect() as connection:
        connection.sendall(raw_post(COMPLETIONS, {"prompt": "Once upon a time", "ignore_eos": True}))
        maps, deadline = set(), time.monotonic() + PATIENCE
        while len(maps) < 3:
            seen = server.request("GET", "/monitor?experts=1").json()
            maps.add(letters := "".join(seen["experts"]["tiers"]))
            assert letters.count("r") <= seen["plan"]["cpu_stages"][0]["ram_slots"] < len(letters)
            assert seen["status"]["requests"] == 0 and time.monotonic() < deadline
            time.sleep(0.05)


def check_accuracy(model, out):
    kl, perplexity = score(model.name, out)
    change = perplexity / model.reference["perplexity"] - 1
    print(f"{model.name} {model.type}: KL {kl:.5f}, perplexity {change:+.2%}")
    assert kl <= LIMITS[model.type][0]
    assert abs(change) <= LIMITS[model.type][1]


def test_tokenizer_cases(server, model):
    for case in model.reference["tokenizer"]:
        assert server.post("/tokenize", content=case["text"])["tokens"] == case["ids"]
        assert server.post("/detokenize", tokens=case["ids"])["content"] == case["text"]
    text = (REAL / "text.txt").read_text(encoding="utf-8")
    assert server.post("/tokenize", content=text)["tokens"] == model.array("tokens").tolist()


def test_prompts(server, model):
    for chat in model.reference["chats"]:
        assert server.post("/tokenize", content=chat["prompt"])["tokens"] == chat["tokens"]
        today = re.sub(r"(?<=Today's Date: )[^.]+", time.strftime("%B %d, %Y"), chat["prompt"])
        tokens = server.post("/tokenize", content=today)["tokens"]
        assert server.renders_as(tokens, messages=chat["messages"], tools=chat.get("tools"))


def test_answers(server, model):
    for chat in (chat for chat in model.reference["chats"] if "tools" not in chat):
        (choice,) = server.post(CHAT, messages=chat["messages"], temperature=0, max_tokens=30, logprobs=True)["choices"]
        tokens = [entry["id"] for entry in choice["logprobs"]["content"]]
        if tokens == chat["greedy"]:
            assert (choice["message"]["content"], choice["finish_reason"]) == (chat["text"].split("<|")[0], "stop")
        else:
            first = next(i for i, pair in enumerate(zip(tokens, chat["greedy"], strict=False)) if pair[0] != pair[1])
            assert chat["logit_gaps"][first] < SURE_GAP, choice["message"]
        chunks = server.stream(CHAT, messages=chat["messages"], temperature=0, max_tokens=30)
        streamed = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        assert streamed == choice["message"]["content"]


@pytest.mark.parametrize("way", WAYS)
def test_granite_calls_a_tool(server, model, way):
    if (model.name, model.type) != ("granite", "q8_0"):
        pytest.skip("only for Granite in Q8_0")
    chat = connect(way, f"http://127.0.0.1:{server.port}")
    options = {"tools": {"get_weather": WEATHER}, "temperature": 0, "limit": 100}
    said = chat.ask("What is the weather in Oslo?", **options)
    assert [(name, arguments["city"]) for name, arguments in said.calls] == [("get_weather", "Oslo")]
    assert said.finish == chat.FINISH["calls"]
    assert "17" in chat.report('{"celsius": 17, "sky": "clear"}', **options).text


def test_health_is_503_while_loading_and_a_signal_does_not_wait(moraine, model):
    with moraine.start(model.path, "--context", 512) as loading:
        reply = loading.request("GET", "/health")
        if "ready on" in loading.output():
            pytest.skip("the model loaded before the first request")
        assert reply.status == 503 and "loading" in reply.json()["error"]["message"]


def test_the_pulled_smollm2_answers_by_name(moraine, pytestconfig, monkeypatch):
    """`./run tests` has pulled it from Hugging Face."""
    monkeypatch.setenv("MORAINE_MODELS", str(pytestconfig.getoption("--models")))
    if not (checkpoint(pytestconfig, "smollm2") / "moraine.json").exists():
        pytest.skip("smollm2 was not pulled")
    chats = json.loads((REAL / "smollm2.json").read_text(encoding="utf-8"))["chats"]
    chat = max((chat for chat in chats if "tools" not in chat), key=lambda chat: min(chat["logit_gaps"]))
    with moraine.serve("smollm2", "--context", 512) as server:
        answer = server.post(CHAT, messages=chat["messages"], temperature=0, max_tokens=30)
    assert (answer["model"], answer["choices"][0]["message"]["content"]) == (
        "smollm2-q8_0",
        chat["text"].split("<|")[0],
    )


def test_an_interrupted_conversion_leaves_no_file(moraine, pytestconfig, tmp_path):
    command = [moraine.path, "convert", checkpoint(pytestconfig, "smollm2"), "--out", tmp_path / "out.gguf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"converting")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert list(tmp_path.iterdir()) == []
