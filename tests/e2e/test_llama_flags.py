"""Command lines and variables that were written for llama-server."""

import json
import random
import re

import pytest
from hub_fixtures import hub, store  # noqa: F401
from model_file import ModelFile
from program import CHAT, COMPLETIONS, ROOT, TINY

# ruff: noqa: F811

TABLE = (ROOT / "server/cli/llama_table.hpp").read_text(encoding="utf-8")
FLAGS = sorted(set(re.findall(r'(?<=[" ])--?[a-zA-Z][-a-z]*(?=[" ])', TABLE[TABLE.index("to_array") :])))


def planned(moraine, line):
    done = moraine.succeed("plan", "-m", TINY, "--ram", "2G", "--json", *line.split())
    return json.loads(done.stdout) | {"notes": done.stderr, "estimate": None}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-c 1024 -t 1 -ngl 0", "--context 1k --threads 1 --device cpu"),
        ("--ctx_size=1024 -np 4 -dev none", "--context 256 --parallel 4 --device cpu"),
        ("-c 256 -np 4 -kvu --vram 4G -dev CUDA0", "--context 256 --parallel 4 --vram 4G"),
        ("-c 0 -t -1 -np -1 --vram 4G", "--vram 4G"),
        ("-ctk q8_0 -ctv q4_0 -cram 0 --vram 4G", "--kv k8v4 --prefix-ram 0 --vram 4G"),
        ("-ctk q5_1 -ctv q5_1 --spec-type none --vram 4G", "--kv q8_0 --draft none --vram 4G"),
        ("--no-mmproj --image-max-tokens -1 --image-min-tokens -1 --vram 4G", "--mmproj none --vram 4G"),
        ("--rope-scaling yarn --rope-freq-scale 0.25 --vram 4G", "--yarn 4 --vram 4G"),
        ("--mirostat 0 --yarn-ext-factor -1.00 --reasoning-effort default --jinja --vram 4G", "--vram 4G"),
    ],
)
def test_their_flags_mean_ours(moraine, theirs, ours):
    assert planned(moraine, theirs) | {"notes": ""} == planned(moraine, ours) | {"notes": ""}


def test_their_context_is_capped_at_the_models_own(moraine):
    trained = int(ModelFile(TINY)["context_length"])
    plan = planned(moraine, f"-ngl 0 -c {4 * trained} -np 2")
    assert plan["context"] == trained and f"model's own, {trained} tokens" in plan["notes"]
    assert planned(moraine, f"-ngl 0 -c {2 * trained} --yarn 2")["context"] == 2 * trained
    assert "outside this model's range" in moraine.fail("plan", *moraine.on(TINY), "--context", 2 * trained)


def test_what_only_tunes_placement_takes_one_line(moraine):
    plan = planned(moraine, "--device cpu -fa -ot exps=CPU --n-cpu-moe 9 -fit off -ub 2048 --no-mmap -ngl 99 --metrics")
    assert plan["notes"] == "note: the planner decides in place of -fa -ot --n-cpu-moe -fit -ub --no-mmap -ngl\n"


def test_variables_give_way_to_the_command_line(moraine, monkeypatch):
    for name, value in {"CTX_SIZE": 512, "N_PARALLEL": 2, "N_GPU_LAYERS": 0, "MODEL": "a", "CONTEXT_SHIFT": 0}.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", str(value))
    plan = planned(moraine, "")
    assert (plan["context"], plan["parallel"], plan["devices"]) == (256, 2, []) and "LLAMA_ARG_CTX" in plan["notes"]
    assert [planned(moraine, line)["context"] for line in ("-c 128", "--context 128", "--parallel 4")] == [64, 128, 128]
    monkeypatch.setenv("LLAMA_ARG_CONTEXT_SHIFT", "true")
    assert "LLAMA_ARG_CONTEXT_SHIFT: Moraine lacks" in moraine.fail("plan")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--lora a.gguf", "--lora: Moraine lacks"),
        ("--mirostat 2", "only 0 is accepted"),
        ("--ssl-key-file key.pem", "--ssl-key-file: Moraine lacks"),
        ("--rope-scale 2", "--rope-scale: Moraine has only"),
        ("--rope-scaling yarn --rope-scale 2 --yarn-orig-ctx 7", "--yarn-orig-ctx: Moraine stretches"),
        ("--image-max-tokens 0", "--image-max-tokens: expected a whole number above 0"),
        ("-c lots", "-c: expected a number of tokens"),
        ("-ctk q3", "-ctk: expected a type"),
        ("--temp", "--temp: needs a value"),
        ("--samplers top_k;magic", '--samplers: "magic" is not'),
        ("--top-p 7", "--top-p: "),
        ("--reasoning-effort utmost", "--reasoning-effort: "),
        ("--chat-template-kwargs [1]", "expected a JSON object"),
        ("-hf a/b", "no other model"),
        ("--logit-bias 7", "--logit-bias: expected a token"),
        ("-j [1", "-j: must be a JSON schema"),
        ("--ctx-sise 9", "did you mean --ctx-size?"),
        ("--paralel 2", "did you mean --parallel?"),
        ("--apikey=secret", "'--apikey'; did you mean --api-key? (see"),
        ("-hx", "unknown argument '-hx'"),
    ],
)
def test_a_refusal_names_the_flag_as_it_was_typed(moraine, line, words):
    assert words in moraine.fail("plan", *moraine.on(TINY), *line.split())


def test_the_name_and_the_defaults_reach_requests(moraine, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "key")
    with moraine.serve(TINY, *"-c 64 -a tiny,small --temp 2 --seed 7 -n 12 --ignore-eos".split()) as server:

        def answer(**fields):
            reply = server.request("POST", COMPLETIONS, {"prompt": [1, 2]} | fields, {"x-api-key": "key"}).json()
            return reply["model"], reply["usage"]["completion_tokens"], reply["choices"][0]["text"]

        assert answer() == answer(temperature=2, seed=7) != answer(seed=8)
        assert answer()[:2] == ("small", 12) and answer(max_tokens=3)[1] == 3
        assert server.request("GET", "/v1/models").status == 401


def test_every_default_is_one_that_all_apis_take(moraine):
    line = """-c 256 --top-k 5 --top-p 0.9 --min-p 0 --top-nsigma -1 --typical 0.9 --xtc-probability 0.1
        --xtc-threshold 0.2 --repeat-penalty 1.1 --repeat-last-n -1 --presence-penalty 1
        --frequency-penalty 0 --dry-multiplier 0.8
        --dry-base 1.75 --dry-allowed-length 2 --dry-penalty-last-n -1 --dry-sequence-breaker none -r \\n\\n -n 2
        --samplers penalties;dry;top_k;temperature --no-cache-prompt --reasoning off --reasoning-budget -1 -s -1"""
    chat = {"messages": [{"role": "user", "content": "Hello"}]}
    bodies = {CHAT: chat, COMPLETIONS: {"prompt": "Hello"}, "/v1/messages": chat, "/v1/responses": {"input": "Hello"}}
    with moraine.serve(TINY, *line.split()) as server:
        for path, body in bodies.items():
            usage = server.post(path, **body)["usage"]
            assert usage.get("completion_tokens", usage.get("output_tokens")) <= 2
        lengths = [
            server.post(CHAT, **chat, **more)["usage"]["prompt_tokens"] for more in ({}, {"reasoning_effort": "high"})
        ]
        assert lengths[0] != lengths[1] and "warning" not in server.output()


def test_a_format_and_a_bias_hold_for_requests_that_have_none(moraine, tmp_path):
    def text(server, **fields):
        return server.post("/completion", prompt="Hi", n_predict=20, **fields)["content"]

    (tmp_path / "schema").write_text('\ufeff{"const": true}\r\n', encoding="utf-8")
    with moraine.serve(TINY, "-c", 64, "--grammar", "root ::= [a-c]", "-jf", tmp_path / "schema") as server:
        assert (text(server).strip(), text(server, grammar='root ::= "no"')) == ("true", "no")
        own = {"format": {"type": "json_schema", "name": "n", "schema": {"const": False}}}
        answer = server.post("/v1/responses", input="Hi", text=own, reasoning={"effort": "none"})
        assert answer["output"][-1]["content"][0]["text"].strip() == "false"
        a, b, c = (server.post("/tokenize", content=letter)["tokens"][0] for letter in "abc")
    biases = ["-l", f"{a}-inf", "--logit-bias", f"{b}+90", "-l", f"{c}-0.5"]
    with moraine.serve(TINY, "-c", 64, "--grammar", "root ::= [a-c]{3}", *biases) as server:
        assert (text(server), text(server, logit_bias={c: 90})) == ("bbb", "ccc")
    for flags in (["--grammar", "root ::= missing"], ["--logit-bias", "999999+1"]):
        assert flags[0][2:].replace("-", "_") in moraine.fail("serve", *moraine.on(TINY), "--port", 0, *flags)
    assert "no such setting" in moraine.fail("chat", *moraine.on(TINY), "--grammar", 'root ::= "a"')


def test_a_key_that_is_commented_out_lets_nobody_in(moraine, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("# Who may come in\r\n#old\r\n  #older\r\nnew#1\r\n")
    monkeypatch.setenv("LLAMA_ARG_API_KEY_FILE", str(tmp_path / "keys"))
    with moraine.serve(TINY, "-c", 64) as server:
        replies = [server.request("GET", "/v1/models", None, {"x-api-key": key}) for key in ("#old", "#older", "new#1")]
    assert [reply.status for reply in replies] == [401, 401, 200]


def test_hf_pulls_the_usual_size_once(moraine, hub):
    hub.add("org/repo", {"m-Q8_0.gguf": b"other", "sub/m-Q4_K_M.gguf": TINY.read_bytes()}, token="hf_key")
    for line in ("plan --offline -hf org/repo", "serve --offline -hf org/repo"):
        assert "moraine pull org/repo" in moraine.fail(*line.split())
    assert "a/b: not found" in moraine.fail("-hf", "a/b")
    for more in (["-hft", "hf_key"], ["-hff", "sub/m-Q4_K_M.gguf"]):
        with moraine.serve(None, "-hf", "org/repo", "-c", 64, *more):
            assert len(hub.ranges()) == 1


def test_the_manual_has_every_flag_that_is_obeyed_or_refused():
    page = (ROOT / "docs/llama-cpp.md").read_text(encoding="utf-8")
    rows = re.findall(r'(?m)^ +\{"([^"]+)", +"\w*", +(?!tuning|ignored|unneeded)\w', TABLE)
    assert len(rows) > 70 and [row for row in rows if not any(f"`{name}" in page for name in row.split())] == []


def test_any_mix_of_words_gives_a_plan_or_one_line(moraine):
    draw = random.Random(1)
    values = ["0", "1", "-1", "64", "0.5", "on", "none", "q8_0", "yarn", "", "{}", "\\", "--", "-", "1e99", "=", "\x1b"]
    for _ in range(60):
        words = [word for _ in range(2) for word in (draw.choice(FLAGS), *draw.choices(values, k=draw.random() < 0.9))]
        done = moraine.run("plan", *moraine.on(TINY), *words)
        assert done.returncode in (0, 1, 2) and re.fullmatch(r"(note: .*\n)*(moraine: .*\n)?", done.stderr), done
        assert (done.returncode == 0) == ("moraine: " not in done.stderr) and "\x1b" not in done.stderr
