// The models that have short names.
#pragma once

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <cstdint>
#include <string_view>

#include "moraine/plan/speed.hpp"

namespace moraine::server::hub {

struct model_sizes {
  std::uint64_t dense = 0;  ///< With the embedding and the header.
  std::uint64_t experts = 0;
  std::uint64_t table = 0;  ///< The n-gram table, which stays on the SSD.
  std::uint64_t kv_token = 0;
  int context = 0;      ///< The default.
  bool sparse = false;  ///< Its KV can be in RAM while its layers are on a GPU.

  constexpr std::uint64_t weights() const { return dense + experts + table; }
};

/// A draft head that another repository publishes.
struct draft_source {
  std::string_view repository;
  std::uint64_t bytes = 0;
};

struct catalogue_entry {
  std::string_view name, about, repository, quant;
  std::string_view revision;               ///< Empty: the newest.
  std::array<std::string_view, 2> hashes;  ///< SHA-256 of the files of weights, in order. Empty: as the hub lists it.
  std::string_view licence;
  model_sizes sizes;
  std::uint64_t checkpoint = 0;  ///< Bytes of safetensors, if it has to be converted.
  draft_source draft{};
  std::uint64_t encoder = 0;  ///< Bytes of its encoder for pictures, if it is known to have one.
  bool general = true;        ///< Otherwise it is never recommended.
  model_shape shape{};        ///< For estimates of speed.

  constexpr std::uint64_t download_bytes() const {
    return (checkpoint > 0 ? checkpoint : sizes.weights() + encoder) + draft.bytes;
  }
  constexpr std::uint64_t disk_bytes() const { return sizes.weights() + encoder + draft.bytes; }
};

constexpr catalogue_entry flash_next(std::string_view name, std::string_view about, std::string_view quant,
                                     std::uint64_t first_shard, std::uint64_t experts, std::string_view hash) {
  return {.name = name,
          .about = about,
          .repository = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF",
          .quant = quant,
          .revision = "ed59f92082b1e93c0e96d60a8b11aab089b52f09",
          .hashes = {hash, "316b46f3a2dbd68c900f43136ab9449f9dcc3725dfd8c794847c204bc161e113"},
          // ISTA's repositories are labelled Apache 2.0, but inherit the base model's terms.
          .licence = "Qwen Community License 1.0; commercial hosting and commercial assistants need another from Qwen",
          .sizes = {first_shard - experts, experts, 28'800'138'432, 25'344, 65'536, true},
          .draft = {"unsloth/Qwen3.8-Flash-Next-GGUF", 2'786'568'256},
          .encoder = 907'543'008,
          .shape = {.layers = 48,
                    .width = 2560,
                    .vocabulary = 248'320,
                    .experts = 512,
                    .experts_used = 10,
                    .dense_weights = 3.67e9,
                    .picked_weights = 2.36e9,
                    .attention_width = 12 * 24 * 256,
                    .attention_reach = 2048,
                    .table_rows = 16,
                    .launches = 1100}};
}

/// No revision or hash is known to stand for its first shard.
constexpr catalogue_entry flash_next_coder() {
  auto entry =
      flash_next("flash-next-coder", "for code: half of IQ3_S's experts", "IQ1_M", 29'608'446'496, 25'146'163'200, "");
  entry.repository = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF";
  entry.revision = "";
  entry.encoder = 0;
  entry.general = false;
  entry.shape.experts = 256;
  return entry;
}

/// The best first.
inline constexpr std::array catalogue{
    flash_next("flash-next-iq3_s", "125B, the most accurate size", "IQ3_S", 54'817'524'224, 50'292'326'400,
               "4c1eb2ceb4915e1192f4f386021897bde56a97f40a0bb78bb86465e0f7d2aca3"),
    flash_next("flash-next-iq3_xxs", "125B", "IQ3_XXS", 47'039'860'096, 42'912'972'800,
               "219ea929900dfa9ef091f3aa473fdba6874b65fcb36526d7d851ac9e95856d15"),
    flash_next("flash-next-iq2_xs", "125B", "IQ2_XS", 39'225'954'592, 35'454'976'000,
               "92cee27ae5bbadcd732416a0f7a7f0acc092399dbbe8f5a5efa707c2ec0a49d7"),
    flash_next("flash-next-q2_0", "125B, the smallest size", "Q2_0", 37'623'740'192, 33'973'862'400,
               "69820c02ec7d0b45ef2ebb19d6620299db749fe2aded7f39f93c6b88b199b720"),
    flash_next_coder(),
    catalogue_entry{.name = "granite",
                    .about = "1B, for any PC",
                    .repository = "ibm-granite/granite-3.1-1b-a400m-instruct",
                    .quant = "Q8_0",
                    .revision = "0da7a48b0276d500ce5922fd2b33944091fc6c09",
                    .hashes = {"ac02591061f1344027a7e7b11dbb4143f75f166c47dc09b742f5de3ab1dde1d1"},
                    .licence = "Apache 2.0",
                    .sizes = {138'782'272, 1'283'457'024, 0, 49'152, 65'536},
                    .checkpoint = 2'669'283'096,
                    .shape = {24, 1024, 49'155, 32, 8, 76e6, 302e6, 24 * 1024}},
    catalogue_entry{.name = "smolvlm",
                    .about = "256M, reads pictures",
                    .repository = "HuggingFaceTB/SmolVLM-256M-Instruct",
                    .quant = "Q8_0",
                    .revision = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
                    .hashes = {"74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e"},
                    .licence = "Apache 2.0",
                    .sizes = {175'053'344, 0, 0, 23'040, 8'192},
                    .checkpoint = 513'028'808,
                    .encoder = 103'768'608,
                    .general = false,
                    .shape = {30, 576, 49'280, 0, 0, 106e6, 0, 30 * 576}},
    catalogue_entry{.name = "smollm2",
                    .about = "135M, for quick tests",
                    .repository = "HuggingFaceTB/SmolLM2-135M-Instruct",
                    .quant = "Q8_0",
                    .revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac",
                    .hashes = {"5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"},
                    .licence = "Apache 2.0",
                    .sizes = {144'810'848, 0, 0, 23'040, 8'192},
                    .checkpoint = 269'060'552,
                    .shape = {30, 576, 49'152, 0, 0, 106e6, 0, 30 * 576}}};

/// The first entry whose field has that value in any letter case, or null.
inline const catalogue_entry* find_entry(std::string_view catalogue_entry::* field, std::string_view value) {
  const auto* found =
      std::ranges::find_if(catalogue, [&](const auto& each) { return boost::iequals(each.*field, value); });
  return found == catalogue.end() ? nullptr : found;
}

}  // namespace moraine::server::hub
