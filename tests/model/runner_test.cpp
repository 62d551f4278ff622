// Every way of feeding a runner must give the fixtures' logits.
#include <boost/algorithm/string/replace.hpp>
#include <numeric>

#include "model/variants.hpp"
#include "moraine/check/layer_record.hpp"
#include "moraine/model/buffers.hpp"

namespace moraine::test {
namespace {

void in_one_step(session& s) {
  for (const sample& text : s.samples) {
    reader whole = s.open(text);
    s.read(whole, {session::context});
    s.finish(whole);
  }
}

void token_by_token(session& s) {
  reader single = s.open(s.samples[0]);
  s.read(single, {1});
  s.finish(single);
}

void in_odd_chunks(session& s) {
  reader chunked = s.open(s.samples[0]);
  s.read(chunked, odd_sizes);
  s.finish(chunked);
}

void with_few_logits(session& s) {
  reader r = s.open(s.samples[0]);
  for (const auto& [count, rows] : {std::pair{20, 0}, {3, 0}, {1, 0}, {23, 1}, {5, 2}, {2, 1}, {21, 17}, {1, 1}}) {
    s.step({{r, count, rows}});
  }
  s.finish(r);
}

void ragged_long_steps(session& s) {
  reader ahead = s.open(s.samples[0]), behind = s.open(s.samples[0]), other = s.open(s.samples.back());
  const int most = std::min(s.chosen.span - 12, 71);
  s.step({{ahead, 13}});
  while (behind.position < 90) {
    s.step({{ahead, most}, {behind, 9}, {other, 1}});
    s.step({{other, 3}, {behind, most}, {ahead, 2}});
  }
  s.finish(ahead, " ahead"), s.finish(behind, " behind"), s.finish(other, " beside them");
}

void ragged_steps(session& s) {
  reader ahead = s.open(s.samples[0]), behind = s.open(s.samples[0]), other = s.open(s.samples.back());
  s.read(ahead, {45}, 45);
  for (int round = 0; round < 5; ++round) {  // Takes both across the QSA budget, and one into its second page.
    s.step({{ahead, 1}, {behind, 1}});
    s.step({{other, 1}, {behind, 1}, {ahead, 1}});
    s.step({{behind, 4}, {other, 1}, {ahead, 3}});
    s.step({{ahead, 2}, {behind, 3}, {other, round % 3}});
  }
  s.finish(ahead, " ahead"), s.finish(behind, " behind"), s.finish(other, " beside them");
}

/// Three copies are made during one step. One goes astray, and neither the original nor the others may notice.
void resume(session& s, int start, int count, int early_after, int late_after) {
  const sample& text = s.samples[0];
  reader original = s.open(text), early = s.open(text), late = s.open(text), astray = s.open(text);
  s.read(original, {start}, start);
  s.step({{.to = original,
           .count = count,
           .saves = {{early_after, &early}, {early_after, &astray}, {late_after, &late}}}});
  s.scribble(astray.sequence, 70);
  s.read(early, {1, 3, 20}, 24);
  s.read(original, {1, 12}, 13);
  s.finish(original, message(" saved from at ", start, "+", count));
  s.scribble(astray.sequence, 130);  // Takes whatever pages the original gave back.
  s.read(late, {9, 1, 2}, 12);
  s.read(early, {4}, 4);
  s.finish(early, message(" resumed at ", start, "+", early_after));
  s.finish(late, message(" resumed at ", start, "+", late_after));
  s.engine().close(astray.sequence);
}

void resumed_in_mid_span(session& s) {
  const int count = std::min(s.chosen.span, 75), start = 90 - count;
  resume(s, start, count, count - 20, count - 7);  // The later copy has just read the token that cuts n-grams.
}

void resumed_at_the_edges(session& s) {
  resume(s, 0, 20, 1, 20);
  resume(s, 50, 20, 14, 15);  // On a page boundary, and just after.
  resume(s, 40, 5, 2, 3);     // Inside a step.
}

void after_a_full_context(session& s) {
  for (int round = 0; round < 2; ++round) {  // A page that was not given back would be missed the second time.
    const int filler = s.engine().open();
    s.scribble(filler, session::context - 1);
    s.scribble(filler, 1);
    check_refused<bad_request>([&] { s.scribble(filler, 1); }, {"context"});
    s.engine().close(filler);
  }
  reader next = s.open(s.samples[0]);
  s.read(next, {1, 2, 40}, 86);
  s.finish(next);
}

void after_cancelling(session& s) {
  reader bystander = s.open(s.samples[0]);
  s.read(bystander, {21}, 21);
  const int doomed = s.engine().open();
  int polls = 0, rows = 0;
  const segment prompt{doomed, std::span(s.samples[0].tokens).last(std::min(s.chosen.span, 70))};
  const bool done = s.engine().step(std::array{prompt}, {.logits = [&](int, int, std::span<const float>) { ++rows; },
                                                         .cancelled = [&] { return ++polls == 2; }});
  BOOST_CHECK_MESSAGE(!done && polls == 2 && rows == 0, s.where() << ": the step went on");
  s.engine().close(doomed);
  reader next = s.open(s.samples[0]);
  s.read(next, {1, 22}, 46);
  s.read(bystander, {1, 22}, 46);
  s.finish(next, " in its place"), s.finish(bystander, " beside it");
}

void check_choices(const session& s, const sample& text, const layer_record& record) {
  const auto experts = text.array<std::int32_t>("experts");
  const auto weights = text.array<float>("expert_weights");
  const int tokens = experts.shape[1], used = experts.shape[2];
  for (int layer = 0; layer < experts.shape[0]; ++layer) {
    const recorded_layer& got = record.layers.at(layer);
    const std::string where = message(s.where(), ", ", text.name, " layer ", layer);
    differences weight_errors;
    for (int t = 0; t < tokens; ++t) {
      const auto expected = std::span(experts.values).subspan(at(layer * tokens + t, used), used);
      if (!std::ranges::is_permutation(got.experts[t], expected)) {
        BOOST_ERROR(where << ": other experts, first at position " << t);
        break;
      }
      std::vector<float> in_our_order;
      for (const int e : got.experts[t]) {
        in_our_order.push_back(weights.values[&*std::ranges::find(expected, e) - experts.values.data()]);
      }
      weight_errors.add(t, got.values.at(probed::expert_weights)[t], in_our_order.data(), f16_arithmetic.worst / 2);
    }
    // A softmax moves by at most half of what its logits do.
    weight_errors.check(where + " expert weights", {f16_arithmetic.worst / 2, f16_arithmetic.rms / 2});
  }

  if (!exists(std::filesystem::path(text.stem.string() + ".qsa_blocks.npy"))) return;
  const auto blocks = text.array<std::int32_t>("qsa_blocks");
  const auto& got = record.layers.rbegin()->second.blocks;
  const int budget = blocks.shape[2];
  int t = 0;
  while (t < tokens && std::ranges::equal(got[t], std::span(blocks.values).subspan(at(t, budget), budget))) ++t;
  BOOST_CHECK_MESSAGE(t == tokens, s.where() << ", " << text.name << ": other blocks, first at position " << t);
}

/// Values inside a layer get the logits' tolerance, in proportion to their size.
void check_values(const session& s, const sample& text, const layer_record& record, tolerance limit) {
  using enum probed;
  for (const auto& [what, name] :
       {std::pair{mixer_in, "mixer_in"}, {mixer_out, "mixer_out"}, {ffn_in, "moe_in"}, {ffn_out, "moe_out"}}) {
    const auto expected = text.array<float>(name);
    const std::int64_t tokens = expected.shape[1], width = expected.shape[2];
    for (int layer = 0; layer < expected.shape[0]; ++layer) {
      const auto own = std::span(expected.values).subspan(layer * tokens * width, tokens * width);
      const double size = std::sqrt(std::inner_product(own.begin(), own.end(), own.begin(), 0.0) / std::ssize(own));
      const tolerance scaled{limit.worst * size / logit_deviation, limit.rms * size / logit_deviation};
      differences errors;
      for (int t = 0; t < tokens; ++t) {
        const auto got = record.layers.at(layer).values.at(what)[t];
        BOOST_REQUIRE_EQUAL(std::ssize(got), width);
        errors.add(t, got, &own[t * width], scaled.worst);
      }
      errors.check(message(s.where(), ", layer ", layer, " ", name), scaled);
    }
  }
}

void probe_sample(session& s, const sample& text, int step) {
  s.scenario = message("probed in steps of ", step);
  layer_record record;
  reader r = s.open(text);
  for (; r.left() > 0; record.position = r.position) s.step({{r, std::min(step, s.chosen.span)}}, &record);
  if (text.name == "short") check_values(s, text, record, f16_arithmetic);
  check_choices(s, text, record);
  s.finish(r);
}

void inside_the_layers(session& s) {
  for (const int step : {16, 3, 1}) probe_sample(s, s.samples[1], step);
  for (const int step : {session::context, 7}) probe_sample(s, s.samples[0], step);
}

/// One pass of each kind, for runs under a sanitizer.
void every_path_once(session& s) {
  reader first = s.open(s.samples[0]), copy = s.open(s.samples[0]), other = s.open(s.samples.back());
  s.step({{.to = first, .count = std::min(s.chosen.span, 70), .saves = {{19, &copy}}}});
  s.step({{first, 1}});
  s.step({{copy, 8}});
  s.step({{other, 2}, {first, 3}});
  s.step({{first, 11}, {other, 1}, {copy, 10}});
  s.step({{copy, 1}});
  s.finish(first), s.finish(copy, " resumed"), s.finish(other, " beside them");
}

void around_the_batch(session& s) {
  const int batch = s.chosen.batch;
  reader r = s.open(s.samples[0]);
  s.read(r, {1, batch - 1, batch, batch + 1}, 3 * batch + 1);
  s.finish(r);
}

struct scenario {
  const char* name;
  void (*play)(session&);
};

const std::vector<scenario> all_scenarios{{"in one step", in_one_step},
                                          {"token by token", token_by_token},
                                          {"in odd chunks", in_odd_chunks},
                                          {"with few logits", with_few_logits},
                                          {"ragged long steps", ragged_long_steps},
                                          {"ragged windows", ragged_steps},
                                          {"resumed in mid-span", resumed_in_mid_span},
                                          {"resumed at the edges", resumed_at_the_edges},
                                          {"after a full context", after_a_full_context},
                                          {"after cancelling", after_cancelling}};

/// Those in which the sizes of batch and span change the work.
const std::vector<scenario> span_scenarios{{"in one step", in_one_step},
                                           {"in odd chunks", in_odd_chunks},
                                           {"ragged long steps", ragged_long_steps},
                                           {"resumed in mid-span", resumed_in_mid_span}};

/// Steps, spans, copies and a cancelled step, for plans that differ in where things are kept.
const std::vector<scenario> place_scenarios{{"ragged windows", ragged_steps},
                                            {"in odd chunks", in_odd_chunks},
                                            {"resumed in mid-span", resumed_in_mid_span},
                                            {"after cancelling", after_cancelling}};

const std::vector<scenario> one_of_each{{"every path once", every_path_once}};

/// All on one runner, so that each scenario starts from the memory and the expert cache that the last one left.
void play(const tiny_model& model, const setting& how, const std::vector<scenario>& scenarios) {
  with_session(model, how, [&](session& s) {
    for (const auto& each : scenarios) {
      s.scenario = each.name;
      each.play(s);
    }
  });
}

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
