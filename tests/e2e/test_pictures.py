"""Pictures through every interface, with a tiny model and its encoder."""

import base64
import json
import re
import resource
import socket
import struct
import subprocess
import sys
import zlib

import pytest
from program import CHAT, FIXTURES, ROOT, TINY
from scripted import MESSAGES, RESPONSES
from test_request_memory import MIB, memory
from web_socket import WebSocket

PICTURES = FIXTURES / "pictures"
ENCODER = ("--mmproj", FIXTURES / "vision/mmproj-qwen4exp-tiny-bf16.gguf")
WIDE, TALL = (PICTURES / "wide.png").read_bytes(), (PICTURES / "tall.jpg").read_bytes()
CUT = WIDE[:5000]


def png(width, height, value=0, rows=None):
    """In black and white. With fewer rows than it claims, it is damaged."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress((b"\0" + bytes([value]) * -(-width // 8)) * (rows or height))
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def encoded(file):
    return base64.b64encode(file).decode()


def url(file):
    """It claims to be a PNG, whatever it is."""
    return file if isinstance(file, str) else "data:image/png;base64," + encoded(file)


def chat_part(file):
    return {"type": "image_url", "image_url": {"url": url(file), "detail": "auto"}}


def responses_part(file):
    return {"type": "input_image", "image_url": url(file)}


def messages_part(file):
    if isinstance(file, str):
        return {"type": "image", "source": {"type": "url", "url": file}}
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(file)}}


PARTS = {CHAT: chat_part, RESPONSES: responses_part, MESSAGES: messages_part}
ANSWER = {"role": "assistant", "content": "Yes"}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return {"role": "user", "content": [text(part) if isinstance(part, str) else part for part in parts]}


def with_result(path, *parts):
    """A history that ends in a tool's result."""
    call, result = {
        CHAT: (
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "a", "content": parts},
        ),
        RESPONSES: (
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": parts},
        ),
        MESSAGES: (
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]},
            user({"type": "tool_result", "tool_use_id": "a", "content": parts}),
        ),
    }[path]
    return [user("Look"), call, result]


def body(path, history, tokens=1):
    if path == RESPONSES:
        return {"input": history, "max_output_tokens": tokens, "temperature": 0}
    thinking = {"thinking": {"type": "adaptive"}} if path == MESSAGES else {}
    return {"messages": history, "max_tokens": tokens, "temperature": 0} | thinking


def usage(server, path, history):
    """The prompt's tokens, and how many of them were cached."""
    counts = server.post(path, **body(path, history))["usage"]
    if path == MESSAGES:
        return counts["input_tokens"] + counts["cache_read_input_tokens"], counts["cache_read_input_tokens"]
    name = "prompt_tokens" if path == CHAT else "input_tokens"
    return counts[name], counts[name + "_details"]["cached_tokens"]


def refusal(server, path, history, **more):
    reply = server.request("POST", path, body(path, history) | more)
    assert reply.status == 400, reply.body
    return reply.json()["error"]["message"]


def prompt(server, history):
    return server.post("/apply-template", messages=history)["prompt"]


def scores(server, history):
    answer = server.post(CHAT, **body(CHAT, history), logprobs=True, top_logprobs=5)
    return [each["logprob"] for each in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


@pytest.fixture(scope="module")
def seeing(moraine):
    with moraine.serve(TINY, *ENCODER, "--context", 1024, "--chat-template", PICTURES / "template.jinja") as server:
        yield server


def reference_chat(part):
    return [{"role": "system", "content": "Two"}, user("Hi", part(WIDE), " and", part(TALL), "What is in the sun?")]


def test_the_reference_chat_gets_the_scores_of_transformers(seeing):
    expected = [-1.85716, -2.26966, -2.81689, -3.23551, -3.58531]
    assert scores(seeing, reference_chat(chat_part)) == pytest.approx(expected, abs=0.35)
    assert seeing.request("GET", "/props").json()["modalities"]["vision"]


def test_every_api_makes_the_same_prompt_and_counts_it(seeing):
    usage(seeing, CHAT, reference_chat(chat_part))
    for path, part in PARTS.items():
        total, cached = usage(seeing, path, reference_chat(part))
        assert total == 174 and cached >= 157, path
    for path, route in {MESSAGES: "/count_tokens", RESPONSES: "/input_tokens"}.items():
        assert seeing.post(path + route, **body(path, reference_chat(PARTS[path])))["input_tokens"] == 174


@pytest.mark.parametrize("path", PARTS)
def test_a_picture_in_a_result_is_kept_in_place(seeing, path):
    bare = usage(seeing, path, with_result(path, text("AB")))[0]
    around = [usage(seeing, path, with_result(path, text("A"), PARTS[path](file), text("B"))) for file in (TALL, WIDE)]
    assert [total for total, _ in around] == [bare + 66 + 2, bare + 70 + 2]


def test_other_clients_forms(seeing):
    forms = [
        user({"type": "image", "data": encoded(WIDE), "mimeType": "image/png"}, "Hi"),
        user({"type": "image_url", "image_url": base64.urlsafe_b64encode(WIDE).decode().rstrip("=")}, "Hi"),
        user({"type": "file", "file": {"file_data": url(WIDE)}}, "Hi"),
        {"role": "user", "content": "Hi", "images": [base64.encodebytes(WIDE).decode()]},
    ]
    expected = scores(seeing, [user(chat_part(WIDE), "Hi")])
    for form in forms:
        assert scores(seeing, [form]) == pytest.approx(expected, abs=0.05)
    shot = {"type": "computer_screenshot", "image_url": url(WIDE)}
    assert usage(seeing, RESPONSES, [user("Hi"), {"type": "computer_call_output", "output": shot}])[0] > 70


def test_every_format_is_told_by_its_bytes_however_tiny_or_thin(seeing):
    bare = usage(seeing, CHAT, [user("")])[0]
    files = {name: (PICTURES / "decode" / name).read_bytes() for name in ("lossy.webp", "cmyk.jpg", "animated.gif")}
    for file, tokens in [*((each, 70) for each in files.values()), (png(1, 1), 64), (png(200, 1), 114)]:
        assert usage(seeing, CHAT, [user(chat_part(file))])[0] == bare + tokens + 2
    assert usage(seeing, CHAT, [user(chat_part(png(1, 65535)))])[0] <= bare + 512 + 2


def test_the_answer_is_about_this_picture_and_not_the_one_before(moraine, seeing):
    black, white = ([user("Which?", chat_part(png(64, 64, value)), "Say")] for value in (0, 255))
    first, second = scores(seeing, black), scores(seeing, white)
    assert first != pytest.approx(second, abs=0.2)
    with moraine.serve(TINY, *ENCODER, "--context", 256) as fresh:
        assert scores(fresh, white) == pytest.approx(second, abs=0.05)


def test_a_new_picture_keeps_the_chat_before_it(seeing):
    history = [user(chat_part(png(64, 64, 1)), "One")]
    first = usage(seeing, CHAT, history)[0]
    for value in (2, 3):
        total, cached = usage(seeing, CHAT, [*history, ANSWER, user(chat_part(png(64, 64, value)), "Two")])
        assert first - 8 <= cached <= total - 64


def test_a_stored_response_and_a_websocket_keep_their_pictures(seeing):
    question = body(RESPONSES, [user(responses_part(png(64, 64, 4)))])
    later = body(RESPONSES, [user(responses_part(TALL))])
    first = seeing.post(RESPONSES, **question)
    second = seeing.post(RESPONSES, **later, previous_response_id=first["id"])["usage"]
    assert second["input_tokens"] > first["usage"]["input_tokens"] + 66
    assert second["input_tokens_details"]["cached_tokens"] > 64
    with WebSocket(seeing) as connection:
        connection.create(**question, store=False)
        connection.create(**later, store=False, previous_response_id=connection.turn()[-1]["response"]["id"])
        assert connection.turn()[-1]["response"]["usage"]["input_tokens"] == second["input_tokens"]


def test_a_pad_token_that_is_typed_stays_text(seeing):
    typed = "<|vision_start|><|image_pad|><|vision_end|>\xff0\xff"
    letters = len(seeing.post("/tokenize", content=typed, parse_special=False)["tokens"])
    bare = usage(seeing, CHAT, [user(chat_part(WIDE))])[0]
    assert usage(seeing, CHAT, [user(typed, chat_part(WIDE))])[0] == bare + letters
    forged = {"type": "image", "picture": 0}
    assert usage(seeing, CHAT, [user(chat_part(WIDE), forged)])[0] < bare + 64


@pytest.mark.parametrize("path", PARTS)
def test_a_damaged_picture_is_named_once_and_does_not_end_the_chat(seeing, path):
    part, field = PARTS[path], "input" if path == RESPONSES else "messages"
    for file, words in [(CUT, "a damaged PNG"), (WIDE[:20], "a damaged PNG"), (b"BM6", "not a PNG, JPEG, WebP or GIF")]:
        question = user(part(TALL), "and", part(file))
        assert f"{field}[0].content[2]: the picture is {words}" in refusal(seeing, path, [question], stream=True)
        assert 66 < usage(seeing, path, [question, user("Never mind")])[0] < 200
        results = with_result(path, text("A"), part(file))
        assert re.match(rf"{field}\[2\]\.\S+\[1\]: the picture is {words}", refusal(seeing, path, results))
        usage(seeing, path, [*results, ANSWER, user("Go on")])
    if path == MESSAGES:
        results[-1]["content"].append(text("Never mind"))
        usage(seeing, path, results)


def test_what_is_left_out_is_said(seeing):
    history = [{"role": "system", "content": [chat_part(WIDE)]}, user(chat_part("data:;base64,*")), ANSWER, user("So?")]
    notes = re.findall(r"\[An image was left out: (.*?)\.\]", prompt(seeing, history))
    assert notes == ["only a user's message or a tool's result can show one", "it is not valid base64"]
    usage(seeing, CHAT, [user(chat_part(CUT)), ANSWER, user("So?")])
    seeing.wait_for(r"messages\[0\].content\[0\] is left out: it is a damaged PNG")


@pytest.mark.parametrize("path", PARTS)
def test_no_url_or_path_is_fetched(seeing, path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        own = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        parts = [PARTS[path](each) for each in (own, (PICTURES / "wide.png").as_uri(), str(PICTURES / "wide.png"))]
        for part in [*parts, {"type": "input_image", "file_id": "file-1"}]:
            assert "fetches no URL, path or stored file" in refusal(seeing, path, [user(part)])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_vast_and_countless_pictures_are_refused_under_a_memory_cap(on_cpu):
    with on_cpu.serve(TINY, *ENCODER, "--context", 512) as server:
        usage(server, CHAT, [user(chat_part(WIDE))])
        before = memory(server, "VmRSS")
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, [memory(server, "VmData") + 150 * MIB] * 2)
        assert "60000 by 60000" in refusal(server, CHAT, [user(chat_part(png(60_000, 60_000, rows=1)))])
        largest = chat_part(png(8192, 8192))
        assert "too long" in refusal(server, CHAT, [user(*[largest] * 50)])
        assert "too long" in refusal(server, CHAT, [user(*[chat_part(png(1, 1))] * 20_000)])
        assert server.post(MESSAGES + "/count_tokens", messages=[user(largest)])["input_tokens"] > 200
        assert memory(server, "VmHWM") - before < 100 * MIB


def test_the_terminal_takes_pictures_by_flag_pipe_and_command(moraine, tmp_path):
    flags = ["chat", *moraine.on(TINY), "--context", 256, "--temp", 0, "-n", 12]
    path = tmp_path / "my picture.png"
    path.write_bytes(WIDE)

    def said(*more, stdin=b""):
        done = moraine.succeed(*flags, *ENCODER, *more, stdin=stdin)
        return re.search(r"(?s)\[thinking\](.*)\[\d+ tokens", done.stderr)[1], done.stderr

    expected = said("--image", path, "What?")[0]
    assert expected == said("What?", stdin=WIDE)[0] != said("What?", stdin=TALL)[0]
    answer, log = said("--lines", stdin=f"/image {tmp_path}/none.png\n/image '{path}'\nWhat?\n".encode())
    assert answer == expected and "none.png" in log
    assert "reads only text" in moraine.run(*flags, "--image", path, "What?").stderr
    path.write_bytes(CUT)
    assert f"{path}: the picture is a damaged PNG" in moraine.run(*flags, *ENCODER, "--image", path, "What?").stderr


def test_the_benchmark_times_a_stand_in_of_the_published_width(moraine, tmp_path):
    def run(script, *flags):
        command = [sys.executable, ROOT / "bench" / script, *map(str, flags)]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout

    run("make_encoder.py", tmp_path, "--blocks", 1, "--width", 256)
    with moraine.serve(TINY, "--mmproj", tmp_path / "mmproj-twin-BF16.gguf", "--context", 256) as server:
        bare = usage(server, CHAT, [user("")])[0]
        times = json.loads(
            run("picture_turn.py", "--port", server.port, "--side", 256, "--rounds", 1, "--vocabulary", 360)
        )
    assert times["prompt_tokens"] == bare + 64 + 2
    assert min(times["picture_s"], times["again_s"], times["text_s"]) > 0
