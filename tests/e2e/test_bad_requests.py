"""A bad request is refused with its cause, and the server carries on."""

import pytest
from program import CHAT, COMPLETIONS, Reply

HELLO = {"role": "user", "content": "hello"}
GOOD = {CHAT: {"messages": [HELLO], "max_tokens": 1}, COMPLETIONS: {"prompt": "hello", "max_tokens": 1}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}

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
    ("max_tokens", -1),
    ("max_tokens", True),
    ("max_completion_tokens", -5),
    ("stream", "yes"),
    ("stream_options", True),
    ("ignore_eos", 1),
    ("stop", 5),
    ("stop", ["x"] * 65),
    ("stop", "x" * 1025),
    ("n", 2),
    ("logit_bias", {"5": 100}),
    ("response_format", {"type": "json_object"}),
    ("tools", [{"type": "function", "function": {"name": "f"}}]),
    ("tool_choice", "required"),
]

BAD_BODIES = [
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": "hello"}, "messages"),
    (CHAT, {"messages": [HELLO, "hello"]}, "messages[1]"),
    (CHAT, {"messages": [{"content": "hello"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "tool", "content": "7"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
    (CHAT, {"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
    (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type"),
    (CHAT, {"messages": [HELLO, {"role": "assistant", "tool_calls": [{}]}]}, "messages[1].tool_calls"),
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
    (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": ["a", "b"]}, "prompt"),
    (COMPLETIONS, {"logprobs": 21}, "logprobs"),
    (COMPLETIONS, {"echo": True}, "echo"),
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
