"""No request takes more than eight times the largest body, and the memory comes back."""

import json
import re
from pathlib import Path

import pytest
from program import CHAT, COMPLETIONS, TINY
from scripted import MESSAGES, RESPONSES
from web_socket import WebSocket

SIZE, MIB = 31_000_000, 2**20
HI = '{"role": "user", "content": "Hi"}'
CALL = {
    "role": "assistant",
    "tool_calls": [{"function": {"name": "f", "arguments": '{"a":[' + "0," * 500_000 + "0]}"}}],
}

# Each is a path, and a body in which * stands for as many of the filling as fit.
SHAPES = {
    "text": (CHAT, '{"messages": [{"role": "user", "content": "*"}]}', "a"),
    "escapes": (MESSAGES + "/count_tokens", '{"messages": [{"role": "user", "content": "*"}]}', "\\n"),
    "variables": (CHAT, '{"messages": [' + HI + '], "chat_template_kwargs": {"x": [*0]}}', "[],"),
    "arguments": (CHAT, '{"messages": [*' + HI + "]}", json.dumps(CALL) + ","),
    "messages": (RESPONSES, '{"input": [*' + HI + "]}", json.dumps({"role": "user", "content": "a" * 100}) + ","),
    "metadata": (RESPONSES, '{"input": "Hi", "stream": true, "metadata": {"a": "*"}}', "a"),
    "file": (RESPONSES, '{"input": [{"role": "user", "content": [{"type": "input_file", "file_data": "*"}]}]}', "YWFh"),
    "prompts": (COMPLETIONS, '{"prompt": [*"a"]}', '"' + "a" * 30 + '",'),
    "schema": (CHAT, '{"messages": [' + HI + '], "json_schema": {"enum": [*0]}}', '"' + "a" * 30 + '",'),
    "controls": (RESPONSES, '{"input": "Hi", "stream": true, "instructions": "*"}', "\\u0001" * 7 + "\\u0002"),
    "tokens": ("/tokenize", '{"content": "*"}', "a"),
}


def memory(server, field):
    return int(re.search(field + r":\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("shape", SHAPES)
def test_a_vast_request_is_refused_in_bounded_memory(moraine, shape):
    path, frame, filling = SHAPES[shape]
    with moraine.serve(TINY, "--context", 512) as server:
        before = memory(server, "VmRSS")
        reply = server.request("POST", path, frame.replace("*", filling * (SIZE // len(filling))).encode())
        assert reply.status == 400 and re.search("too long|more than", reply.json()["error"]["message"])
        peak, kept = memory(server, "VmHWM") - before, memory(server, "VmRSS") - before
        assert peak < 8 * SIZE and kept < 64 * MIB, (peak // MIB, kept // MIB)


def test_so_is_a_vast_message_on_a_websocket(moraine):
    with moraine.serve(TINY, "--context", 512) as server, WebSocket(server) as socket:
        before = memory(server, "VmRSS")
        socket.create(input="a" * SIZE)
        assert socket.turn()[-1]["response"]["error"]["code"] == "context_length_exceeded"
        assert memory(server, "VmHWM") - before < 8 * SIZE


def test_scores_are_written_as_they_are_sent(tiny):
    tiny.post(COMPLETIONS, prompt=[7] * 500, max_tokens=1)
    Path(f"/proc/{tiny.process.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before = memory(tiny, "VmRSS")
    reply = tiny.request(
        "POST", COMPLETIONS, {"prompt": [7] * 500, "n": 8, "echo": True, "logprobs": 20, "max_tokens": 0}
    )
    assert [len(choice["logprobs"]["top_logprobs"]) for choice in reply.json()["choices"]] == [500] * 8
    assert memory(tiny, "VmHWM") - before < 2 * len(reply.body)
