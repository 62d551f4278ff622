"""Every field of a request is obeyed, harmless or refused, and nothing leaves a history in silence."""

import base64
import json
import re

import pytest
from anthropic.types import message_create_params as plain_message_params
from anthropic.types.beta import message_create_params as message_params
from openai.types import completion_create_params as text_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import input_token_count_params, response_create_params
from program import CHAT, COMPLETIONS, ROOT, TINY
from scripted import END, MESSAGES, RESPONSES, TEMPLATE, thought
from sdk_types import members, objects, samples

pytest_plugins = ["scripted"]
HI, ANSWER = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}
BODIES = {
    CHAT: {"messages": [HI]},
    COMPLETIONS: {"prompt": "Hi"},
    "/completion": {"prompt": "Hi"},
    MESSAGES: {"messages": [HI]},
    RESPONSES: {"input": [HI]},
}
CHATS = [CHAT, MESSAGES, RESPONSES]
SDK_TYPES = [
    (CHAT, chat_params.CompletionCreateParamsStreaming),
    (COMPLETIONS, text_params.CompletionCreateParamsStreaming),
    (MESSAGES, message_params.MessageCreateParamsStreaming),
    (MESSAGES, plain_message_params.MessageCreateParamsStreaming),
    (RESPONSES, response_create_params.ResponseCreateParamsStreaming),
    (RESPONSES, input_token_count_params.InputTokenCountParams),
]

# The other fields of llama.cpp 1.0 and vLLM, each with a value that asks for nothing.
IDLE = json.loads("""{
    "verbose": false, "timings_per_token": false, "cache_prompt": true, "return_tokens": false,
    "return_progress": false, "sse_ping_interval": 30, "n_predict": -1, "n_indent": 0, "n_keep": 0, "n_discard": 0,
    "n_cmpl": 1, "n_cache_reuse": 0, "t_max_predict_ms": -1, "response_fields": [], "top_n_sigma": -1,
    "xtc_probability": 0, "xtc_threshold": 0.1, "typical_p": 1, "dynatemp_range": 0.0, "dynatemp_exponent": 1,
    "repeat_last_n": 64, "repeat_penalty": 1, "dry_multiplier": 0, "dry_base": 0, "dry_allowed_length": 2,
    "dry_penalty_last_n": -1, "dry_sequence_breakers": [], "mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1,
    "adaptive_target": -0.01, "adaptive_decay": 0.9, "n_probs": 0, "min_keep": 0, "backend_sampling": true,
    "post_sampling_probs": false, "speculative.n_max": 4, "lora": [], "json_schema": {}, "grammar": "",
    "grammar_lazy": false, "grammar_triggers": [], "preserved_tokens": [], "reasoning_format": "auto",
    "continue_final_message": false, "echo": false, "reasoning_control": false, "reasoning_budget_tokens": -1,
    "reasoning_budget_message": "", "logit_bias": [], "id_slot": -1, "tfs_z": 1.0,
    "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    "use_beam_search": false, "length_penalty": 1, "stop_token_ids": [], "include_stop_str_in_output": false,
    "min_tokens": 0, "skip_special_tokens": true, "spaces_between_special_tokens": true, "truncate_prompt_tokens": -1,
    "truncation_side": "left", "bad_words": [], "add_generation_prompt": true, "priority": 0, "request_id": "r",
    "session_id": "s", "return_token_ids": false, "return_tokens_as_token_ids": false, "include_reasoning": true,
    "structured_outputs": {"disable_any_whitespace": false}, "vllm_xargs": {}, "stream_interval": 1, "n": 1.0,
    "best_of": 1, "top_a": 0, "smoothing_factor": 0, "banned_strings": [], "custom_token_bans": "", "num_beams": 1,
    "no_repeat_ngram_size": 0, "epsilon_cutoff": 0, "eta_cutoff": 0, "penalty_alpha": 0, "mirostat_mode": 0,
    "repetition_penalty_range": 0, "stopping_strings": [], "reasoning_budget": -1, "format": "", "options": {}
}""")
ASKING = json.loads("""{
    "mirostat": 2, "dynatemp_range": 0.5, "adaptive_target": 0.5, "min_keep": 3, "tfs_z": 0.9,
    "best_of": 3, "lora": [{"id": 0}], "grammar_lazy": true,
    "bad_words": ["a"], "use_beam_search": true, "allowed_token_ids": [1],
    "prompt_logprobs": 0, "chat_template": "x", "return_token_ids": true, "samplers": ["mirostat"],
    "top_a": 0.2, "banned_strings": ["a"], "custom_token_bans": "1,2", "num_beams": 2, "mirostat_mode": 2,
    "truncate_prompt_tokens": 3, "format": "json", "options": {"num_predict": 1}
}""")


def send(server, path, **change):
    return server.request("POST", path, BODIES[path] | {"max_tokens": 0} | change)


@pytest.mark.parametrize(("path", "request_type"), SDK_TYPES)
def test_every_field_of_the_sdks_has_a_rule(tiny, path, request_type):
    manual, start = (ROOT / "docs/fields.md").read_text(encoding="utf-8"), len(tiny.output())
    for name, kind in members(request_type).items():
        for sample in samples(kind):
            # One member at a time, so that a refusal hides no other. Counting tokens needs no model.
            parts = [{key: each} for key, each in sample.value.items()] if isinstance(sample.value, dict) else []
            for value in [sample.value, *parts]:
                counting = {CHAT: "/input_tokens", RESPONSES: "/input_tokens", MESSAGES: "/count_tokens"}.get(path, "")
                reply = tiny.request("POST", path + counting, BODIES[path] | {"max_tokens": 0, name: value})
                assert reply.status in (200, 400), (name, value, reply.body)
                message = reply.json()["error"]["message"] if reply.status == 400 else ""
                if found := re.fullmatch(r"(\S+): is not supported", message):
                    assert f"`{found[1]}`" in manual or found[1].startswith("input["), message
    send(tiny, path, not_invented_yet=1)
    tiny.wait_for(rf'(?s)^.{{{start}}}.*unknown fields: "not_invented_yet"')
    assert re.findall("unknown fields: (.*)", tiny.output()[start:]) == ['"not_invented_yet"']


@pytest.mark.parametrize("path", BODIES)
def test_other_servers_fields_pass_while_they_ask_for_nothing(tiny, path):
    start = len(tiny.output())
    reply = send(tiny, path, **IDLE, last_field=1)
    assert reply.status == 200, reply.body
    tiny.wait_for(rf'(?s)^.{{{start}}}.*unknown fields: "last_field"\n')
    for name, value in ASKING.items():
        reply = send(tiny, path, **{name: value})
        assert reply.status == 400 and reply.json()["error"]["message"].startswith(f"{name}: "), name


def test_other_spellings_mean_the_same(tiny):
    def text(**fields):
        body = {"prompt": "a b a b a b", "temperature": 0, "ignore_eos": True, "cache_prompt": False} | fields
        return tiny.post("/completion", **body)["content"]

    plain = text(n_predict=24)
    assert text(max_new_tokens=24) == text(n_predict=24, prompt={"prompt_string": "a b a b a b"}) == plain
    assert text(n_predict=24, stopping_strings=[plain[3]]) == plain[: plain.index(plain[3])]
    pushed = {"n_predict": 24, "repeat_penalty": 0.2}
    whole, last = (text(**pushed, repeat_last_n=window) for window in (-1, 1))
    assert [text(**pushed, repetition_penalty_range=window) for window in (0, 1)] == [whole, last] != [whole] * 2


@pytest.mark.parametrize(
    ("path", "change", "name"),
    [
        (CHAT, {"system": "Be brief."}, "system"),
        (RESPONSES, {"messages": [HI]}, "messages"),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": "false"}}, "chat_template_kwargs.enable_thinking"),
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["b"]}}, "prompt.multimodal_data"),
    ],
)
def test_what_would_be_lost_or_misread_is_refused(tiny, path, change, name):
    assert send(tiny, path, **change).json()["error"]["message"].startswith(f"{name}: ")


# What only links parts, or serves the vendor, or tells of an attachment that a note stands for.
UNSHOWN = re.compile(
    r"(\w+_)?id|signature|fingerprint|encrypted_\w+|citations|annotations|logprobs|caller|toolset_name|server_name|"
    r"acknowledged_safety_checks|data|file_data|(\w+_)?url"
)


def check_shown(sample, prompt, also_unshown=()):
    lost = [path for word, path in sample.words.items() if word not in prompt]
    lost = [path for path in lost if not any(UNSHOWN.fullmatch(name) or name in also_unshown for name in path)]
    assert not lost, (lost, sample.value, prompt)


def test_every_part_of_a_message_reaches_the_model(uncached):
    messages = [kind for _, request in SDK_TYPES[:4:2] for kind in objects(members(request)["messages"])]
    parts = {part for kind in messages for part in objects(members(kind)["content"])}
    assert len(parts) > 25
    for sample in (sample for part in parts for sample in samples(part)):
        if sample.value["type"] in ("tool_addition", "tool_removal", "fallback"):  # These have no text.
            continue
        history = [HI, {"role": "user", "content": [sample.value]}, ANSWER, HI]
        prompt = uncached.server.post("/apply-template", messages=history)
        check_shown(sample, prompt["prompt"], ["tool_changes"])


def test_every_item_of_a_response_reaches_the_model(uncached):
    kinds = objects(members(response_create_params.ResponseCreateParamsStreaming)["input"])
    assert len(kinds) > 30
    for sample in (sample for kind in kinds for sample in list(samples(kind))[:2]):
        kind = sample.value["type"]
        if kind in ("additional_tools", "tool_search_output", "configuration_update"):  # These have tests of their own.
            continue
        uncached.will_say()
        uncached.server.post(RESPONSES, input=[sample.value, ANSWER, HI], max_output_tokens=0, store=False)
        repeats = ["name", "namespace"] if kind.endswith("_output") else {"reasoning": ["summary"]}.get(kind, [])
        check_shown(sample, uncached.has_read(), ["result"] if kind == "image_generation_call" else repeats)


@pytest.mark.parametrize(("path", "request_type"), SDK_TYPES[::2])
def test_all_of_a_tool_that_the_client_runs_reaches_the_model(uncached, path, request_type):
    own = ["function"] if path == CHAT else ["function", "custom", "namespace"]
    made = [each for kind in objects(members(request_type)["tools"]) for each in samples(kind)]
    chosen = [each for each in made if each.value["type"] in own]
    assert chosen
    for sample in chosen:  # A sample's schema means nothing, so none is compiled.
        uncached.will_say()
        body = {"tools": [sample.value], "tool_choice": "none"}
        assert send(uncached.server, path, **body).status == 200
        check_shown(sample, uncached.has_read())


def prompt_of(scripted, path, **change):
    scripted.will_say()
    reply = send(scripted.server, path, **change)
    assert reply.status == 200, reply.body
    return scripted.has_read()


def history(path, *messages):
    return {"input" if path == RESPONSES else "messages": messages}


def data_url(kind, data):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


@pytest.mark.parametrize("path", CHATS)
def test_a_text_file_is_read(uncached, path):
    words = "Grüße\r\nto all"
    for extra in range(3):  # Each length of base64's padding.
        saved = (words + "!" * extra).encode("utf-8-sig")
        parts = [
            {"type": "file", "file": {"filename": "a.ts", "file_data": data_url("video/mp2t", saved)}},
            {"type": "input_file", "file_data": base64.encodebytes(saved).decode()},
            {"type": "document", "source": {"media_type": "text/csv", "data": base64.b64encode(saved).decode()}},
            {"type": "input_file", "file_data": "data:,Gr%C3%BC%C3%9Fe%0D%0Ato all" + "!" * extra},
        ]
        prompt = prompt_of(uncached, path, **history(path, {"role": "user", "content": parts}))
        assert prompt.count(words + "!" * extra) == 4 and "a.ts" in prompt and "\ufeff" not in prompt


@pytest.mark.parametrize("path", CHATS)
@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": data_url("image/png", b"\x89PNG")}},
        {"type": "image", "source": {"type": "file", "file_id": "f"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA"}},
        {"type": "input_file", "file_id": "f"},
        {"type": "input_file", "file_data": data_url("text/plain", b"%PDF-1.4")},
        {"type": "file", "file": {"file_data": data_url("text/plain", "words".encode("utf-16"))}},
        {"type": "document", "source": {"type": "url", "url": "file:///a.txt"}},
    ],
)
def test_a_new_attachment_that_cannot_be_read_is_refused_and_an_old_one_is_not(tiny, path, part):
    brings, rules = {"role": "user", "content": [part]}, {"role": "system", "content": "Be brief."}
    for messages in ([HI, ANSWER, brings], [HI, ANSWER, brings, rules]):
        reply = send(tiny, path, **history(path, *messages))
        assert reply.status == 400 and re.match(r"\w+\[2].content: .* cannot be read", reply.json()["error"]["message"])
    assert [send(tiny, path, **history(path, brings, *later)).status for later in ([HI], [ANSWER, HI])] == [200, 200]


@pytest.mark.parametrize("path", CHATS)
def test_reasoning_is_switched_in_every_spelling(uncached, path):
    for on in (True, False):
        switches = [{"enable_thinking": on}, {"think": on}, {"reasoning": {"enabled": on}}]
        switches += [{"thinking": {"type": "enabled" if on else "disabled"}}]
        for switch in switches:
            prompt = prompt_of(uncached, path, **switch, reasoning_effort="none" if on else "low")
            assert prompt.endswith("<think>\n" if on else "</think>\n\n"), switch


def test_a_last_message_is_carried_on_in_every_spelling(uncached):
    for change, mark in [({"add_generation_prompt": False}, {}), ({}, {"prefix": True}), ({}, {"partial": True})]:
        assert prompt_of(uncached, CHAT, messages=[HI, ANSWER | mark], **change).endswith("So")
    assert prompt_of(uncached, CHAT, add_generation_prompt=False).endswith(f"Hi{END}\n")
    cut = {"role": "assistant", "content": [{"type": "thinking", "thinking": "First I"}]}
    assert prompt_of(uncached, MESSAGES, messages=[HI, cut], thinking={"type": "adaptive"}).endswith("<think>\nFirst I")


def test_a_system_message_may_last_for_one_turn(uncached):
    brief = {"role": "system", "content": "Only now", "clear_at": "next_user_message"}
    assert "Only now" in prompt_of(uncached, MESSAGES, messages=[HI, brief])
    assert "Only now" not in prompt_of(uncached, MESSAGES, messages=[HI, brief, ANSWER, HI])


def test_a_configuration_update_lasts(uncached):
    tools = {"add": [{"definition": {"type": "function", "name": "late"}}], "remove": [{"name": "old"}]}
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}, "tools": tools}
    first = send(uncached.server, RESPONSES, input=[update, HI]).json()
    prompt = prompt_of(uncached, RESPONSES, previous_response_id=first["id"])
    assert "effort low" in prompt and '"name": "late"' in prompt and "no longer available: old" in prompt


def test_a_reference_to_an_item_that_is_gone_is_refused(scripted):
    scripted.will_say(thought("Hm.") + "So" + END)
    item = scripted.server.post(RESPONSES, input="Hi", store=False)["output"][1]
    error = send(scripted.server, RESPONSES, input=[HI, {"type": "item_reference", "id": item["id"]}]).json()["error"]
    assert (error["code"], error["param"]) == ("item_not_found", "input[1].id")


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("limit", [-1, 2**53 - 1, 1e30])
def test_a_limit_may_be_none_or_vast(scripted, path, limit):
    scripted.will_say("Fine." + END)
    reply = send(scripted.server, path, max_tokens=limit, reasoning_effort="none", cache_prompt=False)
    assert reply.status == 200 and b'"Fine."' in reply.body


def drawn(server, prompt=(5, 6, 7), count=6, **body):
    body = {"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": True, "return_tokens": True} | body
    return server.post("/completion", **body)["tokens"]


def test_biases_in_every_form(tiny):
    (letter,), free = tiny.post("/tokenize", content="q")["tokens"], drawn(tiny)
    for bias in ({str(letter): 100}, [[letter, 100]], [["q", 100]], {"q": 100}):
        assert drawn(tiny, logit_bias=bias) == [letter] * 6
    assert free[0] not in drawn(tiny, logit_bias=[[free[0], False]])


def test_the_penalty_window_depends_on_the_name(tiny):
    def repeats(**body):  # Token 9 wins unless it is penalized, and last stood 70 tokens ago.
        return drawn(tiny, [9, *[7] * 69], 1, logit_bias={"9": 200, "8": 100}, **body) == [9]

    assert repeats(repeat_penalty=50) and not repeats(repetition_penalty=50)
    assert repeats(repetition_penalty=50, repeat_last_n=69) and not repeats(repeat_penalty=50, repeat_last_n=70)
    assert not repeats(repeat_penalty=50, repeat_last_n=-1) and repeats(repetition_penalty=50, samplers="kt")


def test_the_samplers_reach_the_engine(tiny):
    a, b = tiny.post("/tokenize", content="q")["tokens"] + tiny.post("/tokenize", content="z")["tokens"]
    assert drawn(tiny, logit_bias=[[a, 900], [b, 850]], dry_multiplier=100) == [a, a, a, b, a, a]
    assert drawn(tiny, logit_bias=[[a, 900], [b, 850]], dry_multiplier=100, dry_sequence_breakers=["q"]) == [a] * 6
    hot = {"logit_bias": [[a, 5000], [b, 4950]], "temperature": 100, "min_p": 0, "top_p": 1, "seed": 1, "count": 30}
    assert set(drawn(tiny, **hot)) == {a, b}
    assert set(drawn(tiny, **hot, xtc_probability=1)) == {b}
    for narrow in ({"top_n_sigma": 0.05}, {"typical_p": 0.1}, {"samplers": ["top_p", "temperature"], "top_p": 0.99}):
        assert set(drawn(tiny, **hot | narrow)) == {a}, narrow


def test_where_an_answer_ends(scripted):
    def text(**body):
        scripted.will_say(f"a<|im_start|>b~c{END}")
        return scripted.server.post(COMPLETIONS, prompt="Hi all", cache_prompt=False, **body)["choices"][0]["text"]

    assert text(stop_token_ids=scripted.tokens("~")) == "ab"
    assert text(stop="~", include_stop_str_in_output=True, skip_special_tokens=False) == "a<|im_start|>b~"
    assert text(stop="<|im_start|>") == "a"
    ends = [[token, 100] for token in scripted.tokens(END)]
    scripted.will_say()
    assert (
        scripted.server.post(COMPLETIONS, prompt="Hi", logit_bias=ends, min_tokens=3)["usage"]["completion_tokens"] == 4
    )


@pytest.mark.parametrize("path", BODIES)
def test_grammars_in_every_spelling(tiny, path):
    forms = [{"grammar": 'root ::= "zq"'}, {"guided_regex": "zq"}, {"structured_outputs": {"choice": ["zq"]}}]
    for form in forms:
        assert b'"zq"' in send(tiny, path, max_tokens=9, reasoning_effort="none", **form).body, form
    assert b"cannot be combined" in send(tiny, path, **forms[0], **forms[1]).body


def test_reasoning_may_be_hidden(scripted):
    for change in ({"include_reasoning": False}, {"reasoning": {"exclude": True}}):
        scripted.will_say(thought("Hm.") + "So" + END)
        answer = scripted.server.post(CHAT, messages=[HI], cache_prompt=False, **change)
        assert answer["choices"][0]["message"] == {"role": "assistant", "content": "So"}


def test_keys_and_salts_share_nothing(moraine):
    with moraine.serve(TINY, "--context", 512, "--api-key", "one,two") as server:

        def cached(key, **more):
            body = {"prompt": list(range(5, 105)), "max_tokens": 1} | more
            first = server.request("POST", COMPLETIONS, body, {"x-api-key": key}).json()["timings"]["cache_n"]
            body["prompt"] += [7, 7]
            return first, server.request("POST", COMPLETIONS, body, {"x-api-key": key}).json()["timings"]["cache_n"]

        assert [cached("one"), cached("two"), cached("two", cache_salt="a")] == [(0, 100)] * 3
        assert cached("one", cache_prompt=False) == (0, 0)

        body = {"input": "Hi", "max_output_tokens": 3, "logit_bias": {"q": 100}}
        made = server.request("POST", RESPONSES, body, {"x-api-key": "one"}).json()
        for use in ({"previous_response_id": made["id"]}, {"input": [HI, {"id": made["output"][0]["id"]}, HI]}):
            replies = [server.request("POST", RESPONSES, body | use, {"x-api-key": key}) for key in ("one", "two")]
            assert [reply.status for reply in replies] == [200, 400]


def test_a_request_overrides_the_servers_defaults_under_any_name(moraine):
    flags = ["--n-predict", 2, "--ignore-eos", "--chat-template-kwargs", '{"enable_thinking": false}']
    with moraine.serve(TINY, "--context", 512, "--chat-template", TEMPLATE, *flags) as server:

        def reasons(**change):
            return server.post("/apply-template", messages=[HI], **change)["prompt"].endswith("<think>\n")

        assert not reasons() and not reasons(chat_template_kwargs={"other": 1})
        assert reasons(reasoning_effort="low") and reasons(think=True)
        assert reasons(chat_template_kwargs={"enable_thinking": True})
        limits = [{}, {"max_output_tokens": 3}, {"max_tokens": 4}]
        assert [server.post(RESPONSES, input="Hi", **each)["usage"]["output_tokens"] for each in limits] == [2, 3, 4]
