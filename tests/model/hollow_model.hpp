// Models that are all header, with a hole where the weights would be.
#pragma once

#include <fstream>

#include "moraine/gguf/writer.hpp"
#include "support/fixtures.hpp"
#include "support/system.hpp"

namespace moraine::test {

using namespace detail;

/// A header that can be changed and written as a sparse file. It starts as that of the tiny Flash-Next.
class hollow_model {
 public:
  hollow_model() {
    const gguf::model tiny(fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf"));
    values = tiny.meta().encoded();
    tensors.assign(tiny.tensors().begin(), tiny.tensors().end());
  }

  gguf_values values;
  std::vector<gguf::tensor> tensors;

  template <class T>
  void set(const std::string& key, const T& value) {
    values["qwen4exp." + key] = gguf_encode(value);
  }

  gguf::tensor& tensor(std::string_view name) {
    const auto found = std::ranges::find(tensors, name, &gguf::tensor::name);
    BOOST_REQUIRE(found != tensors.end());
    return *found;
  }

  gguf::model open() const {
    std::string header = "GGUF";
    const auto append = [&](const auto&... parts) { (gguf_append(header, parts), ...); };
    append(std::uint32_t{3}, std::uint64_t{tensors.size()}, std::uint64_t{values.size()});
    for (const auto& [key, value] : values) {
      value.is_array ? append(key, gguf_kind::array, value.kind, value.count) : append(key, value.kind);
      header += value.bytes;
    }
    std::uint64_t offset = 0;
    for (const auto& each : tensors) {
      append(each.name, std::uint32_t{4}, each.shape, each.format, offset);
      offset += round_up<std::uint64_t>(each.bytes, 32);
    }
    write_file(folder_ / "hollow.gguf", header);
    extend_sparsely(folder_ / "hollow.gguf", round_up<std::uint64_t>(header.size(), 32) + offset);
    return gguf::model(folder_ / "hollow.gguf");
  }

 private:
  scratch_folder folder_;
};

/// The published file of that size, with every tensor's real shape and format.
struct flash_next : hollow_model {
  explicit flash_next(const std::string& size = "IQ3_XXS") {
    for (const auto& [key, value] :
         std::initializer_list<std::pair<const char*, std::uint32_t>>{{"block_count", 48},
                                                                      {"embedding_length", 2560},
                                                                      {"attention.head_count", 24},
                                                                      {"attention.indexer.top_k", 2048},
                                                                      {"ssm.group_count", 16},
                                                                      {"ssm.time_step_rank", 48},
                                                                      {"ssm.inner_size", 6144},
                                                                      {"expert_count", 512},
                                                                      {"expert_used_count", 10},
                                                                      {"expert_feed_forward_length", 640},
                                                                      {"expert_shared_feed_forward_length", 640},
                                                                      {"hyper_connection.low_rank", 320},
                                                                      {"ple.heads_per_ngram", 8},
                                                                      {"embedding_length_per_layer_input", 160}}) {
      set(key, value);
    }
    values.erase("qwen4exp.attention.recurrent_layers");
    set("attention.compress_ratios", std::vector<std::int32_t>(48, 4));
    set("ple.head_vocab_sizes", std::vector<std::uint64_t>(16, 20'000'003));
    set("ple.head_offsets", std::vector<std::uint64_t>(16, 0));

    tensors.clear();
    std::ifstream table("bench/data/tensors-gsq-rco-" + size + ".tsv");
    for (std::string line; std::getline(table, line);) {
      if (line.starts_with('#') || line.starts_with("name\t")) continue;
      std::istringstream fields(line);
      gguf::tensor& next = tensors.emplace_back();
      fields >> next.name >> next.shape[0];
      for (int axis = 1; fields.get() == 'x'; ++axis) fields >> next.shape[axis];
      std::string type;
      std::uint32_t id = 0;
      fields >> type >> id >> next.bytes;
      next.format = static_cast<format_id>(id);
    }
    BOOST_REQUIRE_EQUAL(tensors.size(), 1224U);
  }

  /// Gives it a draft head in Q8_0, as published.
  void add_head() {
    const auto add = [&](const std::string& name, gguf::tensor like) {
      like.name = "blk.48." + name;
      if (!is_float(like.format)) {
        like.format = format_id::q8_0;
        like.bytes = like.shape[0] * like.shape[1] * like.shape[2] / 32 * 34;
      }
      tensors.push_back(like);
    };
    for (const auto& each : std::vector(tensors)) {
      if (each.name.starts_with("blk.3.")) add(each.name.substr(6), each);
      if (each.name.starts_with("output_hc")) add("nextn.hc_head" + each.name.substr(9), each);
    }
    add("nextn.enorm.weight", {"", {2560, 1, 1, 1}, format_id::f32, 10'240});
    add("nextn.hnorm.weight", tensor("output_hc_norm.weight"));
    add("nextn.eh_proj.weight", {"", {5120, 2560, 1, 1}, format_id::q8_0});
  }
};

}  // namespace moraine::test
