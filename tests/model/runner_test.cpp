// Each model gives the fixtures' logits in every scenario, wherever its weights lie.
#include <boost/algorithm/string/replace.hpp>

#include "model/scenarios.hpp"
#include "model/variants.hpp"
#include "moraine/model/buffers.hpp"

namespace moraine::test {
namespace {

using enum share;

/// How many experts can be in VRAM.
std::vector<share> residencies(const tiny_model& model, int device) {
  if (device == cpu_device || &model == &qwen35 || &model == &qwen3) return {all};
  return {all, some, none};
}

void check_logits(const tiny_model& model, int device) {
  for (const share vram : residencies(model, device)) {
    play(model, {device, vram}, all_scenarios);
    play(model, {.device = device, .vram = vram, .batch = 13, .span = 50}, span_scenarios);
  }
  play(model, {.device = device, .vram = two, .batch = 5, .span = 24}, span_scenarios);
}

void check_layers(int device) {
  for (const tiny_model* model : {&qwen4exp, &qwen35moe}) {
    play(*model, {device}, {{"probed", inside_the_layers}});
    play(*model, {.device = device, .vram = some, .batch = 9, .span = 100}, {{"probed", inside_the_layers}});
  }
}

void check_experts_on_disk(int device) {
  for (const share vram : device == cpu_device ? std::vector{none} : std::vector{some, none}) {
    for (const share ram : {some, none}) {
      play(qwen4exp, {device, vram, ram}, place_scenarios);
      play(qwen4exp_mixed, {device, vram, ram, 13, 50}, place_scenarios);
    }
  }
  play(qwen35moe, {device, two, two}, place_scenarios);
}

/// Layer 1 has the n-grams and layer 3 the attention, so some stages have neither.
void check_stages(int device) {
  play(qwen4exp, {.device = device, .then = {{2, device}}}, place_scenarios);
  play(qwen4exp_mixed,
       {.device = device, .vram = some, .ram = some, .batch = 13, .span = 50, .then = {{1, device}, {3, device}}},
       place_scenarios);
  play(qwen4exp, {.device = device, .vram = some, .then = {{1, device}, {3, device}}},
       {{"probed", inside_the_layers}, {"resumed at the edges", resumed_at_the_edges}});
  for (const tiny_model* model : {&qwen35moe, &qwen35, &qwen3moe, &qwen3}) {
    play(*model, {.device = device, .then = {{1, device}}}, one_of_each);
  }
}

void check_separately(const tiny_model& model, int device) {
  setting how{.device = device, .checks = {.separate_buffers = true}};
  for (const share vram : residencies(model, device)) {
    how.vram = vram;
    how.batch = vram == some ? 13 : 0;
    play(model, how, one_of_each);
  }
  how.vram = how.ram = some;
  how.batch = 32;
  play(model, how, {{"around the batch", around_the_batch}});
}

void check_stages_separately(int device) {
  play(qwen4exp_mixed,
       {.device = device,
        .vram = some,
        .ram = none,
        .batch = 13,
        .then = {{1, cpu_device}, {2, device}},
        .kv_resident = device == cpu_device ? 0 : 1,
        .checks = {.separate_buffers = true}},
       one_of_each);
}

/// With the experts in each tier, in several stages, and with each buffer by itself.
void check_everywhere(const tiny_model& model, int device) {
  check_logits(model, device);
  for (const share ram : {some, none}) play(model, {device, ram == some ? some : none, ram}, place_scenarios);
  play(model, {.device = device, .vram = some, .then = {{1, cpu_device}, {2, device}}}, place_scenarios);
  check_separately(model, device);
}

/// Files of late 2025 have q, k, v and the gate in one tensor, key head by key head.
void check_old_qwen3next(int device) {
  constexpr int groups = 2, size = 128, each = 3 * size, row_bytes = 64 * 2;
  variant old(qwen3next);
  for (const std::string layer : {"blk.0.", "blk.1."}) {
    const auto qkv = old.tensors.extract(layer + "attn_qkv.weight").mapped();
    const auto gate = old.tensors.extract(layer + "attn_gate.weight").mapped();
    auto& [header, bytes] = old.tensors[layer + "ssm_in.weight"] = {qkv.header, ""};
    header.name = layer + "ssm_in.weight";
    header.shape[1] += gate.header.shape[1];
    for (int g = 0; g < groups; ++g) {
      for (const auto& [first, count] :
           {std::pair{g * size, size}, {(groups + g) * size, size}, {2 * groups * size + g * each, each}})
        bytes += qkv.bytes.substr(at(first, row_bytes), at(count, row_bytes));
      bytes += gate.bytes.substr(at(g * each, row_bytes), at(each, row_bytes));
    }
  }
  with_session(old.write("old.gguf"), {device}, [](session& s) {
    s.samples.push_back({"qwen3next", fixture("qwen3next-tiny/qwen3next")});
    in_one_step(s), token_by_token(s), in_odd_chunks(s);
  });
}

/// Ollama's files leave out that there is YaRN, and name some tensors otherwise.
void check_ollamas_gpt_oss() {
  variant ollamas(gpt_oss);
  gguf_values keys;
  for (const auto& [key, value] : ollamas.values()) {
    if (!key.ends_with("scaling.type") && !key.ends_with("expert_feed_forward_length"))
      keys[boost::replace_first_copy(key, "gpt-oss", "gptoss")] = value;
  }
  keys["general.architecture"] = gguf_encode(std::string("gptoss"));
  ollamas.values() = keys;
  for (auto& [_, each] : ollamas.tensors) {
    for (const auto& [usual, own] :
         {std::pair{"attn_output", "attn_out"}, {"sinks.weight", "sinks"}, {"post_attention_norm", "ffn_norm"}})
      boost::replace_first(each.header.name, usual, own);
  }
  tiny_model written = ollamas.write("ollama.gguf");
  written.limit = gpt_oss.limit;
  with_session(written, {}, [](session& s) {
    s.samples.push_back({"gpt-oss", fixture("gpt-oss-tiny/gpt-oss")});
    in_one_step(s);
  });
}

void check_dense_gemma4(int device) {
  const auto tokens = read_npy<std::int32_t>(fixture("gemma4-tiny/gemma4.tokens.npy")).values;
  const auto expected = read_npy<float>(fixture("gemma4-tiny/gemma4-dense.logits.npy"));
  const std::int64_t rows = expected.shape[0], width = expected.shape[1];
  for (const setting& how : {setting{device}, {.device = device, .batch = 13, .span = 50, .then = {{1, device}}}}) {
    with_session(gemma4_dense, how, [&](session& s) {
      differences errors;
      for (const auto& sizes : {std::vector{session::context}, {1}, odd_sizes}) {
        const auto logits = s.logits_of(tokens, sizes);
        const auto last = std::span(logits).last(rows * width);
        for (int row = 0; row < rows; ++row)
          errors.add(row, last.subspan(row * width, width), &expected.values[row * width], gemma4_dense.limit.worst);
      }
      errors.check(s.where(), gemma4_dense.limit);
    });
  }
}

/// A sanitizer that lets this pass would let a real overrun pass too.
void overrun_buffers(int device) {
  play(qwen4exp, {.device = device, .checks = {.separate_buffers = true, .undersize = 16}}, one_of_each);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)

BOOST_AUTO_TEST_CASE(qwen4exp_logits) { check_logits(qwen4exp, cpu_device); }
BOOST_AUTO_TEST_CASE(qwen4exp_mixed_logits) { check_logits(qwen4exp_mixed, cpu_device); }
BOOST_AUTO_TEST_CASE(qwen35moe_logits) { check_logits(qwen35moe, cpu_device); }
BOOST_AUTO_TEST_CASE(other_logits) {
  for (const tiny_model* model : {&qwen35, &qwen3moe, &qwen3}) check_logits(*model, cpu_device);
}
BOOST_AUTO_TEST_CASE(qwen3next_logits) { check_everywhere(qwen3next, cpu_device), check_old_qwen3next(cpu_device); }
BOOST_AUTO_TEST_CASE(gpt_oss_logits) { check_everywhere(gpt_oss, cpu_device), check_ollamas_gpt_oss(); }
BOOST_AUTO_TEST_CASE(gemma4_logits) { check_everywhere(gemma4, cpu_device), check_dense_gemma4(cpu_device); }
BOOST_AUTO_TEST_CASE(layers) { check_layers(cpu_device); }
BOOST_AUTO_TEST_CASE(experts_on_disk) { check_experts_on_disk(cpu_device); }
BOOST_AUTO_TEST_CASE(stages) { check_stages(cpu_device); }
BOOST_AUTO_TEST_CASE(separate_buffers) {
  check_stages_separately(cpu_device);
  for (const tiny_model* model : {&qwen4exp, &qwen4exp_mixed, &qwen35moe, &qwen35, &qwen3moe, &qwen3}) {
    check_separately(*model, cpu_device);
  }
}

BOOST_AUTO_TEST_CASE(a_refused_step_changes_nothing) {
  session s(qwen4exp, {.span = 24});
  s.load();
  reader r = s.open(s.samples[0]);
  s.read(r, {10}, 10);
  const auto refused = [&](std::vector<token> tokens, int times, std::string_view word) {
    check_refused<error>([&] { s.engine().step(std::vector(times, segment{r.sequence, tokens}), {}); }, {word});
  };
  refused({1, s.chosen.vocabulary}, 1, "vocabulary");
  refused({-1}, 1, "vocabulary");
  refused({}, 1, "empty");
  refused({1}, 2, "twice");
  refused(std::vector<token>(25), 1, "25 tokens");
  s.read(r, {10}, 40);
  s.finish(r);
  check_refused<error>([&] { s.engine().close(r.sequence); }, {"not open"});
  for (int i = 0; i < session::sequences; ++i) s.engine().open();
  check_refused<error>([&] { s.engine().open(); }, {"open sequences"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(layers) { check_layers(0); }
BOOST_AUTO_TEST_CASE(qwen4exp_logits) { check_logits(qwen4exp, 0); }
BOOST_AUTO_TEST_CASE(qwen4exp_mixed_logits) { check_logits(qwen4exp_mixed, 0); }
BOOST_AUTO_TEST_CASE(qwen35moe_logits) { check_logits(qwen35moe, 0); }
BOOST_AUTO_TEST_CASE(other_logits) {
  for (const tiny_model* model : {&qwen35, &qwen3moe, &qwen3}) check_logits(*model, 0);
}
BOOST_AUTO_TEST_CASE(qwen3next_logits) { check_everywhere(qwen3next, 0), check_old_qwen3next(0); }
BOOST_AUTO_TEST_CASE(gpt_oss_logits) { check_everywhere(gpt_oss, 0); }
BOOST_AUTO_TEST_CASE(gemma4_logits) { check_everywhere(gemma4, 0), check_dense_gemma4(0); }

BOOST_AUTO_TEST_CASE(plain_products) {
  for (const share vram : {all, some, none}) {
    play(qwen4exp_mixed, {.device = 0, .vram = vram, .plain_tokens = logit_batch + 1}, all_scenarios);
    play(qwen4exp_mixed,
         {.device = 0,
          .vram = vram,
          .ram = some,
          .batch = 20,
          .span = 100,
          .then = {{2, 0}},
          .plain_tokens = logit_batch + 1},
         span_scenarios);
  }
}

/// These round the weights to 8 bits too, which the fixture's own tolerance does not allow for.
BOOST_AUTO_TEST_CASE(plain_products_of_gpt_oss) {
  tiny_model rounded = gpt_oss;
  rounded.limit = eight_bit_activations;
  for (const share vram : {all, some})
    play(rounded, {.device = 0, .vram = vram, .plain_tokens = logit_batch + 1}, span_scenarios);
}

BOOST_AUTO_TEST_CASE(experts_on_disk) { check_experts_on_disk(0); }
BOOST_AUTO_TEST_CASE(stages) { check_stages(0); }

BOOST_AUTO_TEST_CASE(stages_on_both_processors) {
  play(qwen4exp, {.device = cpu_device, .vram = some, .then = {{2, 0}}}, place_scenarios);
  play(qwen4exp, {.device = 0, .then = {{3, cpu_device}}}, place_scenarios);
  play(qwen4exp_mixed, {.device = 0, .vram = some, .ram = some, .batch = 13, .then = {{1, cpu_device}, {2, 0}}},
       place_scenarios);
}

BOOST_AUTO_TEST_CASE(experts_in_free_pages) {
  for (const tiny_model* model : {&qwen4exp, &qwen4exp_mixed, &gemma4})
    play(*model, {.device = 0, .vram = two, .lends_pages = true}, all_scenarios);
  with_session(qwen4exp, {.device = 0, .vram = two, .lends_pages = true}, [](session& s) {
    const auto in_vram = [&] { return std::ranges::count(s.engine().experts().tiers, expert_tier::vram); };
    const auto at_first = in_vram();
    const int filler = s.engine().open();
    s.scribble(filler, session::context);
    BOOST_TEST((2 <= in_vram() && in_vram() < at_first));
  });
}

BOOST_AUTO_TEST_CASE(kv_in_ram) {
  play(qwen4exp, {.device = 0, .kv_resident = 1}, all_scenarios);
  play(qwen4exp, {.device = 0, .vram = some, .batch = 13, .span = 50, .kv_resident = 128}, all_scenarios);
  play(qwen4exp, {.device = 0, .then = {{2, 0}}, .kv_resident = 64}, {{"probed", inside_the_layers}});
}

// Short enough for compute-sanitizer: --run_test=gpu/separate
BOOST_AUTO_TEST_SUITE(separate)

BOOST_AUTO_TEST_CASE(qwen4exp_paths) { check_separately(qwen4exp, 0); }
BOOST_AUTO_TEST_CASE(qwen4exp_mixed_paths) { check_separately(qwen4exp_mixed, 0); }
BOOST_AUTO_TEST_CASE(plain_paths) {
  play(qwen4exp_mixed,
       {.device = 0, .vram = some, .batch = 40, .checks = {.separate_buffers = true}, .plain_tokens = logit_batch + 1},
       {{"in one step", in_one_step}});
}
BOOST_AUTO_TEST_CASE(stage_paths) { check_stages_separately(0); }
BOOST_AUTO_TEST_CASE(other_paths) {
  for (const tiny_model* model : {&qwen35moe, &qwen35, &qwen3moe, &qwen3}) check_separately(*model, 0);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(alone)

BOOST_AUTO_TEST_CASE(undersized) { overrun_buffers(cpu_device); }

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(undersized) { overrun_buffers(0); }
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
