"""Several choices in one answer, llama.cpp's routes, and what is logged of a refusal."""

import json
import re
import struct

import pytest
from model_file import ModelFile
from program import CHAT, COMPLETIONS, TINY, Reply, raw_post
from scripted import MESSAGES, RESPONSES

pytest_plugins = ["scripted"]
HI = [{"role": "user", "content": "Hi"}]
GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 5}


@pytest.fixture(scope="module")
def steady(moraine):
    with moraine.serve(TINY, "--context", 512, "--parallel", 2, "--deterministic") as server:
        yield server


def test_a_base_url_may_lack_the_version_or_have_it_twice(tiny):
    for start in ("", "/v1", "/v1/v1"):
        for path in ("/health", "/models", "/models/", "/props"):
            assert tiny.request("GET", start + path).status == 200
        for path, name in ((CHAT, "messages"), (MESSAGES, "messages"), (RESPONSES, "input")):
            body = {name: HI, "prompt": None, "max_tokens": 1}
            assert tiny.request("POST", start + path.removeprefix("/v1"), body).status == 200
        assert tiny.request("POST", start + "/messages", {}).json()["type"] == "error"


def test_one_model_by_its_name(tiny):
    (listed,) = tiny.request("GET", "/v1/models").json()["data"]
    assert tiny.request("GET", "/v1/models/" + listed["id"].replace("-", "%2D")).json() == listed
    for name in ("other", "%zz"):
        assert tiny.request("GET", "/v1/models/" + name).json()["error"]["code"] == "model_not_found"


def test_a_query_is_decoded(tiny):
    assert "experts" in tiny.request("GET", "/monitor?a&%65xperts=%31").json()
    assert "experts" not in tiny.request("GET", "/monitor?experts=%3").json()


@pytest.mark.parametrize("path", ["/v1/embeddings", "/embedding", "/v1/rerank"])
def test_embeddings_are_said_to_be_out(tiny, path):
    reply = tiny.request("POST", path, {"input": "a"})
    assert reply.status == 501 and "embeddings and reranking" in reply.json()["error"]["message"]


def test_a_refusal_is_logged_as_one_plain_line(tiny):
    tiny.request("GET", "/nowhere?key=secret")
    tiny.wait_for('404 for "/nowhere": there is no route /nowhere\n')
    tiny.request("POST", CHAT, {"messages": [{"role": "a\nb\x1b[2J\u009b" + "c" * 9999}]})
    line = tiny.wait_for(r'400 for "/v1/chat/completions": (messages\[0].role.*)\n')[1]
    assert re.fullmatch("[ -~]{50,500}", line) and "a?b" in line and "secret" not in tiny.output()


def joined(chunks, count, text_of):
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert sorted(choice["index"] for choice in choices if choice["finish_reason"]) == list(range(count))
    return ["".join(text_of(choice) for choice in choices if choice["index"] == index) for index in range(count)]


def test_each_prompt_gets_each_of_its_choices(steady):
    prompts, body = ["Once", [5, 6, 7], ["a", 9]], GREEDY | {"temperature": 2}
    alone = [steady.post(COMPLETIONS, prompt=each, seed=seed, **body) for each in prompts for seed in (7, 8)]
    texts = [each["choices"][0]["text"] for each in alone]
    whole = steady.post(COMPLETIONS, prompt=prompts, n=2, seed=7, **body)
    assert [(each["index"], each["text"]) for each in whole["choices"]] == list(enumerate(texts))
    assert whole["usage"]["prompt_tokens"] == sum(each["usage"]["prompt_tokens"] for each in alone[::2])
    assert whole["usage"]["completion_tokens"] == 30 and len(set(texts)) == 6
    chunks = steady.stream(COMPLETIONS, prompt=prompts, n=2, seed=7, stream_options={"include_usage": True}, **body)
    assert joined(chunks, 6, lambda choice: choice["text"]) == texts and chunks[-1]["usage"] == whole["usage"]


def test_a_chat_gets_several_choices_that_differ(steady):
    body = GREEDY | {"messages": HI, "n": 3, "temperature": 2, "reasoning_effort": "none"}
    texts = [choice["message"]["content"] for choice in steady.post(CHAT, **body)["choices"]]
    assert joined(steady.stream(CHAT, **body), 3, lambda choice: choice["delta"].get("content", "")) == texts
    assert len(set(texts)) == 3


def test_an_echo_scores_the_prompt_as_the_answer_was_scored(steady):
    first = steady.post(COMPLETIONS, prompt=[5, 6], logprobs=2, **GREEDY | {"max_tokens": 20})["choices"][0]["logprobs"]
    prompt = [5, 6, *first["token_ids"]]
    for limit in (0, 2):
        body = GREEDY | {"prompt": prompt[: len(prompt) - limit], "echo": True, "logprobs": 2, "max_tokens": limit}
        scores = steady.post(COMPLETIONS, **body)["choices"][0]["logprobs"]
        assert scores["token_ids"] == prompt and scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
        assert scores["token_logprobs"][2:] == pytest.approx(first["token_logprobs"], abs=0.01)
        parts = [chunk["choices"][0]["logprobs"] for chunk in steady.stream(COMPLETIONS, **body)]
        assert {name: [each for part in parts if part for each in part[name]] for name in scores} == scores


def test_an_echo_begins_with_the_prompt(steady):
    text = steady.post(COMPLETIONS, prompt="It is so", **GREEDY)["choices"][0]["text"]
    assert steady.post(COMPLETIONS, prompt="It is so", echo=True, **GREEDY)["choices"][0]["text"] == "It is so" + text
    scores = steady.post(COMPLETIONS, prompt="It is so", echo=True, logprobs=0, max_tokens=0)["choices"][0]["logprobs"]
    assert all("It is so".startswith(*each) for each in zip(scores["tokens"], scores["text_offset"], strict=True))


def test_completion_answers_in_llama_cpps_form(steady):
    text = steady.post(COMPLETIONS, prompt="Once", **GREEDY)["choices"][0]["text"]
    whole = steady.post("/completion", prompt="Once", n_probs=3, return_tokens=True, **GREEDY)
    assert (whole["content"], whole["stop_type"], whole["tokens_predicted"], whole["prompt"]) == (
        text,
        "limit",
        5,
        "Once",
    )
    assert [(each["id"], len(each["top_logprobs"])) for each in whole["completion_probabilities"]] == [
        (token, 3) for token in whole["tokens"]
    ]
    picked = steady.post(
        "/completion", prompt=["Once"] * 2, response_fields=["generation_settings/n_predict"], **GREEDY
    )
    assert picked == [{"generation_settings/n_predict": 5}] * 2
    events = steady.request("POST", "/completion", GREEDY | {"prompt": "Once", "stream": True}).body.decode()
    assert re.findall(r'"stop":(\w+)', events) == ["false"] * 5 + ["true"]


@pytest.mark.parametrize("marks", ["<｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>", "▁<PRE> ▁<SUF> ▁<MID>"])
def test_filling_in_with_other_spellings(moraine, tmp_path, marks):
    model = ModelFile(TINY)
    tokens = model.keys["tokenizer.ggml.tokens"]
    for old, new in zip(("<|vision_start|>", "<|image_pad|>", "<|video_pad|>"), marks.split(), strict=True):
        tokens[tokens.index(old)] = new
    with moraine.serve(model.write(tmp_path / "fill.gguf"), "--context", 64) as server:
        made = server.post("/infill", input_prefix="a", input_suffix="b", **GREEDY)
        assert made["prompt"] == "{}a{}b{}".format(*marks.split()) and made["tokens_evaluated"] == 5


def test_filling_in(moraine, tiny, tmp_path):
    assert b"no tokens for filling in" in tiny.request("POST", "/infill", {"input_prefix": "", "input_suffix": ""}).body
    data = TINY.read_bytes()
    for names in (("vision_start", "fim_prefix"), ("image_pad", "fim_suffix"), ("video_pad", "fim_middle")):
        data = data.replace(*(struct.pack("<Q", len(name) + 4) + f"<|{name}|>".encode() for name in names))
    (tmp_path / "fill.gguf").write_bytes(data)  # The new names are as long as the old, in all.
    with moraine.serve(tmp_path / "fill.gguf", "--context", 512, "--deterministic") as server:
        files = [{"filename": "a.h", "text": "int a;"}]
        made = server.post("/infill", input_extra=files, input_prefix="a = ", prompt="1", input_suffix=";", **GREEDY)
        assert made["prompt"] == "a.h\nint a;\nthis\n<|fim_prefix|>a = 1<|fim_suffix|>;<|fim_middle|>"
        plain = server.post("/infill", input_prefix="a", input_suffix="<|fim_middle|>", **GREEDY)
        same = server.post(COMPLETIONS, prompt="a", suffix="<|fim_middle|>", **GREEDY)
        assert same["choices"][0]["text"] == plain["content"] and plain["tokens_evaluated"] > 8
        like_vim = {"input_prefix": "a", "input_suffix": "<|fim_middle|>", "n_indent": 0, "t_max_prompt_ms": 500}
        like_vim |= {"samplers": ["top_k", "top_p", "infill"], "t_max_predict_ms": 10**6, "temperature": 2}
        shown = server.post("/infill", **GREEDY | like_vim, response_fields=["content", "timings/predicted_n"])
        assert shown == {"content": plain["content"], "timings/predicted_n": plain["tokens_predicted"]}


def test_a_suggestion_keeps_to_its_block_and_its_time(scripted):
    def suggest(*script, **limits):
        scripted.will_say(list(script), list(script))
        whole = scripted.server.post("/completion", prompt="if", **limits)
        stream = scripted.server.request("POST", "/completion", {"prompt": "if", "stream": True} | limits).body
        chunks = [json.loads(line.removeprefix(b"data: ")) for line in stream.split(b"\n\n")[:-1]]
        assert "".join(chunk["content"] for chunk in chunks) == whole["content"] and chunks[-1]["stop"]
        return whole["content"], whole["stop_type"]

    assert suggest("a\n  b\n\t c\n d\n  e<|im_end|>", n_indent=2) == ("a\n  b\n\t c\n ", "limit")
    assert suggest("a\n  b<|im_end|>", n_indent=2, t_max_predict_ms=10**6) == ("a\n  b", "eos")
    assert suggest("a", 0.3, "b c\n", "d<|im_end|>", t_max_predict_ms=1) == ("ab c\n", "limit")


def test_a_template_is_applied_as_for_a_chat(tiny):
    prompt = tiny.post("/apply-template", messages=HI)["prompt"]
    tokens = tiny.post("/tokenize", content=prompt)["tokens"]
    assert tiny.renders_as(tokens, messages=HI)
    assert tiny.post(CHAT + "/input_tokens", messages=HI)["input_tokens"] == len(tokens)


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_long_reply_comes_in_pieces(tiny, version):
    text = 'é "🦙"\n' * 3000
    with tiny.connect() as connection:
        connection.sendall(raw_post("/tokenize", {"content": text, "with_pieces": True}, version))
        reply = Reply.receive(connection)
    assert "Content-Length" not in reply.headers
    pieces = [each["piece"] for each in reply.json()["tokens"]]
    assert b"".join(each.encode() if isinstance(each, str) else bytes(each) for each in pieces).decode() == text
    assert tiny.post("/detokenize", tokens=[each["id"] for each in reply.json()["tokens"]])["content"] == text
