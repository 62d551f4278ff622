"""One way to hold a chat through each API of the official SDKs, which check every reply against their types."""

import functools
import json
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "The city's name"}, "days": {"type": "integer"}},
    "required": ["city"],
}
ABOUT = "Gives the weather in a city."


@functools.cache
def client_of(kind: Any, url: str) -> Any:
    """Nothing in the environment, such as a proxy or a key, has any say."""
    transport = (openai if kind is openai.OpenAI else anthropic).DefaultHttpxClient(trust_env=False)
    return kind(base_url=url, api_key="made-up", max_retries=0, http_client=transport, _strict_response_validation=True)


@dataclass
class Said:
    reasoning: str = ""
    text: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    finish: str = field(default="", compare=False)
    prompt_tokens: int = field(default=0, compare=False)
    cached_tokens: int = field(default=0, compare=False)


class Dialect:
    """`tools` maps names to schemas. `force` is a tool's name or "any". Other fields go to the API as they are."""

    FINISH: dict[str, str]

    def __init__(self, url: str, stream: bool) -> None:
        self.client = client_of(openai.OpenAI, url + "/v1")
        self.stream = stream
        self.history: list[Any] = []
        self.call_ids: list[str] = []

    def ask(self, text: str, **options: Any) -> Said:
        self.history.append({"role": "user", "content": text})
        return self.answer(**options)

    def report(self, *results: str, **options: Any) -> Said:
        self.history += [self.result(*pair) for pair in zip(self.call_ids, results, strict=True)]
        return self.answer(**options)

    def result(self, call_id: str, text: str) -> Any:
        raise NotImplementedError

    def answer(self, **options: Any) -> Said:
        raise NotImplementedError


class Chat(Dialect):
    FINISH = {"end": "stop", "calls": "tool_calls", "limit": "length", "context": "length"}

    def result(self, call_id: str, text: str) -> Any:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def answer(self, tools=None, force=None, schema=None, limit=1000, effort=None, **extra):
        body = {"model": "any", "messages": self.history, "max_completion_tokens": limit, "extra_body": extra}
        extra["reasoning_effort"] = effort
        extra["tools"] = [
            {"type": "function", "function": {"name": name, "description": ABOUT, "parameters": parameters}}
            for name, parameters in (tools or {}).items()
        ]
        if force:
            extra["tool_choice"] = "required" if force == "any" else {"type": "function", "function": {"name": force}}
        if schema:
            details = {"name": "answer", "schema": schema, "strict": True}
            extra["response_format"] = {"type": "json_schema", "json_schema": details}
        if self.stream:
            with self.client.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
                completion = events.until_done().current_completion_snapshot
        else:
            completion = self.client.chat.completions.create(**body)
        (choice,), usage = completion.choices, completion.usage
        message = choice.message.to_dict()
        self.history.append(message)
        calls = [] if choice.finish_reason == "length" else choice.message.tool_calls or []
        self.call_ids = [call.id for call in calls]
        return Said(
            message.get("reasoning_content", ""),
            message["content"] or "",
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            choice.finish_reason,
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
        )


class Messages(Dialect):
    FINISH = {"end": "end_turn", "calls": "tool_use", "limit": "max_tokens", "context": "model_context_window_exceeded"}

    def __init__(self, url: str, stream: bool) -> None:
        super().__init__(url, stream)
        self.client = client_of(anthropic.Anthropic, url)

    def result(self, call_id: str, text: str) -> Any:
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    def answer(self, tools=None, force=None, schema=None, limit=1000, effort=None, **extra):
        body = {"model": "any", "messages": self.history, "max_tokens": limit, "extra_body": extra, "timeout": 300}
        body["thinking"] = {"type": "disabled" if effort == "none" else "adaptive"}
        extra["output_config"] = {"effort": effort, "format": schema and {"type": "json_schema", "schema": schema}}
        extra["tools"] = [{"name": n, "description": ABOUT, "input_schema": s} for n, s in (tools or {}).items()]
        if force:
            extra["tool_choice"] = {"type": "any"} if force == "any" else {"type": "tool", "name": force}
        if self.stream:
            with self.client.messages.stream(**body) as events:
                message = events.get_final_message()
        else:
            message = self.client.messages.create(**body)
        self.history.append({"role": "assistant", "content": message.content})
        calls = [block for block in message.content if block.type == "tool_use" and message.stop_reason == "tool_use"]
        self.call_ids = [call.id for call in calls]
        usage = message.usage
        return Said(
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            "".join(block.text for block in message.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            message.stop_reason,
            usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens,
            usage.cache_read_input_tokens,
        )


class Responses(Dialect):
    FINISH = {"end": "completed", "calls": "completed", "limit": "incomplete", "context": "incomplete"}

    def result(self, call_id: str, text: str) -> Any:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def answer(self, tools=None, force=None, schema=None, limit=1000, effort=None, **extra):
        body = {"model": "any", "max_output_tokens": limit, "store": False, "reasoning": {"effort": effort}}
        body["tools"] = [
            {"type": "function", "name": name, "description": ABOUT, "parameters": parameters, "strict": False}
            for name, parameters in (tools or {}).items()
        ]
        if force:
            body["tool_choice"] = "required" if force == "any" else {"type": "function", "name": force}
        if schema:
            body["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}
        response = self.respond(body, extra)
        calls = [item for item in response.output if item.type == "function_call" and item.status == "completed"]
        self.call_ids = [call.call_id for call in calls]
        return Said(
            "".join(part.text for item in response.output if item.type == "reasoning" for part in item.content),
            response.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            response.status,
            response.usage.input_tokens,
            response.usage.input_tokens_details.cached_tokens,
        )

    def respond(self, body: Any, extra: Any) -> Any:
        if self.stream:
            with self.client.responses.stream(**body, input=self.history, extra_body=extra) as events:
                response = list(events)[-1].response
        else:
            response = self.client.responses.create(**body, input=self.history, extra_body=extra)
        self.history += [item.to_dict() for item in response.output]
        return response


class Socket(Responses):
    """Sends only what is new."""

    def __init__(self, url: str, stream: bool) -> None:
        super().__init__(url, stream)
        self.connection = self.client.responses.connect(websocket_connection_options={"proxy": None}).enter()
        self.previous = None

    def respond(self, body: Any, extra: Any) -> Any:
        news, self.history = self.history, []
        self.connection.send(
            {"type": "response.create", "input": news, "previous_response_id": self.previous, **body, **extra}
        )
        for event in self.connection:
            assert event.type != "error", event
            if event.type in ("response.completed", "response.incomplete", "response.failed"):
                self.previous = event.response.id
                return event.response
        raise EOFError


WAYS = {
    f"{kind.__name__.lower()}{'-streamed' * stream}": (kind, stream)
    for kind in (Chat, Messages, Responses)
    for stream in (False, True)
} | {"websocket": (Socket, False)}


def connect(way: str, url: str) -> Dialect:
    kind, stream = WAYS[way]
    return kind(url, stream)
