"""Ollama's API, through its official client."""

import json
import shutil

import ollama
import pytest
from program import COMPLETIONS, FIXTURES, TINY
from scripted import END, call, thought

pytest_plugins = ["scripted"]
HI = [{"role": "user", "content": "Hi"}]
OTHER = FIXTURES / "other-tiny/qwen3-tiny-f16.gguf"
DAYS = {"type": "object", "properties": {"days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": DAYS}}]


def client_of(server):
    return ollama.Client(f"http://127.0.0.1:{server.port}", trust_env=False)


def parts(result):
    return [result] if isinstance(result, ollama.ChatResponse | ollama.GenerateResponse) else list(result)


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_with_reasoning_and_whole_calls(uncached, stream):
    client = client_of(uncached.server)
    calls = call("weather", days=3) + "\n" + call("weather", days=4)
    uncached.will_say(thought("Hm.") + "Wait 🦙\n\n" + calls + END, "Rain." + END)
    said = parts(client.chat("any", HI, tools=TOOLS, stream=stream, think=True))
    assert [part.done for part in said] == [False] * (len(said) - 1) + [True] and (len(said) > 1) == stream
    assert "".join(part.message.thinking or "" for part in said).strip() == "Hm."
    assert "".join(part.message.content for part in said).strip() == "Wait 🦙"
    made = [each for part in said for each in part.message.tool_calls or []]
    assert [(each.function.name, each.function.arguments) for each in made] == [
        ("weather", {"days": n}) for n in (3, 4)
    ]
    last = said[-1]
    assert (last.model, last.done_reason) == (
        TINY.stem,
        "stop",
    ) and last.total_duration >= last.prompt_eval_duration > 0
    assert last.prompt_eval_count == len(uncached.tokens(uncached.has_read()))

    history = [
        *HI,
        {"role": "assistant", "tool_calls": made},
        {"role": "tool", "tool_name": "weather", "content": "wet"},
    ]
    assert client.chat("any", history, tools=TOOLS, think=False).message.content == "Rain."
    assert calls in uncached.has_read() and "<tool_response>\nwet" in uncached.has_read()


def test_half_a_call_is_never_sent(uncached):
    for stream in (False, True):
        uncached.will_say(call("weather", days=1234567890))
        limit = {"num_predict": len(uncached.tokens(call("weather", days=1234567890).split("6")[0]))}
        said = parts(client_of(uncached.server).chat("any", HI, tools=TOOLS, think=False, options=limit, stream=stream))
        assert said[-1].done_reason == "length" and not any(part.message.tool_calls for part in said)


def test_a_last_message_of_the_assistant_is_carried_on(uncached):
    uncached.will_say("." + END)
    client_of(uncached.server).chat("any", [*HI, {"role": "assistant", "content": "It is"}])
    assert uncached.has_read().endswith("It is")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_gets_the_template_unless_it_is_raw(uncached, stream):
    def ask(**fields):
        uncached.will_say("So" + END)
        said = parts(client_of(uncached.server).generate("any", "Hi", think=False, stream=stream, **fields))
        assert "".join(part.response for part in said) == "So"
        return uncached.has_read()

    assert f"Be brief.{END}\n<|im_start|>user\nHi{END}" in ask(system="Be brief.") and ask(raw=True) == "Hi"


def test_options_are_obeyed_and_win_over_the_servers_defaults(moraine):
    with moraine.serve(TINY, "--context", 128, "--temp", 0, "-n", 2, "--deterministic") as server:
        client, hot = client_of(server), {"temperature": 2, "seed": 5, "top_k": 9, "repeat_penalty": 1.5}
        expected = server.post(COMPLETIONS, prompt="Once", max_tokens=12, logprobs=2, **hot)["choices"][0]
        options = hot | {"num_predict": 12, "num_ctx": 4096, "num_gpu": 99}
        said = client.generate("any", "Once", raw=True, options=options, logprobs=True, top_logprobs=2)
        assert (said.response, said.eval_count) == (expected["text"], len(expected["logprobs"]["tokens"]))
        assert [each.logprob for each in said.logprobs] == expected["logprobs"]["token_logprobs"]
        assert client.generate("any", "Once", raw=True).eval_count == 2
        long = {"num_predict": 40}
        assert json.loads(client.chat("any", HI, format={"const": [1]}, think=False, options=long).message.content) == [
            1
        ]
        assert client.generate("any", "Hi", format="json", think=False, options=long).response.lstrip()[0] == "{"
        assert "unknown fields" not in server.output()


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("chat", {"messages": HI, "options": {"mirostat": 2}}, 400, "mirostat: is not supported"),
        ("chat", {"messages": HI, "options": 3}, 400, "options: must be an object"),
        ("chat", {"messages": HI, "options": {"n": 2}}, 400, "n: is not supported"),
        ("chat", {"messages": "Hi"}, 400, "messages: must be an array"),
        ("chat", {"messages": HI, "format": "yaml"}, 400, "format: must be"),
        ("generate", {"prompt": ["a", "b"]}, 400, "prompt: must be a string"),
        ("generate", {"prompt": "a", "context": [1]}, 400, "context: is not supported"),
        ("generate", {"prompt": "a", "template": "{{ .Prompt }}"}, 400, "template: is not supported"),
        ("generate", {"prompt": "a", "suffix": "b"}, 400, "no tokens for filling in"),
        ("generate", {"prompt": "~" * 600}, 400, "prompt is too long"),
        ("embed", {"input": "a"}, 501, "embeddings"),
        ("pull", {"model": "a/b"}, 501, "moraine pull"),
    ],
)
def test_an_error_is_a_text(tiny, path, body, status, words):
    reply = tiny.request("POST", "/api/" + path, body)
    assert reply.status == status and words in reply.json()["error"]


def test_a_stream_is_the_default_and_has_an_object_on_each_line(tiny):
    reply = tiny.request("POST", "/api/generate", {"prompt": "Hi", "options": {"num_predict": 3}})
    assert reply.headers["Content-Type"] == "application/x-ndjson" and reply.body.endswith(b"}\n")
    assert [json.loads(line)["done"] for line in reply.body.splitlines()][-2:] == [False, True]


def test_models_are_listed_shown_loaded_and_unloaded(moraine, tmp_path):
    shutil.copy(OTHER, tmp_path / "other.gguf")
    (tmp_path / "damaged.gguf").write_bytes(b"GGUF")
    with moraine.serve(TINY, "--context", 128, "--models-dir", tmp_path) as server:
        client = client_of(server)

        def loaded():
            return [(each.model, each.context_length) for each in client.ps().models]

        first, damaged, other = client.list().models
        assert [each.model for each in (first, damaged, other)] == [TINY.stem, "damaged", "other"]
        assert (other.size, other.details.family) == (OTHER.stat().st_size, "qwen3")
        assert other.details.quantization_level == "F16" and len(first.digest) == 64 and first.digest != other.digest
        assert other.modified_at.timestamp() == pytest.approx((tmp_path / "other.gguf").stat().st_mtime, abs=1)
        shown = client.show("other")
        assert shown.modelinfo["qwen3.block_count"] == 2 and "<|im_start|>" in shown.template
        assert {"completion", "tools"} <= set(shown.capabilities) and loaded() == [(TINY.stem, 128)]

        assert client.generate("other", keep_alive=0).done_reason == "unload" and loaded() == [(TINY.stem, 128)]
        assert client.chat("other:latest").done_reason == "load" and loaded() == [("other", 128)]
        assert client.show("other").modelinfo["qwen3.context_length"] == 128
        assert client.chat("other", keep_alive="0s").done_reason == "unload" and loaded() == []
        with pytest.raises(ollama.ResponseError, match="damaged.gguf"):
            client.chat("damaged", HI)
        assert client.chat(TINY.stem, HI, options={"num_predict": 1}).model == TINY.stem
        assert server.request("GET", "/api/version").json()["version"].startswith("0.")
