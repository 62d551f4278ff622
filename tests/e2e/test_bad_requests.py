"""A bad request is refused with its cause, and the server carries on."""

import pytest
from program import CHAT, COMPLETIONS, Reply
from scripted import MESSAGES, RESPONSES

HELLO = {"role": "user", "content": "hello"}
GOOD = {CHAT: {"messages": [HELLO], "max_tokens": 1}, COMPLETIONS: {"prompt": "hello", "max_tokens": 1}}
TOOL = {"type": "function", "function": {"name": "f"}}

BAD_VALUES = [
    ("temperature", "hot"),
    ("temperature", -1),
    ("temperature", 1e300),
    ("top_p", 1.5),
    ("top_k", 1.5),
    ("top_k", -2),
    ("min_p", 2),
    ("presence_penalty", 9),
    ("frequency_penalty", -9),
    ("repetition_penalty", 0),
    ("seed", "one"),
    ("max_tokens", -2),
    ("max_tokens", 1.5),
    ("max_tokens", True),
    ("max_completion_tokens", -5),
    ("stream", "yes"),
    ("stream_options", True),
    ("ignore_eos", 1),
    ("stop", 5),
    ("stop", ["x"] * 65),
    ("stop", "x" * 1025),
    ("n", 0),
    ("n", 65),
    ("logit_bias", {"384": 100}),
    ("logit_bias", {"5": "up"}),
    ("logit_bias", [[5]]),
    ("stop_token_ids", [384]),
    ("repeat_penalty", 0),
    ("repeat_last_n", -2),
    ("typical_p", 2),
    ("dry_sequence_breakers", ["a"] * 65),
    ("samplers", "kk"),
    ("n_probs", 21),
    ("response_format", "json"),
    ("tools", 7),
    ("functions", [{"name": "f"}]),
    ("thinking_budget_tokens", -2),
    ("tool_choice", "required"),
]

BAD_BODIES = [
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": "hello"}, "messages"),
    (CHAT, {"messages": [HELLO, "hello"]}, "messages[1]"),
    (CHAT, {"messages": [{"content": "hello"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "robot", "content": "7"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
    (CHAT, {"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
    (CHAT, {"tools": [{"type": "function", "function": {"name": "f" * 257}}]}, "tools[0].function.name"),
    (CHAT, {"tools": [{"function": {"name": "f", "parameters": "{}"}}]}, "tools[0].function.parameters"),
    (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
    (CHAT, {"tools": [TOOL], "tool_choice": "always"}, "tool_choice"),
    (CHAT, {"tools": [TOOL], "tool_choice": TOOL | {"function": {"name": "g"}}}, "tool_choice.function.name"),
    (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
    (CHAT, {"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format.json_schema.schema"),
    (CHAT, {"reasoning_effort": "hgih"}, "reasoning_effort"),
    (CHAT, {"continue_final_message": True}, "continue_final_message"),
    (COMPLETIONS, {"tools": [TOOL]}, "tools"),
    (RESPONSES, {}, "input"),
    (RESPONSES, {"input": 7}, "input"),
    (RESPONSES, {"input": [{"content": "hello"}]}, "input[0].role"),
    (RESPONSES, {"input": "hello", "background": True}, "background"),
    (RESPONSES, {"input": "hello", "max_output_tokens": -2}, "max_output_tokens"),
    (RESPONSES, {"input": "hello", "reasoning": {"effort": 7}}, "reasoning.effort"),
    (RESPONSES, {"input": "hello", "text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    (RESPONSES, {"input": "hello", "tools": [{"type": "namespace", "name": "n"}]}, "tools[0].tools"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"chat_template_kwargs": []}, "chat_template_kwargs"),
    (CHAT, {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs.messages"),
    (CHAT, {"stream": True, "stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    (COMPLETIONS, {"prompt": None}, "prompt"),
    (COMPLETIONS, {"prompt": ""}, "prompt"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": [1, 384]}, "prompt"),
    (COMPLETIONS, {"prompt": [-1]}, "prompt"),
    (COMPLETIONS, {"prompt": [1, 2**32 + 1]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": [1, None]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": ["a"] * 65}, "prompt"),
    (COMPLETIONS, {"logprobs": 21}, "logprobs"),
    (COMPLETIONS, {"echo": True, "suffix": "a"}, "echo"),
    (COMPLETIONS, {"suffix": "a"}, "suffix"),
    ("/tokenize", {}, "content"),
    ("/detokenize", {"tokens": [384]}, "tokens"),
]


def check_refused(server, reply, status, words):
    assert reply.status == status, reply.body
    assert words in reply.json()["error"]["message"]
    assert server.request("POST", COMPLETIONS, GOOD[COMPLETIONS]).status == 200


@pytest.mark.parametrize(
    ("path", "change", "field"),
    [(path, {name: value}, name) for path in GOOD for name, value in BAD_VALUES] + BAD_BODIES,
)
def test_a_bad_field_is_named(tiny, path, change, field):
    reply = tiny.request("POST", path, GOOD.get(path, {}) | change)
    check_refused(tiny, reply, 400, f"{field}: ")
    assert reply.json()["error"]["param"] == field


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"stop_sequences": "END"}, "stop_sequences"),
        ({"thinking": True}, "thinking"),
        ({"thinking": {"type": "enabled", "budget_tokens": -2}}, "thinking.budget_tokens"),
        ({"output_config": {"effort": "hgih"}}, "output_config.effort"),
        ({"tools": [{"name": "f", "input_schema": []}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "tool", "name": "f"}}, "tool_choice.name"),
    ],
)
def test_a_bad_field_of_a_message_is_named(tiny, change, field):
    check_refused(tiny, tiny.request("POST", MESSAGES, GOOD[CHAT] | change), 400, f"{field}: ")


def test_fields_that_ask_for_nothing_are_accepted(tiny):
    idle = {"n": 1, "tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "logit_bias": {}}
    messages = [HELLO, {"role": "assistant", "content": None, "tool_calls": []}, HELLO]
    answer = tiny.post(CHAT, **idle, messages=messages, max_tokens=1.0, stop=None, temperature=None, seed=-1)
    assert answer["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_gives_both_numbers(tiny, stream):
    reply = tiny.request("POST", COMPLETIONS, {"prompt": [7] * 513, "stream": stream})
    assert (reply.status, reply.json()["error"]) == (
        400,
        {
            "message": "prompt is too long: 513 tokens > 512 maximum",
            "type": "invalid_request_error",
            "param": "prompt",
            "code": "context_length_exceeded",
        },
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        pytest.param(b"", "not valid JSON", id="empty"),
        pytest.param(b'{"prompt": "a"', "not valid JSON", id="cut"),
        pytest.param(b'{"prompt": "\xff"}', "UTF-8", id="bytes"),
        pytest.param(b"[]", "object", id="array"),
        pytest.param(b"[" * 1_000_000, "64 levels", id="deep"),
    ],
)
def test_a_body_that_is_no_json_object(tiny, body, words):
    check_refused(tiny, tiny.request("POST", COMPLETIONS, body), 400, words)


def test_unknown_routes_and_methods(tiny):
    check_refused(tiny, tiny.request("GET", "/v1/nothing"), 404, "/v1/nothing")
    reply = tiny.request("GET", CHAT)
    check_refused(tiny, reply, 405, "POST")
    assert reply.headers["Allow"] == "POST"


def test_a_client_that_sends_too_much_still_reads_the_refusal(tiny):
    check_refused(tiny, tiny.request("POST", COMPLETIONS, b" " * (16 * 2**20 + 1)), 413, str(16 * 2**20))


@pytest.mark.parametrize(
    ("sent", "status", "words"),
    [
        pytest.param(b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413, "body", id="announced"),
        pytest.param(b"GET /health HTTP/1.1\r\nX: " + b"x" * 40_000, 431, "header", id="header"),
        pytest.param(b"hello there\r\n\r\n", 400, "not valid HTTP", id="garbage"),
    ],
)
def test_bad_http_is_refused_without_waiting_for_more(tiny, sent, status, words):
    with tiny.connect() as connection:
        connection.sendall(sent)
        check_refused(tiny, Reply.receive(connection), status, words)
        assert connection.recv(1) == b""
