"""What clients get when the model's markup is untidy, streamed or whole."""

import json

import pytest
from program import CHAT
from scripted import END, MESSAGES, call, thought

pytest_plugins = ["scripted"]
ASK = {"messages": [{"role": "user", "content": "Go"}], "max_tokens": 400}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
FUNCTIONS = [{"type": "function", "function": {"name": "run", "parameters": SCHEMA}}]
SOUND = call("run", command="ls")
EXAMPLE = f"So:\n```\n{SOUND}\n```"


def blocks_of(events):
    """Of a Messages stream: each block's type and all that its deltas hold."""
    blocks = []
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append([event["content_block"]["type"], ""])
        elif event["type"] == "content_block_delta":
            blocks[event["index"]][1] += "".join(event["delta"].get(key, "") for key in ("text", "partial_json"))
    return blocks


@pytest.mark.parametrize(
    ("written", "text", "commands"),
    [
        (SOUND.replace("</parameter>\n", "") + "\nDone.", "Done.", ["ls"]),
        ("Look.\n" + SOUND.removeprefix("<tool_call>") + "\n" + call("run", command="pwd"), "Look.", ["ls", "pwd"]),
        (EXAMPLE, EXAMPLE, []),
        ("Wait.\n<think>\nAgain.\n</think>\n\n" + SOUND, "Wait.", ["ls"]),
    ],
)
def test_what_was_meant_arrives(scripted, written, text, commands):
    scripted.will_say(*[thought("So") + written + END] * 2)
    meant = [{"command": command} for command in commands]
    message = scripted.server.post(CHAT, **ASK, tools=FUNCTIONS)["choices"][0]["message"]
    assert message["content"] == text
    assert [json.loads(each["function"]["arguments"]) for each in message.get("tool_calls", [])] == meant

    tools = [{"name": "run", "input_schema": SCHEMA}]
    blocks = blocks_of(scripted.events(MESSAGES, **ASK, tools=tools, thinking={"type": "adaptive"}))
    assert "".join(held for kind, held in blocks if kind == "text") == text
    assert [json.loads(held) for kind, held in blocks if kind == "tool_use"] == meant


def test_a_call_that_the_model_breaks_off_is_not_returned(scripted):
    scripted.will_say(thought("So") + "Look.\n" + SOUND.split("\n</parameter>")[0] + END)
    choice = scripted.server.post(CHAT, **ASK, tools=FUNCTIONS)["choices"][0]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("stop", "Look.")
    assert "tool_calls" not in choice["message"]
