#include <algorithm>
#include <cmath>

#include "convert/checkpoint.hpp"
#include "support/mutate.hpp"
#include "support/system.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;
using strings = std::vector<std::string>;

namespace {

template <class T>
std::vector<T> stored(const gguf::model& file, const std::string& name) {
  const gguf::tensor* tensor = file.find(name);
  BOOST_REQUIRE_MESSAGE(tensor, name << " is missing");
  std::vector<T> elements(tensor->bytes / sizeof(T));
  file.read(*tensor, 0, std::as_writable_bytes(std::span(elements)));
  return elements;
}

std::vector<float> from_bf16_tensor(const gguf::model& file, const std::string& name) {
  std::vector<float> values;
  for (const auto bits : stored<std::uint16_t>(file, name)) values.push_back(from_bf16(bits));
  return values;
}

/// The rows with these numbers, one after another.
std::vector<float> pick_rows(const std::vector<float>& values, int length, const std::vector<int>& rows) {
  std::vector<float> picked;
  for (const int row : rows)
    picked.insert(picked.end(), values.begin() + row * length, values.begin() + (row + 1) * length);
  return picked;
}

/// The checkpoint's rows in the order that GGUF wants for q and k.
std::vector<int> rotary_order(int heads) {
  std::vector<int> rows;
  for (int head = 0; head < heads; ++head) {
    for (const int row : {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15}) rows.push_back(16 * head + row);
  }
  return rows;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(weights, checkpoint)

BOOST_AUTO_TEST_CASE(an_encoder_gets_a_file_beside_the_model) {
  for (auto& [name, tensor] : std::exchange(tensors, {})) tensors["model.text_model." + name.substr(6)] = tensor;
  documents["config.json"] = {
      {"model_type", "idefics3"}, {"scale_factor", 2}, {"text_config", documents["config.json"]}};
  set("config.json", "/vision_config", R"({"hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 1,
    "num_attention_heads": 2, "image_size": 8, "patch_size": 2})");
  set("preprocessor_config.json", "", R"({"image_mean": [0.5, 0.25, 0], "image_std": [1, 1, 2],
    "size": {"longest_edge": 24}, "max_image_size": {"longest_edge": 8}})");
  set("chat_template.json", "/chat_template", R"("with pictures")");
  const std::string root = "model.vision_model.", block = root + "encoder.layers.0.";
  const auto add_with_bias = [&](const std::string& name, const std::vector<std::int64_t>& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape[0]});
  };
  add_with_bias(root + "embeddings.patch_embedding", {32, 3, 2, 2});
  for (const auto& name : {root + "post_layernorm", block + "layer_norm1", block + "layer_norm2"})
    add_with_bias(name, {32});
  for (const char* name : {"q", "k", "v", "out"}) add_with_bias(block + "self_attn." + name + "_proj", {32, 32});
  add_with_bias(block + "mlp.fc1", {96, 32});
  add_with_bias(block + "mlp.fc2", {32, 96});
  add(root + "embeddings.position_embedding.weight", {16, 32});
  add("model.connector.modality_projection.proj.weight", {width, 128});

  const gguf::model file = convert(), encoder(path() / "mmproj-out.gguf");
  BOOST_TEST(file.meta().get<std::string>("general.architecture") == "llama");
  BOOST_TEST(file.meta().get<std::string>("tokenizer.chat_template") == "with pictures");
  BOOST_TEST(file.tensors().size() + encoder.tensors().size() == tensors.size());
  BOOST_TEST(stored<float>(encoder, "v.patch_embd.weight") ==
             tensors[root + "embeddings.patch_embedding.weight"].values);
  BOOST_TEST(from_bf16_tensor(encoder, "v.blk.0.attn_q.weight") == tensors[block + "self_attn.q_proj.weight"].values);
  BOOST_TEST(stored<float>(encoder, "v.blk.0.ffn_up.bias") == tensors[block + "mlp.fc1.bias"].values);
  BOOST_TEST(encoder.meta().get<int>("clip.vision.preproc_image_size") == 24);
  BOOST_TEST(encoder.meta().get<std::vector<float>>("clip.vision.image_mean")[1] == 0.25F);

  set("preprocessor_config.json", "/resample", "3");
  check_refused<unsupported>([&] { convert(); }, {"preprocessor_config.json: resample is 3"});
}

BOOST_AUTO_TEST_CASE(llama_tensors_are_renamed_and_reordered) {
  const gguf::model file = convert();
  BOOST_TEST(file.tensors().size() == tensors.size());
  BOOST_TEST(from_bf16_tensor(file, "token_embd.weight") == tensors["model.embed_tokens.weight"].values);
  BOOST_TEST(stored<float>(file, "output_norm.weight") == tensors["model.norm.weight"].values);
  const auto source = [&](const std::string& name) { return tensors.at(layer + name + ".weight").values; };
  const auto matrix = [&](const std::string& name) { return from_bf16_tensor(file, "blk.0." + name + ".weight"); };
  BOOST_TEST(stored<float>(file, "blk.0.attn_norm.weight") == source("input_layernorm"));
  BOOST_TEST(stored<float>(file, "blk.0.ffn_norm.weight") == source("post_attention_layernorm"));
  BOOST_TEST(matrix("attn_q") == pick_rows(source("self_attn.q_proj"), width, rotary_order(4)));
  BOOST_TEST(matrix("attn_k") == pick_rows(source("self_attn.k_proj"), width, rotary_order(2)));
  BOOST_TEST(matrix("attn_v") == source("self_attn.v_proj"));
  BOOST_TEST(matrix("attn_output") == source("self_attn.o_proj"));
  for (const std::string name : {"gate", "up", "down"})
    BOOST_TEST(matrix("ffn_" + name) == source("mlp." + name + "_proj"));
  BOOST_TEST(file.find("blk.0.ffn_down.weight")->shape == (std::array<std::int64_t, 4>{ffn_width, width, 1, 1}));
  BOOST_TEST(file.meta().get<int>("llama.attention.head_count_kv") == 2);
  BOOST_TEST(file.meta().get<int>("llama.rope.dimension_count") == head_size);
  BOOST_TEST(file.meta().get<float>("llama.attention.layer_norm_rms_epsilon") == 1e-5F);
}

BOOST_AUTO_TEST_CASE(biases_and_an_untied_head) {
  set("config.json", "/attention_bias", "true");
  set("config.json", "/mlp_bias", "true");
  set("config.json", "/tie_word_embeddings", "false");
  for (const auto& [name, tensor] : std::map(tensors)) {
    if (name.ends_with("_proj.weight")) add(name.substr(0, name.size() - 6) + "bias", {tensor.shape[0]});
  }
  check_refused<damaged_file>([&] { convert(); }, {"lm_head.weight"});
  add("lm_head.weight", {vocabulary, width});
  const gguf::model file = convert();
  BOOST_TEST(file.tensors().size() == tensors.size());
  BOOST_TEST(from_bf16_tensor(file, "output.weight") == tensors["lm_head.weight"].values);
  BOOST_TEST(stored<float>(file, "blk.0.ffn_down.bias") == tensors[layer + "mlp.down_proj.bias"].values);
  BOOST_TEST(stored<float>(file, "blk.0.attn_k.bias") ==
             pick_rows(tensors[layer + "self_attn.k_proj.bias"].values, 1, rotary_order(2)));
}

BOOST_AUTO_TEST_CASE(granite_experts_split_into_gate_and_up) {
  set("config.json", "/model_type", R"("granitemoe")");
  set("config.json", "/num_local_experts", "3");
  set("config.json", "/num_experts_per_tok", "2");
  set("config.json", "/logits_scaling", "6.0");
  std::erase_if(tensors, [](const auto& entry) { return entry.first.find("mlp") != std::string::npos; });
  const std::string moe = layer + "block_sparse_moe.";
  add(moe + "router.layer.weight", {experts, width});
  add(moe + "input_linear.weight", {experts, 2 * ffn_width, width});
  add(moe + "output_linear.weight", {experts, width, ffn_width});

  const gguf::model file = convert();
  const auto& fused = tensors[moe + "input_linear.weight"].values;
  BOOST_TEST(from_bf16_tensor(file, "blk.0.ffn_gate_exps.weight") == pick_rows(fused, ffn_width * width, {0, 2, 4}));
  BOOST_TEST(from_bf16_tensor(file, "blk.0.ffn_up_exps.weight") == pick_rows(fused, ffn_width * width, {1, 3, 5}));
  BOOST_TEST(from_bf16_tensor(file, "blk.0.ffn_down_exps.weight") == tensors[moe + "output_linear.weight"].values);
  BOOST_TEST(stored<float>(file, "blk.0.ffn_gate_inp.weight") == tensors[moe + "router.layer.weight"].values);
  BOOST_TEST(file.meta().get<int>("granitemoe.expert_used_count") == 2);
  BOOST_TEST(file.meta().get<float>("granitemoe.logit_scale") == 6.0F);
  BOOST_TEST(file.meta().get<float>("granitemoe.attention.scale") == 1.0F);
}

BOOST_AUTO_TEST_CASE(q8_0_has_the_bytes_that_ggml_makes) {
  const gguf::model vectors(fixture("quant-vectors/quant-vectors.gguf"));
  const auto source = stored<float>(vectors, "source");
  auto& target = tensors[layer + "self_attn.v_proj.weight"].values;
  BOOST_REQUIRE(source.size() == target.size());
  target = source;
  save("F32");
  BOOST_TEST(stored<char>(convert_saved(format_id::q8_0), "blk.0.attn_v.weight") ==
             stored<char>(vectors, "Q8_0.quantized"));
}

BOOST_AUTO_TEST_CASE(a_tensor_of_several_pieces_arrives_whole) {
  set("config.json", "/vocab_size", "10001");
  add("model.embed_tokens.weight", {10001, width});
  BOOST_TEST(from_bf16_tensor(convert(), "token_embd.weight") == tensors["model.embed_tokens.weight"].values);
}

BOOST_AUTO_TEST_CASE(shards_and_source_types_do_not_change_the_result) {
  const std::string expected = read_file(convert().path());
  remove(path() / "model.safetensors");
  for (const char* dtype : {"F32", "F16"}) {
    save(dtype, 3);
    BOOST_TEST((read_file(convert_saved().path()) == expected));
  }
  remove(path() / "part1.safetensors");
  check_refused<error>([&] { convert_saved(); }, {"part1.safetensors"});
  write_file(path() / "model.safetensors.index.json", R"({"weight_map": {"a": "../part0.safetensors"}})");
  check_refused<damaged_file>([&] { convert_saved(); }, {"weight_map.a", "same folder"});
}

BOOST_AUTO_TEST_CASE(an_interrupted_run_leaves_nothing) {
  save();
  std::vector<double> shares;
  const auto interrupt = [&](double share) {
    shares.push_back(share);
    BOOST_TEST(!exists(out()));
    if (share < 1) BOOST_CHECK_THROW(gguf::model{path() / "out.gguf.partial"}, damaged_file);
    if (share == 1) throw error("interrupted");
  };
  check_refused<error>([&] { convert_checkpoint(path(), out(), format_id::q8_0, interrupt); }, {"interrupted"});
  BOOST_TEST((shares.size() == tensors.size() && std::ranges::is_sorted(shares)));
  BOOST_TEST((!exists(out()) && !exists(path() / "out.gguf.partial")));
}

BOOST_AUTO_TEST_CASE(a_run_that_fails_leaves_the_older_output) {
  convert();
  const std::string older = read_file(out());
  tensors.rbegin()->second.values.back() = std::numeric_limits<float>::infinity();
  check_refused<damaged_file>([&] { convert(format_id::q8_0); }, {"infinite"});
  BOOST_TEST((read_file(out()) == older && !exists(path() / "out.gguf.partial")));
}

BOOST_AUTO_TEST_CASE(no_input_is_overwritten_by_any_name) {
  save("BF16", 2);
  write_file(path() / "chat_template.jinja", "{{ messages }}");
  const scratch_folder other;
  if (!built_for_windows) create_directory_symlink(path(), other / "folder");  // There they need a special right.
  const std::vector<std::filesystem::path> inputs(std::filesystem::directory_iterator(path()), {});
  BOOST_TEST(inputs.size() >= 7U);
  for (const auto& input : inputs) {
    const std::string name = input.filename().string(), before = read_file(input);
    built_for_windows ? create_hard_link(input, other / ("soft-" + name))
                      : create_symlink(input, other / ("soft-" + name));
    create_hard_link(input, other / ("hard-" + name));
    create_hard_link(input, other / (name + ".partial"));
    for (const auto& target : {input, path() / "." / name, (built_for_windows ? path() : other / "folder") / name,
                               other / ("soft-" + name), other / ("hard-" + name), other / name}) {
      check_refused<error>([&] { convert_checkpoint(path(), target, format_id::bf16, {}); }, {"one of the inputs"});
    }
    BOOST_TEST((read_file(input) == before));
  }
}

BOOST_AUTO_TEST_CASE(headers_alone_can_be_checked) {
  save();
  const auto weights = path() / "model.safetensors";
  const os::file_sizes whole{{"model.safetensors", file_size(weights)}};
  resize_file(weights, file_size(weights) - 1000);
  check_checkpoint(path(), format_id::q8_0, whole);
  check_refused<damaged_file>([&] { check_checkpoint(path(), format_id::q8_0); }, {"truncated"});
  check_checkpoint_config("\xEF\xBB\xBF" + read_file(path() / "config.json"));
  check_refused<unsupported>([] { check_checkpoint_config(R"({"model_type": "mamba"})"); }, {"config.json", "mamba"});
}

BOOST_AUTO_TEST_CASE(bad_weights_are_named) {
  check_refused<unsupported>([&] { convert(format_id::q4_k); }, {"Q4_K"});
  save("I16");
  check_refused<unsupported>([&] { convert_saved(); }, {"dtype", "I16"});
  save();
  resize_file(path() / "model.safetensors", file_size(path() / "model.safetensors") - 1);
  check_refused<damaged_file>([&] { convert_saved(); }, {"model.safetensors", "truncated"});

  float& weight = tensors[layer + "mlp.up_proj.weight"].values[70];
  weight = 1e8;
  check_refused<unsupported>([&] { convert(format_id::q8_0); }, {"up_proj", "too large"});
  weight = NAN;
  check_refused<damaged_file>([&] { convert(); }, {"up_proj", "not a number"});
  add(layer + "self_attn.q_norm.weight", {head_size});
  check_refused<unsupported>([&] { convert(); }, {"q_norm"});
  set("config.json", "/intermediate_size", "48");
  check_refused<damaged_file>([&] { convert(); }, {"gate_proj", "[32, 64]", "[48, 64]"});
  for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj.weight", {48, width});
  add(layer + "mlp.down_proj.weight", {width, 48});
  check_refused<unsupported>([&] { convert(format_id::q8_0); }, {"down_proj", "multiple of 32"});
  BOOST_TEST(!exists(out()));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(settings, checkpoint)

BOOST_AUTO_TEST_CASE(vocabulary_merges_and_special_tokens) {
  set("generation_config.json", "/eos_token_id", "[7, 5]");
  set("tokenizer_config.json", "/sep_token", R"("<s>")");
  const gguf::metadata meta = convert().meta();
  BOOST_TEST(meta.get<int>("tokenizer.ggml.seperator_token_id") == 4);
  BOOST_TEST(meta.get<strings>("tokenizer.ggml.tokens") ==
             (strings{"a", "b", "ab", "abb", "<s>", "</s>", "[PAD6]", "<think>", "[PAD8]"}));
  BOOST_TEST(meta.get<std::vector<int>>("tokenizer.ggml.token_type") == (std::vector{1, 1, 1, 1, 3, 3, 5, 4, 5}));
  BOOST_TEST(meta.get<strings>("tokenizer.ggml.merges") == (strings{"a b", "ab b"}));
  BOOST_TEST(meta.get<int>("tokenizer.ggml.bos_token_id") == 4);
  BOOST_TEST(meta.get<int>("tokenizer.ggml.eos_token_id") == 5);
  BOOST_TEST(meta.get<int>("tokenizer.ggml.eot_token_id") == 7);
  BOOST_TEST(!meta.get<bool>("tokenizer.ggml.add_bos_token"));
  BOOST_TEST(meta.get<std::string>("tokenizer.ggml.pre") == "gpt-2");
  BOOST_TEST(meta.get<std::string>("tokenizer.chat_template") == "inline");
}

BOOST_AUTO_TEST_CASE(digits_before_byte_level_is_smollm) {
  set("tokenizer.json", "/pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [
    {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]})");
  BOOST_TEST(convert().meta().get<std::string>("tokenizer.ggml.pre") == "smollm");
}

BOOST_AUTO_TEST_CASE(llama_3) {
  set("tokenizer.json", "/pre_tokenizer",
      R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )"
      R"("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|)"
      R"(\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
  set("tokenizer.json", "/model/ignore_merges", "true");
  set("tokenizer.json", "/post_processor", R"({"type": "Sequence", "processors": [{"type": "ByteLevel"},
    {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}]})");
  set("config.json", "/rope_scaling", R"({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 8192})");
  const gguf::model file = convert();
  BOOST_TEST(file.meta().get<std::string>("tokenizer.ggml.pre") == "llama-bpe");
  BOOST_TEST(file.meta().get<bool>("tokenizer.ggml.add_bos_token"));
  // Pair 4 has a wavelength of 2 pi sqrt(500000) = 4443 tokens, between 8192 / 4 and 8192.
  BOOST_TEST(stored<float>(file, "rope_freqs.weight") == (std::vector<float>{1, 1, 1, 1, 2.6945F, 8, 8, 8}),
             boost::test_tools::tolerance(1e-4F) << boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(rope_parameters_and_sampling_defaults) {
  set("config.json", "/rope_parameters", R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 4})");
  set("generation_config.json", "", R"({"temperature": 0.6, "top_p": 0.9, "top_k": 20})");
  const gguf::metadata meta = convert().meta();
  BOOST_TEST(meta.get<float>("llama.rope.freq_base") == 1e6F);
  BOOST_TEST(meta.get<std::string>("llama.rope.scaling.type") == "yarn");
  BOOST_TEST(meta.get<float>("llama.rope.scaling.factor") == 4.0F);
  BOOST_TEST(meta.get<int>("llama.rope.scaling.original_context_length") == 512);
  BOOST_TEST(meta.get<float>("general.sampling.temp") == 0.6F);
  BOOST_TEST(meta.get<float>("general.sampling.top_p") == 0.9F);
  BOOST_TEST(meta.get<int>("general.sampling.top_k") == 20);
  set("generation_config.json", "/do_sample", "false");
  BOOST_TEST(convert().meta().get<float>("general.sampling.temp") == 0.0F);
}

BOOST_AUTO_TEST_CASE(named_templates_and_a_template_file_saved_on_windows) {
  set("tokenizer_config.json", "/chat_template",
      R"([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}])");
  const gguf::metadata meta = convert().meta();
  BOOST_TEST(meta.get<std::string>("tokenizer.chat_template") == "plain");
  BOOST_TEST(meta.get<std::string>("tokenizer.chat_template.tool_use") == "tools");

  const std::string bom = "\xEF\xBB\xBF";
  write_file(path() / "chat_template.jinja", bom + "one\r\ntwo");
  write_file(path() / "config.json", bom + read_file(path() / "config.json") + "\r\n");
  BOOST_TEST(convert_saved().meta().get<std::string>("tokenizer.chat_template") == "one\ntwo");
}

BOOST_AUTO_TEST_CASE(a_syntax_error_names_its_line) {
  write_file(path() / "config.json", "{\n\"a\": 1,\n// note\n\"b\": 2\n}");
  check_refused<damaged_file>([&] { convert_saved(); }, {"config.json", "line 3"});
}

BOOST_AUTO_TEST_CASE(each_refusal_names_its_file_and_field) {
  struct change {
    const char *document, *where, *json, *said;
  };
  const auto sound = documents;
  const auto check = [&]<class Error>(const Error&, std::initializer_list<change> changes) {
    for (const change& each : changes) {
      documents = sound;
      set(each.document, each.where, each.json);
      check_refused<Error>([&] { convert(); }, {each.said, each.document});
    }
  };
  check(unsupported(""),
        {{"config.json", "/model_type", R"("mistral")", "mistral"},
         {"config.json", "/hidden_act", R"("gelu")", "hidden_act"},
         {"config.json", "/quantization_config/bits", "4", "quantization_config"},
         {"config.json", "/rope_scaling/type", R"("dynamic")", "dynamic"},
         {"config.json", "/rope_scaling", R"({"type": "yarn", "factor": 2, "beta_fast": 8})", "beta_fast"},
         {"config.json", "/partial_rotary_factor", "0.5", "partial_rotary_factor is 0.5"},
         {"config.json", "/eos_token_id", "[0, 1, 2]", "three end tokens"},
         {"tokenizer.json", "/model/type", R"("Unigram")", "Unigram"},
         {"tokenizer.json", "/model/byte_fallback", "true", "SentencePiece"},
         {"tokenizer.json", "/model/ignore_merges", "true", "ignore_merges"},
         {"tokenizer.json", "/normalizer/type", R"("Lowercase")", "Lowercase"},
         {"tokenizer.json", "/pre_tokenizer/type", R"("Metaspace")", "Metaspace"},
         {"tokenizer.json", "/pre_tokenizer/add_prefix_space", "true", "add_prefix_space"},
         {"tokenizer.json", "/added_tokens/1/rstrip", "true", "added_tokens[1].rstrip"},
         {"tokenizer_config.json", "/add_eos_token", "true", "add_eos_token"}});
  check(damaged_file(""), {{"config.json", "", "[]", "top level"},
                           {"config.json", "/hidden_size", R"("64")", "hidden_size"},
                           {"config.json", "/vocab_size", "null", "vocab_size is missing"},
                           {"config.json", "/num_attention_heads", "0", "num_attention_heads is 0"},
                           {"config.json", "/num_key_value_heads", "3", "must divide"},
                           {"config.json", "/rms_norm_eps", "-1", "rms_norm_eps"},
                           {"tokenizer.json", "/model/vocab/c", "9", "model.vocab.c is 9"},
                           {"tokenizer.json", "/model/vocab/c", "1", "another token"},
                           {"tokenizer.json", "/model/merges/0", R"("b a")", "\"ba\""},
                           {"tokenizer_config.json", "/eos_token", R"("<end>")", "<end>"}});
}

BOOST_AUTO_TEST_CASE(mutated_checkpoints_convert_to_sound_files_or_are_refused) {
  save();
  std::mt19937_64 random(4);
  int refused = 0;
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"}) {
    const std::string seed = read_file(path() / name);
    for (int round = 0; round < 250; ++round) {
      std::string mutant = seed;  // A changed digit keeps the JSON valid, and so gets past its parser.
      const std::size_t digit = mutant.find_first_of("0123456789", random() % std::min<std::size_t>(seed.size(), 1200));
      if (digit != std::string::npos) mutant[digit] = static_cast<char>('0' + random() % 10);
      remove(path() / name);
      write_file(path() / name, round % 2 ? mutant : mutate(seed, 1200, random));
      remove(out());
      try {
        convert_checkpoint(path(), out(), format_id::q8_0, {});
      } catch (const error& refusal) {
        BOOST_REQUIRE(std::string_view(refusal.what()).starts_with(path().string()) && !exists(out()));
        ++refused;
        continue;
      }
      BOOST_REQUIRE(gguf::model(out()).tensors().size() == tensors.size());
    }
    write_file(path() / name, seed);
  }
  BOOST_TEST((refused > 500 && refused < 1000));
}

BOOST_AUTO_TEST_SUITE_END()
