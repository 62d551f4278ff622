// A one-layer checkpoint with random weights, which a test may change before it is saved and converted.
#pragma once

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <map>
#include <random>

#include "moraine/convert/convert.hpp"
#include "moraine/core/half.hpp"
#include "moraine/gguf/writer.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

class checkpoint : public scratch_folder {
 public:
  struct weights {
    std::vector<std::int64_t> shape;
    std::vector<float> values;
  };

  static constexpr int width = 64, ffn_width = 32, head_size = 16, vocabulary = 9, experts = 3;
  static inline const std::string layer = "model.layers.0.";

  checkpoint() {
    documents["config.json"] = boost::json::parse(R"({"model_type": "llama", "vocab_size": 9, "num_hidden_layers": 1,
      "hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2,
      "rms_norm_eps": 1e-5, "rope_theta": 500000, "max_position_embeddings": 512, "eos_token_id": 5})");
    documents["tokenizer.json"] = boost::json::parse(R"({
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "abb": 3}, "merges": ["a b", ["ab", "b"]]},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "added_tokens": [{"id": 4, "content": "<s>", "special": true}, {"id": 5, "content": "</s>", "special": true},
                       {"id": 7, "content": "<think>", "special": false}]})");
    documents["tokenizer_config.json"] = boost::json::parse(
        R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null, "chat_template": "inline"})");
    add("model.embed_tokens.weight", {vocabulary, width});
    add("model.norm.weight", {width});
    for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm.weight", {width});
    for (const char* name : {"q", "o"}) add(layer + "self_attn." + name + "_proj.weight", {width, width});
    for (const char* name : {"k", "v"}) add(layer + "self_attn." + name + "_proj.weight", {2 * head_size, width});
    for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj.weight", {ffn_width, width});
    add(layer + "mlp.down_proj.weight", {width, ffn_width});
  }

  /// Its values are exact in every float format.
  void add(const std::string& name, const std::vector<std::int64_t>& shape) {
    weights& added = tensors[name] = {shape, {0}};
    for (const std::int64_t extent : shape) added.values.resize(added.values.size() * extent);
    for (float& value : added.values) value = static_cast<float>(random_() % 255) / 64 - 2;
  }

  /// `where` is a JSON pointer, such as "/model/type".
  void set(const std::string& document, std::string_view where, std::string_view json) {
    documents[document].set_at_pointer(where, boost::json::parse(json));
  }

  void save(const std::string& dtype = "BF16", int shards = 1) const {
    for (const auto& [name, value] : documents) write_file(path() / name, serialize(value));
    boost::json::object weight_map;
    for (int shard = 0; shard < shards; ++shard) {
      const std::string file = shards == 1 ? "model.safetensors" : detail::message("part", shard, ".safetensors");
      boost::json::object header{{"__metadata__", boost::json::object{}}};
      std::string data;
      for (int index = 0; const auto& [name, tensor] : tensors) {
        if (index++ % shards != shard) continue;
        const std::size_t start = data.size();
        for (const float value : tensor.values) append(data, dtype, value);
        header[name] = {{"dtype", dtype},
                        {"shape", boost::json::array(tensor.shape.begin(), tensor.shape.end())},
                        {"data_offsets", {start, data.size()}}};
        weight_map[name] = file;
      }
      std::string bytes;
      detail::gguf_append(bytes, serialize(header));
      write_file(path() / file, bytes + data);
    }
    if (shards > 1)
      write_file(path() / "model.safetensors.index.json", R"({"weight_map":)" + serialize(weight_map) + "}");
  }

  std::filesystem::path out() const { return path() / "out.gguf"; }

  /// Converts what was last saved.
  gguf::model convert_saved(format_id type = format_id::bf16) const {
    convert_checkpoint(path(), out(), type, {});
    return gguf::model(out());
  }

  gguf::model convert(format_id type = format_id::bf16) const {
    save();
    return convert_saved(type);
  }

  std::map<std::string, boost::json::value> documents;
  std::map<std::string, weights> tensors;

 private:
  static void append(std::string& data, const std::string& dtype, float value) {
    if (dtype == "F32") return detail::gguf_append(data, value);
    detail::gguf_append(data, dtype == "F16" ? detail::to_f16(value) : detail::to_bf16(value));
  }

  std::mt19937 random_{3};
};

}  // namespace moraine::test
