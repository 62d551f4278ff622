"""SmolVLM, the one real model that reads pictures here, against transformers in float32."""

import json

import anthropic
import openai
import pytest
from program import CHAT
from sdks import client_of
from test_pictures import PICTURES, chat_part, messages_part, responses_part, user
from test_real_models import checkpoint

FOLDER = PICTURES / "smolvlm"
CASES = json.loads((FOLDER / "index.json").read_text(encoding="utf-8"))["cases"]
SIGN, QUESTION = (FOLDER / "sign.png").read_bytes(), "What does the sign say?"


@pytest.fixture(scope="module")
def model(moraine, pytestconfig, tmp_path_factory):
    if ready := [path for path in pytestconfig.getoption("--gguf") if path.stem == "smolvlm-bf16"]:
        return ready[0]
    path = tmp_path_factory.mktemp("converted") / "smolvlm-bf16.gguf"
    done = moraine.succeed("convert", checkpoint(pytestconfig, "smolvlm"), "--out", path, "--type", "bf16")
    assert f"wrote {path.with_name('mmproj-' + path.name)}\n" in done.stdout
    return path


@pytest.fixture(scope="module")
def untiled(moraine, model):
    with moraine.serve(model, "--context", 2048, "--image-max-tokens", 64) as server:
        yield server


def check(server, case):
    image, question = case["messages"][0]["content"]
    history = [user(chat_part((FOLDER / image["file"]).read_bytes()), question)]
    length = len(case["greedy"])
    answer = server.post(CHAT, messages=history, temperature=0, max_tokens=length, logprobs=True, top_logprobs=5)
    choice = answer["choices"][0]
    assert (choice["message"]["content"].strip(), choice["finish_reason"]) == (case["text"].strip(), "stop")
    assert answer["usage"]["prompt_tokens"] == case["prompt_tokens"]
    best = [each["logprob"] for each in choice["logprobs"]["content"][0]["top_logprobs"]]
    assert best == pytest.approx(case["top_logprobs"][0][:5], abs=0.6)


def test_the_reference_answers_without_tiles(untiled):
    for case in CASES:
        if not case["tiles"]:
            check(untiled, case)


def test_the_reference_answers_with_tiles(moraine, model):
    with moraine.serve(model, "--context", 4096) as server:
        for case in CASES:
            if case["tiles"]:
                check(server, case)


def test_the_official_sdks_read_the_sign(untiled):
    url, common = f"http://127.0.0.1:{untiled.port}", {"model": "smolvlm", "extra_body": {"temperature": 0}}
    first, second = client_of(openai.OpenAI, url + "/v1"), client_of(anthropic.Anthropic, url)
    chat = first.chat.completions.create(messages=[user(chat_part(SIGN), QUESTION)], **common)
    asked = user(responses_part(SIGN), {"type": "input_text", "text": QUESTION})
    response = first.responses.create(input=[asked], **common)
    history = [user(messages_part(SIGN), QUESTION)]
    message = second.messages.create(messages=history, max_tokens=20, **common)
    answers = [chat.choices[0].message.content, response.output_text, message.content[0].text]
    assert [each.strip() for each in answers] == ["GLACIER 472"] * 3
    assert second.messages.count_tokens(model="smolvlm", messages=history).input_tokens == 81
