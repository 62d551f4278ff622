"""Model files as their publishers write them: each key is applied, harmless or refused, and each layout loads."""

import re
import shutil

import numpy as np
import pytest
from model_file import ModelFile
from program import COMPLETIONS, FIXTURES, ROOT, TINY

QWEN3, QWEN3MOE, QWEN35 = (FIXTURES / f"other-tiny/{name}-tiny-f16.gguf" for name in ("qwen3", "qwen3moe", "qwen35"))
QWEN35MOE = FIXTURES / "qwen35moe-tiny/qwen35moe-tiny-f16.gguf"
QWEN3NEXT = FIXTURES / "qwen3next-tiny/qwen3next-tiny-f16.gguf"
GEMMA4 = FIXTURES / "gemma4-tiny/gemma4-tiny-f16.gguf"
HEAD = FIXTURES / "qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"
MANUAL = (ROOT / "docs/model-files.md").read_text(encoding="utf-8")
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 256}
YARN_MAGNITUDE = 1 + 0.1 * np.log(4)

# A value that changes nothing, and one that does.
CONDITIONAL = {
    "embedding_scale": (1.0, 12.0),
    "residual_scale": (0.0, 0.22),
    "logit_scale": (1, 8.0),
    "final_logit_softcapping": (0.0, 30.0),
    "attn_logit_softcapping": (0.0, 50.0),
    "swiglu_clamp_exp": ([0.0, 0.0], [0.0, 7.0]),
    "hidden_activation": ("silu", "gelu"),
    "use_parallel_residual": (False, True),
    "tensor_data_layout": ("reference", "transposed"),
    "vocab_size_unpadded": (384, 380),
    "leading_dense_block_count": (0, 1),
    "expert_weights_scale": (1.0, 2.5),
    "expert_weights_norm": (True, False),
    "norm_top_k_prob": (True, False),
    "expert_gating_func": (1, 2),
    "expert_group_count": (1, 2),
    "attention.causal": (True, False),
    "attention.sliding_window": (1 << 30, 16),
    "attention.clamp_kqv": (0.0, 8.0),
    "attention.max_alibi_bias": (0.0, 8.0),
    "attention.rope_pattern": ([True, True], [True, False]),
    "attention.shared_kv_layers": (0, 1),
    "attention.recurrent_layers": (False, [True, False]),
    "attention.compress_ratios": ([0, 0], 4),
    "rope.dimension_sections": ([11, 11, 10], [8, 8, 8, 8]),
    "rope.scaling.alpha": (0.0, 1000.0),
    "rope.scaling.yarn_ext_factor": (1.0, 0.5),
    "rope.scaling.yarn_log_multiplier": (0.0, 0.1),
    "ssm.norm_epsilon": (0.0, 0.1),
    "ssm.v_head_reordered": (True, False),
}


def listed(section, verdict):
    """The keys to which that section of the manual gives a verdict."""
    text = MANUAL.split(f"## {section}\n")[1].split("\n## ")[0]
    return [key for cell in re.findall(rf"(?m)^\| ([^|]+) \| {verdict}", text) for key in re.findall("`(.+?)`", cell)]


@pytest.fixture
def logits(moraine, tmp_path):
    def compute(model, length=48):
        np.save(tmp_path / "in.npy", np.arange(40, 40 + length, dtype=np.int32))
        files = "--tokens", tmp_path / "in.npy", "--out", tmp_path / "out.npy"
        moraine.succeed(
            "logits", *moraine.on(model.write(tmp_path / "m.gguf")), "--context", 256, "--threads", 1, *files
        )
        return np.load(tmp_path / "out.npy")

    return compute


@pytest.fixture
def refusal(moraine, tmp_path):
    return lambda model: moraine.fail("plan", *moraine.on(model.write(tmp_path / "m.gguf")), "--context", 256)


def distance(left, right):
    return np.abs(left - right).max()


def test_the_manual_has_every_key_of_the_code():
    folder = ROOT / "include/moraine/model"
    own, foreign = (folder / "arch/other_keys.hpp").read_text(encoding="utf-8").split("foreign_rules[]")
    rule = r'(?m)^    \{"(.+?)", '
    sources = "".join(path.read_text(encoding="utf-8") for path in [*folder.glob("arch/*"), folder / "impl/config.ipp"])
    read = re.findall(r'\bin\.(?:count|number|positive|per_layer|text|list<[\w:]+>)\("(.+?)"', sources)
    assert len(read) > 30
    assert {*read, *re.findall(rule, own)} - {*listed("Keys of the architecture", r"\w")} == set()
    assert {*re.findall(rule, foreign)} - {*listed("Other keys", r"\w")} == set()


def test_harmless_keys_and_neutral_values_change_nothing(logits):
    model = ModelFile(QWEN3MOE)
    usual = logits(model)
    harmless = [key.replace("*", "x") for key in listed("Keys of the architecture", "harmless")]
    assert len(harmless) > 20
    model.set(dict.fromkeys(harmless, 7) | {key: neutral for key, (neutral, _) in CONDITIONAL.items()})
    model.keys |= {"mradermacher.quantize_version": "2", "quantize.imatrix.file": "token_embd.weight"}
    assert np.array_equal(logits(model), usual)


def test_keys_that_would_change_the_result_are_refused_by_name(refusal):
    for pattern in listed("Keys of the architecture", "refused"):
        assert any(re.fullmatch(pattern.replace("*", ".*"), key) for key in CONDITIONAL), pattern
    unknown = {"attention.q_lora_rank": 0, "something.new": "text", "hyper_connection.count": 4}
    for key, value in ({key: value for key, (_, value) in CONDITIONAL.items()} | unknown).items():
        assert re.search(rf"unsupported: .*qwen3moe\.{key}", refusal(ModelFile(QWEN3MOE).set({key: value})))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("prism.hadamard.tied_output", True),
        ("general.type", "adapter"),
        ("adapter.lora.alpha", 16.0),
        ("fork.rotation_seed", 5),
        ("fork.permuted", ["blk.0.ffn_up.weight"]),
    ],
)
def test_other_programs_keys_about_the_weights_are_refused(refusal, key, value):
    model = ModelFile(QWEN3)
    model.keys[key] = value
    assert re.search(f"unsupported: .*{key}", refusal(model))


@pytest.mark.parametrize("key", ["model", "pre", "metaspace.prepend_scheme"])
def test_a_tokenizer_that_we_lack_is_refused_from_the_header(refusal, key):
    model = ModelFile(QWEN3)
    model.keys[f"tokenizer.ggml.{key}"] = "other"
    assert f"tokenizer.ggml.{key}" in refusal(model)


def test_an_unknown_note_is_named_as_text(moraine, tmp_path):
    model = ModelFile(QWEN3)
    model.keys["someone.\x1b[2Jnote"] = "hello"
    said = moraine.succeed("plan", *moraine.on(model.write(tmp_path / "m.gguf")), "--context", 256).stderr
    assert '"someone.?[2Jnote"' in said


@pytest.mark.parametrize("dtype", ["u8", "i8", "f8"])
def test_numbers_may_have_any_type_and_one_entry_for_each_layer(logits, dtype):
    model = ModelFile(QWEN35MOE)
    usual = logits(model)
    for key, value in model.keys.items():
        if key.startswith(model.prefix) and np.all(value == np.round(value)):
            model.keys[key] = value.astype(dtype) if value.ndim else np.full(4, value, dtype)
    assert np.array_equal(logits(model), usual)


def test_layers_may_differ_in_their_sizes(logits):
    model = ModelFile(QWEN3)
    usual = logits(model)
    heads, kv_heads, width = (
        int(model[key]) for key in ("attention.head_count", "attention.head_count_kv", "feed_forward_length")
    )
    assert kv_heads < heads
    for name in ("blk.1.attn_k.weight", "blk.1.attn_v.weight"):
        by_head = model.tensors[name].reshape(kv_heads, -1)
        model.tensors[name] = by_head.repeat(heads // kv_heads, 0).reshape(-1, model["embedding_length"])
    for part, padding in {"gate": ((0, 32), (0, 0)), "up": ((0, 32), (0, 0)), "down": ((0, 0), (0, 32))}.items():
        model.tensors[f"blk.0.ffn_{part}.weight"] = np.pad(model.tensors[f"blk.0.ffn_{part}.weight"], padding)
    model.set({"attention.head_count_kv": [kv_heads, heads], "feed_forward_length": [width + 32, width]})
    assert distance(logits(model), usual) < 0.01


def test_experts_that_differ_by_layer_are_refused(refusal):
    assert "expert_used_count differs by layer" in refusal(ModelFile(QWEN3MOE).set({"expert_used_count": [1, 2]}))


@pytest.mark.parametrize(
    ("keys", "fast", "slow", "whole", "magnitude"),
    [
        ({"rope.scaling.yarn_beta_fast": 8.0, "rope.scaling.yarn_beta_slow": 4.0}, 8, 4, True, YARN_MAGNITUDE),
        ({"rope.scaling.yarn_truncate": False}, 32, 1, False, YARN_MAGNITUDE),
        ({"rope.scaling.attn_factor": 1.25}, 32, 1, True, 1.25 * YARN_MAGNITUDE),
        ({"rope.scaling.yarn_attn_factor": 1.5}, 32, 1, True, 1.5),
        ({"rope.scaling.yarn_attn_factor": 1 / YARN_MAGNITUDE}, 32, 1, True, 1),
    ],
)
def test_yarns_keys_equal_a_table_of_divisors(logits, keys, fast, slow, whole, magnitude):
    plain = ModelFile(QWEN3)
    size = int(plain["attention.key_length"])
    low, high = (
        size / 2 * np.log(256 / (2 * np.pi * turns)) / np.log(plain["rope.freq_base"]) for turns in (fast, slow)
    )
    low, high = (np.floor(low), np.ceil(high)) if whole else (low, high)
    stretched = np.clip((np.arange(size // 2) - low) / (high - low), 0, 1)
    plain.tensors["rope_freqs.weight"] = (1 / (1 - stretched + stretched / 4)).astype("f4")
    expected = logits(plain.set({"rope.scaling.attn_factor": magnitude}))
    assert distance(logits(ModelFile(QWEN3).set(YARN | keys)), expected) < 0.01
    assert distance(logits(ModelFile(QWEN3).set(YARN)), expected) > 0.05


def test_a_factor_on_the_rotation_is_its_square_on_the_scores(logits):
    scale = 4 / ModelFile(QWEN3)["attention.key_length"] ** 0.5
    expected = logits(ModelFile(QWEN3).set({"attention.scale": scale}))
    assert distance(logits(ModelFile(QWEN3).set({"rope.scaling.attn_factor": 2})), expected) < 0.01


def test_version_2_is_read(moraine, tmp_path):
    (tmp_path / "old.gguf").write_bytes(b"GGUF\2" + QWEN3.read_bytes()[5:])
    moraine.succeed("plan", *moraine.on(tmp_path / "old.gguf"), "--context", 256)


def test_the_old_name_of_linear_scaling_is_applied(logits):
    old = logits(ModelFile(QWEN3).set({"rope.scale_linear": 4.0}))
    assert np.array_equal(old, logits(ModelFile(QWEN3).set({"rope.scaling.factor": 4.0})))
    assert distance(old, logits(ModelFile(QWEN3))) > 0.05


@pytest.mark.parametrize("path", [QWEN3, QWEN35MOE], ids=lambda path: path.stem)
def test_q_k_and_v_may_be_one_tensor_with_or_without_their_biases(logits, path):
    model, random = ModelFile(path), np.random.default_rng(1)
    unbiased = logits(model)
    for name in [name for name in model.tensors if re.search(r"attn_[qkv]\.weight", name)]:
        model.tensors[name.replace("weight", "bias")] = random.normal(size=len(model.tensors[name])).astype("f4")
    usual = logits(model)
    assert distance(usual, unbiased) > 0.05
    for ending in ("weight", "bias"):
        model.stack(f"attn_qkv.{ending}", *(f"attn_{part}.{ending}" for part in "qkv"))
        assert np.array_equal(logits(model), usual)


def test_every_stacked_layout_of_flash_next_gives_the_same_logits(logits):
    model = ModelFile(TINY)
    usual = logits(model)
    model.stack("attn_qkv_gate.weight", "attn_qkv.weight", "attn_gate.weight")
    model.stack("attn_qkv.weight", "attn_q.weight", "attn_k.weight", "attn_v.weight")
    model.stack("ssm_beta_alpha.weight", "ssm_beta.weight", "ssm_alpha.weight")
    model.stack("ffn_gate_up_exps.weight", "ffn_gate_exps.weight", "ffn_up_exps.weight", axis=1)
    for block in ("hc_attn", "hc_ffn"):
        model.stack(f"{block}_down_inject.weight", f"{block}_down.weight", f"{block}_inject.weight")
    for name in [name for name in model.tensors if re.search(r"hc_\w*norm|ple_norm", name)]:
        model.tensors[name] = model.tensors[name].reshape(model["hyper_connection.count"], -1)
    model.set({"expert_feed_forward_length": None, "expert_shared_feed_forward_length": None})
    assert distance(logits(model), usual) < 0.01


@pytest.mark.parametrize("path", [QWEN35, QWEN35MOE, QWEN3NEXT], ids=lambda path: path.stem)
def test_ollamas_layout_gives_the_same_logits(logits, path):
    model = ModelFile(path)
    usual = logits(model)
    attends = [f"blk.{layer}.attn_q.weight" in model.tensors for layer in range(model["block_count"])]
    kv_heads = np.array(attends, "u4") * model["attention.head_count_kv"]
    model.set(
        {"attention.head_count_kv": kv_heads, "attention.recurrent_layers": None, "full_attention_interval": None}
    )
    model.set({"mrope_sections": [11, 11, 10], "rope.mrope_interleaved": True, "vision.block_count": 1})
    model.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): values for name, values in model.tensors.items()}
    model.tensors |= {
        name: np.zeros((32, 32), "f2") for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "mtp.fc.weight")
    }
    assert np.array_equal(logits(model), usual)


def test_every_form_of_qwen3next_gives_the_same_logits(logits, refusal):
    model = ModelFile(QWEN3NEXT)
    usual = logits(model)
    for name in [name for name in model.tensors if "gate_inp_shexp" in name]:
        model.tensors[name] = model.tensors[name].ravel()
    # The newest files list the layers' kinds, and may end with a draft head.
    model.tensors |= {name.replace("blk.2", "blk.3"): each for name, each in model.tensors.items() if "blk.2" in name}
    model.tensors |= {
        f"blk.3.nextn.{name}.weight": np.ones(64, "f4") for name in ("enorm", "hnorm", "shared_head_norm")
    }
    model.tensors["blk.3.nextn.eh_proj.weight"] = np.eye(64, 128, dtype="f2")
    model.set({"block_count": 4, "nextn_predict_layers": 1, "full_attention_interval": 4})
    assert np.array_equal(logits(model.set({"attention.recurrent_layers": [True, True, False, False]})), usual)
    assert "ssm.v_head_reordered" in refusal(model.set({"ssm.v_head_reordered": True}))


def test_every_form_of_gemma4_gives_the_same_logits(logits):
    model = ModelFile(GEMMA4)
    model.tensors["blk.0.layer_output_scale.weight"] = np.ones(1, "f4")
    usual = logits(model)
    del model.tensors["blk.0.layer_output_scale.weight"]
    for name in [name for name in model.tensors if "gate_up" in name]:
        gate, up = np.split(model.tensors.pop(name), 2, axis=1)
        model.tensors |= {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    model.tensors["blk.2.attn_v.weight"] = model.tensors["blk.2.attn_k.weight"]
    model.stack("attn_qkv.weight", "attn_q.weight", "attn_k.weight", "attn_v.weight")
    model.tensors["output.weight"] = model.tensors["token_embd.weight"]
    model.set(
        {"attention.sliding_window_pattern": 3, "rope.freq_base_swa": None, "hidden_activation": "gelu_pytorch_tanh"}
    )
    assert np.array_equal(logits(model), usual)
    assert distance(30 * np.tanh(logits(model.set({"final_logit_softcapping": None})) / 30), usual) < 1e-4


def test_gemma4_stretches_only_its_global_layers(logits):
    model = ModelFile(GEMMA4)
    model.tensors["rope_freqs.weight"] = 4 * model.tensors["rope_freqs.weight"]
    stretched = logits(ModelFile(GEMMA4).set({"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}))
    assert np.array_equal(stretched, logits(model))
    assert distance(stretched, logits(ModelFile(GEMMA4))) > 0.05


def test_gemma4_e2b_and_e4b_are_refused_by_name(refusal):
    for keys in ({"embedding_length_per_layer_input": 256}, {"attention.shared_kv_layers": 20}):
        assert "Gemma 4 E2B and E4B" in refusal(ModelFile(GEMMA4).set(keys))
    model = ModelFile(GEMMA4)
    model.tensors["per_layer_token_embd.weight"] = np.ones((4, 32), "f2")
    assert "Gemma 4 E2B and E4B" in refusal(model)


@pytest.mark.parametrize("name", ["rope_freqs.weight", "blk.0.attn_v.weight", "blk.1.ffn_gate_inp.scale"])
def test_gemma4_needs_what_others_may_lack(refusal, name):
    model = ModelFile(GEMMA4)
    del model.tensors[name]
    assert re.search(f"damaged: .*{name} is missing", refusal(model))


@pytest.mark.parametrize("ratios", [[0, 0, 0, 0], 0, None, 4])
def test_a_model_with_an_indexer_uses_it(logits, ratios):
    changed = ModelFile(TINY).set({"attention.compress_ratios": ratios})
    assert np.array_equal(logits(changed, 100), logits(ModelFile(TINY), 100))


def test_the_embedding_stands_in_for_a_missing_output(logits):
    model = ModelFile(QWEN3MOE)
    model.tensors["output.weight"] = model.tensors["token_embd.weight"]
    expected = logits(model)
    del model.tensors["output.weight"]
    assert np.array_equal(logits(model), expected)


def test_granite_applies_the_scales_that_others_refuse(logits, refusal):
    model = ModelFile(QWEN3MOE)
    model.keys = {key.replace("qwen3moe", "granitemoe"): value for key, value in model.keys.items()}
    model.keys["general.architecture"], model.prefix = "granitemoe", "granitemoe."
    model.tensors = {name: values for name, values in model.tensors.items() if not re.search("[qk]_norm", name)}
    usual = logits(model)
    # The norms undo a factor that the whole residual has.
    assert distance(2 * logits(model.set({"logit_scale": 2, "embedding_scale": 4, "residual_scale": 4})), usual) < 0.01
    assert distance(2 * logits(model.set({"residual_scale": 1})), usual) > 0.05
    assert "rope.scaling.finetuned" in refusal(model.set({"rope.scaling.finetuned": False}))


@pytest.mark.parametrize("name", ["blk.0.attn_norm.bias", "blk.0.ffn_up.scale", "blk.2.attn_norm.weight"])
def test_a_tensor_without_a_use_is_refused(refusal, name):
    model = ModelFile(QWEN3)
    model.tensors[name] = np.ones(model["embedding_length"], "f4")
    assert name in refusal(model)


def test_a_pruned_model_drafts_with_the_whole_ones_head(moraine, tmp_path):
    model = ModelFile(TINY).set({"expert_count": 6})
    for name in [name for name in model.tensors if name.endswith(("_exps.weight", "ffn_gate_inp.weight"))]:
        model.tensors[name] = model.tensors[name][:6]
    path = model.write(tmp_path / "F16/pruned.gguf")
    (tmp_path / "MTP").mkdir()
    shutil.copy(HEAD, tmp_path / "MTP")
    request = {"prompt": list(range(40, 60)), "max_tokens": 24, "temperature": 0, "ignore_eos": True}
    with moraine.serve(path, "--context", 256, "--draft", "none") as server:
        expected = server.post(COMPLETIONS, **request)["choices"][0]["text"]
    with moraine.serve(path, "--context", 256) as server:
        answer = server.post(COMPLETIONS, **request)
        assert server.metrics()["draft_tokens_total"] > 0
        assert "the draft head has 12 experts and the model 6" in server.output()
    assert answer["choices"][0]["text"] == expected


def test_a_head_that_does_not_suit_is_named_with_its_reason(moraine, tmp_path):
    shutil.copy(QWEN3, tmp_path / "mtp-other.gguf")
    (tmp_path / "mtp-cut.gguf").write_bytes(HEAD.read_bytes()[:100_000])
    model = shutil.copy(TINY, tmp_path)
    with moraine.serve(model, "--context", 256) as server:
        outputs = server.output(), moraine.succeed("plan", *moraine.on(model), "--context", 256).stderr
    for said in outputs:
        assert "mtp-other.gguf: not a draft head" in said and "mtp-cut.gguf: truncated" in said


@pytest.mark.parametrize("path", [TINY, GEMMA4], ids=lambda path: path.stem)
def test_damaged_keys_load_or_are_refused_with_one_line(moraine, tmp_path, path):
    random = np.random.default_rng(2)
    model = ModelFile(path)
    keys = dict(model.keys)
    values = [0, -1, 3, 0.5, np.uint64(2**63), np.float32("nan"), "text", ["a"], [1, 2], np.zeros(0, "u4"), True]
    for key in (key for key in keys if key.startswith(model.prefix)):
        model.keys = keys | {key: values[random.integers(len(values))]}
        done = moraine.run("plan", *moraine.on(model.write(tmp_path / "m.gguf")), "--context", 1)
        assert done.returncode == 0 or re.fullmatch(r"moraine: .*m\.gguf: .+\n", done.stderr), (key, done.stderr)


def test_suppressed_tokens_are_never_written(moraine, tmp_path):
    def answer(model):
        with moraine.serve(model.write(tmp_path / "m.gguf"), "--context", 256) as server:
            reply = server.post(COMPLETIONS, prompt=[40, 41], max_tokens=8, temperature=0, ignore_eos=True, logprobs=0)
        return reply["choices"][0]["logprobs"]["token_ids"]

    model = ModelFile(QWEN3)
    favourites = model.keys["tokenizer.ggml.suppress_tokens"] = answer(model)
    assert set(answer(model)).isdisjoint(favourites)
