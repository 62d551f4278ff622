"""What only the Responses API has: Codex's kinds of tool, continuation, and lanes on a WebSocket."""

import json
import random

import pytest
from scripted import END, RESPONSES, call, serve_scripted, thought
from sdks import connect
from web_socket import TEXT, WebSocket

pytest_plugins = ["scripted"]
QUERY = {"type": "function", "name": "query", "parameters": {"properties": {"limit": {"type": "integer"}}}}
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
GO, FINE = thought("Go."), thought("Hm.") + "Fine." + END
HI = {"role": "user", "content": "Hi"}


def send(socket, **message):
    socket.send_frame(TEXT, json.dumps(message).encode())


def test_f31_tools_in_namespaces_have_distinct_names_and_come_back_apart(uncached):
    spaces = [{"type": "namespace", "name": name, "description": "", "tools": [QUERY]} for name in ("db", "functions")]
    tools = [QUERY | {"name": "db__query"}, *spaces, {"type": "web_search"}]
    calls = "\n".join(call(name, limit=7) for name in ("db__query", "db__query_", "query"))
    uncached.will_say(GO + calls + END, FINE)
    responses = connect("responses", uncached.url).client.responses
    _, *made = responses.create(model="any", input=[HI], tools=tools).output
    assert [(each.namespace, each.name) for each in made] == [
        (None, "db__query"),
        ("db", "query"),
        ("functions", "query"),
    ]
    assert all(json.loads(each.arguments) == {"limit": 7} for each in made)

    responses.create(model="any", input=[HI, *made, HI], tools=tools)
    assert calls in uncached.has_read() and "web_search" not in uncached.has_read()
    uncached.server.wait_for("left out tools.*web_search")


def test_tools_may_come_as_an_item_or_from_a_search(uncached):
    search = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"for": {"type": "string"}}}}
    uncached.will_say(GO + call("tool_search", **{"for": "db"}) + END, GO + call("db__query", limit=7) + END)
    first = uncached.server.post(RESPONSES, input=[{"type": "additional_tools", "tools": [search]}, HI])
    made = first["output"][1]
    assert (made["type"], made["execution"], made["arguments"]) == ("tool_search_call", "client", {"for": "db"})
    found = [{"type": "namespace", "name": "db", "tools": [QUERY]}]
    result = {"type": "tool_search_output", "call_id": made["call_id"], "tools": found}
    made = uncached.server.post(RESPONSES, previous_response_id=first["id"], input=[result])["output"][1]
    assert (made["namespace"], made["name"], json.loads(made["arguments"])) == ("db", "query", {"limit": 7})


def custom_call(scripted):
    events = scripted.events(RESPONSES, input=[HI], tools=[PATCH])
    item = events[-1]["response"]["output"][-1]
    deltas = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
    assert (item["type"], item["name"], "".join(deltas)) == ("custom_tool_call", "apply_patch", item["input"])
    return item, deltas


def test_f32_a_custom_tool_takes_raw_text(uncached):
    patch = '*** Begin Patch\n+\tprint("é\\n")\n*** End Patch\n'
    uncached.will_say(GO + call("apply_patch", input=patch) + END, GO + call("apply_patch", patch=patch) + END, FINE)
    item, deltas = custom_call(uncached)
    assert item["input"] == patch and len(deltas) > 10 and "lark grammar:\\nstart: hunk+" in uncached.has_read()
    assert custom_call(uncached)[0]["input"] == patch

    uncached.will_say(FINE)
    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Applied"}
    uncached.server.post(RESPONSES, input=[HI, item, result], tools=[PATCH])
    assert call("apply_patch", input=patch) in uncached.has_read() and "Applied" in uncached.has_read()


def test_f32_raw_text_grows_out_of_any_json_string(faulty, tmp_path):
    template = tmp_path / "json.jinja"
    template.write_text(
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>\n"
        '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>'
        "{% endfor %}<|im_end|>{% endfor %}"
    )
    draw = random.Random(32)
    with serve_scripted(faulty, tmp_path, "--deterministic", template=template) as scripted:
        for _ in range(20):
            raw = "".join(draw.choices('a "\\/\n\t\x01ué北🦙{}:', k=draw.randrange(8, 24)))
            arguments = json.dumps({"input": raw}, ensure_ascii=draw.random() < 0.7, indent=draw.choice([None, 1]))
            scripted.will_say(
                ['<tool_call>\n{"name": "apply_patch", "arguments": ', *arguments, "}\n</tool_call>", END]
            )
            item, deltas = custom_call(scripted)
            assert item["input"] == raw and len(deltas) >= len(raw) // 2


def test_a_stored_response_is_continued_without_its_instructions(uncached):
    uncached.will_say(FINE, FINE)
    first = uncached.server.post(RESPONSES, input="One", instructions="Old rules")
    unstored = uncached.server.post(RESPONSES, input="One", store=False)
    uncached.will_say(FINE)
    uncached.server.post(RESPONSES, input="Two", instructions="New rules", previous_response_id=first["id"])
    continued = uncached.has_read()
    assert f"New rules{END}\n<|im_start|>user\nOne{END}\n<|im_start|>assistant\n<think>\n{FINE}" in continued
    assert "Old rules" not in continued

    uncached.will_say(FINE)
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    items = [{"role": "user", "content": "One"}, *references, {"role": "user", "content": "Two"}]
    uncached.server.post(RESPONSES, input=items, instructions="New rules")
    assert uncached.has_read() == continued

    refusal = uncached.server.request("POST", RESPONSES, {"input": "Two", "previous_response_id": unstored["id"]})
    assert (refusal.status, refusal.json()["error"]["code"]) == (400, "previous_response_not_found")


def test_the_store_forgets_what_was_used_longest_ago(scripted):
    def is_kept(name):
        body = {"previous_response_id": name, "input": "a"}
        return scripted.server.request("POST", RESPONSES + "/input_tokens", body).status == 200

    def remember():
        return scripted.server.post(RESPONSES, generate=False)["id"]

    names = [remember() for _ in range(1024)]
    assert is_kept(names[0])
    remember()
    assert [is_kept(name) for name in names[:3]] == [True, False, True]


def test_a_warm_up_reads_the_prompt_and_can_be_continued(scripted):
    rules = "Rules that only this test has. " * 10
    scripted.will_say()
    with WebSocket(scripted.server) as socket:
        socket.create(generate=False, store=False, input=[{"role": "developer", "content": rules}])
        warm = socket.turn()[-1]["response"]
        assert (warm["status"], warm["output"], warm["usage"]["output_tokens"]) == ("completed", [], 0)
        send(socket, type="response.processed", response_id=warm["id"])
        scripted.will_say(FINE)
        socket.create(input=[HI], store=False, previous_response_id=warm["id"])
        usage = socket.turn()[-1]["response"]["usage"]
        assert usage["input_tokens_details"]["cached_tokens"] >= len(scripted.tokens(rules))


def test_a_response_that_is_not_stored_belongs_to_its_connection_until_a_continuation_fails(scripted):
    scripted.will_say(FINE, FINE)
    with WebSocket(scripted.server) as socket, WebSocket(scripted.server) as other:

        def continues(where, **body):
            where.create(**{"input": "More", "store": False, "previous_response_id": name} | body)
            last = where.turn()[-1]
            return last["type"] if last["type"] != "error" else (last["status"], last["error"]["code"])

        socket.create(input="Hi", store=False)
        name = socket.turn()[-1]["response"]["id"]
        assert continues(other) == (400, "previous_response_not_found")
        assert continues(socket, stream_id="fork", top_p=7) == (400, None)
        assert continues(socket, stream_id="fork") == "response.completed"
        assert continues(socket, top_p=7) == (400, None)
        assert continues(socket) == (400, "previous_response_not_found")


def test_lanes_interleave_and_each_keeps_its_order(scripted):
    scripted.will_say([GO, *[0.02, "~"] * 50, END], FINE, FINE)
    with WebSocket(scripted.server) as socket:
        socket.create(input="Slow", stream_id="a")
        events = [socket.event() for _ in range(3)]
        socket.create(input="Next", stream_id="a", previous_response_id=events[0]["response"]["id"])
        socket.create(input="Quick", stream_id="b")
        events += socket.turn() + socket.turn() + socket.turn()
    steps = [(event["stream_id"], event["type"].removeprefix("response.")) for event in events]
    assert [" ".join(step) for step in steps if step[1] in ("created", "completed")] == [
        *("a created", "b created", "b completed"),
        *("a completed", "a created", "a completed"),
    ]
    _, slow, following = (event["response"]["usage"] for event in events if event["type"] == "response.completed")
    assert following["input_tokens"] > slow["total_tokens"]


@pytest.mark.parametrize("kind", ["response.interrupt", "response.cancel"])
def test_an_interrupted_response_stops_and_keeps_its_finished_items(uncached, kind):
    uncached.will_say([GO, "Partial", *[0.05, "~"] * 1000])
    with WebSocket(uncached.server) as socket:
        socket.create(input="Hi", store=False)
        name = socket.event()["response"]["id"]
        while socket.event()["type"] != "response.output_text.delta":
            pass
        send(socket, type=kind, **{"response_id": name} if kind == "response.interrupt" else {})
        *_, accepted, last = socket.turn()
        assert (accepted["type"], accepted["response_id"]) == ("response.interrupt.accepted", name)
        assert last["response"]["incomplete_details"] == {"reason": "interrupted"}
        assert [item["type"] for item in last["response"]["output"]] == ["reasoning"]

        send(socket, type=kind, response_id=name)
        send(socket, type=kind, response_id="resp_other")
        assert [socket.event()["type"] for _ in range(2)] == [
            "response.interrupt.accepted",
            "response.interrupt.failed",
        ]
        uncached.will_say(FINE)
        socket.create(input="Instead", previous_response_id=name)
        assert socket.turn()[-1]["type"] == "response.completed"
        assert GO in uncached.has_read() and "Partial" not in uncached.has_read()


def test_a_bad_message_gets_an_error_and_the_socket_carries_on(scripted):
    with WebSocket(scripted.server) as socket:

        def error():
            event = socket.turn()[-1]
            return event["status"], event["error"]["code"] or event["error"]["param"]

        socket.send_frame(TEXT, b"{")
        assert error() == (400, "body")
        send(socket, type="response.steer")
        assert error() == (400, "type")
        for name in ("", "a b", "a" * 257, 7):
            socket.create(input="Hi", stream_id=name)
            assert error() == (400, "invalid_stream_id")
        for number in range(32):
            socket.create(generate=False, stream_id=str(number))
            assert socket.turn()[-1]["stream_id"] == str(number)
        socket.create(generate=False, stream_id="one-more")
        assert error() == (400, "websocket_stream_limit_reached")

        scripted.will_say([0.02, "~"] * 1000)
        for _ in range(1 + 64 + 1):
            socket.create(input="Hi")
        assert error() == (429, None)
