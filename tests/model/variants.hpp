// Models made from the fixtures, for cases that those do not reach.
#pragma once

#include <map>
#include <random>

#include "model/session.hpp"
#include "moraine/gguf/writer.hpp"

namespace moraine::test {

/// A fixture's keys and tensors, to be changed and written to a file of their own.
class variant {
 public:
  explicit variant(const tiny_model& original) {
    const gguf::model file(fixture(original.folder.string()) / original.file);
    values_ = file.meta().encoded();
    prefix_ = file.meta().get<std::string>("general.architecture") + ".";
    for (const gguf::tensor& each : file.tensors()) {
      auto& [header, bytes] = tensors[each.name] = {each, std::string(each.bytes, '\0')};
      file.read(each, 0, std::as_writable_bytes(std::span(bytes)));
    }
  }

  struct stored_tensor {
    gguf::tensor header;
    std::string bytes;
  };

  std::map<std::string, stored_tensor> tensors;

  template <class T>
  void set(const std::string& key, const T& value) {
    values_[prefix_ + key] = gguf_encode(value);
  }

  gguf_values& values() { return values_; }

  tiny_model write(const std::string& name) const {
    std::vector<gguf::tensor> headers;
    headers.reserve(tensors.size());
    for (const auto& [_, each] : tensors) headers.push_back(each.header);
    gguf_writer out(folder_ / name, values_, headers);
    for (const auto& [_, each] : tensors) out.write(std::as_bytes(std::span(each.bytes)));
    out.commit();
    return {folder_.path(), name, {}};
  }

 private:
  gguf_values values_;
  std::string prefix_;
  scratch_folder folder_;
};

/// One layer with Flash-Next's number of experts, in Q8_0. Its attention adds nothing, so a token's id alone decides
/// its experts.
class routed_variant : public variant {
 public:
  static constexpr int experts = 512, used = 10;
  static constexpr int tokens = experts / used;  ///< Ids below this share no expert when they are spread.

  explicit routed_variant(bool spread) : variant(qwen3moe) {
    set("block_count", std::uint32_t{1});
    set("expert_count", std::uint32_t{experts});
    set("expert_used_count", std::uint32_t{used});
    std::erase_if(tensors, [](const auto& each) { return each.first.starts_with("blk.1."); });
    std::ranges::fill(tensors.at("blk.0.attn_output.weight").bytes, '\0');
    for (const char* part : {"gate", "up", "down"})
      draw_experts(tensors.at(message("blk.0.ffn_", part, "_exps.weight")));

    const stored_tensor& embedding = tensors.at("token_embd.weight");
    const std::int64_t width = embedding.header.shape[0], row = width * 2;
    BOOST_REQUIRE(embedding.header.format == format_id::f16);
    stored_tensor &norm = tensors.at("blk.0.ffn_norm.weight"), &router = tensors.at("blk.0.ffn_gate_inp.weight");
    norm.bytes = gguf_encode(std::vector<float>(width, 1)).bytes;
    // Random embeddings are nearly orthogonal, so a token prefers the rows that hold its own. Zeros tie for all alike.
    router.header.shape[1] = experts;
    router.header.format = format_id::f16;
    router.bytes.assign(experts * row, '\0');
    for (int e = 0; spread && e < tokens * used; ++e) embedding.bytes.copy(&router.bytes[e * row], row, e / used * row);
  }

 private:
  /// The weights are large enough for the experts to outweigh the embedding, so that the logits show a wrong one.
  void draw_experts(stored_tensor& part) {
    constexpr std::uint16_t scale = 0x1c00;  // 2^-8 as a half.
    part.header.shape[2] = experts;
    part.header.format = format_id::q8_0;
    part.bytes.clear();
    for (std::int64_t block = 0; block < part.header.shape[0] * part.header.shape[1] * experts / 32; ++block) {
      gguf_append(part.bytes, scale);
      for (int i = 0; i < 4; ++i) gguf_append(part.bytes, random_() | 0x0101'0101'0101'0101);  // No code is -128.
    }
  }

  std::mt19937_64 random_{4};
};

}  // namespace moraine::test
