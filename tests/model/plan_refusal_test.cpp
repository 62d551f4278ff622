// A file or a machine that cannot be planned for is refused by its cause.
#include <cmath>

#include "model/planning.hpp"

namespace moraine::test {
namespace {

template <class Error>
void check_not_planned(const hollow_model& model, std::initializer_list<std::string_view> words) {
  const auto file = model.open();
  for (const machine& host : {without_card(), with_card(12 * gib)}) {
    check_refused<Error>([&] { make_plan(file, host, {}); }, words);
    check_refused<Error>([&] { make_plan(file, host, {}); }, {"hollow.gguf"});
  }
}

/// The number that follows `words` in the planner's refusal; in bytes, if it is a size.
double refusal_says(const gguf::model& file, const machine& host, const wishes& wanted, const std::string& words) {
  try {
    make_plan(file, host, wanted);
  } catch (const does_not_fit& refusal) {
    const std::string said = refusal.what();
    BOOST_TEST_REQUIRE(said.find(words) != said.npos, said << " lacks " << words);
    std::istringstream rest(said.substr(said.find(words) + words.size()));
    double number = 0;
    std::string unit;
    rest >> number >> unit;
    return number * (unit.starts_with("GiB") ? gib : unit.starts_with("MiB") ? mib : 1);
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
  tensors.back().name = "blk.2.ffn_down_exps.gain";
  check_not_planned<unsupported>(*this, {"blk.2.ffn_down_exps.gain"});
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

  const std::uint64_t vram = gib + refusal_says(file, with_card(gib), wanted, "it needs ");
  check_sound(make_plan(file, with_card(vram + last_digit), wanted), with_card(vram + last_digit));
  check_refused<does_not_fit>([&] { make_plan(file, with_card(vram - last_digit), wanted); }, {"more VRAM"});

  const std::uint64_t ram = 2 * gib + refusal_says(file, without_card(2 * gib), wanted, "it needs ");
  check_sound(make_plan(file, without_card(ram + last_digit), wanted), without_card(ram + last_digit));
  check_refused<does_not_fit>([&] { make_plan(file, without_card(ram - last_digit), wanted); }, {"more RAM"});
}

BOOST_FIXTURE_TEST_CASE(the_suggested_flags_fit, flash_next) {
  const auto file = open();
  const machine host = with_card(24 * gib);
  const std::uint64_t vram = refusal_says(file, host, {.vram = {gib}, .context = 262'144}, "--vram ");
  granted(file, host, {.vram = {vram}, .context = 262'144});

  const auto on_cpu = [](std::uint64_t ram, int context) {
    return wishes{.devices = {cpu_device}, .ram = ram, .context = context};
  };
  const wishes wanted = on_cpu(7 * gib, 262'144);
  granted(file, host, on_cpu(7 * gib, refusal_says(file, host, wanted, "--context ")));
  granted(file, host, on_cpu(refusal_says(file, host, wanted, "--ram "), 262'144));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
