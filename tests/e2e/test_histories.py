"""What the model reads, given histories as real clients keep them. None may be refused."""

import json
import random

import pytest
from program import CHAT
from scripted import END, MESSAGES, RESPONSES, call, thought

pytest_plugins = ["scripted"]
HI = {"role": "user", "content": "Hi"}
NO_IMAGE = "[An image was left out: this model reads only text.]"
NO_DOCUMENT = "[A document was left out: this model reads only text.]"


def text(words, kind="text", **more):
    return {"type": kind, "text": words} | more


def prompt_of(scripted, path, history, **body):
    scripted.will_say(END)
    body |= {"input" if path.startswith(RESPONSES) else "messages": history, "thinking": {"type": "adaptive"}}
    scripted.server.post(path, **body, max_tokens=1, max_output_tokens=1)
    return scripted.has_read()


def in_order(prompt, *parts):
    places = [prompt.index(part) for part in parts]
    return places == sorted(places)


def test_the_same_chat_reads_the_same_in_each_api(uncached):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    function = {"name": "f", "description": "Does.", "parameters": schema}
    made = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"n": 7}'}}
    chat = [
        {"role": "system", "content": "Rules"},
        HI,
        {"role": "assistant", "reasoning_content": "Why", "content": "So", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "Out"},
    ]
    blocks = [{"type": "thinking", "thinking": "Why"}, text("So")]
    messages = [
        HI,
        {"role": "assistant", "content": [*blocks, {"type": "tool_use", "id": "1", "name": "f", "input": {"n": 7}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [text("Out")]}]},
    ]
    items = [
        HI,
        {"type": "reasoning", "summary": [], "content": [text("Why", "reasoning_text")]},
        {"type": "message", "role": "assistant", "content": [text("So", "output_text")]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"n": 7}'},
        {"type": "function_call_output", "call_id": "1", "output": "Out"},
    ]
    expected = (
        f"<|im_start|>system\neffort xhigh\n{json.dumps({'type': 'function', 'function': function})}\nRules{END}\n"
        f"<|im_start|>user\nHi{END}\n<|im_start|>assistant\n<think>\n{thought('Why')}So\n\n{call('f', n=7)}{END}\n"
        f"<|im_start|>user\n<tool_response>\nOut\n</tool_response>{END}\n<|im_start|>assistant\n<think>\n"
    )
    assert prompt_of(uncached, CHAT, chat, tools=[{"type": "function", "function": function}]) == expected
    tool = {"name": "f", "description": "Does.", "input_schema": schema}
    assert prompt_of(uncached, MESSAGES, messages, tools=[tool], system="Rules") == expected
    tools = [{"type": "function"} | function]
    assert prompt_of(uncached, RESPONSES, items, tools=tools, instructions="Rules") == expected


@pytest.mark.parametrize("after", [None, "\n", "\r\n", " ", ""])
def test_f14_the_billing_marker_changes_no_token(uncached, after):
    plain = prompt_of(uncached, MESSAGES, [HI], system="Use x=1; be brief.")
    marker = "x-anthropic-billing-header: cc_version=2.1.358.640; cc_entrypoint=sdk-cli; cch=0a1b2;"
    system = [text(marker), text("Use x=1; be brief.")] if after is None else marker + after + "Use x=1; be brief."
    assert prompt_of(uncached, MESSAGES, [HI], system=system) == plain
    assert prompt_of(uncached, CHAT, [{"role": "system", "content": system}, HI]) == plain
    assert prompt_of(uncached, RESPONSES, [{"role": "developer", "content": system}, HI]) == plain


@pytest.mark.parametrize(("path", "role"), [(CHAT, "developer"), (MESSAGES, "system"), (RESPONSES, "developer")])
def test_f26_later_system_messages_stay_where_they_are(uncached, path, role):
    start = [{"role": role, "content": "One"}, {"role": role, "content": [text("Two")]}, HI]
    before = prompt_of(uncached, path, start).removesuffix("<|im_start|>assistant\n<think>\n")
    assert f"One\n\nTwo{END}" in before
    after = prompt_of(uncached, path, [*start, {"role": role, "content": "Three"}])
    assert after.startswith(before.removesuffix(END + "\n")) and in_order(after, "Hi", "Three")


def test_f27_what_claude_code_adds_changes_no_token(uncached):
    plain = prompt_of(uncached, MESSAGES, [HI], system="Rules", tools=[{"name": "f", "input_schema": {}}])
    mark = {"cache_control": {"type": "ephemeral"}}
    adorned = prompt_of(
        uncached,
        MESSAGES + "?beta=true",
        [{"role": "user", "content": [text("Hi", **mark)]}],
        system=[text("Rules", **mark)],
        tools=[{"name": "f", "input_schema": {}, "defer_loading": True} | mark, {"type": "web_search_20250305"}],
        model="claude-opus-5",
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "{}"},
    )
    assert adorned == plain


def test_a_system_message_of_claude_code_may_change_the_tools_and_the_effort(uncached):
    added = {"type": "tool_definition", "definition": {"name": "late_tool", "input_schema": {"title": "Its schema"}}}
    changes = [{"type": "tool_addition", "tool": added}, {"type": "tool_removal", "tool": {"name": "old_tool"}}]
    late = {"role": "system", "content": changes, "output_config": {"effort": "low"}}
    prompt = prompt_of(uncached, MESSAGES, [HI, late], output_config={"effort": "max"})
    assert in_order(prompt, "effort low", "Its schema", "Hi", "late_tool is available", "old_tool is no longer")


@pytest.mark.parametrize("signature", [None, "", "EqQBCkYIBxgCKkB=", "6d6f7261696e6531zz", 7])
def test_f30_no_signature_is_refused(uncached, signature):
    blocks = [
        {"type": "redacted_thinking", "data": "SECRET"},
        {"type": "thinking", "thinking": "", "signature": signature},
    ]
    blocks += [{"type": "thinking", "thinking": "Because", "signature": signature}, text("So")]
    prompt = prompt_of(uncached, MESSAGES, [HI, {"role": "assistant", "content": blocks}, HI])
    assert f"<think>\n{thought('Because')}So{END}" in prompt and "SECRET" not in prompt


def test_f30_hidden_reasoning_comes_back_to_the_model(uncached):
    uncached.will_say(thought("Secret é") + "So" + END, thought("Secret é") + "So" + END)
    blocks = uncached.server.post(MESSAGES, messages=[HI], thinking={"type": "adaptive", "display": "omitted"})[
        "content"
    ]
    item, _ = uncached.server.post(RESPONSES, input=[HI], include=["reasoning.encrypted_content"])["output"]
    assert blocks[0]["thinking"] == ""
    assert thought("Secret é") in prompt_of(uncached, MESSAGES, [HI, {"role": "assistant", "content": blocks}, HI])
    assert thought("Secret é") in prompt_of(uncached, RESPONSES, [HI, item | {"content": None}, HI])


PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/webp", "data": "UklGRg=="}}


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        (PICTURE, NO_IMAGE),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,UklGRg=="}}, NO_IMAGE),
        ({"type": "input_image", "image_url": "data:image/png;base64,UklGRg=="}, NO_IMAGE),
        (
            {"type": "document", "title": "Plan", "source": {"type": "base64", "data": "UklGRg=="}},
            "Plan\n" + NO_DOCUMENT,
        ),
        ({"type": "document", "source": {"type": "text", "data": "Its words"}}, "Its words"),
        ({"type": "document", "source": {"type": "content", "content": [text("A"), PICTURE]}}, "A\n\n" + NO_IMAGE),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": "UklGRg=="}}, "a.pdf\n" + NO_DOCUMENT),
        ({"type": "input_file", "filename": "a.pdf", "file_data": "UklGRg=="}, "a.pdf\n" + NO_DOCUMENT),
        ({"type": "search_result", "title": "T", "source": "S", "content": [text("Found")]}, "T\nS\nFound"),
        ({"type": "input_audio", "input_audio": {"data": "UklGRg=="}}, "A recording was left out"),
        ({"type": "tool_reference", "tool_name": "f"}, "The tool f is available"),
        ({"temperature": 7}, '{"temperature":7}'),
    ],
)
def test_f33_what_is_not_text_becomes_a_note(uncached, block, shown):
    content = [text("Before"), block, text("After")]
    for path, last in [
        (CHAT, {"role": "user", "content": content}),
        (CHAT, {"role": "tool", "tool_call_id": "orphan", "content": content}),
        (MESSAGES, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": content}]}),
        (RESPONSES, {"type": "function_call_output", "call_id": "orphan", "output": content}),
    ]:
        prompt = prompt_of(uncached, path, [HI, last, HI])
        assert in_order(prompt, "Before", shown, "After") and "UklGRg" not in prompt


@pytest.mark.parametrize("arguments", ['{"city": "Osl', "not json", "[1]", "7", '{"a":' * 100 + "1" + "}" * 100])
def test_arguments_that_are_no_object_are_shown_as_they_are(uncached, arguments):
    function = {"name": "f", "arguments": arguments}
    expected = call("f", invalid_arguments=arguments)
    assert expected in prompt_of(
        uncached, CHAT, [HI, {"role": "assistant", "tool_calls": [{"function": function}]}, HI]
    )
    assert expected in prompt_of(uncached, RESPONSES, [HI, {"type": "function_call"} | function, HI])


def test_results_are_put_in_the_order_of_their_calls(uncached):
    calls = [{"type": "tool_use", "id": name, "name": "f", "input": {}} for name in "abc"]
    results = [{"type": "tool_result", "tool_use_id": n, "content": f"For {n}", "is_error": n == "a"} for n in "cxa"]
    history = [HI, {"role": "assistant", "content": calls}, {"role": "user", "content": [*results, text("Also")]}]
    assert in_order(prompt_of(uncached, MESSAGES, history), "[The call failed.]\nFor a", "For c", "For x", "Also")


def test_items_that_other_servers_made(uncached):
    items = [
        {"type": "compaction", "encrypted_content": "gAAAA"},
        {"type": "item_reference", "id": "msg_gone_0"},
        HI,
        {"type": "reasoning", "summary": [text("In short", "summary_text")], "encrypted_content": "gAAAA"},
        {"type": "web_search_call", "id": "ws_1", "action": {"query": "q"}},
        {"type": "local_shell_call", "call_id": "1", "action": {"command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "1", "output": "Files"},
        {"type": "agent_message", "author": "/root", "content": [text("From a friend", "input_text")]},
        {"type": "not_invented_yet", "payload": [1]},
    ]
    prompt = prompt_of(uncached, RESPONSES, items)
    assert in_order(prompt, "Hi", thought("In short"), call("local_shell", command=["ls"]), "Files", "From a friend")
    assert "gAAAA" not in prompt


def test_a_last_turn_of_the_assistant_is_continued(uncached):
    history = [HI, {"role": "assistant", "content": "It is"}]
    uncached.will_say(" so." + END, " so." + END)
    assert uncached.server.post(MESSAGES, messages=history)["content"] == [text(" so.")]
    assert uncached.has_read().endswith("It is")
    answer = uncached.server.post(CHAT, messages=history, continue_final_message=True)
    assert answer["choices"][0]["message"]["content"] == " so."


def untidy(draw, depth=0):
    """Any JSON, made of the names and types that mean something."""
    types = "text tool_use tool_result thinking image document mid_conv_system tool_addition custom namespace"
    names = "text content input arguments name id source tool tools definition function output summary call_id"
    shape = draw.randrange(6 if depth < 3 else 3)
    if shape < 3:
        return draw.choice([None, True, 7, "", "a", "{", '{"a":1}', END, [], {}])
    if shape == 3:
        return [untidy(draw, depth + 1) for _ in range(draw.randrange(3))]
    return {"type": draw.choice(types.split())} | {n: untidy(draw, depth + 1) for n in draw.sample(names.split(), 4)}


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_no_history_is_refused(scripted, path):
    draw = random.Random(5)
    kinds = "reasoning function_call custom_tool_call shell_call function_call_output additional_tools item_reference"
    members = "tool_calls function_call reasoning_content name arguments input output tools call_id id summary".split()
    scripted.will_say()
    for _ in range(150):
        history = [HI]
        for _ in range(draw.randrange(5)):
            entry = {"role": draw.choice(["system", "developer", "user", "assistant", "tool"]), "content": untidy(draw)}
            if path == RESPONSES and draw.random() < 0.6:
                entry["type"] = draw.choice([*kinds.split(), "tool_search_output"])
            history.insert(draw.randrange(len(history) + 1), entry | {n: untidy(draw) for n in draw.sample(members, 4)})
        scripted.server.post(path, **{"input" if path == RESPONSES else "messages": history}, max_tokens=0)
