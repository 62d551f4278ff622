"""The events of each API as they are on the wire, with their errors and their signs of life."""

import concurrent.futures
import contextlib
import json

import pytest
from program import CHAT, TINY, Reply, raw_post
from scripted import END, MESSAGES, RESPONSES, call, serve_scripted, thought
from sdks import WEATHER
from web_socket import WebSocket

pytest_plugins = ["scripted"]
HI = [{"role": "user", "content": "Hi"}]
OFFER = {"thinking": {"type": "adaptive"}, "tools": [{"type": "function", "name": "weather", "parameters": WEATHER}]}
ASK, INPUT = OFFER | {"messages": HI}, OFFER | {"input": HI}
ANSWER = thought("Hm.") + "Wait.\n\n" + call("weather", city="Llanfairpwllgwyngyll") + END


def outline(names):
    """Each run of one name, once."""
    return " ".join(name for i, name in enumerate(names) if names[i - 1 : i] != [name])


def test_the_order_of_a_message(scripted):
    scripted.will_say(ANSWER)
    events = scripted.events(MESSAGES, **ASK)
    names = [event.get("delta", {}).get("type", event["type"]).removeprefix("content_block_") for event in events]
    assert outline(names) == (
        "message_start start thinking_delta signature_delta stop start text_delta stop start input_json_delta stop "
        "message_delta message_stop"
    )
    assert outline([str(event["index"]) for event in events if "index" in event]) == "0 1 2"
    assert events[names.index("signature_delta")]["delta"]["signature"] and names.count("input_json_delta") > 10
    first, last = events[0]["message"]["usage"], events[-2]["usage"]
    assert first["input_tokens"] == last["input_tokens"] + last["cache_read_input_tokens"]
    assert last["output_tokens"] == len(scripted.tokens(ANSWER))


def test_a_message_names_the_stop_sequence_that_matched(scripted):
    scripted.will_say("a STOP b")
    message = scripted.server.post(MESSAGES, messages=HI, stop_sequences=["HALT", "STOP"])
    assert (message["content"], message["stop_sequence"]) == ([{"type": "text", "text": "a "}], "STOP")


@pytest.mark.parametrize("summary", [None, "auto"])
def test_the_order_of_a_response(scripted, summary):
    scripted.will_say(ANSWER)
    events = scripted.events(RESPONSES, **INPUT, reasoning={"summary": summary})
    part, words = (
        ("reasoning_summary_part", "reasoning_summary_text") if summary else ("content_part", "reasoning_text")
    )
    assert outline([event["type"].removeprefix("response.") for event in events]) == (
        f"created in_progress output_item.added {part}.added {words}.delta {words}.done {part}.done output_item.done "
        "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed"
    )
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    output = events[-1]["response"]["output"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == output
    whole = [output[0]["summary" if summary else "content"][0]["text"], output[1]["content"][0]["text"]]
    for index, expected in enumerate([*whole, output[2]["arguments"]]):
        deltas = [event for event in events if "delta" in event and event["output_index"] == index]
        assert "".join(event["delta"] for event in deltas) == expected
        assert {event["item_id"] for event in deltas} == {output[index]["id"]}
    assert events[4]["summary_index" if summary else "content_index"] == 0


@pytest.mark.parametrize("cut", ["Llan", "pwll"])
def test_f25_half_a_call_never_looks_ready(scripted, cut):
    limit = len(scripted.tokens(ANSWER.partition(cut)[0]))
    scripted.will_say(*[ANSWER] * 3)
    assert [block["type"] for block in scripted.server.post(MESSAGES, **ASK, max_tokens=limit)["content"]] == [
        "thinking",
        "text",
    ]
    events = scripted.events(MESSAGES, **ASK, max_tokens=limit)
    sent = "".join(event.get("delta", {}).get("partial_json", "") for event in events)
    assert sent.startswith("{") and not sent.endswith("}")

    events = scripted.events(RESPONSES, **INPUT, max_output_tokens=limit)
    assert [event["item"]["type"] for event in events if event["type"].endswith("item.done")] == [
        "reasoning",
        "message",
    ]
    response = events[-1]["response"]
    assert (events[-1]["type"], response["output"][-1]["status"]) == ("response.incomplete", "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


def test_f10_a_streamed_response_fails_in_the_form_that_codex_knows(scripted):
    with WebSocket(scripted.server) as socket:
        socket.create(input="~" * 3000)
        for events in (scripted.events(RESPONSES, input="~" * 3000), socket.turn()):
            assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
            error = events[-1]["response"]["error"]
            assert error["code"] == "context_length_exceeded" and error["message"].startswith("prompt is too long: ")


def test_f12_a_silent_stream_gets_what_its_client_counts(scripted):
    def over_socket():
        with WebSocket(scripted.server) as socket:
            socket.create(**INPUT, max_output_tokens=1)
            return socket.turn()

    scripted.will_say([6.5, "a"])
    brief = ASK | {"max_tokens": 1}
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        message, response, socket, chat, progress = pool.map(
            lambda ask: ask(),
            [
                lambda: scripted.events(MESSAGES, **brief),
                lambda: scripted.events(RESPONSES, **INPUT, max_output_tokens=1, return_progress=True),
                over_socket,
                lambda: scripted.server.request("POST", CHAT, brief | {"stream": True}).body.decode(),
                lambda: scripted.server.stream(CHAT, **brief, return_progress=True),
            ],
        )
    assert message[1] == {"type": "ping"}
    assert chat.split("\n\n")[1].startswith(":")
    for events in (response, socket):
        assert [event["type"] for event in events[1:3]] == ["response.in_progress"] * 2
    reports = [chunk["prompt_progress"] for chunk in progress if "prompt_progress" in chunk]
    assert reports[0]["processed"] == 0 and len(reports) > 4 and reports[-1]["time_ms"] > 4000
    for report in (*reports, response[2]["prompt_progress"]):
        assert 0 <= report["cache"] <= report["processed"] <= report["total"]
        assert report["total"] == response[-1]["response"]["usage"]["input_tokens"]


def test_a_full_queue_is_429_in_each_form(faulty, tmp_path):
    with serve_scripted(faulty, tmp_path) as scripted, contextlib.ExitStack() as stack:
        scripted.will_say([0.05, "a"] * 200)
        for _ in range(200):
            connection = stack.enter_context(scripted.server.connect())
            connection.sendall(raw_post(CHAT, {"messages": HI, "stream": True}))
            if connection.recv(12).endswith(b"429") and (tmp_path / "read").stat().st_size:
                break
        for path in (CHAT, MESSAGES, RESPONSES):
            reply = scripted.server.request("POST", path, (INPUT if path == RESPONSES else ASK) | {"stream": True})
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            assert reply.json()["error"]["type"] == "rate_limit_error"
            assert reply.json().get("type") == ("error" if path == MESSAGES else None)
        with WebSocket(scripted.server) as socket:
            socket.create(input="Hi")
            (error,) = socket.turn()
            assert (error["type"], error["status"], error["headers"]) == ("error", 429, {"retry-after": "1"})


def test_refusals_of_the_transport_have_anthropics_form_on_its_paths(moraine):
    key = {"x-api-key": "made-up"}
    with moraine.serve(TINY, "--context", 128, "--api-key", "made-up") as server:
        with server.connect() as connection:
            head = (
                f"POST {MESSAGES} HTTP/1.1\r\nHost: localhost\r\nx-api-key: made-up\r\nContent-Length: {2**40}\r\n\r\n"
            )
            connection.sendall(head.encode())
            too_large = Reply.receive(connection)
        for reply, kind in [
            (server.request("POST", MESSAGES + "?beta=true", {}), "authentication_error"),
            (server.request("POST", MESSAGES, {}, key | {"Origin": "https://site.example"}), "permission_error"),
            (server.request("POST", MESSAGES + "/batches", {}, key), "not_found_error"),
            (server.request("POST", MESSAGES, b"{", key), "invalid_request_error"),
            (too_large, "request_too_large"),
        ]:
            assert (reply.json()["type"], reply.json()["error"]["type"]) == ("error", kind)
        assert server.request("HEAD", "/", None, key).status == 200


def test_a_failure_inside_a_stream_is_its_last_event(faulty, tmp_path):
    model = tmp_path / "model.gguf"
    data = TINY.read_bytes()
    model.write_bytes(data[: len(data) // 2].ljust(len(data), b"\xff"))
    with serve_scripted(faulty, tmp_path, model=model) as scripted:
        last = scripted.events(MESSAGES, **ASK)[-1]
        assert (last["type"], last["error"]["type"]) == ("error", "api_error") and "logit" in json.dumps(last)
        last = scripted.events(RESPONSES, **INPUT)[-1]
        assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "server_error")
