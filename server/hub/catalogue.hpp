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
  int context = 0;               ///< The default.
  bool sparse = false;           ///< Its KV can be in RAM while its layers are on a GPU.
  std::uint64_t kv_windows = 0;  ///< Of its sliding layers, whatever the context.
  std::uint64_t shortened = 0;   ///< What a GPU saves by keeping hyper-connections in 12 bits.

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
          .sizes = {first_shard - experts, experts, 28'800'138'432, 25'344, 65'536, true, 0, 317'849'600},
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

/// Flash-Next from a publisher whose files share nothing with ISTA's.
constexpr catalogue_entry other_flash_next(std::string_view name, std::string_view about, std::uint64_t bytes,
                                           std::uint64_t experts, std::uint64_t table) {
  auto entry = flash_next(name, about, "", bytes - table, experts, "");
  entry.hashes = {};
  entry.sizes.table = table;
  entry.sizes.shortened = 0;
  entry.general = false;
  return entry;
}

/// The files were replaced under the same names, so this is the revision that Strata pins.
constexpr catalogue_entry gyro(std::string_view name, std::string_view file, std::uint64_t bytes, std::uint64_t experts,
                               std::uint64_t table, std::string_view hash) {
  auto entry = other_flash_next(name, "125B, in trellis codes", bytes, experts, table);
  entry.repository = "agentionai/Qwen3.8-Flash-Next-Gyro-GGUF";
  entry.quant = file;
  entry.revision = "1ada08422e404aca51ab9df665f089f34c419c6b";
  entry.hashes = {hash};
  entry.draft = {entry.repository, 2'697'439'648};
  return entry;
}

/// No revision or hash is known for it, and its size only to a tenth of a GB.
constexpr catalogue_entry flash_next_nvfp4() {
  auto entry = other_flash_next("flash-next-nvfp4", "125B, NVIDIA's 4-bit experts", 127'800'000'000, 67'947'724'800,
                                54'400'261'120);
  entry.repository = "magnitudedev/Qwen3.8-Flash-Next-NVFP4-GGUF";
  entry.quant = "NVFP4";
  entry.revision = "";
  entry.encoder = 0;
  return entry;
}

constexpr model_sizes file_of(std::uint64_t bytes, std::uint64_t experts, std::uint64_t kv_token,
                              std::uint64_t kv_windows = 0) {
  return {bytes - experts, experts, 0, kv_token, 65'536, false, kv_windows};
}

/// The best first, of those that may be recommended. In a shape, a sliding layer counts for the share of 4,096 tokens
/// that it sees.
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
    flash_next_nvfp4(),
    gyro("flash-next-gyro-m", "Qwen3.8-Flash-Next-Gyro-M-TQ2_0", 91'965'774'272, 32'086'425'600, 54'400'261'120,
         "7aa36d15131d255179ab6c87fa9c9f81a0b541fc9e81e959d4c3e29eb20feb5f"),
    gyro("flash-next-gyro-s", "Qwen3.8-Flash-Next-Gyro-S-TQ1_0", 58'487'015'808, 25'794'969'600, 28'800'138'240,
         "c6ea1b08ca312f99095b27588ba35976b53f948268e7f91e7761926aa01d9c87"),
    catalogue_entry{.name = "qwen3-coder-next",
                    .about = "80B, for code",
                    .repository = "unsloth/Qwen3-Coder-Next-GGUF",
                    .quant = "Q4_K_M",
                    .revision = "ce09c67b53bc8739eef83fe67b2f5d293c270632",
                    .hashes = {"9e6032d2f3b50a60f17ce8bf5a1d85c71af9b53b89c7978020ae7c660f29b090"},
                    .licence = "Apache 2.0",
                    .sizes = file_of(48'528'320'544, 46'808'432'640, 24'576),
                    .general = false,
                    .shape = {48, 2048, 151'936, 512, 10, 1.74e9, 1.51e9, 12 * 4096}},
    catalogue_entry{.name = "gpt-oss-120b",
                    .about = "117B",
                    .repository = "ggml-org/gpt-oss-120b-GGUF",
                    .quant = "MXFP4",
                    .revision = "7200b74bea78b0a2964ef9f3897eefa401e890ff",
                    .hashes = {"582bd40f6886200101f4c4ed9f25f3fe80cc14c86e9e2b37746cd8904a0c622d"},
                    .licence = "Apache 2.0",
                    .sizes = file_of(63'387'346'208, 61'073'326'080, 36'864, 7'077'888),
                    .general = false,
                    .shape = {36, 2880, 201'088, 128, 4, 969e6, 3.58e9, 18 * (4096 + 128)}},
    catalogue_entry{.name = "gpt-oss-20b",
                    .about = "21B",
                    .repository = "ggml-org/gpt-oss-20b-GGUF",
                    .quant = "MXFP4",
                    .revision = "ef9b12f2ff56c69cf32153a02784e7a3c88bf524",
                    .hashes = {"27cd6c432c7672cb812a92f611cf3ba7bbc35928262bb1e1253ff4ee6ae35901"},
                    .licence = "Apache 2.0",
                    .sizes = file_of(12'109'566'624, 10'178'887'680, 24'576, 4'718'592),
                    .general = false,
                    .shape = {24, 2880, 201'088, 32, 4, 639e6, 2.39e9, 12 * (4096 + 128)}},
    catalogue_entry{.name = "gemma-4-26b",
                    .about = "25B, text only",
                    .repository = "google/gemma-4-26B-A4B-it-qat-q4_0-gguf",
                    .quant = "Q4_0",
                    .revision = "d1c082be9cf3c8a514acf63b8761f4b41935842e",
                    .hashes = {"3eca3b8f6d7baf218a7dd6bba5fb59a56ee25fe2d567b6f5f589b4f697eca51d"},
                    .licence = "Apache 2.0",
                    .sizes = file_of(14'439'363'584, 12'846'366'720, 20'480, 222'822'400),
                    .general = false,
                    .shape = {30, 2816, 262'144, 128, 8, 1.66e9, 1.43e9, 5 * 8192 + 25 * 1024}},
    catalogue_entry{.name = "gemma-4-31b",
                    .about = "31B, dense, text only",
                    .repository = "google/gemma-4-31B-it-qat-q4_0-gguf",
                    .quant = "Q4_0",
                    .revision = "59dde24573e7e61570dba08b18a2e1fe246955ed",
                    .hashes = {"179cfb99212709597eae5929112cfca677e1bbf566178b479ae1da0c4772874b"},
                    .licence = "Apache 2.0",
                    .sizes = file_of(17'651'001'568, 0, 81'920, 891'289'600),
                    .general = false,
                    .shape = {60, 5376, 262'144, 0, 0, 29.3e9, 0, 10 * 16'384 + 50 * 2048}},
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
