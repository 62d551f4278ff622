"""What a small real model writes under the schemas that clients usually send, which forbid no other properties."""

import json

import pytest
from program import CHAT


@pytest.fixture(scope="module")
def ask(moraine, pytestconfig):
    model = pytestconfig.getoption("--models") / "smollm2/smollm2-q8_0.gguf"
    if not model.exists():
        pytest.skip(f"{model} is missing")
    with moraine.serve(model, "--context", 512) as server:

        def message_for(question, **fields):
            messages = [{"role": "user", "content": question}]
            return server.post(CHAT, messages=messages, temperature=0, max_tokens=40, **fields)["choices"][0]["message"]

        yield message_for


def having(**types):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}


def test_a_forced_call_has_only_the_tools_parameters(ask):
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": having(city="string")}}]
    message = ask("What is the weather in Oslo?", tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}


def test_a_model_that_wanted_prose_invents_no_properties(ask):
    form = {"type": "json_schema", "json_schema": {"name": "s", "schema": having(name="string", age="integer")}}
    message = ask("Ann is 31 and lives in Paris. Who is she?", response_format=form)
    assert json.loads(message["content"]) == {"name": "Ann", "age": 31}
