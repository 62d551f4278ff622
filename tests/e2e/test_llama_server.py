"""What the scripts and clients of llama-server expect of it, beyond its flags' meanings."""

import dataclasses
import json
import math
import re
import socket
import time

import pytest
from model_file import ModelFile
from program import CHAT, COMPLETIONS, FIXTURES, TINY
from scripted import END, RESPONSES

pytest_plugins = ["scripted"]
HI = [{"role": "user", "content": "Hi"}]
BEGUN = [*HI, {"role": "assistant", "content": "It is"}]
TOLD = "{{ messages|map(attribute='content')|join }}"
TOLD += "{% if add_generation_prompt %}|new{% endif %}{% if enable_thinking %}|think{% endif %}"


@pytest.fixture(scope="module")
def bare(moraine):
    """The program, started with no command."""
    return dataclasses.replace(moraine, serve_words=())


def chunks_of(server, path, **body):
    lines = server.request("POST", path, body | {"stream": True}).body.splitlines()
    return [json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")]


def test_a_line_without_a_command_has_llama_servers_defaults(moraine, bare):
    def habits(program, *flags):
        with program.serve(TINY, "-c", 128, "--chat-template", TOLD, *flags) as server:
            stranger = server.request("OPTIONS", CHAT, headers={"Origin": "https://site.example"})
            assert "Access-Control-Allow-Origin" not in stranger.headers
            assert (
                server.request("POST", "/tokenize", {"content": ""}, {"Origin": "https://site.example"}).status == 403
            )
            return (
                [server.post("/apply-template", messages=each)["prompt"] for each in (HI, BEGUN)],
                server.stream(CHAT, messages=HI, max_tokens=1)[0]["choices"][0]["delta"]["content"],
                set(re.findall(r"(?m)^(moraine|llamacpp)", server.request("GET", "/metrics").body.decode())),
                stranger.status,
            )

    assert habits(moraine) == (["Hi|new", "HiIt is|new"], "", {"moraine"}, 403)
    assert habits(moraine, "--metrics", "--prefill-assistant")[::2] == (["Hi|new", "HiIt is"], {"moraine", "llamacpp"})
    assert habits(bare) == (["Hi|new|think", "HiIt is"], None, set(), 200)
    assert habits(bare, "--metrics", "--no-prefill-assistant", "-rea", "off")[::2] == (
        ["Hi|new", "HiIt is|new"],
        {"llamacpp"},
    )


def test_a_line_without_a_command_lets_messages_reason_unasked(moraine, bare):
    def reasons(program, *flags):
        with program.serve(TINY, "-c", 128, "--chat-template", TOLD, *flags) as server:
            switches = [{}, {"thinking": {"type": "disabled"}}, {"thinking": {"type": "adaptive"}}]
            counts = [server.post("/v1/messages/count_tokens", messages=HI, **each) for each in switches]
            return [each["input_tokens"] > counts[1]["input_tokens"] for each in counts]

    assert reasons(bare) == [True, False, True]
    assert reasons(bare, "-rea", "off") == reasons(moraine) == [False, False, True]


def test_a_line_without_a_command_names_the_build_in_llama_cpps_form(bare):
    with bare.serve(TINY, "-c", 64) as server:
        name = server.post(CHAT, messages=HI, max_tokens=1)["system_fingerprint"]
        assert re.fullmatch(r"b\d+-moraine-[\d.]+", name)
        assert server.request("GET", "/props").json()["build_info"] == name


def test_a_line_without_a_command_tells_the_template_the_date(bare):
    with bare.serve(TINY, "-c", 64, "--chat-template", "{{ date_string }}|{{ messages[0].content }}") as server:
        before, prompt = time.strftime("%d %b %Y|Hi"), server.post("/apply-template", messages=HI)["prompt"]
        assert prompt in (before, time.strftime("%d %b %Y|Hi"))


def test_a_line_without_a_command_gives_a_model_without_a_template_chatml(moraine, bare, tmp_path):
    model = ModelFile(TINY)
    del model.keys["tokenizer.chat_template"]
    path = model.write(tmp_path / "base.gguf")
    with bare.serve(path, "-c", 64) as server:
        prompt = server.post("/apply-template", messages=HI)["prompt"]
        assert prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n" and "ChatML" in server.output()
    with bare.serve(TINY, "-c", 64) as server:
        assert "ChatML" not in server.output()
    with moraine.serve(path, "-c", 64) as server:
        assert server.request("POST", CHAT, {"messages": HI}).status == 400


def test_the_settings_of_a_reply_can_be_sent_again(tiny):
    body = {"prompt": "Once", "n_predict": 8, "seed": 3, "top_k": 7}
    first = tiny.post("/completion", **body)
    assert first["generation_settings"]["mirostat"] == 0
    assert tiny.post("/completion", prompt="Once", **first["generation_settings"])["content"] == first["content"]


def test_the_list_of_models_says_which_read_pictures(moraine, tiny):
    def capabilities(server):
        return server.request("GET", "/models").json()["models"][0]["capabilities"]

    assert capabilities(tiny) == ["completion"]
    with moraine.serve(TINY, "-c", 512, "--mmproj", FIXTURES / "vision/mmproj-qwen4exp-tiny-bf16.gguf") as server:
        assert capabilities(server) == ["completion", "multimodal"]


def test_a_request_decides_whether_its_last_message_goes_on(tiny):
    def goes_on(**fields):
        return tiny.post("/apply-template", messages=BEGUN, prefill_assistant=True, **fields)["prompt"].endswith(
            "It is"
        )

    assert goes_on() and not goes_on(add_generation_prompt=True) and not goes_on(continue_final_message=False)
    both = {"messages": BEGUN, "add_generation_prompt": True, "continue_final_message": True}
    assert tiny.request("POST", CHAT, both).json()["error"]["param"] == "continue_final_message"


def test_the_page_and_the_slots_can_be_turned_off(moraine, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_UI", "0")
    with moraine.serve(TINY, "-c", 64, "--no-slots") as server:
        assert [server.request("GET", path).status for path in ("/", "/slots", "/health")] == [404, 501, 200]
        assert server.request("GET", "/props").json()["endpoint_slots"] is False


def test_it_listens_on_each_address_of_a_list(moraine):
    with moraine.serve(TINY, "-c", 64, "--host", "127.0.0.1, 127.0.0.2") as server:
        for address in ("127.0.0.1", "127.0.0.2"):
            with socket.create_connection((address, server.port)) as connection:
                connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                assert connection.recv(12) == b"HTTP/1.0 200"
    refusal = moraine.fail("serve", *moraine.on(TINY), "--port", 0, "--host", "127.0.0.1,::")
    assert re.search("set a key|cannot listen on --host ::", refusal)  # The second where there is no IPv6.


def test_the_origins_of_llama_server(moraine, tiny):
    def status(server, path="/props", **headers):
        return server.request(
            "GET", path, headers={key.replace("_", "-"): each for key, each in headers.items()}
        ).status

    assert (status(tiny, Sec_Fetch_Site="cross-site"), status(tiny, "/", Sec_Fetch_Site="cross-site")) == (403, 200)
    assert status(tiny, Sec_Fetch_Site="none") == 200
    with moraine.serve(TINY, "-c", 64, "--cors-origins", "localhost") as server:
        assert status(server, Origin="http://localhost:3000") == 403
    with moraine.serve(TINY, "-c", 64, "--cors-origins", "https://a.example") as server:
        assert [status(server, Host=host) for host in ("a.example", "b.example", "[")] == [200, 403, 403]
        assert status(server, Origin="https://a.example", Sec_Fetch_Site="cross-site") == 200


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("chatml", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n U<|im_end|>\n<|im_start|>assistant\n"),
        ("phi3", "<|system|>\nS<|end|>\n<|user|>\n U<|end|>\n<|assistant|>\n"),
        (
            "phi4",
            "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|> U<|im_end|>"
            "<|im_start|>assistant<|im_sep|>",
        ),
        (
            "command-r",
            "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>S<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|USER_TOKEN|>U"
            "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        ),
    ],
)
def test_a_template_by_its_name(moraine, name, prompt):
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": " U"}]
    with moraine.serve(TINY, "-c", 64, "--chat-template", name) as server:
        assert server.post("/apply-template", messages=messages)["prompt"] == prompt
        result = {"role": "tool", "tool_call_id": "1", "content": "Sunny"}
        assert "Sunny" in server.post("/apply-template", messages=[*messages, result])["prompt"]


def test_a_bos_is_added_once_and_is_no_part_of_the_text(moraine, tmp_path):
    model = ModelFile(FIXTURES / "other-tiny/qwen3-tiny-f16.gguf")
    model.keys["tokenizer.ggml.add_bos_token"] = True
    with moraine.serve(model.write(tmp_path / "m.gguf"), "-c", 64, "--chat-template", "chatml", "-v") as server:
        text = server.post("/apply-template", messages=HI)["prompt"]
        read = server.post(CHAT, messages=HI, max_tokens=1)["__verbose"]["prompt"]
        assert read == "<|endoftext|>" + text == server.post("/completion", prompt=text, n_predict=1)["prompt"]
        assert "__verbose" not in server.post(CHAT, messages=HI, max_tokens=1, verbose=False)


def test_its_metrics_count_what_the_answers_report(moraine):
    with moraine.serve(TINY, "-c", 512, "--metrics", "--draft", "none") as server:

        def scrape():
            text = server.request("GET", "/metrics").body.decode()
            return {name: float(value) for name, value in re.findall(r"(?m)^llamacpp:(\S+) (\S+)$", text)}

        timings = [
            server.post("/completion", prompt=[7] * n, n_predict=5, ignore_eos=True)["timings"] for n in (90, 100)
        ]
        server.wait_for_running(0)
        found = scrape()
        assert found["prompt_tokens_total"] == sum(each["prompt_n"] for each in timings)
        assert found["prompt_tokens_cached_total"] == timings[1]["cache_n"] > 0
        names = ("tokens_predicted_total", "n_decode_total", "n_tokens_max", "n_busy_slots_per_decode")
        assert [found[name] for name in names] == [10, 8, 104, 1]
        server.post("/completion", prompt=[8], n_predict=5, ignore_eos=True)
        server.post("/unload?wait=1")
        assert scrape()["predicted_tokens_seconds"] > 0 and scrape()["predicted_tokens_seconds"] == 0


@pytest.mark.parametrize(
    ("path", "name"), [("/completion", "prompt"), (COMPLETIONS, "prompt"), (RESPONSES, "input")], ids=str
)
def test_progress_runs_from_the_cache_to_the_end_and_tokens_bring_timings(tiny, path, name):
    body = {"max_tokens": 4, "return_progress": True, "timings_per_token": True, "logit_bias": {"q": 100}}
    chunks = chunks_of(tiny, path, **body, **{name: f"{path} a b c"})
    steps = [each["prompt_progress"] for each in chunks if "prompt_progress" in each]
    assert steps[0]["processed"] == steps[0]["cache"] and steps[-1]["processed"] == steps[-1]["total"] > 0
    assert [each["processed"] for each in steps] == sorted(each["processed"] for each in steps)
    timings = [each["timings"] for each in chunks]
    assert sorted({each["predicted_n"] for each in timings}) == [0, 1, 2, 3, 4]
    assert timings[-2]["prompt_n"] + timings[-2]["cache_n"] == steps[-1]["total"]


def test_probabilities_after_sampling(tiny):
    def first(**fields):
        body = {"prompt": "Once", "n_predict": 1, "n_probs": 5, "temperature": 1, "top_k": 3, "top_p": 1, "min_p": 0}
        return tiny.post("/completion", **body | fields)["completion_probabilities"][0]

    own = {each["id"]: math.exp(each["logprob"]) for each in first()["top_logprobs"][:3]}
    drawn = first(post_sampling_probs=True)
    shares = {each["id"]: each["prob"] for each in drawn["top_probs"]}
    assert shares == pytest.approx({token: each / sum(own.values()) for token, each in own.items()}, abs=0.01)
    assert drawn["prob"] == shares[drawn["id"]]
    assert [each["prob"] for each in first(post_sampling_probs=True, temperature=0)["top_probs"]] == [1]


def test_completion_bans_the_end_tokens_that_it_ignores(tiny):
    (end,) = tiny.post("/tokenize", content=END)["tokens"]
    body = {"prompt": "a", "n_predict": 3, "ignore_eos": True, "logit_bias": [[end, 100]], "return_tokens": True}
    made = tiny.post("/completion", **body)
    assert end not in made["tokens"] and {"token": end, "bias": None} in made["generation_settings"]["logit_bias"]
    assert tiny.request("POST", "/completion", body | {"grammar": 'root ::= "a"'}).status == 400


def test_a_line_break_is_reported(scripted):
    for text in ("a\nb", "a b"):
        scripted.will_say(text + END)
        last = chunks_of(scripted.server, "/completion", prompt="if", cache_prompt=False)[-1]
        assert last["has_new_line"] == ("\n" in text)


def test_without_the_version_a_reply_also_suits_llama_cpps_clients(tiny):
    made = tiny.post("/completions", prompt="a", max_tokens=2)
    assert (made["content"], made["stop"]) == (made["choices"][0]["text"], True)
    assert "content" not in tiny.post(COMPLETIONS, prompt="a", max_tokens=2)
    error = tiny.request("POST", "/completion", {"prompt": [1] * 513}).json()["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == ("exceed_context_size_error", 513, 512)
    assert error["code"] == "context_length_exceeded" and "exceeds the available context size" in error["message"]
