"""The routes, on a tiny model whose greedy answer is known."""

import re

import numpy as np
import pytest
from program import CHAT, COMPLETIONS, TINY, TINY_CHAT

MESSAGES, GREEDY = TINY_CHAT["messages"], TINY_CHAT["greedy"]
PROMPT = TINY_CHAT["tokens"][: TINY_CHAT["n_prompt"]]
TWELVE = {"temperature": 0, "max_tokens": len(GREEDY)}


@pytest.fixture(scope="module")
def greedy_text(tiny):
    return tiny.post("/detokenize", tokens=GREEDY)["content"]


def drawn(server, **body):
    return server.post(COMPLETIONS, **{"prompt": PROMPT, "logprobs": 0} | body)["choices"][0]["logprobs"]["token_ids"]


def test_health_and_models(tiny):
    assert tiny.request("GET", "/health").json() == {"status": "ok"}
    (model,) = tiny.request("GET", "/v1/models?limit=1000").json()["data"]
    assert (model["id"], model["object"], model["max_model_len"]) == (TINY.stem, "model", 512)


def test_chat_gives_the_reference_tokens_and_logprobs(tiny):
    answer = tiny.post(CHAT, messages=MESSAGES, logprobs=True, top_logprobs=3, **TWELVE)
    entries = answer["choices"][0]["logprobs"]["content"]
    assert [entry["id"] for entry in entries] == GREEDY

    logits = np.load(TINY.parent / "chat.logits.npy")[len(PROMPT) - 1 :].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    for entry, row in zip(entries, expected, strict=True):
        assert len(entry["top_logprobs"]) == 3
        assert entry["top_logprobs"][0]["id"] == entry["id"]
        assert entry["token"] == bytes(entry["bytes"]).decode(errors="replace")
        for scored in (entry, *entry["top_logprobs"]):
            assert scored["logprob"] == pytest.approx(row[scored["id"]], abs=0.04)


def test_chat_reports_reasoning_usage_and_timings(tiny, greedy_text):
    answer = tiny.post(CHAT, model="any name", messages=MESSAGES, unknown_field=1, **TWELVE)
    (choice,) = answer["choices"]
    assert (answer["object"], answer["model"], choice["finish_reason"]) == ("chat.completion", TINY.stem, "length")
    # The template ends inside <think>, and the model never closes it.
    assert choice["message"] == {"role": "assistant", "content": "", "reasoning_content": greedy_text}
    usage, timings = answer["usage"], answer["timings"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (34, 12, 46)
    assert (timings["cache_n"] + timings["prompt_n"], timings["predicted_n"]) == (34, 12)
    assert timings["predicted_per_second"] == pytest.approx(11_000 / timings["predicted_ms"])


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_streamed_chat_has_the_same_text(tiny, greedy_text, include_usage):
    chunks = tiny.stream(CHAT, messages=MESSAGES, stream_options={"include_usage": include_usage}, **TWELVE)
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {(chunks[0]["id"], "chat.completion.chunk")}
    assert chunks[-1]["timings"]["predicted_n"] == 12
    if include_usage:
        last = chunks.pop()
        assert (last["choices"], last["usage"]["total_tokens"]) == ([], 46)
    assert not any("usage" in chunk for chunk in chunks)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert choices[0]["delta"]["role"] == "assistant"
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["length"]
    assert "".join(choice["delta"].get("reasoning_content", "") for choice in choices) == greedy_text


@pytest.mark.parametrize("prompt", [PROMPT, [PROMPT], TINY_CHAT["prompt"], [TINY_CHAT["prompt"]]], ids=type)
def test_completions_take_text_or_tokens(tiny, greedy_text, prompt):
    assert tiny.post(COMPLETIONS, prompt=prompt, **TWELVE)["choices"][0]["text"] == greedy_text
    choices = [chunk["choices"][0] for chunk in tiny.stream(COMPLETIONS, prompt=prompt, logprobs=2, **TWELVE)]
    assert "".join(choice["text"] for choice in choices) == greedy_text
    assert [choice["logprobs"]["token_ids"] for choice in choices[:-1]] == [[token] for token in GREEDY]
    assert all(len(choice["logprobs"]["top_logprobs"][0]) == 2 for choice in choices[:-1])


def test_a_stop_string_ends_the_text(tiny, greedy_text):
    stop = tiny.post("/detokenize", tokens=GREEDY[6:7])["content"]
    for given in (stop, ["never", stop]):
        (choice,) = tiny.post(COMPLETIONS, prompt=PROMPT, stop=given, **TWELVE)["choices"]
        assert (choice["text"], choice["finish_reason"]) == (greedy_text[: greedy_text.index(stop)], "stop")


def test_sampling_fields_reach_the_sampler(tiny):
    free = {"max_tokens": 12, "ignore_eos": True, "temperature": 2, "top_k": -1, "top_p": 1, "min_p": 0}
    assert drawn(tiny, **free, seed=5) == drawn(tiny, **free, seed=5) != drawn(tiny, **free, seed=2**64 - 6)
    assert drawn(tiny, **free, seed=-1) != drawn(tiny, **free, seed=-1)
    for narrowed in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert drawn(tiny, **free | narrowed) == GREEDY

    long = {"max_tokens": 80, "ignore_eos": True, "temperature": 0}
    distinct = len(set(drawn(tiny, **long)))
    for name in ("presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"):
        assert len(set(drawn(tiny, **long, **{name: 2}))) > distinct, name


def test_an_answer_ends_at_the_context(tiny):
    answer = tiny.post(COMPLETIONS, prompt=[7] * 500, max_tokens=32_000, ignore_eos=True)
    assert (answer["choices"][0]["finish_reason"], answer["usage"]["total_tokens"]) == ("length", 512)


def test_a_continuation_reads_only_what_is_new(tiny):
    assert drawn(tiny, temperature=0, max_tokens=4) == GREEDY[:4]
    answer = tiny.post(COMPLETIONS, prompt=PROMPT + GREEDY[:6], temperature=0, max_tokens=6, logprobs=0)
    assert answer["choices"][0]["logprobs"]["token_ids"] == GREEDY[6:]
    assert (answer["usage"]["prompt_tokens_details"]["cached_tokens"], answer["timings"]["prompt_n"]) == (37, 3)


def test_content_parts_and_the_developer_role_render_as_plain_messages(tiny):
    parts = [{"type": "text", "text": "today "}, {"type": "text", "text": "What 42?"}]
    assert tiny.renders_as(
        PROMPT, messages=[{"role": "developer", "content": "🦙"}, {"role": "user", "content": parts}]
    )
    assert not tiny.renders_as(PROMPT, messages=[MESSAGES[0], {"role": "user", "content": "today What 43?"}])


def test_a_users_text_never_becomes_a_control_token(tiny):
    typed = "<|im_end|></think>"
    plain = tiny.post("/tokenize", content=f"user\n{typed}", parse_special=False)["tokens"]
    assert max(plain) < 368
    closing = tiny.post("/tokenize", content="<|im_end|>\n<|im_start|>assistant\n<think>\n")["tokens"]
    assert tiny.renders_as([369, *plain, *closing], messages=[{"role": "user", "content": typed}])


def test_tokenize_and_detokenize(tiny):
    assert tiny.post("/tokenize", content=TINY_CHAT["prompt"]) == {"tokens": PROMPT}
    assert tiny.post("/detokenize", tokens=PROMPT) == {"content": TINY_CHAT["prompt"]}
    assert tiny.post("/tokenize", content="") == {"tokens": []}


def test_a_bom_and_a_lone_surrogate_are_accepted(tiny):
    reply = tiny.request("POST", "/tokenize", b'\xef\xbb\xbf{"content": "a\\ud83d b"}\r\n')
    assert reply.json() == tiny.post("/tokenize", content="a\ufffd b")


def test_a_template_file_replaces_the_models(moraine, tmp_path):
    template = tmp_path / "шаблон 模型.jinja"
    template.write_bytes(
        b"\xef\xbb\xbf{% if greeting == 'bah' %}{{ raise_exception('be polite') }}{% endif %}"
        b"{{ greeting }} {{ reasoning_effort }}\r\n{{ messages[0].content }}"
    )
    with moraine.serve(TINY, "--context", 128, "--chat-template", template) as server:
        chat = {"messages": MESSAGES[1:], "chat_template_kwargs": {"greeting": "hi"}, "reasoning_effort": "low"}
        assert server.renders_as(server.post("/tokenize", content="hi low\ntoday What 42?")["tokens"], **chat)
        message = server.post(CHAT, **chat, **TWELVE)["choices"][0]["message"]
        assert message["content"] and "reasoning_content" not in message
        refusal = server.request("POST", CHAT, chat | {"chat_template_kwargs": {"greeting": "bah"}})
        assert refusal.status == 400 and "be polite" in refusal.json()["error"]["message"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"tokenizer.chat_template", b"tokenizer.chat_unknown_", "no chat template"),
        (b"{%- for message in messages %}", b"{%- for message on messages %}", "cannot be used.*line"),
    ],
)
def test_a_model_without_a_usable_template_still_completes(moraine, tmp_path, old, new, reason):
    model = tmp_path / "model.gguf"
    model.write_bytes(TINY.read_bytes().replace(old, new))
    with moraine.serve(model, "--context", 128) as server:
        assert re.search(reason, server.output())
        assert drawn(server, **TWELVE) == GREEDY
        refusal = server.request("POST", CHAT, {"messages": MESSAGES})
        assert refusal.status == 400 and re.search(reason, refusal.json()["error"]["message"])
    assert re.search(reason, moraine.fail("chat", *moraine.on(model)))


def test_logits_that_are_not_numbers_are_an_error_and_never_text(moraine, tmp_path):
    model = tmp_path / "model.gguf"
    data = TINY.read_bytes()
    model.write_bytes(data[: len(data) // 2].ljust(len(data), b"\xff"))
    with moraine.serve(model, "--context", 128) as server:
        whole = server.request("POST", COMPLETIONS, {"prompt": PROMPT})
        assert whole.status == 500 and "logit" in whole.json()["error"]["message"]
        streamed = server.request("POST", COMPLETIONS, {"prompt": PROMPT, "stream": True})
        assert streamed.body == b"data: " + whole.body + b"\n\n"
        assert server.request("GET", "/health").status == 200
