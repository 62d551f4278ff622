// The planner needs only a header, so it is tested on files without weights and on machines that do not exist.
#include <fstream>

#include "moraine/gguf/writer.hpp"
#include "moraine/plan/plan.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {
namespace {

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
    resize_file(folder_ / "hollow.gguf", round_up<std::uint64_t>(header.size(), 32) + offset);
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
};

machine without_card(std::uint64_t ram = 64 * gib) { return {{}, ram, 8}; }

machine with_card(std::uint64_t vram, int architecture = 86, std::uint64_t ram = 64 * gib) {
  constexpr std::uint64_t context_bytes = 300 * mib;
  return {gpu_info{0, "card", architecture, 28, vram - context_bytes, context_bytes, false}, ram, 8};
}

void check_sound(const plan& p, const machine& host) {
  BOOST_TEST(p.ram.used() <= p.ram.budget);
  BOOST_TEST(p.ram.budget <= host.free_ram_bytes);
  BOOST_TEST(p.vram.used() <= p.vram.budget);
  BOOST_TEST(p.vram.budget <= (host.gpu ? host.gpu->free_bytes + host.gpu->context_bytes : 0));
  BOOST_TEST((0 < p.batch && p.batch <= p.span && p.span <= p.context));
  BOOST_TEST((0 <= p.expert_slots && p.expert_slots <= p.experts));
}

template <class Error>
void check_not_planned(const hollow_model& model, std::initializer_list<std::string_view> words) {
  const auto file = model.open();
  for (const machine& host : {without_card(), with_card(12 * gib)}) {
    check_refused<Error>([&] { make_plan(file, host, {}); }, words);
    check_refused<Error>([&] { make_plan(file, host, {}); }, {"hollow.gguf"});
  }
}

/// The number that follows `words` in the planner's refusal.
double refusal_says(const gguf::model& file, const machine& host, const wishes& wanted, const std::string& words) {
  try {
    make_plan(file, host, wanted);
  } catch (const does_not_fit& refusal) {
    const std::string said = refusal.what();
    BOOST_TEST_REQUIRE(said.find(words) != said.npos, said << " lacks " << words);
    return std::stod(said.substr(said.find(words) + words.size()));
  }
  BOOST_FAIL("a plan was made");
  return 0;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(refusals)

BOOST_FIXTURE_TEST_CASE(unknown_architecture, hollow_model) {
  values["general.architecture"] = gguf_encode(std::string("mamba"));
  check_not_planned<unsupported>(*this, {"mamba", "qwen4exp"});
}

BOOST_FIXTURE_TEST_CASE(unknown_tensor, hollow_model) {
  tensors.push_back(tensor("blk.0.ssm_a"));
  tensors.back().name = "blk.2.ffn_down_exps.scale";
  check_not_planned<unsupported>(*this, {"blk.2.ffn_down_exps.scale"});
}

BOOST_FIXTURE_TEST_CASE(each_missing_tensor, hollow_model) {
  const auto all = tensors;
  for (const auto& missing : all) {
    if (missing.name == "output.weight") continue;  // The embedding then serves as the head.
    tensors = all;
    std::erase_if(tensors, [&](const gguf::tensor& each) { return each.name == missing.name; });
    check_not_planned<damaged_file>(*this, {missing.name, "missing"});
  }
}

BOOST_FIXTURE_TEST_CASE(wrong_shape, hollow_model) {
  auto& shape = tensor("blk.1.ffn_down_exps.weight").shape;
  std::swap(shape[0], shape[1]);
  check_not_planned<damaged_file>(*this, {"blk.1.ffn_down_exps.weight", "256 x 64 x 12", "64 x 256 x 12"});
}

BOOST_AUTO_TEST_CASE(zero_counts) {
  for (const char* key : {"attention.head_count", "attention.head_count_kv", "attention.indexer.head_count",
                          "ssm.group_count", "ssm.time_step_rank", "block_count", "embedding_length",
                          "expert_used_count", "hyper_connection.count", "ple.heads_per_ngram"}) {
    hollow_model model;
    model.set(key, std::uint32_t{0});
    check_not_planned<damaged_file>(model, {key});
  }
}

BOOST_FIXTURE_TEST_CASE(ngram_head_beyond_its_table, hollow_model) {
  set("ple.head_offsets", std::vector<std::uint64_t>(8, ~std::uint64_t{0}));
  check_not_planned<damaged_file>(*this, {"per_layer_token_embd.weight"});
}

BOOST_FIXTURE_TEST_CASE(unsupported_type, hollow_model) {
  constexpr std::uint32_t tq2_0 = 35;
  auto& changed = tensor("blk.3.attn_k.weight");
  changed.format = static_cast<format_id>(tq2_0);
  changed.bytes = changed.shape[0] * changed.shape[1] / 256 * 66;
  check_not_planned<unsupported>(*this, {"blk.3.attn_k.weight", "TQ2_0"});
}

BOOST_FIXTURE_TEST_CASE(context_beyond_training, hollow_model) {
  check_refused<unsupported>([&] { make_plan(open(), without_card(), {.context = 262'145}); }, {"--context", "262144"});
}

BOOST_FIXTURE_TEST_CASE(the_stated_shortfall_is_what_it_takes, flash_next) {
  const auto file = open();
  const wishes wanted{.context = 8192};
  constexpr std::uint64_t last_digit = gib / 100;

  const std::uint64_t vram = 2 * gib + refusal_says(file, with_card(2 * gib), wanted, "it needs ") * gib;
  check_sound(make_plan(file, with_card(vram + last_digit), wanted), with_card(vram + last_digit));
  check_refused<does_not_fit>([&] { make_plan(file, with_card(vram - last_digit), wanted); }, {"more VRAM"});

  const std::uint64_t ram = 16 * gib + refusal_says(file, without_card(16 * gib), wanted, "it needs ") * gib;
  check_sound(make_plan(file, without_card(ram + last_digit), wanted), without_card(ram + last_digit));
  check_refused<does_not_fit>([&] { make_plan(file, without_card(ram - last_digit), wanted); }, {"more RAM"});
}

BOOST_FIXTURE_TEST_CASE(the_suggested_flags_fit, flash_next) {
  const auto file = open();
  const machine host = with_card(24 * gib);
  wishes wanted{.vram = 6 * gib, .context = 262'144};
  wishes shorter = wanted, larger = wanted;
  shorter.context = static_cast<int>(refusal_says(file, host, wanted, "--context "));
  larger.vram = static_cast<std::uint64_t>(refusal_says(file, host, wanted, "--vram ")) * mib;
  check_sound(make_plan(file, host, shorter), host);
  check_sound(make_plan(file, host, larger), host);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(plans)

BOOST_AUTO_TEST_CASE(every_card_gets_a_plan_that_fits_and_more_vram_never_gives_fewer_slots) {
  for (const auto& [size, architecture] : {std::pair{"IQ3_XXS", 75}, {"IQ3_XXS", 86}, {"IQ3_S", 120}}) {
    const flash_next model(size);
    const auto file = model.open();
    plan last;
    for (const int vram : {6, 7, 8, 12, 16, 24, 32, 44, 45, 46, 48, 52, 53, 80}) {
      BOOST_TEST_INFO_SCOPE(size << " on sm_" << architecture << " with " << vram << " GiB");
      const machine host = with_card(vram * gib, architecture);
      const plan p = make_plan(file, host, {.context = 40960});
      check_sound(p, host);
      BOOST_TEST(p.context == 40960);
      BOOST_TEST(p.expert_slots >= last.expert_slots);
      // What the cache leaves unused must be too little to matter.
      if (p.expert_slots < p.experts) BOOST_TEST(p.vram.budget - p.vram.used() < 4 * mib);
      last = p;
    }
    BOOST_TEST(last.expert_slots == 48 * 512);
    BOOST_TEST(last.ram.experts == 0U);
  }
}

BOOST_FIXTURE_TEST_CASE(byte_counts_agree_with_the_file_and_the_architecture, flash_next) {
  std::uint64_t experts = 0, dense = 0;
  for (const auto& each : tensors) {
    if (each.name != "per_layer_token_embd.weight")
      (each.name.ends_with("_exps.weight") ? experts : dense) += each.bytes;
  }
  const plan p = make_plan(open(), with_card(12 * gib), {});
  const auto close_above = [](std::uint64_t got, std::uint64_t least) {
    return least <= got && got < least + least / 100;
  };
  BOOST_TEST(p.context == 65536);
  BOOST_TEST(close_above(p.ram.experts, experts));
  BOOST_TEST(close_above(p.vram.dense + p.ram.dense, dense));
  // One recurrent state, and F16 keys, values and block keys for each token.
  BOOST_TEST(close_above(p.vram.sequences, 118'056'960 + std::uint64_t{25'344} * p.context));
  BOOST_TEST(p.given_up.empty());
  BOOST_TEST(describe(p).find(message(p.expert_slots, " of 24576")) != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_default_context_shrinks_and_says_so, flash_next) {
  const machine host = with_card(5 * gib);
  const plan p = make_plan(open(), host, {});
  check_sound(p, host);
  BOOST_TEST(p.context < 65536);
  BOOST_TEST_REQUIRE(p.given_up.size() == 1U);
  BOOST_TEST(describe(p).find(p.given_up[0]) != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(wishes_limit_a_larger_machine, flash_next) {
  const auto file = open();
  const machine host = with_card(80 * gib, 86, 128 * gib);
  const plan limited = make_plan(file, host, {.vram = 12 * gib, .ram = 48 * gib, .threads = 3});
  check_sound(limited, with_card(12 * gib, 86, 48 * gib));
  BOOST_TEST(limited.expert_slots == make_plan(file, with_card(12 * gib), {}).expert_slots);
  BOOST_TEST(limited.threads == 3);

  const plan on_cpu = make_plan(file, host, {.device = cpu_device});
  check_sound(on_cpu, without_card(128 * gib));
  BOOST_TEST(!on_cpu.gpu);
  BOOST_TEST(on_cpu.threads == host.cores);
}

BOOST_FIXTURE_TEST_CASE(a_card_with_a_display_keeps_a_larger_reserve, flash_next) {
  const auto file = open();
  machine host = with_card(12 * gib);
  const plan headless = make_plan(file, host, {});
  host.gpu->drives_display = true;
  BOOST_TEST(make_plan(file, host, {}).vram.overhead - headless.vram.overhead == (512 - 128) * mib);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
