// What a runner promises about its memory beside right logits: traffic, repeatability, KV formats and faults.
#include <fstream>
#include <numeric>
#include <set>

#include "model/gpu_faults.hpp"
#include "model/variants.hpp"
#include "moraine/check/layer_record.hpp"
#include "moraine/model/config.hpp"
#include "support/system.hpp"

namespace moraine::test {
namespace {

using enum share;

constexpr int experts_per_layer = 12;  // Of the tiny Flash-Next.

/// How often the reference picked each expert for the first tokens, numbered as in a ranking.
std::map<int, int> picks_of(const sample& text, int tokens) {
  const auto experts = text.array<std::int32_t>("experts");
  const std::int64_t length = experts.shape[1], used = experts.shape[2];
  std::map<int, int> picks;
  for (int layer = 0; layer < experts.shape[0]; ++layer) {
    for (const int e : std::span(experts.values).subspan(layer * length * used, tokens * used)) {
      ++picks[layer * experts_per_layer + e];
    }
  }
  return picks;
}

/// Judges the first tokens of a session's first sample.
void read_some(session& s, const std::vector<int>& sizes, int tokens) {
  reader r = s.open(s.samples[0]);
  s.read(r, sizes, tokens);
  s.finish(r);
}

void check_identical(const std::vector<float>& got, const std::vector<float>& expected, const session& s) {
  BOOST_REQUIRE(!got.empty() && got.size() == expected.size());
  const auto [ours, theirs] = std::ranges::mismatch(got, expected);
  if (ours == got.end()) return;
  BOOST_ERROR(s.where() << ": row " << (ours - got.begin()) / s.chosen.vocabulary << " is the first to differ, by "
                        << *ours - *theirs);
}

void check_span_traffic(int device) {
  constexpr int tokens = 200;
  for (const share slots : {none, some}) {
    with_session(qwen4exp, {device, slots, slots, 13}, [&](session& s) {
      BOOST_TEST_INFO_SCOPE(s.where());
      read_some(s, {tokens}, tokens);
      const expert_traffic seen = s.engine().traffic();
      const std::uint64_t routed = picks_of(s.samples[0], tokens).size();
      BOOST_TEST(seen.in_vram + seen.in_ram + seen.on_disk == routed);
      BOOST_TEST(seen.on_disk > 0U);
      BOOST_TEST((seen.on_disk == routed) == (slots == none));
    });
  }
}

void check_decode_traffic(int device) {
  constexpr int tokens = 100;
  with_session(qwen4exp, {device, some, some}, [&](session& s) {
    BOOST_TEST_INFO_SCOPE(s.where());
    read_some(s, {1}, tokens);
    const expert_traffic seen = s.engine().traffic();
    BOOST_TEST(seen.in_vram + seen.in_ram + seen.on_disk == tokens * picks_of(s.samples[0], 1).size());
    BOOST_TEST((seen.in_vram > 0) == (device != cpu_device));
    BOOST_TEST(seen.in_ram > 0U);
    BOOST_TEST(seen.on_disk > 0U);
  });
}

void check_expert_map(int device) {
  constexpr int early = 23, late = 46;  // One in each stage. Unranked, they would be the last to get a slot.
  const setting how{.device = device, .vram = some, .ram = some, .then = {{2, device}}, .ranking = {early, late}};
  with_session(qwen4exp, how, [&](session& s) {
    BOOST_TEST_INFO_SCOPE(s.where());
    const expert_map first = s.engine().experts();
    BOOST_REQUIRE(first.layers == 4 && first.per_layer == 12 && first.tiers.size() == 48U);
    const expert_tier fastest = device == cpu_device ? expert_tier::ram : expert_tier::vram;
    BOOST_TEST((first.tiers[early] == fastest && first.tiers[late] == fastest));
    for (const stage_plan& stage : s.chosen.stages) {
      const auto own = std::span(first.tiers).subspan(stage.first_layer * first.per_layer, stage.experts);
      BOOST_TEST(std::ranges::count(own, expert_tier::vram) == stage.expert_slots);
      BOOST_TEST(std::ranges::count(own, expert_tier::ram) == stage.ram_slots);
    }
    read_some(s, {1}, 30);
    BOOST_TEST((s.engine().experts().tiers != first.tiers));
  });
}

void check_deterministic(const tiny_model& model, int device) {
  std::vector<float> first;
  for (const auto& [vram, ram] : {std::pair{some, all}, {two, some}, {none, all}, {none, none}}) {
    if (device == cpu_device && vram == none && ram == all) continue;  // To the CPU, this is the first again.
    with_session(model, {.device = device, .vram = vram, .ram = ram, .deterministic = true}, [&](session& s) {
      for (const char* cache : {"as loaded", "after other tokens"}) {
        s.scenario = message("against the first run, with the cache ", cache);
        const auto logits = s.logits_of(std::span(s.samples[0].tokens).first(100), odd_sizes);
        if (first.empty()) first = logits;
        check_identical(logits, first, s);
        s.logits_of(s.samples[1].tokens, {1});
      }
      BOOST_TEST(s.engine().traffic().left_to_cpu == 0U, s.where() << ": experts were left to the CPU");
    });
  }
}

/// With many experts, what the cache holds moves the ends of the waves, and so changes the size of their tiles.
void check_deterministic_waves(int device) {
  const routed_variant weights(true);
  const tiny_model model = weights.write("uneven routing.gguf");
  std::vector<token> tokens(250);
  std::iota(tokens.begin(), tokens.begin() + routed_variant::tokens, 0);
  std::vector<float> first;
  for (const share slots : {none, some}) {
    with_session(model, {.device = device, .vram = slots, .ram = slots, .deterministic = true}, [&](session& s) {
      const auto logits = s.logits_of(tokens, {session::context});
      if (first.empty()) first = logits;
      check_identical(logits, first, s);
    });
  }
}

void check_ranking(setting how) {
  how.vram = how.ram = some;  // Four slots a layer, and a token picks three.
  with_session(qwen4exp, how, [&](session& s) {
    BOOST_TEST_INFO_SCOPE(s.where());
    reader r = s.open(s.samples[0]);
    for (int tokens = 1; tokens <= 2; ++tokens) {
      s.step({{r, 1}});
      auto picks = picks_of(s.samples[0], tokens);
      const std::vector<int> ranking = s.engine().expert_ranking();
      BOOST_TEST(ranking.size() == picks.size());
      BOOST_TEST(std::ranges::all_of(picks, [&](auto each) { return std::ranges::count(ranking, each.first) == 1; }));
      BOOST_TEST(std::ranges::is_sorted(ranking, std::greater{}, [&](int expert) { return picks[expert]; }));
      if (tokens == 1) how.ranking = ranking;
    }
    s.finish(r);
  });
  with_session(qwen4exp, how, [&](session& s) {
    BOOST_TEST_INFO_SCOPE(s.where() << " with a ranking");
    read_some(s, {1}, 1);
    const expert_traffic seen = s.engine().traffic();
    BOOST_TEST((how.device == cpu_device ? seen.in_ram : seen.in_vram) == how.ranking.size());
  });
}

/// The median of the rows' RMS errors, which a flipped near tie in a few rows does not move.
double typical_error(const std::vector<float>& got, const std::vector<float>& expected, int width) {
  std::vector<double> rows(got.size() / width);
  for (std::size_t i = 0; i < got.size(); ++i) rows[i / width] += std::pow(got[i] - expected[i], 2) / width;
  std::ranges::sort(rows);
  return std::sqrt(rows[rows.size() / 2]);
}

void check_copy_continues_alike(session& s) {
  constexpr int saved = 70;  // One page is shared, and the next is copied.
  s.scenario = "a copy against its original";
  const std::span<const token> tokens = s.samples[0].tokens;
  const int original = s.engine().open(), copy = s.engine().open();
  const save_point save{saved, copy};
  s.engine().step(std::array{segment{original, tokens.first(saved), 0, std::span(&save, 1)}}, {});
  const auto expected = s.logits_of(original, tokens.subspan(saved, 20), {1, 19});
  check_identical(s.logits_of(copy, tokens.subspan(saved, 20), {1, 19}), expected, s);
}

/// Each format keeps fewer bits than the one before it, and the last still gives logits that resemble the right ones.
void check_kv_formats(const tiny_model& model, setting how) {
  double finer = 0;
  for (const kv_format format : {kv_format::f16, kv_format::int8, kv_format::k8v4, kv_format::q4_0}) {
    how.kv = format;
    with_session(model, how, [&](session& s) {
      BOOST_TEST_INFO_SCOPE(s.where());
      const auto logits = s.logits_of(s.samples[0].tokens, odd_sizes);
      BOOST_REQUIRE(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }));
      const double error = typical_error(logits, s.samples[0].logits, s.chosen.vocabulary);
      BOOST_TEST_MESSAGE(s.where() << ": typical error " << error);
      BOOST_TEST(error > std::exchange(finer, error));
      BOOST_TEST(error < (format <= kv_format::int8 ? eight_bit_activations.rms : logit_deviation));
      check_copy_continues_alike(s);
    });
  }
}

void check_yarn(int device) {
  variant asking(qwen4exp);
  asking.set("rope.scaling.type", std::string("yarn"));
  asking.set("rope.scaling.factor", 4.0F);
  std::vector<token> tokens;
  std::vector<float> wished;
  with_session(qwen4exp, {.device = device, .yarn_factor = 4}, [&](session& s) {
    tokens = s.samples[0].tokens;
    wished = s.logits_of(tokens, odd_sizes);
    BOOST_TEST(typical_error(wished, s.samples[0].logits, s.chosen.vocabulary) > f16_arithmetic.rms);
  });
  with_session(asking.write("yarn.gguf"), {device},
               [&](session& s) { check_identical(s.logits_of(tokens, odd_sizes), wished, s); });
}

/// Steps of 1, batch - 1, batch and batch + 1 tokens, against the same tokens taken one at a time on the CPU.
void check_extreme_routing(int device, bool spread) {
  constexpr int batch = routed_variant::tokens - 1, used = routed_variant::used;
  const routed_variant weights(spread);
  tiny_model model = weights.write(spread ? "one token an expert.gguf" : "all tokens on ten experts.gguf");
  model.limit = eight_bit_activations;
  sample text{"distinct ids", std::vector<token>(batch + 1)};
  std::iota(text.tokens.begin(), text.tokens.end(), 0);
  with_session(model, {}, [&](session& s) { text.logits = s.logits_of(text.tokens, {1}); });

  for (const auto& [vram, ram] : {std::pair{all, all}, {some, some}, {none, none}, {none, all}}) {
    const bool shares = vram != ram;  // The CPU takes some of a span's experts, and others are sent early.
    if (shares && device == cpu_device) continue;
    const setting how{.device = device, .vram = vram, .ram = ram, .batch = batch, .checks = {.separate_buffers = true}};
    with_session(model, how, [&](session& s) {
      for (const int length : {1, batch - 1, batch, batch + 1}) {
        s.scenario = message("a step of ", length);
        layer_record record;
        reader r = s.open(text);
        s.step({{r, length}}, &record);
        s.finish(r);
        std::set<int> routed;
        for (int t = 0; t < length; ++t) {
          for (const int expert : record.layers.at(0).experts[t]) routed.insert(expert);
        }
        BOOST_TEST(std::ssize(routed) == (spread ? length * used : used), s.where()
                                                                              << ": " << routed.size() << " experts");
      }
      // How many it takes follows its measured speed, but the step alone cannot leave it more than it picks.
      if (shares && spread) BOOST_TEST(s.engine().traffic().left_to_cpu > std::uint64_t{used}, s.where());
    });
  }
}

/// Cuts the file to `kept` of its size under a loaded runner, for one step of each kind.
void check_short_read(const tiny_model& original, const setting& how, double kept) {
  const scratch_folder folder;
  const auto source = fixture(original.folder.string());
  const std::string whole = read_file(source / original.file);
  write_file(folder / "shrinking.gguf", whole);
  const auto written = last_write_time(folder / "shrinking.gguf");
  const sample text{"long", source / "long"};
  with_session({folder.path(), "shrinking.gguf", {}}, how, [&](session& s) {
    s.samples.push_back(text);
    reader bystander = s.open(text);
    for (const int length : {1, 5, 40}) {
      s.scenario = message("a short read in a step of ", length);
      BOOST_TEST_INFO_SCOPE(s.where());
      s.read(bystander, {9, 1}, 10);
      const int doomed = s.engine().open();
      resize_file(folder / "shrinking.gguf", static_cast<std::uintmax_t>(kept * static_cast<double>(whole.size())));
      check_refused<damaged_file>([&] { s.logits_of(doomed, std::span(text.tokens).last(length), {length}); },
                                  {"shrinking.gguf", "truncated"});
      s.engine().close(doomed);
      write_file(folder / "shrinking.gguf", whole);
      last_write_time(folder / "shrinking.gguf", written);
      read_some(s, {1, 20}, 42);
    }
    s.finish(bystander, " beside it");
  });
}

void check_short_reads(int device) {
  // This model has no n-grams, so what fails is an expert of a later layer.
  check_short_read(qwen35moe, {device, none, none}, 0.5);
  check_short_read(qwen35moe, {.device = device, .vram = two, .ram = two, .then = {{1, device}}}, 0.5);
  check_short_read(qwen4exp, {device}, 0);  // Only the n-gram table is read here.
}

/// Makes a plan with 300 MiB of recurrent states. While what `take_memory` returns lasts, less than that is left.
template <class Action>
void check_failed_allocation(int device, Action take_memory) {
  const gguf::model file(fixture(qwen4exp.folder.string()) / qwen4exp.file);
  const wishes wanted{.devices = {device}, .context = 16384, .threads = 2, .sequences = 256};
  const plan chosen = make_plan(file, survey_machine(wanted), wanted);
  {
    const auto taken = take_memory(160 * mib);
    BOOST_REQUIRE(taken);
    check_refused<does_not_fit>([&] { load_runner(file, chosen, {}); }, {"MiB"});
  }
  with_session(qwen4exp, {device}, [](session& s) { read_some(s, {20, 1}, 21); });
}

}  // namespace

BOOST_AUTO_TEST_CASE(yarn_stretches_the_slow_pairs_of_flash_next) {
  constexpr int pairs = 32, low = 14, high = 22;  // The pairs that turn 32 times and once in 262,144 positions.
  for (const double factor : {1.5, 4.0}) {
    const rope_config rope{.pairs = pairs, .base = 1e7, .factor = factor, .yarn_length = 262'144};
    const std::vector<float> frequencies = rope_frequencies(rope, {});
    BOOST_REQUIRE(frequencies.size() == pairs);
    for (int i = 0; i < pairs; ++i) {
      const double ramp = std::clamp(static_cast<double>(i - low) / (high - low), 0.0, 1.0);
      BOOST_CHECK_CLOSE_FRACTION(frequencies[i], std::pow(1e7, -1.0 * i / pairs) * (1 - ramp + ramp / factor), 1e-6);
    }
    BOOST_CHECK_CLOSE_FRACTION(rope_magnitude(rope), 1 + 0.1 * std::log(factor), 1e-6);
  }
}

BOOST_AUTO_TEST_SUITE(cpu)

BOOST_AUTO_TEST_CASE(a_span_reads_each_expert_once) { check_span_traffic(cpu_device); }
BOOST_AUTO_TEST_CASE(decoding_uses_every_tier) { check_decode_traffic(cpu_device); }
BOOST_AUTO_TEST_CASE(the_map_shows_each_experts_tier) { check_expert_map(cpu_device); }
BOOST_AUTO_TEST_CASE(deterministic) {
  check_deterministic(qwen4exp_mixed, cpu_device);
  check_deterministic_waves(cpu_device);
}
BOOST_AUTO_TEST_CASE(a_ranking_warms_the_next_start) {
  check_ranking({});
  check_ranking({.then = {{2, cpu_device}}});
}
BOOST_AUTO_TEST_CASE(kv_formats) {
  check_kv_formats(qwen4exp, {});
  check_kv_formats(qwen3, {.checks = {.separate_buffers = true}});
}
BOOST_AUTO_TEST_CASE(yarn_by_wish_is_yarn_by_file) { check_yarn(cpu_device); }
BOOST_AUTO_TEST_CASE(all_tokens_on_ten_experts) { check_extreme_routing(cpu_device, false); }
BOOST_AUTO_TEST_CASE(one_token_an_expert) { check_extreme_routing(cpu_device, true); }
BOOST_AUTO_TEST_CASE(short_reads) { check_short_reads(cpu_device); }
BOOST_AUTO_TEST_CASE(ram_that_has_gone_since_planning) { check_failed_allocation(cpu_device, take_address_space); }

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(a_span_reads_each_expert_once) { check_span_traffic(0); }
BOOST_AUTO_TEST_CASE(decoding_uses_every_tier) { check_decode_traffic(0); }
BOOST_AUTO_TEST_CASE(the_map_shows_each_experts_tier) { check_expert_map(0); }
BOOST_AUTO_TEST_CASE(deterministic) {
  for (const tiny_model* model : {&qwen4exp, &qwen4exp_mixed}) check_deterministic(*model, 0);
  check_deterministic_waves(0);
}

BOOST_AUTO_TEST_CASE(link_and_cpu_share_the_misses) {
  with_session(qwen4exp, {0, some}, [](session& s) {
    read_some(s, {1}, 200);
    const expert_traffic seen = s.engine().traffic();
    BOOST_TEST(seen.on_disk == 0U);
    BOOST_TEST(seen.left_to_cpu > 0U);
    BOOST_TEST(seen.left_to_cpu < seen.in_ram);
  });
}

BOOST_AUTO_TEST_CASE(a_ranking_warms_the_next_start) {
  check_ranking({0});
  check_ranking({.device = 0, .then = {{2, 0}}});
}
BOOST_AUTO_TEST_CASE(kv_formats) {
  for (const tiny_model* model : {&qwen4exp, &qwen35moe, &qwen3}) check_kv_formats(*model, {0});
  check_kv_formats(qwen4exp, {.device = 0, .kv_resident = 64});
}
BOOST_AUTO_TEST_CASE(yarn_by_wish_is_yarn_by_file) { check_yarn(0); }
BOOST_AUTO_TEST_CASE(short_reads) { check_short_reads(0); }

BOOST_AUTO_TEST_CASE(a_card_with_a_display_gives_the_same_logits_from_the_disk) {
  for (const bool deterministic : {true, false}) {
    with_session(qwen4exp, {.device = 0, .vram = some, .ram = two, .deterministic = deterministic}, [&](session& s) {
      s.chosen.stages[0].gpu->drives_display = true;
      const auto gated = s.another_runner();
      const sample& text = s.samples[0];
      const int sequence = gated->open();
      differences errors;
      for (int done = 0, count = 1; done < 90; done += count, count = count % max_step_rows + 1) {
        const auto take = [&](int, int index, std::span<const float> logits) {
          errors.add(done + index, logits, &text.logits[(done + index) * logits.size()], f16_arithmetic.worst);
        };
        gated->step(std::array{segment{sequence, std::span(text.tokens).subspan(done, count), count}},
                    {.logits = take});
      }
      errors.check(s.where(), f16_arithmetic);
      BOOST_TEST(gated->traffic().on_disk > 0U);
    });
  }
}

BOOST_AUTO_TEST_CASE(pinning_that_fails_changes_no_answer) {
  constexpr std::uint64_t unlimited = ~std::uint64_t{0};
  // The experts take 4.5 MiB.
  for (const auto& [ram, limit] : {std::pair{all, unlimited}, {all, 2 * mib}, {all, 0}, {some, mib / 2}}) {
    with_session(qwen4exp, {.device = 0, .vram = some, .ram = ram, .checks = {.pin_limit = limit}}, [&](session& s) {
      s.scenario = message("pinning ", limit, " bytes");
      BOOST_TEST_INFO_SCOPE(s.where());
      read_some(s, odd_sizes, session::context);
      read_some(s, {1}, 60);
      BOOST_TEST(s.engine().warnings().size() == (limit == unlimited ? 0U : 1U));
    });
  }
}

BOOST_AUTO_TEST_SUITE(separate)

BOOST_AUTO_TEST_CASE(all_tokens_on_ten_experts) { check_extreme_routing(0, false); }
BOOST_AUTO_TEST_CASE(one_token_an_expert) { check_extreme_routing(0, true); }

BOOST_AUTO_TEST_CASE(kv_format_paths) {
  for (const auto& [format, resident] : {std::pair{kv_format::int8, 0}, {kv_format::k8v4, 64}, {kv_format::q4_0, 0}}) {
    with_session(qwen4exp, {.device = 0, .kv = format, .kv_resident = resident, .checks = {.separate_buffers = true}},
                 check_copy_continues_alike);
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

#ifdef MORAINE_WITH_CUDA
BOOST_AUTO_TEST_SUITE(alone)
BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_SUITE(faults)

BOOST_AUTO_TEST_CASE(vram_that_has_gone_since_planning) { check_failed_allocation(0, take_vram); }

// The last case: nothing can use the GPU after it.
BOOST_AUTO_TEST_CASE(a_kernel_that_traps) {
  session resident(qwen4exp, {0}), decoding(qwen4exp, {0, some, some}),
      prompting(qwen4exp, {.device = 0, .vram = some, .ram = some, .then = {{2, 0}}});
  const std::array<std::pair<session*, int>, 3> steps{{{&resident, 1}, {&decoding, 1}, {&prompting, 40}}};
  std::map<session*, int> sequences;
  for (const auto& [s, _] : steps) {
    s->load();
    read_some(*s, {20, 1}, 21);
    sequences[s] = s->engine().open();
  }
  BOOST_REQUIRE(trap_the_gpu());
  for (const auto& [s, length] : steps) {
    BOOST_TEST_INFO_SCOPE(s->where());
    const auto tokens = std::span(s->samples[0].tokens).first(length);
    check_refused<device_lost>([&] { s->logits_of(sequences[s], tokens, {length}); }, {"GPU"});
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()
#endif

}  // namespace moraine::test
